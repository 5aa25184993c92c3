"""The checkpoints and blobs of the first release with lessons keep opening."""

from pathlib import Path

import numpy as np
import pytest

import packgrad as pg

KEPT = Path(__file__).parent / "data"


@pytest.mark.parametrize(
    ("kind", "name", "threshold", "score"),
    [
        (pg.Teachable, "teachable", 1.94385, 1.25566),
        (pg.Detector, "fitted", 2.01941, 1.31099),
        (pg.Detector, "blank", 1.93311, 0.82312),
    ],
)
def test_a_blob_of_40_lessons_goes_into_its_checkpoint(kind, name, threshold, score):
    learner = kind.load(KEPT / f"{name}_v3.safetensors")
    pg.import_c(learner, KEPT / f"{name}_v3.blob")
    assert (learner.threshold, learner.snapshot().samples) == (pytest.approx(threshold, 1e-4), 40)
    assert learner.score(np.full((1, 6), 10)) == pytest.approx(score, 1e-4)
