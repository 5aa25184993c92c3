"""Every instruction set's primitives against this machine's baseline, NEON under emulation."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import packgrad as pg
from support.needs import ROOT, program

pytestmark = pytest.mark.slow

SOURCES = [Path(__file__).with_name("dump_primitives.c"), *(ROOT / "pyx/vector").glob("*.c")]
FLAGS = ["-ffp-contract=off", "-fno-strict-aliasing", "-fno-math-errno"]
FLAGS += ["-fno-trapping-math", "-Wall", "-Wextra", "-Werror"]


def build(compiler, folder, *flags):
    command = [program(compiler), *FLAGS, *flags, f"-I{ROOT / 'pyx'}", *SOURCES, "-lm"]
    subprocess.run([*command, "-o", folder / "dump"], check=True)
    return folder / "dump"


def results(*command):
    return [line.split() for line in subprocess.check_output(command, text=True).splitlines()]


@pytest.fixture(scope="module")
def native(tmp_path_factory):
    """The other tests run these at -O3, which takes several times as long to compile."""
    return build("cc", tmp_path_factory.mktemp("native"), "-O1")


def assert_same(actual, expected):
    for (name, kind, got), (_, _, wanted) in zip(actual, expected, strict=True):
        if kind == "exact":
            assert got == wanted, name
        else:
            got, wanted = (np.frombuffer(bytes.fromhex(h), np.float32) for h in (got, wanted))
            np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-5, err_msg=name)


def test_the_comparison_covers_every_primitive(native):
    declared = re.findall(r"\(\*(\w+)\)\(", (ROOT / "pyx/vector/primitives.h").read_text())
    assert {name for name, _, _ in results(native, "baseline")} == set(declared)


@pytest.mark.parametrize("isa", pg.core.usable_isas[1:])
def test_this_machines_vector_path_agrees_with_the_baseline(native, isa):
    assert_same(results(native, isa), results(native, "baseline"))


def test_aarch64_agrees_with_the_baseline(native, tmp_path):
    emulator = program("qemu-aarch64")
    binary = build("aarch64-linux-gnu-gcc", tmp_path, "-O3", "-static")
    for isa in ("neon", "baseline"):
        assert_same(results(emulator, binary, isa), results(native, "baseline"))
