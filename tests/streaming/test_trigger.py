"""The rule for events, and their counting, on given outputs."""

import statistics
from collections import deque

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from packgrad.streaming.tally import Labelled, Tally, best_within, most_expected, tally
from packgrad.streaming.trigger import Outputs, Pending, Trigger, trigger_for
from support.event_rule import plain_events, wandering


def trigger_of(classes, *last, loss="cross_entropy", hops=9, **rule):
    model = pg.Sequential(L.Linear(2, len(classes)), *last, input_shape=2)
    model.facts = model.facts.replace(classes=classes, events=pg.EventRule(**rule))
    return trigger_for(model, hops, loss)


def events_of(trigger, outputs, cuts=()):
    pending, found, done = Pending(), [], 0
    for piece in np.split(outputs, cuts):
        events = trigger.events(trigger.means(trigger.scores(piece), pending), pending)
        found += [(done + row, column) for row, column in events]
        done += len(piece)
    return found


def softmax(logits):
    powers = np.exp(logits - logits.max(axis=1, keepdims=True), dtype=np.float64)
    return powers / powers.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("loss", ["cross_entropy", "binary_cross_entropy"])
@pytest.mark.parametrize("rule", [(0.8, 1, 0), (0.3, 4, 0), (0.6, 3, 7), (0.2, 2, 30)])
def test_events_follow_the_plain_rule_however_the_outputs_arrive(loss, rule):
    logits = wandering(400, 4)
    settings = dict(zip(("threshold", "average", "pause"), rule, strict=True))
    trigger = trigger_of(["up", "idle", "down", "left"], loss=loss, **settings)
    shares = softmax(logits) if loss == "cross_entropy" else 1 / (1 + np.exp(-logits))
    np.testing.assert_allclose(trigger.scores(logits), shares[:, [0, 2, 3]], atol=1e-5)
    expected = plain_events(shares[:, [0, 2, 3]], *rule)
    assert len(expected) > 10
    for cuts in ([], np.arange(400), np.sort(np.random.default_rng(0).integers(0, 400, 60))):
        assert events_of(trigger, logits, cuts) == expected


def test_an_event_is_where_a_wake_word_engine_begins_to_detect():
    """microWakeWord detects while the mean of its last five probabilities is above a cutoff."""
    codes = np.floor(256 / (1 + np.exp(-wandering(3000, 1)))).clip(0, 255)
    outputs, last, detects = (codes / 256).astype(np.float32), deque(maxlen=5), [False]
    for (probability,) in outputs.tolist():
        last.append(probability)
        detects.append(len(last) == 5 and statistics.mean(last) > 0.9)
    begins = [row for row in range(3000) if detects[row + 1] and not detects[row]]
    trigger = trigger_of(["alexa"], L.Sigmoid(), hops=50, threshold=0.9, pause=0)
    assert [row for row, _ in events_of(trigger, outputs)] == begins and len(begins) > 20


def test_huge_logits_give_probabilities():
    logits = np.array([[3e38, -3e38], [-3e38, 3e38]], np.float32)
    for loss in ("cross_entropy", "binary_cross_entropy"):
        scores = trigger_of(["a", "b"], loss=loss).scores(logits)
        np.testing.assert_allclose(scores, np.eye(2), atol=1e-9)


def test_what_the_outputs_are_follows_from_the_last_layers():
    assert trigger_of(["a"]).outputs is Outputs.OWN_LOGITS
    assert trigger_of(["a", "b"], L.LogSoftmax()).outputs is Outputs.LOGITS
    assert trigger_of(["a", "b"], L.Softmax(), L.Flatten()).outputs is Outputs.PROBABILITIES


def test_background_goes_by_its_usual_names_unless_it_is_named():
    names = ["_silence_", "Unknown", "_background_noise_", "no", "noisemaker", 3]
    assert trigger_of(names).classes == ("no", "noisemaker", 3)
    assert trigger_of(names, background=["no", 3]).indices == (0, 1, 2, 4)
    assert len(trigger_of(names, background=[]).classes) == 6


@pytest.mark.parametrize(
    ("classes", "options", "words"),
    [
        (["a", "b"], {"background": ["c"]}, "names 'c'"),
        (["a", "b"], {"background": "a"}, "list of classes"),
        (["idle", "noise"], {}, "every class"),
        (["a", "b"], {"threshold": 1}, "below 1"),
        (["a", "b"], {"threshold": float("nan")}, "threshold"),
        (["a", "b"], {"average": 0}, "average"),
        (["a", "b"], {"pause": 0.5}, "pause"),
        (["a", "b"], {"loss": "mse"}, "need a classifier"),
    ],
)
def test_a_rule_that_cannot_work_is_refused(classes, options, words):
    with pytest.raises(pg.PackgradError, match=words):
        trigger_of(classes, **options)


def test_each_event_is_a_hit_a_repeat_or_a_false_alarm():
    means = np.zeros((40, 2), np.float32)
    means[[2, 4, 10, 30], 0] = means[21, 1] = 1
    trigger = Trigger(Outputs.PROBABILITIES, (0, 1), ("a", "b"), 0.5, 1, 0)
    recording = Labelled(means, [(0, 2, 6), (0, 20, 25), (0, 25, 30)])
    assert tally(trigger, [recording]) == Tally(0.5, hits=1, misses=2, repeats=1, false_alarms=3)
    assert recording.open_to_false_alarms() == 40
    assert recording._replace(means=means[:, :1]).open_to_false_alarms() == 26


def test_the_chosen_threshold_has_most_hits_and_is_never_one_that_always_fires():
    counts = [(0.9, 0, 0), (0.8, 7, 0), (0.7, 9, 1), (0.6, 9, 1), (0.5, 9, 1), (0.4, 9, 5)]
    tallies = [Tally(t, hits, 10 - hits, 0, false) for t, hits, false in [*counts, (0.1, 10, 1)]]
    assert [best_within(tallies, most, 0.8).threshold for most in (0, 1.5)] == [0.8, 0.6]
    assert best_within(tallies[:1], 3, 0.8) is None
    quiet = [each._replace(hits=0, misses=0) for each in tallies]
    assert [best_within(quiet, most, 0.5).threshold for most in (0, 1)] == [0.8, 0.5]


def test_the_bound_on_a_count_is_that_of_the_tables():
    bounds = [most_expected(count) for count in (0, 1, 10, 100)]
    np.testing.assert_allclose(bounds, [2.996, 4.744, 16.962, 118.079], atol=1e-3)
