"""The tasks that teaching.py measures: for each person, a factory model, lessons and a test."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import digits
import numpy as np
import safe_steps
import turned_images
from safe_steps import Array, Pair

import packgrad as pg
from packgrad import layers as L
from packgrad.cli import smartwatch
from packgrad.workloads import har_features

OLD_DIGITS, FACTORY_IMAGES = 8, 3000
EMG_READINGS, EMG_EPOCHS, EMG_FIRST_TEST_REPETITION = 352, 15, 10


class Sources(NamedTuple):
    """The folders of the data sets, of Fashion-MNIST, and of the pretrained models."""

    data: Path
    images: Path
    models: Path

    def model(self, name: str, pretrain: Callable[[], pg.Sequential]) -> pg.Sequential:
        path = self.models / f"{name}.safetensors"
        if not path.exists():
            self.models.mkdir(parents=True, exist_ok=True)
            pretrain().save(path)
        return pg.load(path)


class Run(NamedTuple):
    """One person. `model` was trained on `factory`, and lessons are drawn from `pool`."""

    model: pg.Sequential
    factory: Pair
    pool: Pair
    test: Pair
    # Neighbouring windows of a recording overlap, so lessons are spread over it.
    is_continuous: bool = False

    @property
    def old(self) -> list[int]:
        return np.unique(self.factory[1]).tolist()

    @property
    def new(self) -> list[int]:
        return np.setdiff1d(self.pool[1], self.old).tolist()

    def lessons(self, count: int, classes: Iterable[int]) -> Pair:
        """So many samples of each class, or all that there are, in the order of the pool."""
        chosen = np.zeros(len(self.pool[1]), bool)
        for label in classes:
            rows = np.flatnonzero(self.pool[1] == label)
            if self.is_continuous and count < len(rows):
                rows = rows[np.linspace(0, len(rows) - 1, count).round().astype(int)]
            chosen[rows[:count]] = True
        return selected(self.pool, chosen)


def selected(samples: Pair, rows: Array) -> Pair:
    return samples[0][rows], samples[1][rows]


def _watch_model(factory: Pair, seed: int) -> pg.Sequential:
    return smartwatch.pretrain(factory, classes=int(factory[1].max()) + 1, seed=seed).model


def watch(sources: Sources, seed: int, new_class: bool = False) -> Iterator[Run]:
    """The demo's wearers teach from the first halves of their recordings."""
    recordings = smartwatch.load_recordings()
    for wearer in smartwatch.WEARERS:
        if new_class:
            factory, pool, test = smartwatch.split_with_new_exercise(recordings, wearer)
        else:
            factory, pool, test = smartwatch.split(recordings, wearer)
        name = f"watch-{factory[1].max() + 1}-classes-wearer-{wearer}-seed-{seed}"
        model = sources.model(name, partial(_watch_model, factory, seed))
        yield Run(model, factory, pool, test, is_continuous=True)


_spoken_digits = cache(digits.load)


def spoken(sources: Sources, seed: int, known: int = 10, noisy: bool = False) -> Iterator[Run]:
    """Each speaker teaches from the first takes. The factory has heard no noise."""
    data = _spoken_digits(sources.data / "fsdd.npz")
    by_take = np.lexsort((data.digit, data.take))
    heard = (data.noisy if noisy else data.clean), data.digit
    for speaker in np.unique(data.speaker):
        factory = selected(
            (data.clean, data.digit), (data.speaker != speaker) & (data.digit < known)
        )
        name = f"digits-{known}-classes-speaker-{speaker}-seed-{seed}"
        model = sources.model(name, partial(digits.trained, *factory, known, seed))
        own = by_take[data.speaker[by_take] == speaker]
        early = data.take[own] < digits.TUNING_TAKES
        yield Run(model, factory, selected(heard, own[early]), selected(heard, own[~early]))


def har(sources: Sources, seed: int) -> Iterator[Run]:
    """Each test subject teaches from the first recording, and is tested on the others."""
    data = dict(np.load(sources.data / "uci_har.npz"))
    model = sources.model(f"har-seed-{seed}", partial(safe_steps.trained, data, seed))
    factory = data["x_train"], data["y_train"]
    for pool, test in safe_steps.wearers(data):
        yield Run(model, factory, pool, test, is_continuous=True)


def _emg_model(x: Array, y: Array, seed: int) -> pg.Sequential:
    head = (L.AdaptiveAvgPool1d(1), L.Flatten(), L.Linear(64, int(y.max()) + 1))
    model = pg.Sequential(*har_features(x.shape[1]), *head, input_shape=x.shape[1:], seed=seed)
    model.standardize(x.mean((0, 2)), x.std((0, 2)))
    optimizer = pg.SGD(pg.schedules.Cosine(0.03, EMG_EPOCHS), momentum=0.9)
    pg.Trainer(model, optimizer, seed=seed).fit(x, y, EMG_EPOCHS, 32, progress=False)
    return model


def emg(sources: Sources, seed: int, day: int) -> Iterator[Run]:
    """Each half of the people is the other's factory. The test is the end of the second day."""
    data = dict(np.load(sources.data / "myo_two_days.npz"))
    trials = [data["emg"][:, start : start + EMG_READINGS] for start in data["offsets"][:-1]]
    samples = np.array(trials, np.float32), data["y"].astype(np.int64)
    late = data["rep"] >= EMG_FIRST_TEST_REPETITION
    by_repetition = np.lexsort((data["y"], data["rep"]))
    for half, people in enumerate(np.split(np.unique(data["subject"]), 2)):
        factory = selected(samples, ~np.isin(data["subject"], people))
        model = sources.model(f"emg-half-{half}-seed-{seed}", partial(_emg_model, *factory, seed))
        for person in people:
            own = data["subject"] == person
            pool = by_repetition[(own & (data["day"] == day) & ~late)[by_repetition]]
            test = own & (data["day"] == 2) & late
            yield Run(model, factory, selected(samples, pool), selected(samples, test))


def images(sources: Sources, seed: int) -> Iterator[Run]:
    """The factory saw upright images. There is one pretrained model, so only seed 0 has a run."""
    if seed == 0:
        read, lessons = partial(turned_images.turned, sources.images), turned_images.TUNING_IMAGES
        yield Run(
            turned_images.upright_model(sources.data / "mobilenet_fashion.npz"),
            read("train", FACTORY_IMAGES, first=lessons, quarters=0),
            read("train", lessons),
            read("t10k", turned_images.TEST_IMAGES),
        )


TASKS: dict[str, Callable[[Sources, int], Iterator[Run]]] = {
    "watch": watch,
    "digits": spoken,
    "digits_noise": partial(spoken, noisy=True),
    "har": har,
    "emg_day1": partial(emg, day=1),
    "emg_day2": partial(emg, day=2),
    "images": images,
    "watch_new": partial(watch, new_class=True),
    "digits_new": partial(spoken, known=OLD_DIGITS),
}
