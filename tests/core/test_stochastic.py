import pickle

import numpy as np
import pytest

import packgrad as pg
from packgrad.core import execute_op, identity
from support.tensors import QUANTIZED, draw_values, steps_of, stored_bytes

# The first element holds the scale of sym:8 at 1, and the others are ties.
HALVES = np.append(127, np.full(20_000, 0.5))


def write_halves(target=None, **arguments):
    target = target or pg.Tensor.zeros(HALVES.size, "sym:8")
    execute_op(identity, [HALVES], target, rounding="stochastic", **arguments)
    return target.numpy()[1:]


@pytest.mark.parametrize("value", [0.01, 0.25, 0.5, 0.9, -0.25, -100.75])
def test_a_value_rounds_up_as_often_as_its_fraction_says(value):
    count, fraction = 100_000, value % 1
    codes = pg.quantize(np.append(127, np.full(count, value)), "sym:8", "stochastic").numpy()[1:]
    assert set(np.unique(codes)) == {np.floor(value), np.ceil(value)}
    assert abs(codes.mean(dtype=float) - value) < 4 * np.sqrt(fraction * (1 - fraction) / count)


@pytest.mark.parametrize("format", QUANTIZED)
def test_every_element_is_unbiased_the_ends_included(format):
    x, draws = np.random.default_rng(0).normal(0.3, 1, 48).astype(np.float32), 300
    tensors = [pg.quantize(x, format, "stochastic", seed) for seed in range(draws)]
    errors = np.array([tensor.numpy() - x for tensor in tensors]) / steps_of(tensors[0])
    assert np.abs(errors).max() < 1.01
    assert np.abs(errors.mean(axis=0)).max() < 4 * 0.5 / np.sqrt(draws)


@pytest.mark.parametrize(
    ("format", "low", "high"), [("sym:8", -127, 127), ("asym:8", -54, 200), ("sym:4/16", -7, 7)]
)
def test_integers_never_move(format, low, high):
    x = np.random.default_rng(0).integers(low, high, 200_000)
    x[0::16], x[1::16] = low, high
    for seed in range(3):
        np.testing.assert_array_equal(pg.quantize(x, format, "stochastic", seed).numpy(), x)


def test_noise_is_unrelated_across_seeds_counters_and_neighbours():
    first = write_halves()
    others = [np.roll(first, shift) for shift in (1, 2, 8, 4096)]
    others += [write_halves(**{name: n}) for name in ("seed", "counter") for n in (1, 2, 2**32)]
    correlations = np.corrcoef([first, *others]) - np.eye(len(others) + 1)
    assert np.abs(correlations).max() < 4 / np.sqrt(first.size)


def test_the_counter_defaults_to_the_number_of_earlier_calls():
    target = pg.Tensor.zeros(HALVES.size, "sym:8")
    np.testing.assert_array_equal(write_halves(target), write_halves(counter=0))
    np.testing.assert_array_equal(write_halves(target, counter=9), write_halves(counter=9))
    with pytest.raises(pg.NonFiniteError):
        execute_op(identity, [HALVES * np.nan], target)
    for tensor in (target.copy(), pickle.loads(pickle.dumps(target)), target):
        np.testing.assert_array_equal(write_halves(tensor), write_halves(counter=2))


@pytest.mark.parametrize("arithmetic", ["float32", "sym_int32"])
@pytest.mark.parametrize("format", [*QUANTIZED, "sym:4/1000"])
def test_the_bytes_do_not_depend_on_the_block_size(format, arithmetic, monkeypatch):
    results = set()
    for block_bytes in (0, 100, 1000, 2**30):
        monkeypatch.setattr("packgrad.core.tensor.BLOCK_BYTES", block_bytes)
        target = pg.quantize(draw_values(1, 3001), format, "stochastic", seed=5)
        for mode in ("write", "dynamic", "dynamic" if "asym" in format else "fixed"):
            execute_op(identity, [draw_values(2, 3001)], target, arithmetic, mode, "stochastic")
        results.add(stored_bytes(target))
    assert len(results) == 1


@pytest.mark.parametrize("block_bytes", [0, 700, 2**30])
@pytest.mark.parametrize("format", ["sym:8/64", "sym:3/24", "sym:12/8"])
def test_only_the_groups_that_gain_something_change(format, block_bytes, monkeypatch):
    monkeypatch.setattr("packgrad.core.tensor.BLOCK_BYTES", block_bytes)
    rng, size, group = np.random.default_rng(0), 1003, pg.Format(format).group
    target = pg.quantize(rng.standard_normal(size), format)
    # Now no code reaches the end of its grid, so encoding a group again would change its scale.
    execute_op(identity, [target.numpy() * -0.7], target, mode="fixed")
    before, scales = target.numpy(), target.scale.copy()
    places = np.append(rng.choice(size - 1, 9, replace=False), size - 1)
    increment = np.where(rng.random(size) < 0.5, 0.0, -0.0)
    increment[places] = 5
    execute_op(identity, [increment], target, mode="dynamic", rounding="stochastic")
    assert set(np.flatnonzero(target.scale != scales)) == set(places // group)
    steps = np.where(target.scale != scales, target.scale, 0)[np.arange(size) // group]
    assert (abs(target.numpy() - before - increment) <= steps).all()


@pytest.mark.parametrize("mode", ["dynamic", "fixed"])
def test_100_updates_of_a_hundredth_of_a_step_add_up_to_one(mode):
    start, update = np.append(127, np.zeros(10_000)), np.append(0, np.full(10_000, 0.01))
    noisy, nearest = pg.quantize(start, "sym:8"), pg.quantize(start, "sym:8")
    for _ in range(100):
        execute_op(identity, [update], noisy, mode=mode, rounding="stochastic")
        execute_op(identity, [update], nearest, mode=mode)
    moves = noisy.numpy()[1:]
    assert moves.mean() == pytest.approx(1, rel=0.05)
    assert (moves == 0).mean() == pytest.approx(0.99**100, abs=0.02)
    assert not nearest.numpy()[1:].any()


@pytest.mark.parametrize("format", ["asym:4", "asym:4/64", "sym:4/64"])
def test_repeated_accumulation_keeps_the_whole_sum(format):
    x = np.random.default_rng(0).uniform(-1, 2, 64_000).astype(np.float32)
    target = pg.Tensor.zeros(x.size, format)
    for _ in range(64):
        execute_op(identity, [x], target, mode="dynamic", rounding="stochastic")
    assert np.dot(target.numpy(), x) / np.dot(x, x) == pytest.approx(64, rel=0.01)


@pytest.mark.parametrize("format", ["asym:4/64", "asym:8"])
def test_repeated_writes_do_not_drift(format):
    target = pg.quantize(np.random.default_rng(0).uniform(1, 2, 64_000), format)
    start = target.numpy()
    for _ in range(64):
        execute_op(identity, [target], target, rounding="stochastic")
    moves = target.numpy().astype(float) - start
    assert abs(moves.mean()) < 4 * moves.std() / np.sqrt(moves.size) + 1e-6
