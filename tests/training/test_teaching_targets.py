"""On real recordings, a few lessons bring the accuracy that tools/teaching.py sets as targets."""

import importlib.util
import runpy

import pytest

from support.needs import ROOT, shared

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "tools")
        tool = runpy.run_path(str(ROOT / "tools/teaching.py"))
    models = tmp_path_factory.mktemp("models")

    def cells(task, folder):
        return tool["measured"](task, tool["Sources"](folder, None, models), seeds=1)

    return cells


def assert_met(cells):
    assert any(cell.target for cell in cells)
    assert [cell for cell in cells if cell.is_missed] == []


@pytest.mark.parametrize(
    ("task", "file"),
    [
        ("digits", "fsdd.npz"),
        ("digits_noise", "fsdd.npz"),
        ("digits_new", "fsdd.npz"),
        ("har", "uci_har.npz"),
        ("fan", "ceiling_fan.npz"),
    ],
)
def test_the_first_seed_meets_the_targets(measured, task, file):
    assert_met(measured(task, shared(f"data/{file}").parent))


def test_a_detector_flags_most_unknown_exercises_with_few_false_alarms(measured):
    if importlib.util.find_spec("seglearn") is None:
        pytest.skip("the extra 'demo' is not installed")
    assert_met(measured("watch_anomalies", None))
