"""Each instruction set is chosen at import, so each runs in a process of its own."""

import hashlib
import os
import subprocess
import sys

import pytest

import packgrad as pg
from support import reference
from support.needs import ROOT, shared
from support.tensors import (
    PACKED,
    check_accumulate_case,
    check_codec_case,
    draw_values,
    stored_bytes,
)


def digest():
    """Of encodings, accumulations and decodings at every width."""
    hasher = hashlib.sha256()
    formats = [*PACKED, *(f"{format}/24" for format in PACKED), "sym_int32:12", "sym_int32:31"]
    for seed, format in enumerate(formats):
        for rounding in ["half_away"] + ["stochastic"] * (pg.Format(format).bits > 1):
            for size in (13, 203, 4501):
                tensor = pg.quantize(draw_values(seed, size), format, rounding, seed)
                hasher.update(stored_bytes(tensor))
                operands = [draw_values(seed, size)[::-1] / 9]
                mode = "dynamic" if "asym" in format else "fixed"
                pg.core.execute_op(pg.core.identity, operands, tensor, "sym_int32", mode, rounding)
                hasher.update(stored_bytes(tensor) + tensor.numpy().tobytes())
    return hasher.hexdigest()


def check_vectors():
    codecs, accumulations = reference.load("codecs"), reference.load("accumulate")
    for case in codecs:
        check_codec_case(case)
    for case in accumulations:
        check_accumulate_case(case)
    return len(codecs) + len(accumulations)


def run_on(isa, function):
    paths = [str(ROOT / "tests"), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PACKGRAD_ISA": isa, "PYTHONPATH": os.pathsep.join(paths)}
    command = [sys.executable, __file__, function.__name__]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("isa", pg.core.usable_isas)
def test_every_instruction_set_stores_the_same_bytes(isa):
    result = run_on(isa, digest)
    assert result.stdout.split() == [isa, digest()], result.stderr


@pytest.mark.parametrize("isa", pg.core.usable_isas)
def test_every_instruction_set_matches_the_reference_vectors(isa):
    shared("reference")
    result = run_on(isa, check_vectors)
    assert result.stdout.split() == [isa, str(673 + 160)], result.stderr


def test_an_unusable_instruction_set_is_refused_with_the_usable_ones():
    message = run_on("abacus", digest).stderr.splitlines()[-1]
    assert message.startswith("ImportError")
    assert all(name in message for name in ("abacus", *pg.core.usable_isas))


if __name__ == "__main__":
    print(pg.core.isa, globals()[sys.argv[1]]())
