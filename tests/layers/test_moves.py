"""Permute, Reshape and Pad move values as NumPy does, in floats and in bytes."""

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from packgrad.core import execute_op
from packgrad.core.errors import ArgumentError, ShapeError
from packgrad.core.kernels.moves import Move, Movement
from support.firmware import Job
from support.int8_cases import X, codes_for, in_int8


def padded(x, *amounts, value=0.0):
    return np.pad(x, [(0, 0)] * (x.ndim - len(amounts)) + [*amounts], constant_values=value)


CASES = {
    "channels first": (lambda: L.Permute(0, 3, 1, 2), lambda x: x.transpose(0, 3, 1, 2)),
    "reversed": (lambda: L.Permute((0, -1, -2, -3)), lambda x: x.transpose(0, 3, 2, 1)),
    "reshaped": (lambda: L.Reshape(-1, 6), lambda x: x.reshape(-1, 10, 6)),
    "after": (lambda: L.Pad((0, 1, 0, 1)), lambda x: padded(x, (0, 1), (0, 1))),
    "channels": (lambda: L.Pad((0, 0, 0, 0, 2, 1)), lambda x: padded(x, (2, 1), (0, 0), (0, 0))),
    "cropped": (lambda: L.Pad((-1, 2), -0.5), lambda x: padded(x[..., 1:], (0, 2), value=-0.5)),
    "off the grid": (lambda: L.Pad((1, 0), 1e30), lambda x: padded(x, (1, 0), value=1e30)),
}


def case(name, int8):
    make, move = CASES[name]
    model = pg.Sequential(in_int8(make(), X, X) if int8 else make(), input_shape=(4, 5, 3))
    x = X.decode(codes_for(model.input_shape))
    return model, x, X.decode(X.encode(move(x))) if int8 else move(x)


@pytest.mark.parametrize("int8", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_values_move_as_in_numpy(name, int8):
    model, x, expected = case(name, int8)
    assert np.array_equal(model.predict(x), expected)


@pytest.mark.slow
@pytest.mark.parametrize("int8", [False, True])
def test_exported_c_moves_them_too(int8, tmp_path):
    layers = [CASES[name][0]() for name in ("cropped", "channels first", "after", "reversed")]
    layers = [in_int8(layer, X, X) for layer in layers] if int8 else layers
    model = pg.Sequential(*layers, input_shape=(4, 5, 3))
    x = X.decode(codes_for(model.input_shape))
    y = model.predict(x)
    outcome = Job(x[:1], y[:1], [0], x).in_c(pg.Trainer(model, pg.SGD(0.1), "mse"), tmp_path)
    assert np.array_equal(outcome.predictions, y)


def moved(movement, x):
    y = pg.Tensor.zeros(movement.result, "float32")
    execute_op(Move(movement), [pg.quantize(x, "float32")], y)
    return y.numpy()


def test_any_movement_and_its_gradient_are_those_of_numpy():
    rng = np.random.default_rng(0)

    def run(count):
        start, step = rng.choice([0, 0, 2]), rng.choice([1, 1, 3])
        return range(start, start + (count - 1) * step + 1, step)

    for _ in range(200):
        counts = rng.integers(1, 5, rng.integers(1, 5))
        order = tuple(rng.permutation(len(counts)).tolist())
        taken, placed = tuple(map(run, counts)), tuple(run(counts[axis]) for axis in order)
        shapes = [tuple(r.stop + int(rng.choice([0, 0, 1])) for r in s) for s in (taken, placed)]
        movement = Movement(*shapes, order, taken, placed, -1.0)
        x, y = rng.random(shapes[0], np.float32), np.full(shapes[1], -1, np.float32)
        y[np.ix_(*placed)] = x[np.ix_(*taken)].transpose(order)
        assert np.array_equal(moved(movement, x), y)
        kept = np.zeros_like(x)
        kept[np.ix_(*taken)] = x[np.ix_(*taken)]
        assert np.array_equal(moved(movement.backward(), y), kept)


@pytest.mark.parametrize("layer", [L.Permute(0, 3, 1, 2), L.Reshape(1, 40, 50), L.Pad((0, 0))])
def test_what_leaves_memory_as_it_is_costs_nothing(layer):
    def ram(*layers):
        model = pg.Sequential(L.Tanh(), *layers, L.Flatten(), input_shape=(40, 50, 1))
        return pg.Trainer(model, pg.SGD(0.1), "mse").memory.ram

    assert layer.movement((40, 50, 1)).is_view
    assert ram(layer) == ram()


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: L.Permute(2, 0, 1), "begin with 0"),
        (lambda: L.Permute(0, 1, 1), "each axis once"),
        (lambda: L.Permute(), "integers"),
        (lambda: L.Permute(0, 3, 1, 2), "samples of 3 axes"),
        (lambda: L.Reshape(-1, -1), "at most one -1"),
        (lambda: L.Reshape(5, -1), "12 elements"),
        (lambda: L.Pad(1), "two amounts"),
        (lambda: L.Pad((1,) * 6), "3 axes or more"),
        (lambda: L.Pad((-4, 9)), "crops a whole axis"),
        (lambda: L.Pad((1, 1), float("nan")), "value"),
    ],
)
def test_bad_arguments_are_named(make, complaint):
    with pytest.raises((ArgumentError, ShapeError), match=complaint):
        pg.Sequential(make(), input_shape=(3, 4))
