import json

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from packgrad.parity import compare, load_probes, main, save_probes


def run(frozen=()):
    layers = (L.Linear(5, 4), L.ReLU(), L.Linear(4, 6), L.LayerNorm(6), L.Linear(6, 3))
    model = pg.Sequential(*layers, input_shape=5)
    if frozen:
        model.freeze(*frozen)
    return pg.Trainer(model, pg.SGD(0.1)).trace(np.linspace(-2, 3, 5)[None], [1])


def named(report, status):
    return {row.name for row in report.rows if row.status == status}


def without(probes, *names):
    return {name: array for name, array in probes.items() if name not in names}


@pytest.fixture
def folders(tmp_path):
    def save(a, b):
        save_probes(a, tmp_path / "a")
        save_probes(b, tmp_path / "b")
        return [str(tmp_path / "a"), str(tmp_path / "b")]

    return save


def test_errors_have_their_textbook_values():
    (row,) = compare({"0.fwd": [3, 0]}, {"0.fwd": [3, 4]}).rows
    assert (row.absolute_error, row.relative_error, row.cosine) == pytest.approx((4, 0.8, 0.6))


def test_saved_traces_come_back_and_are_put_in_execution_order(folders, capsys):
    a, b = folders(run(), run())
    assert [row.name for row in compare(load_probes(a), run(), rtol=0).rows] == list(run())
    assert main([a, b]) == 0
    assert f"OK: {len(run())} probes agree" in capsys.readouterr().out


def test_order_is_numeric_and_follows_branches():
    forward = ["2.fwd", "3.body.0.fwd", "3.body.1.fwd", "3.fwd", "10.fwd", "lossgrad", "10.agrad"]
    order = [*forward, "3.agrad", "3.body.1.agrad", "3.body.1.weight.grad", "3.body.0.agrad"]
    probes = dict.fromkeys(sorted(order), 1.0)
    assert [row.name for row in compare(probes, probes).rows] == order


@pytest.mark.parametrize("name", list(run()))
def test_a_wrong_scale_is_found_in_any_probe(name):
    assert compare(run() | {name: run()[name] * 1.001}, run()).first_divergence == name


@pytest.mark.parametrize("name", [name for name in run() if not name.endswith(".grad")])
def test_a_removed_wire_fails_on_either_side(name):
    for report in compare(without(run(), name), run()), compare(run(), without(run(), name)):
        assert not report
        assert named(report, "missing") == {name}


@pytest.mark.parametrize(
    "frozen",
    [["0.weight", "0.bias"], ["2.weight", "2.bias"], ["weight"], ["weight", "bias"]],
    ids=["cut", "middle", "weights", "all"],
)
def test_what_freezing_leaves_out_is_elided(frozen):
    for report in compare(run(frozen), run()), compare(run(), run(frozen)):
        assert report.ok
        assert named(report, "elided") == run().keys() - run(frozen).keys() != set()


@pytest.mark.parametrize("extra", [[], ["0.agrad"]])
def test_backward_cannot_end_where_nothing_trains(extra):
    lost = {"0.weight.grad", "0.bias.grad", *extra}
    assert named(compare(without(run(), *lost), run()), "missing") == lost


def test_a_required_gradient_is_never_elided():
    report = compare(without(run(), "2.bias.grad"), run(), required=["2.bias.grad"])
    assert report.first_divergence == "2.bias.grad"


def test_a_frozen_branch_is_elided_beside_one_that_trains():
    cut = dict.fromkeys(["lossgrad", "0.agrad", "0.body.0.agrad", "0.body.0.weight.grad"], 1.0)
    whole = cut | dict.fromkeys(["0.shortcut.0.agrad", "0.shortcut.0.weight.grad"], 1.0)
    assert compare(cut, whole).ok
    assert compare(without(cut, "0.agrad"), whole).first_divergence == "0.agrad"


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_nan_fails_even_on_both_sides_and_the_json_stays_strict(value, folders, capsys):
    probes = run()
    probes["2.fwd"].flat[1] = value
    assert main([*folders(probes, probes), "--json"]) == 1
    result = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    assert (result["ok"], result["first_divergence"]) == (False, "2.fwd")


@pytest.mark.parametrize(("a", "b"), [(1.0, 0.0), (1.7e308, -1.7e308)])
def test_errors_without_a_finite_value_still_fail(a, b):
    assert json.loads(compare({"0.fwd": [a]}, {"0.fwd": [b]}).to_json())["ok"] is False


@pytest.mark.parametrize("b", [{}, {"0.weight.grad": [1.0]}])
def test_comparing_nothing_fails(b, folders, capsys):
    assert main(folders({}, b)) == 1
    assert "nothing was compared" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("shape", "ok"), [((2, 3), True), ((6,), True), ((1, 6), True), ((3, 2), False)]
)
def test_flat_probes_are_taken_but_transposed_ones_are_not(shape, ok):
    values = np.arange(6)
    assert compare({"0.fwd": values.reshape(shape)}, {"0.fwd": values.reshape(1, 2, 3)}).ok == ok


DAMAGE = {
    "empty": lambda file: file.write_bytes(b""),
    "cut short": lambda file: file.write_bytes(file.read_bytes()[:-3]),
    "header": lambda file: file.write_bytes(file.read_bytes().replace(b"}", b"(", 1)),
    "pickle": lambda file: np.save(file, np.array([{}]), allow_pickle=True),
    "text": lambda file: np.save(file, np.array(["1.5"])),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_named(damage, folders, tmp_path, capsys):
    arguments = folders(run(), run())
    DAMAGE[damage](tmp_path / "a" / "2.fwd.npy")
    assert main(arguments) == 2
    assert "2.fwd.npy" in capsys.readouterr().err


def test_other_files_are_listed_as_plain_text(folders, tmp_path, capsys):
    arguments = folders(run(), run())
    np.save(tmp_path / "a" / "[bold]\x1b.npy", [1])
    assert main(arguments) == 0
    assert r"[bold]\x1b" in capsys.readouterr().out


def test_saving_neither_mixes_runs_nor_leaves_the_folder(tmp_path):
    save_probes(run(), tmp_path)
    with pytest.raises(pg.PackgradError, match="holds probes already"):
        save_probes(run(["weight"]), tmp_path)
    with pytest.raises(pg.PackgradError, match="not the name of a probe"):
        save_probes({"../0.fwd": [1]}, tmp_path / "new")
