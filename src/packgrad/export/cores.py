"""The microcontroller cores that can be emulated, and how to build and run a program for one."""

from __future__ import annotations

import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from packgrad.core.errors import ArgumentError, PackgradError

BENCH = Path(__file__).parent / "bench"
#: The emulator's clock advances by 2 ** this many nanoseconds with each instruction.
_CLOCK_SHIFT = 2
_MOST_SECONDS = 600


class ToolError(PackgradError, RuntimeError):
    """A cross compiler or an emulator is missing, or has failed."""


class Family(NamedTuple):
    tools: str
    emulator: str
    debian_packages: str
    flash_start: int
    ram_start: int
    nanoseconds_per_tick: int


_ARM = Family(
    "arm-none-eabi-",
    "qemu-system-arm",
    "gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm",
    flash_start=0,
    ram_start=0x20000000,
    nanoseconds_per_tick=40,
)
_RISCV = Family(
    "riscv64-unknown-elf-",
    "qemu-system-riscv32",
    "gcc-riscv64-unknown-elf picolibc-riscv64-unknown-elf qemu-system-misc",
    flash_start=0x80000000,
    ram_start=0x80400000,
    nanoseconds_per_tick=100,
)


class Core(NamedTuple):
    family: Family
    flags: str
    board: str

    def compile(self, *arguments: str | Path) -> None:
        options = ("-std=c99", "-O2", "-ffunction-sections", "-fdata-sections")
        self._call(f"{self.family.tools}gcc", *self.flags.split(), *options, *arguments)

    def sizes(self, compiled: Path) -> tuple[int, int]:
        """The bytes of flash and of RAM that an object file takes."""
        table = self._call(f"{self.family.tools}size", compiled)
        text, data, bss = map(int, table.splitlines()[1].split()[:3])
        return text + data, data + bss

    def run(self, arguments: Sequence[str | Path]) -> dict[str, list[int]]:
        """Builds a program that includes "board.h", runs it, and returns what it reports."""
        family = self.family
        starts = (
            f"-Wl,--defsym=flash_start={family.flash_start},--defsym=ram_start={family.ram_start}"
        )
        linking = (starts, f"-T{BENCH / 'board.ld'}", "-nostartfiles", "-Wl,--gc-sections", "-lm")
        with tempfile.TemporaryDirectory() as work:
            program = Path(work, "program.elf")
            self.compile(f"-I{BENCH}", BENCH / "board.c", *arguments, *linking, "-o", program)
            options = f"{self.board} -icount shift={_CLOCK_SHIFT},sleep=off -no-reboot -nic none"
            options += " -display none -monitor none -serial stdio -kernel"
            printed = self._call(family.emulator, *options.split(), program)
        reports: dict[str, list[int]] = {}
        for name, value in re.findall(r"(\w+)=([0-9a-f]{8})", printed):
            reports.setdefault(name, []).append(int(value, 16))
        if reports.get("status") != [0]:
            cause = "a fault" if "fault" in reports else f"status {reports.get('status', ['?'])[0]}"
            raise ToolError(f"the program on the emulated core ended with {cause}")
        return reports

    def instructions(self, ticks: int) -> int:
        """What `board_time` has reported, to within 25 instructions."""
        return ticks * self.family.nanoseconds_per_tick >> _CLOCK_SHIFT

    def _call(self, tool: str, *arguments: str | Path) -> str:
        install = f"on Debian or Ubuntu, run: apt install {self.family.debian_packages}"
        if shutil.which(tool) is None:
            raise ToolError(f"this needs {tool}; {install}")
        try:
            done = subprocess.run(
                [tool, *arguments], input="", capture_output=True, text=True, timeout=_MOST_SECONDS
            )
        except subprocess.TimeoutExpired:
            raise ToolError(f"{tool} did not finish in {_MOST_SECONDS} s") from None
        if done.returncode:
            raise ToolError(
                f"{tool} failed:\n{done.stderr[-2000:]}If its C library is missing, {install}"
            )
        return done.stdout


CORES = {
    "m4": Core(_ARM, "-mcpu=cortex-m4 -mfloat-abi=hard -mfpu=fpv4-sp-d16", "-M mps2-an386"),
    "m3": Core(_ARM, "-mcpu=cortex-m3", "-M mps2-an385"),
    # QEMU has no Cortex-M0+ with enough RAM, but an M3 runs its instructions.
    "m0plus": Core(_ARM, "-mcpu=cortex-m0plus", "-M mps2-an385"),
    "rv32imc": Core(
        _RISCV,
        "-march=rv32imc -mabi=ilp32 -misa-spec=2.2 --specs=picolibc.specs",
        "-M virt -bios none",
    ),
}


def core_named(name: str) -> Core:
    if name not in CORES:
        raise ArgumentError(f"core must be one of {', '.join(CORES)}, but got {name!r}")
    return CORES[name]
