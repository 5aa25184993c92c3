import json
import subprocess
import sys

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from packgrad.parity import compare_with_twin, main
from support.int8_cases import int8_model
from support.needs import ROOT

X = np.random.default_rng(0).standard_normal((1, 8))


@pytest.fixture(params=["float", "torch"])
def twin(request):
    if request.param == "torch":
        pytest.importorskip("torch")
    return request.param


def model_with(*middle, end=()):
    return pg.Sequential(L.Linear(8, 32), *middle, L.Linear(32, 3), *end, input_shape=8)


class Wrapper(pg.registry.Layer):
    torch_counterpart = "torch.nn.Sequential"

    def __init__(self, *body):
        self.body = body

    def branches(self):
        return {"body": self.body}

    def to_torch(self, shape):
        return pytest.importorskip("torch").nn.Sequential()

    def forward(self, tape, x, y):
        tape.view(tape.branch("body", x), y)

    def backward(self, tape, x, y, dy, dx):
        gradient = tape.branch_backward("body", dy)
        if dx is not None:
            tape.view(gradient, dx)


@pytest.mark.parametrize("profile", ["float", "packed", "integer"])
def test_a_workload_agrees_with_its_twin_above_the_cut(twin, profile, capsys):
    assert main(["odd", "--twin", twin, "--profile", profile, "--freeze", "3", "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)["probes"]
    elided = [row["name"] for row in rows if row["status"] == "elided"]
    assert elided == ["2.agrad", "1.agrad", "0.agrad", "0.weight.grad", "0.bias.grad"]


@pytest.mark.parametrize("end", [(), (L.Softmax(),)], ids=["logits", "softmax"])
@pytest.mark.parametrize("y", [[2], [[0.25, 0.25, 0.5]]], ids=["label", "row"])
@pytest.mark.parametrize("loss", ["cross_entropy", "mse"])
def test_every_loss_agrees(twin, loss, y, end):
    model = model_with(L.ReLU(inplace=True), end=end).standardize(1, 2)
    assert compare_with_twin(model, X, y, twin, loss=loss).ok


@pytest.mark.parametrize("p", [0.4, 1])
def test_the_twin_drops_the_same_elements_at_any_depth(twin, p):
    model = model_with(L.ReLU(), L.Dropout(p), Wrapper(L.Linear(32, 32), L.ReLU(), L.Dropout(0.3)))
    report = compare_with_twin(model, X, [0], twin, seed=5)
    assert report.ok
    assert {"3.body.2.fwd", "3.body.0.weight.grad"} < {row.name for row in report.rows}


def test_a_wrong_scale_in_a_middle_layer_is_the_first_divergence():
    pytest.importorskip("torch")

    class TooLarge(L.Quantization):
        def forward(self, tape, x, y):
            scale = pg.core.numpy_kernel(lambda x, *, out: np.multiply(x, 1.01, out=out))
            tape.write(scale, [x], y)

    assert compare_with_twin(model_with(L.ReLU(), TooLarge()), X, [0]).first_divergence == "2.fwd"


def test_a_coarse_wire_is_found_and_the_model_is_left_alone(twin):
    model = model_with(L.ReLU().set_precision(wires="sym:2"))
    model[0].freeze()
    assert compare_with_twin(model, X, [0], twin).first_divergence == "1.fwd"
    assert model[1].precision.wires == "sym:2"
    assert not model[0].weight.trainable


def test_the_script_takes_a_users_model_without_pytorch(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import sys, packgrad as pg\n"
        "sys.modules['torch'] = None\n"
        "def make():\n"
        "    print('chatter')\n"
        "    layer = pg.layers.Linear(4, 3).set_precision(wires='sym:2')\n"
        "    return pg.Sequential(layer, input_shape=4), [[1, 2, 3, 4]], [0]\n"
    )
    script = ROOT / "tools" / "parity.py"
    command = [sys.executable, script, "mine:make", "--twin", "float", "--rtol", "1e-3", "--json"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, json.loads(result.stdout)["first_divergence"]) == (1, "0.fwd")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "required"),
        ("nothing", "har, mlp"),
        ("no_such_module:make", "ModuleNotFoundError"),
        ("os:getcwd", "must return a pg.Sequential"),
        ("odd --freeze 99", "0 to 10"),
        ("odd --twin float --rtol nan", "rtol"),
        (". . --profile packed", "applies to a model"),
        (". no_such_folder", "not a folder"),
    ],
)
def test_misuse_exits_with_2(arguments, message, capsys):
    assert main(arguments.split()) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("name", ["ds_cnn", "resnet8"])
def test_the_models_with_batch_norm_and_branches_agree_with_torch(name):
    pytest.importorskip("torch")
    assert main([name]) == 0


@pytest.mark.parametrize("frozen", [0, 6])
def test_the_twins_of_an_int8_model_clamp_as_its_grids_do(twin, frozen):
    model = int8_model(frozen=frozen)
    before = [layer.precision for layer in model]
    report = compare_with_twin(model, np.random.default_rng(0).normal(size=(1, 2, 8, 8)), [1], twin)
    assert report.ok, str(report)
    assert [layer.precision for layer in model] == before


def test_to_torch_clamps_where_a_grid_does():
    torch = pytest.importorskip("torch")
    model = pg.Sequential(L.Pad((0, 1), 0.5), input_shape=3)
    model.set_precision(inputs="asym:8@0.5,0", wires="asym:8@0.25,-247")
    x = np.float32([[-3, 1, 7]])
    assert pg.to_torch(model)(torch.from_numpy(x)).tolist() == [[0, 1, 2, 0.5]]
    assert model.predict(x).tolist() == [[0, 1, 2, 0.5]]
