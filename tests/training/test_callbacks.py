"""Callbacks: when they run, early stopping and the CSV log."""

import csv
import math

import pytest

import packgrad as pg
from packgrad.core.errors import ArgumentError
from support.checkpoint_files import state_of, varied_trainer
from support.trainers import labelled, normal, small_model, small_trainer

Callback, CSVLog, EarlyStopping = (
    pg.callbacks.Callback,
    pg.callbacks.CSVLog,
    pg.callbacks.EarlyStopping,
)
X, Y = labelled()
HELD_OUT = labelled(seed=1)


class Scripted(Callback):
    """Shows later callbacks these values of a metric."""

    def __init__(self, name, values):
        self.name, self.values = name, iter(values)

    def on_epoch_end(self, fit):
        fit.metrics[self.name] = next(self.values)


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_hooks_run_in_order_and_see_every_sample():
    calls, counts = [], []

    class Spy(Callback):
        def on_fit_begin(self, fit):
            calls.append("begin")

        def on_samples(self, fit, count):
            counts.append(count)

        def on_epoch_end(self, fit):
            calls.append((fit.metrics["epoch"], sum(counts)))
            fit.stop = fit.trainer.epoch == 2

        def on_fit_end(self, fit):
            calls.append("end")

    small_trainer().fit(X, Y, 5, callbacks=[Spy()])
    assert calls == ["begin", (1, 20), (2, 40), "end"]


@pytest.mark.parametrize(
    ("options", "values", "ran", "kept"),
    [
        ({}, [3, 2, 2, 2.5, 0], 4, 2),
        ({}, [3, 4, 2, 4, 4, 0], 5, 3),
        ({}, [3, 1, 2], 3, 2),
        ({}, [3, 2, 1], 3, 3),
        ({}, [math.nan, 2, math.nan, math.inf, 0], 4, 2),
        ({}, [math.nan] * 3, 2, 2),
        ({"min_delta": 0.5}, [3, 2.75, 2.875, 0], 3, 2),
        ({"min_delta": 0.5}, [3, 2.75, 2.25, 2, 2, 0], 5, 4),
        ({"monitor": "validation_accuracy"}, [0, 0.5, 0.25, 0.5, 1], 4, 2),
    ],
)
def test_early_stopping_ends_in_the_whole_state_of_the_best_epoch(options, values, ran, kept):
    trainer, twin, stopping = varied_trainer(), varied_trainer(), EarlyStopping(2, **options)
    callbacks = [Scripted(stopping.monitor, values), stopping]
    history = trainer.fit(X, Y, len(values), 8, HELD_OUT, callbacks=callbacks)
    twin.fit(X, Y, kept, 8)
    assert len(history.loss) == len(history.validation) == ran
    assert state_of(trainer) == state_of(twin)


def test_early_stopping_ends_overfitting_and_starts_anew_in_each_fit():
    trainer, stopping = small_trainer(), EarlyStopping(3)
    for _ in range(2):
        start = trainer.epoch
        history = trainer.fit(X, Y, 100, 4, HELD_OUT, callbacks=[stopping])
        losses = [result.loss for result in history.validation]
        assert trainer.evaluate(*HELD_OUT).loss == min(losses) == losses[-4]
        assert trainer.epoch == stopping.best.epoch == start + len(losses) - 3


def test_a_metric_that_cannot_be_measured_is_refused():
    trainer = small_trainer()
    with pytest.raises(ArgumentError, match="needs validation"):
        trainer.fit(X, Y, callbacks=[EarlyStopping()])
    assert trainer.epoch == 0
    trainer, data = pg.Trainer(small_model(), pg.SGD(0.01), "mse"), (X, normal(20, 3))
    with pytest.raises(ArgumentError, match="not classes"):
        trainer.fit(*data, validation=data, callbacks=[EarlyStopping(monitor="validation_f1")])


@pytest.mark.parametrize("callbacks", [Callback(), [Callback], [print], "log.csv"])
def test_only_a_list_of_callbacks_is_taken(callbacks):
    with pytest.raises(ArgumentError, match="callbacks must be a list"):
        small_trainer().fit(X, Y, callbacks=callbacks)


def test_the_log_is_current_after_each_epoch_and_a_resumed_fit_continues_it(tmp_path):
    path, seen = tmp_path / "log.csv", []

    class Reader(Callback):
        def on_epoch_end(self, fit):
            seen.append(len(rows_of(path)))

    trainer = pg.Trainer(small_model(), pg.SGD(pg.schedules.Exponential(0.125, 0.5)))
    first = trainer.fit(X, Y, 2, validation=HELD_OUT, callbacks=[CSVLog(path), Reader()])
    path.write_text(path.read_text().rstrip())
    second = trainer.fit(X, Y, callbacks=[CSVLog(path), Reader()])
    rows = rows_of(path)
    assert seen == [int(row["epoch"]) for row in rows] == [1, 2, 3]
    assert [float(row["lr"]) for row in rows] == [0.125, 0.0625, 0.03125]
    assert [float(row["loss"]) for row in rows] == first.loss + second.loss
    assert [row["validation_f1"] for row in rows] == [*(str(v.f1) for v in first.validation), ""]


def test_a_bad_path_for_the_log_is_found_before_training(tmp_path):
    trainer, data = small_trainer(), tmp_path / "data.csv"
    data.write_text("a,b\n1,2\n")
    with pytest.raises(pg.FileFormatError, match="not a training log"):
        trainer.fit(X, Y, callbacks=[CSVLog(data)])
    with pytest.raises(FileNotFoundError):
        trainer.fit(X, Y, callbacks=[CSVLog(tmp_path / "absent" / "log.csv")])
    assert (trainer.epoch, data.read_text()) == (0, "a,b\n1,2\n")
