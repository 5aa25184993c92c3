import json
from pathlib import Path

import numpy as np
import pytest

from packgrad.cli import main

MODEL = """\
input_shape = [2, 10]
layers = [
  { type = "Conv1d", args = [2, 4, 3] },
  "ReLU",
  "Flatten",
  { type = "Linear", in_features = 32, out_features = 2 },
]
"""


class User:
    """Writes files and runs commands in an empty folder."""

    def __init__(self, capsys):
        self._capsys = capsys

    def run(self, command):
        self._capsys.readouterr()
        try:
            status = main(command.split() if isinstance(command, str) else command)
        except SystemExit as stop:
            status = stop.code
        self.out, self.err = self._capsys.readouterr()
        return status

    def json(self, command):
        assert self.run(f"{command} --json") == 0, self.err
        return json.loads(self.out, parse_constant=pytest.fail)

    def refused(self, command):
        assert self.run(command) in (1, 2)
        assert self.out == ""
        assert len(self.err.splitlines()) == 1
        assert "unexpected" not in self.err
        return self.err

    @staticmethod
    def signal(level, rows=100):
        noise = np.random.default_rng(rows + abs(level)).normal(size=(rows, 2))
        return (noise + np.array([level, 1000 - level])).round(3)

    @staticmethod
    def write(name, rows, header="a,b"):
        lines = [header] * bool(header) + [",".join(map(str, row)) for row in rows]
        Path(name).write_text("\n".join(lines) + "\n", encoding="utf-8")


@pytest.fixture
def user(tmp_path, monkeypatch, capsys):
    """Has m.toml, and up.csv and down.csv with ten windows each."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    user = User(capsys)
    Path("m.toml").write_text(MODEL)
    user.write("up.csv", user.signal(3))
    user.write("down.csv", user.signal(-2))
    return user


@pytest.fixture
def trained(user):
    """Also has model.safetensors."""
    user.json("train m.toml up.csv down.csv --epochs 4 --batch-size 4")
    return user
