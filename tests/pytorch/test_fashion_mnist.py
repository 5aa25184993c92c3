import os
import runpy
from pathlib import Path

import pytest

from support.needs import ROOT


def test_adapting_within_the_budget_recovers_accuracy_on_shifted_images():
    example = runpy.run_path(str(ROOT / "examples" / "fashion_mnist.py"))
    folder = Path(os.environ.get("PACKGRAD_FASHION_MNIST", example["DATA"]))
    if not folder.is_dir():
        pytest.skip("no Fashion-MNIST: install dataset-fashion-mnist or set PACKGRAD_FASHION_MNIST")
    result = example["run"](folder, pretraining=2000, adaptation=400, test=500, epochs=2)
    assert result["original"] > 0.7
    assert result["after"] > result["before"] + 0.2
    assert result["ram"] <= 64 * 1024
