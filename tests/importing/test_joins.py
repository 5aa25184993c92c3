"""Graphs whose branches must be regrouped, turned or broadcast give what NumPy does."""

import numpy as np
import pytest

from packgrad.core.formats import fixed_grid
from packgrad.importing.building import to_model
from packgrad.importing.graph import Constant, Graph, Node, UnsupportedError, Value

GAINS = np.float32([[0.5], [-2], [3], [1]])
IN_NUMPY = {
    "add": lambda *terms: sum(terms),
    "affine": lambda x, scale, shift: x * scale.array + shift.array,
    "concatenate": lambda *parts, axis: np.concatenate(parts, axis),
    "maximum": lambda x, axes, keep_axes: x.max(axes, keepdims=keep_axes),
    "multiply": np.multiply,
    "relu": lambda x: np.maximum(x, 0),
    "select": lambda x, axis, index: x.take(index, axis),
    "slice": lambda x, axis, **run: x.take(range(x.shape[axis])[slice(*run.values())], axis),
    "tanh": np.tanh,
    "transpose": lambda x, order: x.transpose(order),
    "upsample": lambda x, channel_axis, factors: x.repeat(*factors, axis=1),
}


def imported(function, x, grid=None):
    """The model of the graph that `function` makes, and its output in NumPy."""
    start, nodes = Value(x.shape, grid), []
    arrays = {start: x}

    def op(name, *inputs, grid=grid, **attributes):
        array = IN_NUMPY[name](*map(arrays.get, inputs), **attributes)
        nodes.append(Node(name, inputs, Value(array.shape, grid), attributes, name))
        arrays[nodes[-1].output] = array
        return nodes[-1].output

    end = function(op, start)
    return to_model(Graph(start, end, nodes)), arrays[end]


def skips(op, x):
    h = op("tanh", x)
    return op("add", op("add", h, x), op("relu", h), op("relu", x))


def growing(op, x):
    h = op("tanh", x)
    return op("concatenate", op("concatenate", x, h, axis=2), op("relu", h), axis=2)


def two_sensors(op, x):
    x = op("transpose", x, order=(0, 2, 1))
    first = op("slice", x, axis=1, start=0, stop=2)
    second = op("slice", x, axis=1, start=-1, stop=1, step=-2)
    return op("concatenate", first, op("relu", second), axis=1)


def turned_gate(op, x):
    x = op("upsample", x, channel_axis=-1, factors=(1,))
    gated = op("multiply", op("maximum", x, axes=(1,), keep_axes=True), x)
    scaled = op("affine", gated, scale=Constant(GAINS), shift=Constant(np.float32(2)))
    doubled = op("upsample", scaled, channel_axis=-1, factors=(2,))
    return op("add", doubled, op("select", doubled, axis=1, index=-1))


@pytest.mark.parametrize("function", [skips, growing, two_sensors, turned_gate])
def test_joins_nest_and_give_what_numpy_does(function):
    x = np.random.default_rng(0).standard_normal((1, 4, 6), np.float32)
    model, expected = imported(function, x)
    np.testing.assert_allclose(model.predict(x), expected, atol=1e-5)


def test_branches_that_cross_are_refused():
    def crossing(op, x):
        h = op("tanh", x)
        return op("multiply", op("add", h, x), op("relu", h))

    with pytest.raises(UnsupportedError, match="branches that cross"):
        imported(crossing, np.ones((1, 3), np.float32))


def test_int8_concatenation_copies_codes_or_is_refused():
    x, grid = np.arange(-12, 12, dtype=np.float32).reshape(1, 4, 6) / 4, fixed_grid(0.25, 3)
    model, expected = imported(two_sensors, x, grid)
    assert np.array_equal(model.predict(x), expected)
    other = fixed_grid(0.5, 3)
    with pytest.raises(UnsupportedError, match="different grids"):
        imported(lambda op, x: op("concatenate", x, op("relu", x, grid=other), axis=1), x, grid)
