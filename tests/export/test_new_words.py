"""Exported firmware learns two new spoken digits, and keeps most of the old ones."""

import runpy

import numpy as np
import pytest

from support.needs import ROOT, program, shared

pytestmark = pytest.mark.slow


def test_new_digits_reach_85_percent_and_old_ones_lose_at_most_12_points(monkeypatch, tmp_path):
    program("cc")
    monkeypatch.syspath_prepend(ROOT / "tools")
    tool = runpy.run_path(str(ROOT / "tools/new_words.py"))
    data = tool["load"](shared("data/fsdd.npz"))
    results = [
        tool["taught"](data, speaker, (8, 9), weight=3, seed=0, folder=tmp_path / str(speaker))
        for speaker in np.unique(data.speaker)
    ]
    mean = tool["Scores"](*np.mean(results, axis=0))
    assert mean.new_before == 0 and mean.new_with_store >= 85
    assert mean.old_before > 70 and mean.old_with_store >= mean.old_before - 12
    assert mean.old_without < mean.old_with_store - 15
