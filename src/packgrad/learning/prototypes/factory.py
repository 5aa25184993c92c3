"""What the factory finds in its samples, in float64: means, a covariance and clusters."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from packgrad.learning.prototypes.constants import REACH
from packgrad.learning.prototypes.heads import Prototypes
from packgrad.support.outliers import wild_readings

Floats = NDArray[np.float64]
Labels = NDArray[np.intp]

_CLUSTERS, _RUNS, _ROUNDS, _REFINEMENTS, _FOLDS = 8, 4, 15, 4, 5
#: A feature shows its spread once so many samples differ from its median.
_MOVES_FOR_A_SPREAD = 10


class Fit(NamedTuple):
    """`means` are whitened. Those of the classes that are not `known` are zero."""

    centre: Floats
    whitening: Floats
    means: Floats
    known: NDArray[np.bool_]

    def whitened(self, features: Floats) -> Floats:
        return (features - self.centre) @ self.whitening.T

    def distances(self, features: Floats) -> Floats:
        """To each known class, as a score counts them."""
        squares = _squared_distances(self.whitened(features), self.means[self.known])
        return np.sqrt(squares / len(self.centre))

    def head(self, labelled: bool, learns_covariance: bool, outer: float) -> Prototypes:
        """`outer` is the squared distance of the factory's outer samples."""
        classes, size = self.means.shape
        reach = float(np.float32(REACH**2 * max(outer, size)))
        head = Prototypes(size, classes, learns_covariance, labelled, reach)
        values = {"centre": self.centre, "whitening": self.whitening[np.tril_indices(size)]}
        values |= {"factory": self.means, "means": self.means, "known": self.known.astype(float)}
        for name, parameter in head.parameters().items():
            parameter.value = values.get(name, np.zeros(parameter.shape))
        head.refresh()
        return head


def fit(features: Floats, labels: Labels, classes: int, units: Floats | float = 1.0) -> Fit:
    """The fewer the samples, the more the covariance is a sphere, in these `units`."""
    count, size = features.shape
    centre = features.mean(axis=0).astype(np.float32).astype(np.float64)
    scaled = (features - centre) / units
    means, known = _means(scaled, labels, classes)
    within = scaled - means[labels]
    covariance = within.T @ within / max(count - known.sum(), 1)
    total = np.mean(scaled**2)
    shrinkage, variance = np.clip(0.1 * (size / count) ** 2, 0.003, 1), np.trace(covariance) / size
    if variance <= 1e-8 * total or not total:  # The classes show no spread of their own.
        shrinkage, variance = 1, total / 16 or 1
    covariance = (1 - shrinkage) * covariance + shrinkage * variance * np.eye(size)
    inverse = np.tril(np.linalg.inv(np.linalg.cholesky(covariance)))
    return Fit(centre, inverse / units, means @ inverse.T, known)


def fit_clusters(features: Floats, spare: int) -> tuple[Fit, Floats]:
    """Clusters as classes, and for each sample the score of a fit that has not seen it."""
    count, size = features.shape
    units = units_of(features)
    # Each needs enough samples that the spread within them still shows.
    clusters = int(np.clip(count // max(4 * size, 20), 1, _CLUSTERS))
    labels = _k_means((features - features.mean(axis=0)) / units, clusters)
    for _ in range(_REFINEMENTS):  # By the distance that they will be used with.
        labels = fit(features, labels, clusters, units).distances(features).argmin(axis=1)
    scores, folds = np.empty(count), np.arange(count) % _FOLDS
    for out in (folds == fold for fold in range(min(_FOLDS, count))):
        blind = fit(features[~out], labels[~out], clusters, units_of(features[~out]))
        scores[out] = blind.distances(features[out]).min(axis=1)
    return fit(features, labels, clusters + spare, units), scores


def units_of(features: Floats) -> Floats:
    """Each feature's spread. One that seldom varies, as after a ReLU, has at least the usual."""
    units: Floats = np.maximum(features.std(axis=0), 1e-5 * np.abs(features.mean(axis=0)))
    moves = (features != np.median(features, axis=0)).sum(axis=0)
    varies = moves >= np.clip(moves.max() // 2, 1, _MOVES_FOR_A_SPREAD)
    units[~varies] = np.maximum(units[~varies], units[varies].mean() if varies.any() else 1e-6)
    return units


def ordinary(x: NDArray[Any], features: Floats) -> NDArray[np.bool_]:
    """All samples but those that a glitch throws far out. `x` has its channels on axis 1."""
    clean = ~wild_readings(x).reshape(len(x), -1).any(axis=1)
    if clean.sum() < 2:
        return np.ones(len(x), bool)
    distances = np.linalg.norm(features - np.median(features[clean], axis=0), axis=1)
    kept: NDArray[np.bool_] = distances <= 2 * distances[clean].max()
    return kept


def leading_directions(features: Floats, labels: Labels, count: int) -> Floats:
    """Orthonormal rows: first those that part the classes, then those of the largest spread."""
    centred = features - features.mean(axis=0)
    means, known = _means(centred, labels, labels.max() + 1)
    # A few rounds of block power iteration, since a full decomposition can take minutes.
    spread = np.random.default_rng(0).standard_normal((features.shape[1], count))
    for _ in range(3):
        spread = np.linalg.qr(centred.T @ (centred @ spread))[0]
    return np.linalg.qr(np.hstack([means[known][1:].T, spread]))[0].T[:count]


def _means(points: Floats, labels: Labels, classes: int) -> tuple[Floats, NDArray[np.bool_]]:
    sums, counts = np.zeros((classes, points.shape[1])), np.bincount(labels, minlength=classes)
    np.add.at(sums, labels, points)
    return sums / np.maximum(counts, 1)[:, None], counts > 0


def _squared_distances(points: Floats, centres: Floats) -> Floats:
    return np.stack([((points - centre) ** 2).sum(axis=1) for centre in centres], axis=1)


def _k_means(points: Floats, clusters: int) -> Labels:
    """The tightest of a few seeded runs, since one can leave two states in a cluster."""
    runs = (_clustered(points, clusters, np.random.default_rng(seed)) for seed in range(_RUNS))
    return min(runs, key=lambda run: ((points - _means(points, run, clusters)[0][run]) ** 2).sum())


def _clustered(points: Floats, clusters: int, rng: np.random.Generator) -> Labels:
    """Started as by k-means++."""
    centres = points[[rng.integers(len(points))]]
    while len(centres) < clusters and (far := _squared_distances(points, centres).min(1)).any():
        centres = np.vstack([centres, points[rng.choice(len(points), p=far / far.sum())]])
    for _ in range(_ROUNDS):
        labels: Labels = _squared_distances(points, centres).argmin(axis=1)
        means, known = _means(points, labels, len(centres))
        centres = means[known]
    return labels
