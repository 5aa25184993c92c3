"""The Python examples of the released docs still run, whatever today's docs show."""

import re
from pathlib import Path

import pytest

from support.programs import run_program

TEXT = Path(__file__).with_name("programs.md").read_text()
PROGRAMS = dict(re.findall(r"^# (\S+)\n\n```python\n(.*?)^```", TEXT, re.MULTILINE | re.DOTALL))


@pytest.mark.slow
@pytest.mark.parametrize("page", PROGRAMS)
def test_a_released_program_runs(page, tmp_path, monkeypatch):
    run_program([PROGRAMS[page]], page, tmp_path, monkeypatch)
