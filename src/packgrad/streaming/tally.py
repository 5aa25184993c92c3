"""Counting hits, misses and false alarms, and choosing a threshold by them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from packgrad.streaming.trigger import Floats, Outputs, Pending, Trigger

_PROBABILITIES = (
    *(percent / 100 for percent in (*range(10, 90, 2), *range(90, 100))),
    *(0.995, 0.998, 0.999, 0.9995, 0.9999, 0.99999),
)
_MULTIPLES = (
    *(tenths / 10 for tenths in range(5, 20)),
    *(step * 10**power for power in range(3) for step in (2, 2.5, 3, 4, 5, 6, 8, 10, 12, 15)),
)
_DOUBT = 0.05


class Labelled(NamedTuple):
    """What a stream made of one recording, and what that holds."""

    means: Floats
    #: For each true event: its column, and the range of outputs that have seen some of it.
    truths: Sequence[tuple[int, int, int]]

    def open_to_false_alarms(self) -> int:
        """The outputs at which some class would be wrong."""
        is_right: NDArray[np.bool_] = np.zeros(self.means.shape, bool)
        for column, first, end in self.truths:
            is_right[first:end, column] = True
        return int((~is_right.all(axis=1)).sum())


class Tally(NamedTuple):
    threshold: float
    hits: int
    misses: int
    #: Further events of the right class, for a true one that was hit already.
    repeats: int
    false_alarms: int


def tally(trigger: Trigger, recordings: Sequence[Labelled]) -> Tally:
    hits = repeats = false_alarms = 0
    for means, truths in recordings:
        columns, firsts, ends = np.array(truths, np.int64).reshape(-1, 3).T
        is_hit = np.zeros(len(truths), bool)
        for row, column in trigger.events(means, Pending()):
            fits = (columns == column) & (firsts <= row) & (row < ends)
            if (fresh := fits & ~is_hit).any():
                is_hit[fresh.argmax()] = True
            elif fits.any():
                repeats += 1
            else:
                false_alarms += 1
        hits += int(is_hit.sum())
    misses = sum(len(recording.truths) for recording in recordings) - hits
    return Tally(trigger.threshold, hits, misses, repeats, false_alarms)


def curve(trigger: Trigger, recordings: Sequence[Labelled]) -> list[Tally]:
    """At the trigger's own threshold and at round ones, from the highest down."""
    usual = _MULTIPLES if trigger.outputs is Outputs.ANOMALY_SCORE else _PROBABILITIES
    thresholds = sorted({*usual, trigger.threshold}, reverse=True)
    return [tally(replace(trigger, threshold=each), recordings) for each in thresholds]


def best_within(tallies: Sequence[Tally], most_false_alarms: float, usual: float) -> Tally | None:
    """The one with the most hits, if any has hits. Without true events, the nearest to `usual`."""
    allowed = []
    for each in tallies:
        # Further down, false alarms grow fewer only by running into each other.
        if each.false_alarms > most_false_alarms:
            break
        allowed.append(each)
    if allowed and not allowed[0].hits + allowed[0].misses:
        return min(allowed, key=lambda each: abs(each.threshold - usual))
    merits = [(each.hits, -each.false_alarms) for each in allowed]
    best = [each for each, merit in zip(allowed, merits, strict=True) if merit == max(merits)]
    return best[(len(best) - 1) // 2] if best and best[0].hits else None


def most_expected(count: int) -> float:
    """The mean of a Poisson count lies below this, with 95% confidence. For 0 it is 3."""
    counts = np.arange(count + 1)
    factorials = np.array([math.lgamma(each + 1) for each in range(count + 1)])
    low, high = float(count), 2.0 * count + 4
    for _ in range(50):
        mean = (low + high) / 2
        chance = np.exp(counts * math.log(mean) - mean - factorials).sum()
        low, high = (mean, high) if chance > _DOUBT else (low, mean)
    return high
