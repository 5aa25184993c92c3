"""Pools what the heads of several devices have learned, in float64.

A head holds weights, means and the scatter about those. Taking the common start out leaves the same
three of a device's own lessons. Those of all devices are then pooled with the start, once.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from packgrad.core.errors import ArgumentError
from packgrad.learning.fleet import Fleet, Floats
from packgrad.learning.prototypes.constants import (
    FACTORY_LESSONS,
    FIRST_LESSONS,
    MOST_LESSONS,
    REACH,
)

#: As in the C file: a spare cluster of fewer lessons may be a glitch, and gives way to the next.
_SETTLED = 2
_MOST_SCORES = 1024
#: The factory's outer samples lie at this share of a head's `reach`.
_USUAL_SPREAD = 1 / REACH**2


class Group(NamedTuple):
    """Some lessons of one class."""

    weight: float
    mean: Floats


def _pooled(groups: Sequence[Group]) -> tuple[Group, Floats]:
    """All as one, and rows whose outer products add up to the scatter between them."""
    weights, means = np.array([g.weight for g in groups]), np.array([g.mean for g in groups])
    mean = np.average(means, axis=0, weights=weights)
    return Group(weights.sum(), mean), np.sqrt(weights)[:, None] * (means - mean)


def _since(start: Group, weight: float, mean: Floats) -> Group:
    """The lessons of this weight that have moved the start's mean there."""
    return Group(weight, start.mean + (mean - start.mean) * (start.weight + weight) / weight)


# ---- Prototypes ----


def prototypes(fleet: Fleet, labelled: bool, reach: float) -> dict[str, Floats]:
    """The values of "means", "counts" and "factor"."""
    known, factory = fleet.values("known")[0], fleet.values("factory")[0]
    counts, means = fleet.at_start("counts"), fleet.at_start("means", factory)
    # Until a spare cluster has settled, its index means another place on each device.
    shared = labelled | (known > 0) | (counts >= _SETTLED)
    start = [Group(*each) for each in zip((known + counts) * shared, means.copy(), strict=True)]
    taught = _lessons(fleet, start, counts * shared)
    classes = [[start[c], *(own[c] for own in taught if c in own)] for c in range(len(known))]
    if spare := np.flatnonzero(~shared).tolist():
        found = (own[c] for own in taught for c in spare if c in own)
        # What a device has left as it was at the start counts once.
        places = _places({(g.weight, g.mean.tobytes()): g for g in found}.values(), spare, reach)
        for c in spare:
            classes[c] = places.get(c, [])

    between, uncounted = [np.zeros_like(means[:0])], 0.0
    for c, members in enumerate(classes):
        counts[c], means[c] = 0, factory[c]
        if groups := [group for group in members if group.weight > 0]:
            (weight, means[c]), rows = _pooled(groups)
            counts[c] = min(weight - known[c], MOST_LESSONS)
            between.append(rows)
            if not start[c].weight:  # Each device's first lesson of it has shown no spread so far.
                uncounted += sum(min(group.weight, 1) for group in groups) - min(weight, 1)

    factor = fleet.at_start("factor")
    if len(factor) > 1 and factor[-1] < MOST_LESSONS:
        size, factors = means.shape[1], fleet.values("factor")
        first, rows = _scatter(factor, size), np.vstack(between)
        scatter = first + rows.T @ rows
        for own, given in zip(factors, taught, strict=True):
            scatter += _within(_scatter(own, size) - first, start, given)
        lessons = factor[-1] + (factors[:, -1] - factor[-1]).sum() + uncounted
        kept = min(lessons, MOST_LESSONS)
        scatter *= (FACTORY_LESSONS + kept) / (FACTORY_LESSONS + lessons)
        lower = _cholesky(scatter / FACTORY_LESSONS) - np.eye(size)
        factor = np.append(lower[np.tril_indices(size)], kept)
    return {"means": means, "counts": counts, "factor": factor}


def _lessons(fleet: Fleet, start: Sequence[Group], counted: Floats) -> list[dict[int, Group]]:
    """For each device, its own of each class that it was taught."""
    taught = []
    devices = zip(fleet.values("counts"), fleet.values("means"), fleet.learned, strict=True)
    for counts, means, learned in devices:
        weights = counts - counted
        if (weights < 0).any():
            raise ArgumentError("a learner lacks lessons that the start has, so it is not from it")
        # A full count misses lessons. Taking too many for it only makes its mean move less.
        moved = (means != [group.mean for group in start]).any(axis=1)
        weights += ((counts >= MOST_LESSONS) & moved) * max(learned - weights.sum(), 0)
        classes = np.flatnonzero(weights).tolist()
        taught.append({c: _since(start[c], weights[c], means[c]) for c in classes})
    return taught


def _scatter(factor: Floats, size: int) -> Floats:
    lower = np.eye(size)
    lower[np.tril_indices(size)] += factor[:-1]
    return FACTORY_LESSONS * lower @ lower.T


def _cholesky(scatter: Floats) -> Floats:
    try:
        return np.linalg.cholesky(scatter).astype(np.float64)
    except np.linalg.LinAlgError:
        raise ArgumentError(
            "a learner holds values so large that no lessons lead to them; leave it out"
        ) from None


def _within(gained: Floats, start: Sequence[Group], groups: Mapping[int, Group]) -> Floats:
    """The scatter of a device's lessons about their own means."""
    for c, group in groups.items():
        rows = _pooled([start[c], group])[1]
        gained = gained - rows.T @ rows
    # Rounding, or a covariance that has stopped learning, can leave less than none.
    spreads, directions = np.linalg.eigh(gained)
    within: Floats = directions * np.maximum(spreads, 0) @ directions.T
    return within


def _places(found: Iterable[Group], spare: Sequence[int], reach: float) -> dict[int, list[Group]]:
    """For each of the `spare` clusters, the devices' clusters that lie at one place."""
    places: list[list[Group]] = []
    for group in sorted(found, key=lambda group: (-group.weight, group.mean.tobytes())):
        distances = [_apart(place, [group]) for place in places]
        if min(distances, default=np.inf) <= _USUAL_SPREAD * reach:
            places[np.argmin(distances)].append(group)
        else:
            places.append([group])
    places.sort(key=lambda place: -_pooled(place)[0].weight)
    settled = sum(_pooled(place)[0].weight >= _SETTLED for place in places)
    del places[max(settled, len(spare)) :]
    while len(places) > len(spare):
        pairs = combinations(range(len(places)), 2)
        distance, i, j = min((_apart(places[i], places[j]), i, j) for i, j in pairs)
        if distance > reach:  # One detector would not have joined them either.
            raise ArgumentError(
                f"the detectors have learned {len(places)} new kinds of normal that lie far apart, "
                f"but one has room for {len(spare)}; merge fewer, or fit a new one on recordings "
                "from all"
            )
        places[i] += places.pop(j)
    return dict(zip(spare, places, strict=False))


def _apart(one: Sequence[Group], other: Sequence[Group]) -> float:
    return float(np.square(_pooled(one)[0].mean - _pooled(other)[0].mean).sum())


# ---- A baseline ----


def baseline(fleet: Fleet) -> tuple[Floats, list[Floats]]:
    """The pooled moments, and the lessons of devices that so far have only kept theirs."""
    start, members = fleet.at_start("moments"), fleet.values("moments")
    (mean, squares), before = np.split(start[:-1], 2), int(start[-1])
    kept = [
        lesson
        for own in members
        if own[-1] < FIRST_LESSONS
        for lesson in np.split(own[:-1], 2)[before : int(own[-1])]
    ]
    # A start that has only kept its lessons has no moments to take out. It lives on in the others'.
    first = Group(before if before >= FIRST_LESSONS else 0, mean)
    groups, squares = [first], squares * bool(first.weight)
    total = squares.copy()
    for own, learned in zip(members, fleet.learned, strict=True):
        weight = max(own[-1] - before, learned)
        if own[-1] >= FIRST_LESSONS and weight > 0:
            own_mean, own_squares = np.split(own[:-1], 2)
            groups.append(_since(first, weight, own_mean))
            gained = own_squares * (first.weight + weight) / own[-1] - squares
            total += np.maximum(gained - np.square(_pooled([first, groups[-1]])[1]).sum(axis=0), 0)
    if len(groups) == 1:
        return start, kept
    (weight, mean), rows = _pooled(groups)
    count = min(weight - first.weight + before, MOST_LESSONS)
    return np.hstack([mean, (total + np.square(rows).sum(axis=0)) * count / weight, count]), kept


# ---- The threshold ----


def usual_scores(fleet: Fleet, name: str, needed: int, deviations: float, least: float) -> Floats:
    """The moments of all devices' scores together, and the threshold that `pg_note_score` gives."""
    members, before = fleet.values(name), fleet.at_start(name)[0]
    counts, means, variances, _ = members.T
    # The moments follow recent scores, so a device counts for no more than they remember.
    weights = np.minimum(counts, fleet.learned)
    if np.count_nonzero(weights) < 2:
        only: Floats = members[weights.argmax()]
        return only
    count = min(before + (counts - before).sum(), _MOST_SCORES)
    mean = np.average(means, weights=weights)
    variance = np.average(variances + (means - mean) ** 2, weights=weights)
    root = max(mean + deviations * (1 + 6 / count) * np.sqrt(variance), 0)
    threshold = max(root**2, least) if count >= needed else members[0, -1]
    return np.array([count, mean, variance, threshold])
