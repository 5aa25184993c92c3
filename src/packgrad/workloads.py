"""The models that the benchmarks, the memory table and the parity checker are run on."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from packgrad import layers as L
from packgrad.model import Sequential
from packgrad.optimizers import SGD, LearningRate

__all__ = ["MODELS", "PROFILES", "Profile"]


def har_features(channels: int) -> list[L.Conv1d | L.ReLU | L.MaxPool1d]:
    """Three convolutions that turn `channels` by 128 readings into 64 by 32 features."""
    return [
        *(L.Conv1d(channels, 16, 7, padding="same"), L.ReLU(), L.MaxPool1d(2)),
        *(L.Conv1d(16, 32, 5, padding="same"), L.ReLU(), L.MaxPool1d(2)),
        *(L.Conv1d(32, 64, 3, padding="same"), L.ReLU()),
    ]


def har(seed: int = 0) -> Sequential:
    """Activity recognition from 9 inertial channels; 10,214 parameters."""
    head = (L.AvgPool1d(32), L.Flatten(), L.Linear(64, 6))
    return Sequential(*har_features(9), *head, input_shape=(9, 128), seed=seed)


def mlp(seed: int = 0) -> Sequential:
    """Two dense layers on 784 pixels; 50,890 parameters."""
    return Sequential(L.Linear(784, 64), L.ReLU(), L.Linear(64, 10), input_shape=(784,), seed=seed)


def kws(seed: int = 0) -> Sequential:
    """Keyword spotting on one second of raw audio."""
    return Sequential(
        L.AvgPool1d(16),
        *(L.Conv1d(1, 16, 3, padding="same"), L.LayerNorm([16, 1000]), L.ReLU(), L.MaxPool1d(4)),
        *(L.Conv1d(16, 32, 3, padding="same"), L.LayerNorm([32, 250]), L.ReLU(), L.MaxPool1d(4)),
        *(L.Conv1d(32, 64, 3, padding="same"), L.LayerNorm([64, 62]), L.ReLU()),
        *(L.AdaptiveAvgPool1d(1), L.Flatten(), L.Linear(64, 6)),
        input_shape=(1, 16000),
        seed=seed,
    )


def odd(seed: int = 0) -> Sequential:
    """A convolutional model whose sizes divide by no vector width."""
    return Sequential(
        *(L.Conv1d(5, 13, 7), L.ReLU(), L.MaxPool1d(3)),
        *(L.Conv1d(13, 27, 5, padding="same"), L.ReLU()),
        *(L.Conv1d(27, 37, 3, stride=2), L.ReLU()),
        *(L.AdaptiveAvgPool1d(1), L.Flatten(), L.Linear(37, 7)),
        input_shape=(5, 149),
        seed=seed,
    )


MODELS: dict[str, Callable[..., Sequential]] = {"har": har, "mlp": mlp, "kws": kws, "odd": odd}


class Profile(NamedTuple):
    """A precision for every layer, and a format for the momentum."""

    fields: dict[str, str]
    state: str = "float32"

    def apply(self, model: Sequential, lr: LearningRate = 0.01) -> SGD:
        """Sets the model's precision, and returns the optimizer that goes with it."""
        model.set_precision(**self.fields)
        return SGD(lr, momentum=0.9, state=self.state)


PROFILES = {
    "float": Profile({}),
    "packed": Profile({"weights": "sym:8/64", "grads": "sym:8/64"}, "sym:8/64"),
    "integer": Profile({"weights": "sym:8", "arithmetic": "sym_int32", "wires": "sym_int32:12"}),
}
