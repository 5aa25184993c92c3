"""What the names of probes tell: their execution order, and which of them a cut leaves out."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import NamedTuple

_INDEX = r"(?:0|[1-9][0-9]{0,8})"
_NAME = re.compile(rf"({_INDEX}(?:\.\w+\.{_INDEX})*)\.(?:(fwd|agrad)|\w+\.(grad))")


class Probe(NamedTuple):
    name: str
    #: "fwd", "lossgrad", "agrad", or "grad" for a parameter.
    kind: str
    #: Positions and branch names in turn. The loss has the empty path: it encloses every layer.
    path: tuple[int | str, ...]


def parse(name: object) -> Probe | None:
    """The probe of this name, or None if no probe can have it."""
    if name == "lossgrad":
        return Probe("lossgrad", "lossgrad", ())
    if not isinstance(name, str) or (match := _NAME.fullmatch(name)) is None:
        return None
    path = tuple(part if i % 2 else int(part) for i, part in enumerate(match[1].split(".")))
    return Probe(name, match[2] or match[3], path)


def in_execution_order(probes: Collection[Probe]) -> list[Probe]:
    """Forward finishes a layer after its branches, and backward visits the layers in reverse."""
    end = (1, 0)
    paths = sorted({p.path for p in probes}, key=lambda path: [*((0, part) for part in path), end])
    rank = {path: position for position, path in enumerate(paths)}

    def key(probe: Probe) -> tuple[object, ...]:
        if probe.kind == "fwd":
            return 0, rank[probe.path]
        is_bias = probe.name.endswith(".bias.grad")
        return 1, -rank[probe.path], probe.kind == "grad", is_bias, probe.name

    return sorted(probes, key=key)


def _feeds(source: Probe, wire: Probe) -> bool:
    """Whether the layer of `source` has a part in the output of the layer of `wire`."""
    for ours, theirs in zip(source.path, wire.path, strict=False):
        if ours != theirs:
            return isinstance(ours, int) and isinstance(theirs, int) and ours < theirs
    return len(source.path) >= len(wire.path)


def elided(absent: Collection[Probe], present: Collection[Probe]) -> set[Probe]:
    """Those of a run's absent probes that freezing accounts for.

    A wire has a gradient exactly if a parameter that feeds it has one. An absent probe is elided
    unless it is needed to make that true of the probes that are present.
    """
    backward = [probe for probe in present if probe.kind != "fwd"]
    trained = [probe for probe in backward if probe.kind == "grad"]
    loose_ends = [
        p for p in backward if p.kind != "grad" and not any(_feeds(t, p) for t in trained)
    ]
    return {
        probe
        for probe in absent
        if probe.kind != "fwd"
        and not any(_feeds(probe, wire) for wire in loose_ends)
        and (probe.kind == "grad" or not any(_feeds(deeper, probe) for deeper in backward))
    }
