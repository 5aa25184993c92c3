"""Measures what Teachable and Detector learn from a few lessons, and prints it beside the targets.

DATA is a folder with fsdd.npz (see digits.py), uci_har.npz (see safe_steps.py),
mobilenet_fashion.npz (see turned_images.py), and these two:

myo_two_days.npz has the EMG of Eddy, Campbell, Bateman and Scheme (2024). Trial i is
emg[:, offsets[i]:offsets[i + 1]]; y[i], subject[i], day[i] and rep[i] describe it.

ceiling_fan.npz has Shawn Hymel's accelerometer on a fan. Window x[i] times g_per_code is number
index[i] of the recording runs[run[i]].

Figures are means over people and seeds, in percent or points. "The model" answers by its own last
layer, and "exported" by prototypes that have had no lesson. Corrections and wrong labels are
compared with the first, and lessons of one class with the second. A run is harmed if it loses over
2 points. The smartwatch needs the extra 'demo'. The exit status is 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import operator
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import anomalies
import numpy as np
from safe_steps import Pair, percent
from teaching_tasks import TASKS, Run, Sources, selected

import packgrad as pg
from packgrad.cli import smartwatch

HARMFUL_POINTS, WRONG_SHARE, FAN_LESSONS = 2, 0.1, 100
COMPARISONS = {">=": operator.ge, ">": operator.gt, "<=": operator.le, "<": operator.lt}

# Each figure's values for one person.
Figures = dict[str, list[float]]
Protocol = Callable[[Run, pg.Teachable, np.random.Generator], Figures]


def taught(exported: pg.Teachable, *lessons: Pair) -> pg.Teachable:
    device = exported.copy()
    for x, y in lessons:
        device.teach(x, y)
    return device


def of_each_class(
    counts: Iterable[int], run: Run, exported: pg.Teachable, _: np.random.Generator
) -> Figures:
    learners = {"the model": run.model, "exported": exported}
    for count in counts:
        learners[f"{count} of each class"] = taught(exported, run.lessons(count, run.old))
    return {name: [percent(learner, *run.test)] for name, learner in learners.items()}


def whole_pool(run: Run, exported: pg.Teachable, rng: np.random.Generator) -> Figures:
    after = percent(taught(exported, run.pool), *run.test)
    return of_each_class((), run, exported, rng) | {"one pass": [after]}


def new_classes(run: Run, exported: pg.Teachable, _: np.random.Generator) -> Figures:
    new, is_new = run.lessons(10, run.new), np.isin(run.test[1], run.new)
    learners = {
        "exported": exported,
        "10 of each new class": taught(exported, new),
        "and 1 of each old": taught(exported, new, run.lessons(1, run.old)),
    }
    return {
        f"{name}: {part}": [percent(learner, *selected(run.test, rows))]
        for name, learner in learners.items()
        for part, rows in (("old", ~is_new), ("new", is_new))
    }


def unknown_classes(run: Run, exported: pg.Teachable, rng: np.random.Generator) -> Figures:
    """The new classes are never taught. Does the score tell them from the old ones?"""
    x, is_new = run.test[0], np.isin(run.test[1], run.new)
    figures = {"unknown, exported: area": [anomalies.found(exported, x, is_new).area]}
    for count in (5, 20):
        device = taught(exported, shuffled(run.lessons(count, run.old), rng))
        area, flagged, false_alarms = anomalies.found(device, x, is_new)
        name = f"unknown, {count} of each class"
        figures[f"{name}: area"] = [area]
        figures[f"{name}: has a threshold"] = [100.0 * (device.threshold is not None)]
        figures[f"{name}: found"] = [100 * flagged]
        figures[f"{name}: false alarms"] = [100 * false_alarms]
    return figures


def shuffled(samples: Pair, rng: np.random.Generator) -> Pair:
    return selected(samples, rng.permutation(len(samples[1])))


def corrected(exported: pg.Teachable, samples: Pair) -> pg.Teachable:
    """It sees the samples one by one, and is taught those that it gets wrong."""
    device = exported.copy()
    for x, y in zip(samples[0][:, None], samples[1][:, None], strict=True):
        if device.predict(x).argmax() != y[0]:
            device.teach(x, y)
    return device


def mislabelled(samples: Pair, classes: int, rng: np.random.Generator) -> Pair:
    x, y = samples[0], samples[1].copy()
    rows = rng.choice(len(y), round(WRONG_SHARE * len(y)), replace=False)
    y[rows] = (y[rows] + rng.integers(1, classes, len(rows))) % classes
    return x, y


def bad_lessons(run: Run, exported: pg.Teachable, rng: np.random.Generator) -> Figures:
    """The points gained. Each class in turn is the only one taught."""
    model_before, exported_before = percent(run.model, *run.test), percent(exported, *run.test)
    wrong = mislabelled(shuffled(run.lessons(10, run.old), rng), len(run.old), rng)
    streams = {
        "only corrections": ([corrected(exported, shuffled(run.pool, rng))], model_before),
        "10% wrong labels": ([taught(exported, wrong)], model_before),
    }
    for count in (5, 50):
        devices = [taught(exported, run.lessons(count, [label])) for label in run.old]
        streams[f"up to {count} of one class"] = devices, exported_before
    figures = {}
    for name, (devices, before) in streams.items():
        gains = [percent(device, *run.test) - before for device in devices]
        figures[f"{name}: change"] = gains
        figures[f"{name}: runs harmed"] = [100.0 * (gain < -HARMFUL_POINTS) for gain in gains]
    return figures


PROTOCOLS: dict[str, list[Protocol]] = {
    "watch": [partial(of_each_class, [10]), bad_lessons],
    "digits": [partial(of_each_class, [3]), bad_lessons],
    "digits_noise": [partial(of_each_class, [1, 20]), bad_lessons],
    "har": [partial(of_each_class, [3]), bad_lessons],
    "emg_day1": [partial(of_each_class, [3])],
    "emg_day2": [partial(of_each_class, [3])],
    "images": [whole_pool],
    "watch_new": [new_classes, unknown_classes],
    "digits_new": [new_classes, unknown_classes],
}


def classifying(task: str, sources: Sources, seeds: int) -> Iterator[Figures]:
    for seed in range(seeds):
        model = None
        for person, run in enumerate(TASKS[task](sources, seed)):
            if run.model is not model:
                model, exported = run.model, pg.Teachable(run.model, *run.factory, len(run.new))
            for protocol in PROTOCOLS[task]:
                yield protocol(run, exported, np.random.default_rng([seed, person]))


def detection(name: str, found: anomalies.Found) -> Figures:
    return {
        f"{name}: area": [found.area],
        f"{name}: flagged": [100 * found.flagged],
        f"{name}: false alarms": [100 * found.false_alarms],
    }


def watch_anomalies(_: Sources, __: int) -> Iterator[Figures]:
    recordings = smartwatch.load_recordings()
    for normal in anomalies.normal_exercises():
        yield detection("fitted", anomalies.by_detector(anomalies.watch_trial(recordings, normal)))


def fan_trial(path: Path, speed: str) -> anomalies.Trial:
    """The start of the sound run is normal. The test is its later half, and the run with a coin."""
    data = dict(np.load(path))

    def recording(coins: int) -> anomalies.Array:
        rows = np.flatnonzero(data["runs"][data["run"]] == f"fan_0_{speed}_{coins}_weight")
        codes = data["x"][rows[np.argsort(data["index"][rows])]]
        return (codes * data["g_per_code"]).astype(np.float32)

    sound, faulty = recording(0), recording(1)
    later = sound[len(sound) // 2 :]
    is_anomaly = np.repeat([False, True], [len(later), len(faulty)])
    return anomalies.Trial(sound[:FAN_LESSONS], np.concatenate([later, faulty]), is_anomaly)


def fan(sources: Sources, _: int) -> Iterator[Figures]:
    for speed in ("low", "med", "high"):
        trial = fan_trial(sources.data / "ceiling_fan.npz", speed)
        detector = pg.Detector(anomalies.band_powers(trial))
        detector.teach(trial.normal)
        yield detection(speed, anomalies.found(detector, trial.test, trial.is_anomaly))
        yield {f"{speed}: bytes of RAM": [detector.memory.ram]}


MEASUREMENTS: dict[str, Callable[[Sources, int], Iterator[Figures]]] = {
    **{task: partial(classifying, task) for task in TASKS},
    "watch_anomalies": watch_anomalies,
    "fan": fan,
}

_NO_HARM = {
    "up to 50 of one class: change": ">= -0.5",
    "up to 50 of one class: runs harmed": "< 12",
}
TARGETS = {
    "watch": {"10 of each class": ">= 95", **_NO_HARM},
    "digits": {"3 of each class": ">= 92", **_NO_HARM},
    "digits_noise": {
        "1 of each class": ">= 76",
        "20 of each class": ">= 91",
        "up to 50 of one class: change": "> -7",
    },
    "har": {"3 of each class": ">= 87", **_NO_HARM},
    "emg_day1": {"3 of each class": ">= 66"},
    "emg_day2": {"3 of each class": ">= 79"},
    "images": {"one pass": ">= 71"},
    "watch_new": {"10 of each new class: old": ">= 84", "10 of each new class: new": ">= 87"},
    "digits_new": {
        "10 of each new class: old": ">= 63",
        "10 of each new class: new": ">= 88",
        "and 1 of each old: old": ">= 85",
        "and 1 of each old: new": ">= 87",
    },
    "watch_anomalies": {
        "fitted: area": ">= 0.92",
        "fitted: flagged": ">= 70",
        "fitted: false alarms": "<= 1.5",
    },
    "fan": {
        "low: flagged": ">= 95",
        "low: false alarms": "<= 5",
        "low: bytes of RAM": "<= 6144",
        "med: flagged": ">= 95",
        "med: false alarms": "<= 5",
        "med: bytes of RAM": "<= 6144",
    },
}


class Cell(NamedTuple):
    figure: str
    mean: float
    target: str = ""

    @property
    def is_missed(self) -> bool:
        if not self.target:
            return False
        sign, bound = self.target.split()
        return not COMPARISONS[sign](self.mean, float(bound))


def measured(task: str, sources: Sources, seeds: int) -> list[Cell]:
    values = defaultdict(list)
    for figures in MEASUREMENTS[task](sources, seeds):
        for figure, own in figures.items():
            values[figure] += own
    if lacking := TARGETS[task].keys() - values.keys():
        raise KeyError(f"{task} has a target for {sorted(lacking)}, but no such figure")
    return [Cell(k, float(np.mean(v)), TARGETS[task].get(k, "")) for k, v in values.items()]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("data", type=Path, metavar="DATA")
    add("--tasks", nargs="+", choices=MEASUREMENTS, default=list(MEASUREMENTS), metavar="TASK")
    add("--seeds", type=int, default=3, help="of the pretrained models (3)")
    add("--models", type=Path, help="a folder that keeps the pretrained models for the next run")
    add(
        "--images",
        type=Path,
        default=Path("/usr/share/datasets/fashion-mnist"),
        help="the folder with Fashion-MNIST's .gz files (that of Debian's package)",
    )
    options, misses = parser.parse_args(), 0
    if options.seeds < 1:
        parser.error("--seeds must be 1 or more")
    print("| task | figure | measured | target |\n|---|---|--:|---|")
    with tempfile.TemporaryDirectory() as folder:
        sources = Sources(options.data, options.images, options.models or Path(folder))
        for task in options.tasks:
            for cell in measured(task, sources, options.seeds):
                mean = f"{cell.mean:.3f}" if cell.figure.endswith("area") else f"{cell.mean:.1f}"
                verdict = f"{cell.target}, missed" if cell.is_missed else cell.target
                print(f"| {task} | {cell.figure} | {mean} | {verdict} |", flush=True)
                misses += cell.is_missed
    return int(misses > 0)


if __name__ == "__main__":
    raise SystemExit(main())
