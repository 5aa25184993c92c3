"""The host's int8 kernels give the codes of the rules at sizes that end anywhere in a vector."""

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from support import int8_cases as cases
from support import int8_rules as rules
from support.int8_cases import X, Y, in_int8
from support.int8_rules import Grid
from support.poison import GUARD, GUARD_BYTE, PoisonedBinding


@pytest.fixture(autouse=True)
def poisoned(monkeypatch):
    monkeypatch.setattr("packgrad.model.inference.Binding", PoisonedBinding)


def check(model, x, expected, grid=Y):
    assert np.array_equal(model.predict(X.decode(x)), grid.decode(expected))
    block = PoisonedBinding.latest.block
    assert (block[:GUARD] == GUARD_BYTE).all()
    assert (block[-GUARD:] == GUARD_BYTE).all()


@pytest.mark.parametrize("seed", range(45))
def test_a_convolution_of_any_geometry(seed):
    rng = np.random.default_rng(seed)

    def pair(low, high):
        return tuple(rng.integers(low, high + 1, 2).tolist())

    many, (few, more) = int(rng.integers(1, 41)), pair(1, 3)
    kinds = [(1, int(rng.integers(1, 20)), many), (many, 1, few), (few, 2 * more + 1, many)]
    groups, inputs, outputs = kinds[seed % 3]
    kernel, dilation = ((1, 1) if seed % 4 == 0 else pair(1, 4)), pair(1, 2)
    size = [d * (k - 1) + n for k, d, n in zip(kernel, dilation, pair(1, 18), strict=True)]
    geometry = size, kernel, pair(1, 1 + seed % 5 // 2), pair(0, seed // 2 % 3), dilation, groups
    scale = 0.01 / np.sqrt(inputs * kernel[0] * kernel[1])
    options = {"scale": scale, "bias": 9, "in_codes": seed % 2 == 1}
    check(*cases.conv(groups * inputs, groups * outputs, *geometry, **options))


@pytest.mark.parametrize("scale", [2e-9, 0.002, 0.6])
@pytest.mark.parametrize("groups", [1, 21])
def test_a_grid_that_starts_at_zero(groups, scale, monkeypatch):
    grid = Grid(Y.scale, -128)
    monkeypatch.setattr(cases, "Y", grid)
    monkeypatch.setattr(cases, "in_int8", lambda layer: in_int8(layer, y=grid))
    options = {"groups": groups, "scale": scale, "bias": min(9, scale * 3.9e7)}
    check(*cases.conv(21, 21, (7, 9), 2, **options), grid)


@pytest.mark.parametrize("weight", [-128, 127])
@pytest.mark.parametrize("inputs", [67, 2**15])
def test_the_largest_products_do_not_saturate(weight, inputs):
    layer = L.Linear(inputs, 3, False)
    model, codes, scales, _ = cases.product(layer, (inputs,), scale=0.01 / inputs)
    stored = np.full(codes.shape, weight, np.int8).tobytes()
    layer.weight.value = pg.Tensor.from_buffer(stored, codes.shape, "sym:8/row", scales)
    x = np.repeat([[127], [-128]], inputs, axis=1)
    sums = np.repeat(weight * (x - X.zero).sum(axis=1, keepdims=True), 3, axis=1)
    check(model, x, rules.finish_rows(sums, scales, X, Y))


@pytest.mark.parametrize("scale", [1e-12, 2e-9, 1e-7, 0.5, 0.7, 2.0])
def test_ratios_and_seeds_around_the_limits_of_32_bits(scale):
    check(*cases.conv(1, 19, (6, 7), 1, scale=scale, bias=min(9, scale * 3.9e7)))


@pytest.mark.parametrize("size", [(1, 1), (3, 3), (4, 4), (25, 5)])
def test_an_average_over_the_whole_map(size):
    model = pg.Sequential(in_int8(L.AvgPool2d(size), y=X), input_shape=(19, *size))
    x = cases.codes_for(model.input_shape)
    check(model, x, rules.divide(x.sum(axis=(2, 3), keepdims=True), size[0] * size[1]), X)


@pytest.mark.parametrize("channels", [2, 3, 4, 5])
def test_channels_come_first(channels):
    model = pg.Sequential(in_int8(L.Permute(0, 3, 1, 2), y=X), input_shape=(47, 45, channels))
    x = cases.codes_for(model.input_shape)
    check(model, x, x.transpose(0, 3, 1, 2), X)


@pytest.mark.parametrize("scale", [1e-8, 3e-7, 0.02, 40.0])
def test_a_sum_onto_any_grid(scale):
    check(*cases.residual(Grid(scale, 9)), Grid(scale, 9))


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_what_is_not_finite_is_found_in_any_lane(value):
    for index in range(0, 131, 5):
        with pytest.raises(pg.NonFiniteError):
            pg.quantize(np.where(np.arange(131) == index, value, 1), X.format)
