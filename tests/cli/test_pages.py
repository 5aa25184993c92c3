import re
from pathlib import Path

import pytest

from support.needs import ROOT


def follow(user, name, model):
    """Makes a page's data and model, and gives the result of each of its commands."""
    page = (ROOT / "docs" / name).read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    Path(model).write_text(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])
    commands = re.findall(r"^packgrad (.*)", page, re.MULTILINE)
    return {command.split()[0]: user.json(command) for command in commands}


@pytest.mark.slow
def test_the_regression_page_works(user):
    results = follow(user, "regression.md", "oven.toml")
    assert results["train"]["validation"]["rmse"] < 2  # the noise is 1
    assert "packgrad_model.c" in results["export"]["files"]


@pytest.mark.slow
def test_the_anomalies_page_works(user):
    results = follow(user, "anomalies.md", "pump.toml")
    (normal, false_alarms), (missed, found) = results["eval"]["confusion"]
    assert false_alarms < normal / 10 and missed < found / 10
    header = Path("firmware/packgrad_model.h").read_text()
    calls = re.findall(r"packgrad_\w+\(", (ROOT / "docs/anomalies.md").read_text())
    assert [call for call in calls if call not in header] == []
