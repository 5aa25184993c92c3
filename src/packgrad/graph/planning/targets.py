"""The machines that a plan can be made for. They give the same results, in different memory."""

from __future__ import annotations

from dataclasses import dataclass

from packgrad.core.checks import ALIGNMENT
from packgrad.core.counterparts import device_work_bytes
from packgrad.core.schedule import WorkBytes, host_work_bytes


@dataclass(frozen=True)
class Target:
    #: The scratch of the implementation that runs a kernel there.
    work_bytes: WorkBytes
    alignment: int
    #: Whether it holds a whole micro-batch, or else one sample.
    batches: bool
    #: How much an op may stage at once, rising; 0 means single rows.
    block_bytes: tuple[int, ...]
    #: How many buffers to place in all, over several tries, in search of a smaller arena.
    patience: int = 0
    #: Whether a sample that is only packed or moved is read from the caller's memory.
    borrows_sample: bool = False
    #: Whether its funnel can run an op on a part of the positions.
    tiles: bool = False


HOST = Target(host_work_bytes, ALIGNMENT, True, (20 * 1024,))
DEVICE = Target(device_work_bytes, 8, False, (0, *(256 << n for n in range(7))), 20_000, True, True)
