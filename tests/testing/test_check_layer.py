import itertools

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from packgrad.core import identity, numpy_kernel
from packgrad.core.kernels.elementwise import Drop, Rectify
from packgrad.core.kernels.int8 import Int8Regrid
from packgrad.registry import Capabilities, Layer, Parameter
from packgrad.testing import check_layer
from support.layer_examples import LAYER_EXAMPLES


def kernel(formula):
    return numpy_kernel(lambda *operands, out: np.copyto(out, formula(*operands)))


multiply, add = kernel(np.multiply), kernel(np.add)


class Gain(Layer):
    """A correct layer, of which each subclass below gets one thing wrong."""

    capabilities = Capabilities({"float32", "sym_int32"}, {"float32", "sym", "asym"})
    output = input_grad = multiply
    weight_grad = kernel(lambda dy, x: (dy * x).sum(axis=0))

    def __init__(self):
        super().__init__()
        self.weight = Parameter(6, lambda rng, shape: np.ones(shape))

    def forward(self, tape, x, y):
        tape.write(self.output, [x, self.weight], y)

    def backward(self, tape, x, y, dy, dx):
        tape.accumulate(self.weight_grad, [dy, x], self.weight)
        if dx is not None:
            tape.write(self.input_grad, [dy, self.weight], dx)


class WrongShape(Gain):
    def output_shape(self, shape):
        return (5,)


class Impure(Gain):
    output = kernel(lambda x, weight, calls=itertools.count(): x * weight + next(calls))  # noqa: B008


class ForgetsWeight(Gain):
    input_grad = kernel(lambda dy, weight: dy)


class TwoPercentOff(Gain):
    weight_grad = kernel(lambda dy, x: 1.02 * (dy * x).sum(axis=0))


class ForgetsGradient(Gain):
    weight_grad = kernel(lambda dy, x: 0)


class WritesAtTheCut(Gain):
    def backward(self, tape, x, y, dy, dx):
        tape.accumulate(self.weight_grad, [dy, x], self.weight)
        tape.write(multiply, [dy, self.weight], dx)


class IdleAtTheCut(Gain):
    def backward(self, tape, x, y, dy, dx):
        if dx is not None:
            super().backward(tape, x, y, dy, dx)


class BlocksWhenFrozen(Gain):
    def backward(self, tape, x, y, dy, dx):
        if self.weight.trainable:
            super().backward(tape, x, y, dy, dx)
        elif dx is not None:
            tape.convert(dy, dx)


class FirstSampleOnly(Gain):
    weight_grad = kernel(lambda dy, x: dy[0] * x[0])


class MixesSamples(Gain):
    output = kernel(lambda x, weight: x[::-1] * weight)


class StoresComputeFormat(Gain):
    capabilities = Capabilities(grad_storage={"float32", "sym_int32"})


class TakesCodesForValues(type(multiply)):
    """Claims to be an `integer` kernel, so it gets codes, but never looks at their scales."""

    def __init__(self):
        super().__init__(multiply.function)
        pg.core.Kernel.__init__(self, (), None, integer=True)


class IgnoresScales(Gain):
    output = TakesCodesForValues()


class WrongWhenPacked(Gain):
    def forward(self, tape, x, y):
        tape.write(add if x.format.packed else multiply, [x, self.weight], y)


class OtherMaskBackward(L.Dropout):
    def backward(self, tape, x, y, dy, dx):
        if dx is not None:
            tape.write(Drop(self.p / 2), [dy], dx)


class Skip(Layer):
    capabilities = Capabilities({"float32", "sym_int32"})

    def __init__(self, *body):
        super().__init__()
        self.body = body

    def branches(self):
        return {"body": self.body}

    def forward(self, tape, x, y):
        tape.write(add, [x, tape.branch("body", x)], y)

    def backward(self, tape, x, y, dy, dx):
        through = tape.branch_backward("body", dy)
        if dx is not None:
            tape.write(add, [dy, through], dx)


class Centre(Layer):
    """Subtracts the micro-batch's mean in training, and the last such mean in prediction."""

    def __init__(self):
        super().__init__()
        self.mean = Parameter((), lambda rng, shape: np.zeros(shape), statistic=True)

    def forward(self, tape, x, y):
        if tape.training:
            tape.write(kernel(np.mean), [x], self.mean)
            tape.write(kernel(lambda x: x - x.mean()), [x], y)
        else:
            tape.write(kernel(np.subtract), [x, self.mean], y)

    def backward(self, tape, x, y, dy, dx):
        if dx is not None:
            tape.write(kernel(lambda dy: dy - dy.mean()), [dy], dx)


class WrongBesideStatistics(Centre):
    def backward(self, tape, x, y, dy, dx):
        if dx is not None:
            tape.write(identity, [dy], dx)


def test_the_examples_cover_every_built_in():
    assert sorted(LAYER_EXAMPLES) == sorted(L.__all__)
    for name, examples in LAYER_EXAMPLES.items():
        assert {type(factory()) for factory, _ in examples} == {getattr(L, name)}


@pytest.mark.parametrize("name", LAYER_EXAMPLES)
def test_every_built_in_passes(name):
    for factory, shape in LAYER_EXAMPLES[name]:
        check_layer(factory(), shape)


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (Gain(), 6),
        (L.LayerNorm(2), 2),
        (Centre(), 6),
        (Skip(Gain(), Centre(), Skip(L.Dropout(), L.Linear(6, 6))), 6),
        (Skip(L.Linear(6, 6), L.GroupNorm(1, 1), Centre()), (1, 6)),
        (
            Skip(L.Conv1d(4, 8, 3, padding=1), L.ReLU(), L.MaxPool1d(3, 1, 1), L.Conv1d(8, 4, 1)),
            (4, 32),
        ),
    ],
    ids=["numpy", "almost flat", "statistics", "nested branches", "a zero gradient", "many kinks"],
)
def test_correct_layers_pass(layer, shape):
    check_layer(layer, shape)


@pytest.mark.parametrize(
    ("layer", "check", "detail"),
    [
        (WrongShape(), "shapes", "broadcast"),
        (Impure(), "repeatability", "y is off"),
        (ForgetsWeight(), "gradients", "dx["),
        (TwoPercentOff(), "gradients", "weight_grad["),
        (ForgetsGradient(), "gradients", "weight_grad["),
        (OtherMaskBackward(), "gradients", "dx["),
        (WrongBesideStatistics(), "gradients", "dx["),
        (Skip(TwoPercentOff(), L.ReLU()), "gradients", "body.0.weight_grad["),
        (WritesAtTheCut(), "dx=None", "writes dx where backward stops"),
        (IdleAtTheCut(), "dx=None", "weight_grad is off"),
        (BlocksWhenFrozen(), "freezing", "with weight frozen, dx is off"),
        (FirstSampleOnly(), "micro_batch", "gradient of weight"),
        (MixesSamples(), "micro_batch", "loss of evaluate"),
        (WrongWhenPacked(), "packed operands", "y is off"),
        (IgnoresScales(), "arithmetic", "sym_int32"),
        (Skip(IgnoresScales()), "arithmetic", "sym_int32"),
        (StoresComputeFormat(), "gradient storage", "cannot store gradients"),
    ],
    ids=lambda value: type(value).__name__ if isinstance(value, Layer) else "",
)
def test_a_mistake_fails_the_check_that_is_meant_for_it(layer, check, detail):
    with pytest.raises(pg.PackgradError) as caught:
        check_layer(layer, 6)
    assert isinstance(caught.value, AssertionError)
    assert str(caught.value).startswith(f"{type(layer).__name__} fails the {check!r} check")
    assert detail in str(caught.value)


def test_the_given_layer_stays_as_it_is():
    layer = L.Linear(5, 3).set_precision(weights="sym:4").freeze("bias")
    pg.Sequential(layer, input_shape=5)
    weight, data = layer.weight.value, layer.weight.value.data.copy()
    check_layer(layer, 5)
    assert layer.weight.value is weight
    assert np.array_equal(weight.data, data)
    assert layer.precision.given == {"weights": "sym:4"}
    assert (layer.weight.trainable, layer.bias.trainable) == (True, False)


def test_a_checked_layer_still_gets_its_weights_from_the_models_seed():
    checked, fresh = L.Linear(5, 3), L.Linear(5, 3)
    check_layer(checked, 5)
    for layer in (checked, fresh):
        pg.Sequential(layer, input_shape=5, seed=7)
    assert np.array_equal(checked.weight.value, fresh.weight.value)


def test_a_class_is_refused_in_place_of_a_layer():
    with pytest.raises(TypeError, match="instance of a Layer"):
        check_layer(L.ReLU, 5)


def test_a_twin_on_bytes_that_computes_something_else_fails():
    class Careless(Rectify):
        def on_grids(self, operands, target):
            return Int8Regrid(operands[0], target)

    class Unrectified(L.ReLU):
        def forward(self, tape, x, y):
            tape.write(Careless(), [x], y)

        def backward(self, tape, x, y, dy, dx):
            if dx is not None:
                tape.write(kernel(lambda dy, x: dy * (x > 0)), [dy, x], dx)

    with pytest.raises(AssertionError, match=r"'int8' check.*y is off by"):
        check_layer(Unrectified(), 40)
