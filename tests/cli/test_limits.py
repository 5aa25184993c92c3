import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from packgrad.support import plots
from packgrad.support.console import spreadsheet_cell


def identity(classes, gain=1):
    model = pg.Sequential(
        L.Linear(len(classes), len(classes), bias=False), input_shape=len(classes)
    )
    model.load_state_dict({"0.weight": gain * np.eye(len(classes))})
    model.classes = classes
    model.save("i.safetensors")


@pytest.mark.parametrize("option", ["--label", "--labels", "--split"])
def test_a_second_source_of_labels_is_refused(user, option):
    message = user.refused(f"train m.toml up.csv down.csv {option} a {option} b")
    assert f"{option} 'a' and {option} 'b'" in message


@pytest.mark.parametrize(
    ("first", "last"),
    [
        ("--lr 1", "--lr 0.1"),
        ("--no-standardize", "--standardize"),
        ("--header-line 1", "--header"),
        ("--weights sym:4", "--precision weights=sym:8"),
        ("--precision wires=sym:4", "--precision wires=sym:8"),
    ],
)
def test_the_last_of_two_values_counts_with_a_warning(user, first, last):
    train = "train m.toml up.csv down.csv --epochs 1"
    expected = user.json(f"{train} {last} {last}")
    assert "overrode" not in user.err
    assert user.json(f"{train} {first} {last}") == expected
    assert f"overrode {first.split()[0]}" in user.err


def test_validation_files_add_up(user):
    for name in ("up.2.csv", "down.2.csv"):
        user.write(name, user.signal(1, 30))
    both = "--validation-data up.2.csv --validation-data down.2.csv"
    assert (
        user.json(f"train m.toml up.csv down.csv --epochs 1 {both}")["samples"]["validation"] == 6
    )


def test_plan_allocates_nothing_that_it_counts(user):
    Path("m.toml").write_text(
        'input_shape = [20000]\nlayers = ["ReLU", { type = "Linear", args = [20000, 20000] }]'
    )
    tracemalloc.start()
    try:
        plan = user.json("plan m.toml --optimizer adamw --freeze 1")
        assert "--bias-only" in user.refused("plan m.toml --weights sym:8 --budget 1MB")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert plan["weights"] == plan["grads"] == plan["optimizer"] / 2 == 4 * 20000 * 20001
    assert peak < 20e6


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("a." * 30000 + "a = 1", "32 parts"),
        ("[" + '\'#\' . "\\"".' * 9000 + "a]", "32 parts"),
        ("a = { " + "a." * 32 + "a = 1 }", "32 parts"),
        ("a = " + "[" * 101 + "]" * 101, "100 levels"),
        ("a = " + "{ a = " * 5000, "100 levels"),
        ("a = " + ("{ " + "a." * 30 + "a = ") * 9, "100 levels"),
        ("".join(f"k{i}{'.a' * 31} = 1\n" for i in range(2000)), "50,000 parts"),
        ('a = "' + '\\"' * 100_000, "not valid TOML"),
    ],
    ids=range(8),
)
def test_toml_past_a_limit_is_refused(user, line, expected):
    Path("m.toml").write_text(Path("m.toml").read_text() + line)
    assert expected in user.refused("plan m.toml")


@pytest.mark.parametrize("quote", ['"', "'", '"""', "'''"])
def test_text_and_comments_count_toward_no_limit(user, quote):
    name = "[{a." * 200
    with Path("m.toml").open("a") as file:
        file.write(f"# it's {name}\nclasses = [{quote}{name}{quote}, 'b']")
    assert pg.load("m.toml").classes == [name, "b"]


@pytest.mark.parametrize("member", ["x", "y", "classes"])
def test_an_npz_member_that_is_no_array_is_named(user, member):
    arrays = {"x": np.zeros((4, 2, 10)), "y": np.arange(4) % 2}
    np.savez("d.npz", **{name: array for name, array in arrays.items() if name != member})
    with zipfile.ZipFile("d.npz", "a") as archive:
        archive.writestr(f"{member}.npy", "text")
    assert f"d.npz: its member '{member}' is no array" in user.refused("train m.toml d.npz")


def test_no_cell_of_a_prediction_is_a_formula(user):
    identity(["=1+1", "+a", "-1+1", "@a", "\t=a", "\r=a", " =a", '"=a"', -1, "-0.5", "a=b"])
    np.save("=x.npy", np.eye(11))
    assert user.run("predict i.safetensors =x.npy") == 0
    rows = [line.split("\t") for line in user.out.splitlines()[1:]]
    assert {row[0] for row in rows} == {"'=x.npy"}
    escaped = ["'=1+1", "'+a", "'-1+1", "'@a", "\\t=a", "\\r=a", "' =a", '\'"=a"']
    assert [row[2] for row in rows] == [*escaped, "-1", "-0.5", "a=b"]
    assert user.json("predict i.safetensors =x.npy")["predictions"][0]["class"] == "=1+1"
    for number in np.float32([-1, -0.0, -1.5e-20, -3e30]):
        assert np.float32(spreadsheet_cell(number)) == number


@pytest.mark.parametrize("command", ["predict", "eval", "predict --json", "eval --json"])
@pytest.mark.parametrize("reading", [1e30, -1e30])
def test_a_prediction_that_is_not_finite_is_an_error(user, command, reading):
    identity(["a", "b"], gain=1e30)
    np.savez("d.npz", x=[[1, 0], [0, 1], [0, reading]], y=[0, 1, 0])
    message = user.refused(f"{command} i.safetensors d.npz")
    assert "d.npz" in message and "row 2 is NaN or infinite (1 of 3" in message


@pytest.mark.parametrize("count", [20, 26, 1000])
def test_a_matrix_without_room_becomes_the_most_confused_pairs(user, monkeypatch, count):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("COLUMNS", "80")
    identity([f"c{i}" for i in range(count)])
    np.savez("d.npz", x=np.eye(count)[[1, 2, 7, 7, 7, 19]], y=[1, 3, 19, 19, 19, 19])
    assert user.run("eval i.safetensors d.npz") == 0
    rows = [line.split() for line in user.out.splitlines() if line.strip().startswith("c")]
    assert rows == [["c19", "c7", "3", "75.0%"], ["c3", "c2", "1", "100.0%"]]
    assert user.json("eval i.safetensors d.npz")["confusion"][19][7] == 3


def test_a_plot_of_many_classes_has_the_most_confused(monkeypatch):
    pytest.importorskip("matplotlib")
    drawn = []
    monkeypatch.setattr(plots, "_save", lambda axes, path: drawn.append(axes))
    confusion = np.roll(np.eye(1000, dtype=np.int64), 1, axis=1)
    confusion[900, 700] = 5
    plots.plot_confusion(confusion, range(1000), "c.png")
    names = [label.get_text() for label in drawn[0].get_yticklabels()]
    assert len(names) == 50
    assert drawn[0].images[0].get_array()[names.index("900"), names.index("700")] == 5
