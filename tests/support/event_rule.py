"""The rule for events as the docs state it, one output at a time, and outputs to try it on."""

import numpy as np


def plain_events(scores, threshold, average, pause):
    """The row and the column of each event."""
    found, held = [], set()
    for row in range(average - 1, len(scores)):
        mean = np.mean(scores[row - average + 1 : row + 1], axis=0, dtype=np.float64)
        above = {column for column, value in enumerate(mean) if value > threshold}
        held &= above
        if above - held and (not found or row > found[-1][0] + pause):
            best = max(sorted(above - held), key=lambda column: mean[column])
            found.append((row, best))
            held.add(best)
    return found


def wandering(count, size, seed=0):
    """Logits that stay high or low for a few outputs."""
    rng = np.random.default_rng(seed)
    levels = np.repeat(rng.normal(0, 4, (count, size)), rng.integers(1, 9, count), axis=0)
    return (levels[:count] + rng.normal(0, 1, (count, size))).astype(np.float32)
