"""Exported C that makes wires again, against C that keeps them."""

import numpy as np
import pytest

from support.deep_models import DEEP_MODELS
from support.firmware import assert_close, random_job, state_bytes
from support.guarded_arena import guarded_runner
from support.tiled_models import at_budgets

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "online"),
    [(name, False) for name in DEEP_MODELS] + [("int8", True), ("residual", True)],
)
def test_recomputing_changes_no_result(name, online, tmp_path, monkeypatch):
    make, keeps_order = DEEP_MODELS[name]
    model, runner = make(), guarded_runner(monkeypatch)
    start, job = model.state_dict(), random_job(model, steps=2)
    tight, *_, roomy = at_budgets(model, online=online)
    assert "recomputation" in tight.memory.levers
    assert "recomputation" not in roomy.memory.levers
    again, kept = (job.in_c(t, tmp_path / str(t.budget), runner) for t in (tight, roomy))
    if keeps_order:
        assert again.losses.tobytes() == kept.losses.tobytes()
        assert again.predictions.tobytes() == kept.predictions.tobytes()
        assert state_bytes(again.trainer) == state_bytes(kept.trainer)
    elif name in ("packed", "int8"):
        assert_close(again, kept, start, quantized=True)
    else:
        np.testing.assert_allclose(again.losses, kept.losses, rtol=1e-6)
        ours, theirs = (outcome.trainer.snapshot().tensors for outcome in (again, kept))
        for key, tensor in theirs.items():
            assert np.linalg.norm(ours[key].numpy() - tensor) <= 1e-6 * np.linalg.norm(tensor), key
