"""One event for each burst in a signal, from each kind of model."""

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from support import bursts
from support.bursts import HOP, WINDOW

ROWS = bursts.signal(600, [(100, 0, 2), (200, 1, 2), (300, 0, 2), (450, 1, 30)])
STARTS = [100, 200, 300, 450]


def heard(model, rows=ROWS, pieces=1):
    listener = pg.Listener(model, HOP)
    return [event for piece in np.array_split(rows, pieces) for event in listener.push(piece)]


@pytest.mark.parametrize("last", [[], [L.Softmax()], [L.LogSoftmax()]], ids=str)
def test_each_burst_is_one_event_however_the_rows_arrive(last):
    events = heard(bursts.classifier(*last))
    assert [event.label for event in events] == ["tap", "knock"] * 2
    assert [event.row for event in events] == [108, 208, 308, 456]
    assert heard(bursts.classifier(*last), pieces=211) == events


@pytest.mark.parametrize("last", [[], [L.Sigmoid()]], ids=str)
def test_a_single_output_makes_events(last):
    assert [e[:2] for e in heard(bursts.classifier(*last, classes=["tap"]))] == [
        (108, "tap"),
        (308, "tap"),
    ]


def test_what_a_teachable_model_does_not_know_is_no_event():
    kinds = [0, 1, 2] * 30
    untaught = pg.Teachable(bursts.classifier(), bursts.windows(kinds), kinds)
    assert [event.label for event in heard(untaught)] == ["tap", "knock"] * 2
    assert [event.label for event in heard(bursts.teachable())] == ["tap", "knock", "tap"]


def test_a_teachable_model_keeps_the_background_but_not_the_threshold():
    model, x = bursts.classifier(), bursts.windows([0, 1, 2] * 9)
    model.facts = model.facts.replace(events=pg.EventRule(0.99, background=["idle", "tap"]))
    assert pg.Teachable(model, x).model.facts.events == pg.EventRule(background=["idle", "tap"])
    two_way = pg.Teachable(bursts.classifier(classes=["tap"]), x)
    assert pg.Listener(two_way, HOP).trigger.classes == ("tap",)


@pytest.mark.parametrize("fitted", [True, False])
def test_a_detectors_score_counts_in_thresholds(fitted):
    detector = bursts.detector(fitted)
    detector.model.facts = detector.model.facts.replace(events=pg.EventRule(2, average=1))
    scores = detector.score(pg.data.windows(ROWS, WINDOW, HOP)) / detector.threshold
    np.testing.assert_allclose(pg.Listener(detector, HOP).means(ROWS)[:, 0], scores, 1e-3, 1e-2)
    assert [event[:2] for event in heard(detector)] == [
        (row, "anomaly") for row in (104, 204, 304, 452)
    ]
    assert heard(pg.Detector(bursts.front())) == []


def test_no_rows_and_rows_of_another_shape_lose_nothing():
    listener = pg.Listener(bursts.classifier(), HOP)
    events = listener.push(ROWS[:104]) + listener.push([])
    with pytest.raises(pg.ShapeError):
        listener.push(ROWS.T)
    assert events + listener.push(ROWS[104:]) == heard(bursts.classifier())


def test_a_bad_reading_starts_the_mean_afresh():
    listener = pg.Listener(bursts.classifier(), HOP)
    assert listener.push(ROWS[:104]) == []
    with pytest.raises(pg.PackgradError):
        listener.push([[np.nan, 0]])
    assert listener.push(ROWS[96:160]) == heard(bursts.classifier(), ROWS[96:160]) != []


def test_the_rule_stays_with_the_model(tmp_path):
    model, rule = bursts.classifier(), pg.EventRule(0.9, pause=0, background=[])
    model.facts = model.facts.replace(events=rule)
    model.save(tmp_path / "model")
    others = pg.load(tmp_path / "model"), model.copy(), pg.to_int8(model, bursts.windows([0, 1, 2]))
    assert [other.facts.events for other in others] == [rule] * 3
