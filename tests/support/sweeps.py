"""How many examples Hypothesis draws. With PACKGRAD_SWEEPS=full, as in CI, it draws them all."""

import os

from hypothesis import settings


def examples(count):
    """Settings for so many examples in a full sweep, and else for a quarter, but at least 10."""
    full = os.environ.get("PACKGRAD_SWEEPS") == "full"
    return settings(max_examples=count if full else min(count, max(10, count // 4)))
