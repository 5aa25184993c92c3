"""A threshold that glitches do not raise, on a device and in Python."""

import ctypes

import numpy as np
import pytest

import packgrad as pg
from packgrad.support.outliers import ordinary_scores
from support.field import autoencoder
from support.loaded_firmware import OK, Firmware


@pytest.fixture(scope="module")
def device(tmp_path_factory):
    trainer = pg.Trainer(autoencoder(), pg.SGD(0.05), "reconstruction")
    c = Firmware(trainer, tmp_path_factory.mktemp("firmware")).c
    c.packgrad_threshold.restype = ctypes.c_float
    return c


def on_device(c, scores):
    assert all(c.packgrad_note_normal(ctypes.c_float(score)) == OK for score in scores)
    assert c.packgrad_renew_threshold(ctypes.c_float(0.99)) == OK
    return c.packgrad_threshold()


def usual(count):
    return np.random.default_rng(count).gamma(20, 1e-3, count)


GLITCHES = pytest.mark.parametrize(
    ("count", "wild"),
    [(50, [0.5]), (50, [3e38]), (50, [9e6, 1e7, 1e7, 2e7, 40]), (400, np.linspace(1e4, 2e4, 32))],
)
#: A tenth of the time, the machine is in a state that scores 100 times as high.
TWO_STATES = np.concatenate([usual(450), 100 * usual(50)])


@GLITCHES
def test_python_leaves_out_wild_scores(count, wild):
    scores = np.concatenate([wild, usual(count)])
    kept = ordinary_scores(scores, np.zeros((len(scores), 1)))
    assert np.array_equal(kept, np.sort(usual(count)))


@pytest.mark.parametrize("scores", [TWO_STATES, np.array([0, 0, 0, 1.0]), np.array([2.0])])
def test_python_keeps_the_scores_of_a_rarer_state(scores):
    assert np.array_equal(ordinary_scores(scores, np.zeros((len(scores), 1))), np.sort(scores))


@pytest.mark.slow
@GLITCHES
@pytest.mark.parametrize("share_before", [0, 0.5, 1])
def test_a_device_leaves_out_wild_scores(device, count, wild, share_before):
    scores = np.insert(usual(count), int(share_before * count), wild)
    # Beside the largest float, a bin spans up to a quarter of its scores.
    error = 0.25 if max(wild) > 1e30 else 0.04
    right = np.quantile(usual(count), 0.99, method="higher")
    assert on_device(device, scores) == pytest.approx(right, rel=error)


@pytest.mark.slow
def test_a_device_keeps_the_scores_of_a_rarer_state(device):
    assert on_device(device, TWO_STATES) == pytest.approx(np.quantile(TWO_STATES, 0.99), rel=0.04)
