"""Exported C finds the events that Python does."""

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from packgrad.streaming.trigger import Pending
from support import bursts
from support.bursts import HOP
from support.event_rule import wandering
from support.firmware import run_on_host
from support.needs import ROOT

#: How to make each, and outputs like its own from logits.
MODELS = {
    "logits": (bursts.classifier, lambda x: x),
    "sigmoid": (
        lambda: bursts.classifier(L.Sigmoid(), classes=["tap"]),
        lambda x: 1 / (1 + np.exp(-x[:, :1])),
    ),
    "labels": (
        lambda: pg.Trainer(
            bursts.classifier(classes=["a", "b"]), pg.SGD(0.1), "binary_cross_entropy"
        ),
        lambda x: x[:, :2],
    ),
    "teachable": (bursts.teachable, lambda x: -np.abs(x) * 3),
    "detector": (lambda: bursts.detector(fitted=True), lambda x: np.abs(x[:, 0]) / 2),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_the_same_rows_and_the_same_outputs_give_the_same_events(name, tmp_path):
    make, shaped = MODELS[name]
    model = make()
    listener = pg.Listener(model, HOP)
    trigger = listener.trigger
    rows = bursts.signal(600, [(100, 0, 2), (200, 1, 2), (300, 0, 2), (320, 0, 2), (450, 1, 30)])
    rows[312, 0] = np.nan
    outputs = np.ascontiguousarray(shaped(wandering(3000, 3)))
    outputs[::97] = np.inf
    rows.tofile(tmp_path / "rows.bin")
    outputs.tofile(tmp_path / "outputs.bin")
    pg.export_c(model, tmp_path, hop=HOP)
    with open(tmp_path / "packgrad_model.c", "a") as source:
        source.write((ROOT / "tests/streaming/listen.c").read_text())
    printed = run_on_host(tmp_path)
    heard, found, sizes = (list(map(int, part.split())) for part in printed.split("|"))

    expected = []
    for start, stop in ((0, 312), (316, 600)):
        listener.clear()
        for event in listener.push(rows[start:stop]):
            expected += [start + event.row, trigger.indices[trigger.classes.index(event.label)]]
    assert heard == expected and len(expected) >= 6

    scores = trigger.scores(outputs, getattr(model, "threshold", None))
    assert (tmp_path / "scores.bin").read_bytes() == scores.tobytes()
    events = trigger.events(trigger.means(scores, Pending()), Pending())
    assert found == [each for row, column in events for each in (row, trigger.indices[column])]
    assert len(events) > 30
    assert sizes == [listener.stream.memory.ram]


def test_the_state_of_events_counts_in_memory():
    model = bursts.classifier()
    sizes = []
    for average in (1, 101):
        model.facts = model.facts.replace(events=pg.EventRule(average=average))
        sizes.append(pg.Stream(model, HOP).memory.ram)
    assert sizes[1] - sizes[0] == 100 * 2 * 4


def test_a_model_of_numbers_streams_without_events(tmp_path):
    pg.export_c(pg.Trainer(bursts.classifier(), pg.SGD(0.1), "mse"), tmp_path, hop=HOP)
    header = (tmp_path / "packgrad_model.h").read_text()
    assert "packgrad_push(" in header and "packgrad_listen(" not in header
