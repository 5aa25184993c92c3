"""Dropout draws a fair mask for each sample, and the same one in both directions."""

import numpy as np
import pytest

import packgrad as pg
from packgrad.layers import Dropout, LayerNorm
from packgrad.testing import run_layer

SIZE = 20_003
ONES = np.ones((1, SIZE), np.float32)


def trainer_with(*dropouts, **settings):
    """The norm turns ones into its bias, whose gradient counts how often an element was kept."""
    model = pg.Sequential(LayerNorm(SIZE), *dropouts, input_shape=SIZE)
    model[0].bias.value = ONES[0]
    return pg.Trainer(model, pg.SGD(0), "mse", **settings)


def kept(trainer):
    return trainer.trace(ONES, 0 * ONES)["1.fwd"].ravel() != 0


@pytest.mark.parametrize("p", [0, 0.1, 0.5, 0.9, 1])
def test_it_drops_a_share_p_and_scales_the_rest_in_both_directions(p):
    x, dy = np.random.default_rng(0).uniform(1, 2, (2, 1, SIZE)).astype(np.float32)
    results = run_layer(Dropout(p), x, dy)
    mask = results["y"].numpy() != 0
    assert abs(mask.mean() - (1 - p)) <= 4 * np.sqrt(p * (1 - p) / SIZE)
    np.testing.assert_allclose(results["y"].numpy()[mask], x[mask] / (1 - p), 1e-6)
    np.testing.assert_allclose(results["dx"].numpy()[mask], dy[mask] / (1 - p), 1e-6)
    assert not results["dx"].numpy()[~mask].any()


def test_on_codes_it_changes_only_the_scale_of_what_it_keeps():
    x = pg.quantize(np.linspace(1, 2, SIZE)[None], "sym_int32:12")
    mask = run_layer(Dropout(0.75), ONES, ONES)["y"].numpy() != 0
    layer = Dropout(0.75).set_precision(arithmetic="sym_int32", wires="sym_int32:12")
    for result in run_layer(layer, x, x).values():
        assert np.array_equal(result.data, x.data * mask)
        assert result.scale == 4 * x.scale


@pytest.mark.parametrize("wires", ["sym:8", "asym:8/32", "sym_int32:12"])
@pytest.mark.parametrize("arithmetic", ["float32", "sym_int32"])
def test_the_mask_does_not_depend_on_formats(arithmetic, wires):
    mask = run_layer(Dropout(), ONES, ONES)["y"].numpy() != 0
    layer = Dropout().set_precision(arithmetic=arithmetic, wires=wires)
    for result in run_layer(layer, *[pg.quantize(ONES, wires)] * 2).values():
        np.testing.assert_allclose(result.numpy(), 2 * mask, atol=1e-6)


def test_prediction_and_evaluation_drop_nothing():
    trainer = trainer_with(Dropout())
    assert np.array_equal(trainer.model.predict(ONES), ONES)
    assert trainer.evaluate(ONES, ONES).loss == 0


def test_seeds_samples_and_layers_have_independent_masks():
    trainer = trainer_with(Dropout(), Dropout())
    first = kept(trainer)
    assert np.array_equal(kept(trainer_with(Dropout())), first)
    assert (kept(trainer_with(Dropout(), seed=1)) & first).mean() == pytest.approx(0.25, abs=0.015)
    through_both = trainer.trace(ONES, 0 * ONES)["2.fwd"] != 0
    assert through_both.mean() == pytest.approx(0.25, abs=0.015)
    trainer.backward(ONES, ONES)
    assert (kept(trainer) & first).mean() == pytest.approx(0.25, abs=0.015)


def test_the_masks_do_not_depend_on_the_micro_batch():
    x, counts = ONES.repeat(5, axis=0), []
    for micro_batch in (1, 3):
        trainer = trainer_with(Dropout(), micro_batch=micro_batch)
        trainer.backward(x, 0 * x)
        counts.append(trainer.grads()["0.bias"].numpy() / 8)
    assert np.array_equal(*counts)
    assert set(counts[0]) == {0, 1, 2, 3, 4, 5}


@pytest.mark.parametrize("p", [-0.1, 1.1, np.nan, "half", None])
def test_p_must_be_a_probability(p):
    with pytest.raises(pg.PackgradError, match="p must"):
        Dropout(p)
