"""`check_layer` on a layer that brings its own C."""

import pytest

import packgrad as pg
from packgrad.core import CFunction, numpy_kernel
from packgrad.testing import ConformanceError, check_layer
from support.needs import program

SOURCE = """
#include "kernel.h"
static int times(pg_call *call) {
    for (int32_t i = 0; i < call->out_size; i++)
        call->out[i] = call->operands[0].values[i] * (float)call->reals[0];
    return PG_OK;
}
"""


def tripling(source, c_factor):
    @numpy_kernel
    def triple(x, *, out):
        out[...] = 3 * x

    if c_factor is not None:
        triple.c_counterpart = CFunction("times", source, reals=[c_factor])
    return triple


class Triple(pg.registry.Layer):
    def __init__(self, source, forward=3, backward=3):
        super().__init__()
        self.kernels = tripling(source, forward), tripling(source, backward)

    def forward(self, tape, x, y):
        tape.write(self.kernels[0], [x], y)

    def backward(self, tape, x, y, dy, dx):
        if dx is not None:
            tape.write(self.kernels[1], [dy], dx)


@pytest.fixture
def source(tmp_path):
    (path := tmp_path / "times.c").write_text(SOURCE)
    return path


def test_a_missing_file_fails_even_without_a_compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", str(tmp_path / "absent"))
    with pytest.raises(ConformanceError, match=r"'exported C'.*triple.*times\.c, is missing"):
        check_layer(Triple(tmp_path / "times.c"), 5)


def test_it_says_when_it_cannot_compare(source, monkeypatch):
    with pytest.warns(UserWarning, match="`c_counterpart` for triple") as caught:
        check_layer(Triple(source, backward=None), 5)
    assert caught[0].filename == __file__
    monkeypatch.setenv("CC", str(source.with_name("absent")))
    with pytest.warns(UserWarning, match="no compiler"):
        check_layer(Triple(source), 5)


@pytest.mark.slow
def test_right_c_passes(source):
    program("cc")
    check_layer(Triple(source), 5)


@pytest.mark.slow
@pytest.mark.parametrize(("direction", "result"), [("forward", "y"), ("backward", "dx")])
def test_c_that_is_a_little_off_fails(source, direction, result):
    program("cc")
    with pytest.raises(ConformanceError, match=f"in C, {result} is off"):
        check_layer(Triple(source, **{direction: 3.003}), 5)


@pytest.mark.slow
def test_the_compilers_message_is_shown(source):
    program("cc")
    source.write_text(SOURCE.replace("reals", "raels"))
    with pytest.raises(ConformanceError, match=r"(?s)does not compile.*raels"):
        check_layer(Triple(source), 5)
