import io
import os
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest

import packgrad as pg
from packgrad.cli import main
from packgrad.cli.commands import plan
from packgrad.cli.output import print_json

TRAIN = "train m.toml up.csv down.csv"


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("plan missing.toml", "missing.toml: No such file"),
        ("plan up.csv", "MODEL must be"),
        ("plan m.toml --budget lots", "--budget"),
        ("plan m.toml --weights int8", "--weights"),
        ("plan m.toml --freeze 9", "4 layers"),
        ("plan m.toml --precision wire=sym:8", "wires"),
        ("plan m.toml --optimizer adamw --momentum 0.5", "--momentum"),
        ("eval m.toml up.csv", "no weights"),
        ("train m.toml up.csv", "only the class 'up'"),
        ("train m.toml up.csv ./up.csv", "the same file"),
        ("train m.toml . up.csv", "the same file"),
        (f"{TRAIN} --label kind", "kind"),
        (f"{TRAIN} --epochs 0", "--epochs"),
        (f"{TRAIN} --validation 20", "--validation"),
        (f"{TRAIN} --encoding klingon", "klingon"),
        (f"{TRAIN} --lr 1e38", "diverge"),
        (f"{TRAIN} -o nowhere/model", "no folder"),
        ("search m.toml up.csv down.csv --budget 1", "budget"),
    ],
)
def test_a_mistake_gets_one_line(user, command, expected):
    assert expected in user.refused(command)


@pytest.mark.parametrize("link", [os.link, os.symlink])
@pytest.mark.parametrize("source", ["m.toml", "up.csv"])
@pytest.mark.parametrize(
    "command",
    [
        f"{TRAIN} -o",
        f"{TRAIN} --plot-loss",
        "train m.toml down.csv --validation-data up.csv -o",
        "eval m.toml up.csv --plot-confusion",
        "search m.toml up.csv down.csv --budget 9KiB --plot",
    ],
)
def test_no_command_overwrites_its_input(user, link, source, command):
    link(source, "alias.png")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert f"would overwrite the input {source}" in user.refused(f"{command} alias.png")
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.fixture
def odd_labels(user):
    labels = ["[/red]$\\x{$é", "a\x1b[2Jb"]
    np.savez("odd.npz", x=user.signal(3).reshape(10, 2, 10), y=labels * 5)
    return "m.toml odd.npz --epochs 1"


def test_labels_stay_text_on_any_stdout(user, odd_labels, monkeypatch):
    stdout = io.TextIOWrapper(io.BytesIO(), "ascii")
    monkeypatch.setattr(sys, "stdout", stdout)
    assert main(f"train {odd_labels}".split()) == 0
    assert main(["predict", "model.safetensors", "odd.npz"]) == 0
    printed = stdout.buffer.getvalue()
    assert rb"[/red]$\x{$\xe9" in printed and rb"a\x1b[2Jb" in printed
    assert b"\x1b" not in printed


def test_labels_stay_text_in_plots(user, odd_labels):
    pytest.importorskip("matplotlib")
    assert ".png" in user.refused(f"train {odd_labels} --plot-loss loss.txt")
    user.json(f"train {odd_labels} --plot-loss loss.png --plot-confusion confusion.svg")
    assert Path("loss.png").read_bytes().startswith(b"\x89PNG")
    assert "[/red]$\\x{$é" in Path("confusion.svg").read_text("utf-8")


def test_progress_shows_only_on_a_terminal(user, monkeypatch):
    assert (user.run(f"{TRAIN} --epochs 2"), user.err) == (0, "")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert user.run(f"{TRAIN} --epochs 2") == 0
    assert "epoch 2/2" in user.err


def test_json_has_no_nan(capsys):
    print_json({"loss": [float("nan"), float("inf"), 1.5]})
    assert capsys.readouterr().out == '{"loss": [null, null, 1.5]}\n'


def test_warnings_and_surprises_get_one_line_each(user, monkeypatch):
    def run(arguments):
        warnings.warn("two\nlines", stacklevel=1)
        raise KeyError("odd")

    monkeypatch.setattr(plan, "run", run)
    assert user.run("plan m.toml") == 1
    warning, error = user.err.splitlines()
    assert warning == "packgrad: warning: two lines"
    assert error.startswith("packgrad: unexpected KeyError")


@pytest.mark.parametrize(
    ("content", "label", "options", "python"),
    [
        ("0,1,2\n1.5,2.5,3.5\n", None, "--header or --no-header", "header=True or header=False"),
        ("1,2\n3,4\na,b\n1.5,2,3\n1.5,2,3\n1.5,2,3\n", None, "--header-line 3", "header=3"),
        ("a,a,b\n1.5,2,3\n", "a", "--label 0 or --label 1", "label=0 or label=1"),
        ("a;b\n1,234;2\n", None, "--decimal '.'", "decimal='.'"),
        ("a,b\n1.5,2\n3,x label= y\n", None, "'x label= y'", "'x label= y'.*bad_rows='skip'"),
    ],
)
def test_advice_is_worded_for_its_reader(user, content, label, options, python):
    Path("odd.csv").write_text(content)
    assert options in user.refused("train m.toml odd.csv" + f" --label {label}" * bool(label))
    with pytest.raises(pg.FileFormatError, match=python):
        pg.data.read_table("odd.csv", label)
