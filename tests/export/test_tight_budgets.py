"""Whole networks and middle layers train within the budgets that the docs give."""

import runpy

import pytest

import packgrad as pg
from support.needs import ROOT, program

pytestmark = pytest.mark.slow
BUDGETS = {
    "mobilenet, middle layers": 102_400,
    "ds_cnn, 8-bit weights": 81_920,
    "ds_cnn, int8": 81_920,
}


@pytest.fixture
def tool(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")
    return runpy.run_path(str(ROOT / "tools/memory_table.py"))


@pytest.mark.parametrize("name", BUDGETS)
def test_the_firmware_fits(name, tool):
    program("arm-none-eabi-gcc")
    trainer = tool["CASES"][name].trainer()
    assert trainer.memory.ram <= BUDGETS[name]
    assert 0 <= tool["compiled_ram"](trainer) - trainer.memory.ram <= 512


def test_float_gradients_of_an_int8_model_are_named_as_the_first_thing_to_change(tool):
    case = tool["CASES"]["mobilenet, middle layers"]
    model = case.make().set_precision(grad_wires=None)
    with pytest.raises(pg.BudgetError, match=r"its own: set_precision\(grad_wires='sym:8'\)"):
        pg.Trainer(model, pg.SGD(0.01), online=True, budget=case.budget)
