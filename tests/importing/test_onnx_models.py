"""Whole ONNX models: published ones, PyTorch's exports, and graphs against ONNX Runtime."""

import warnings

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from support.firmware import assert_close, random_job
from support.needs import shared
from support.onnx_files import model_of, run_runtime, samples, saved

torch = pytest.importorskip("torch")
from support.everyday_models import MODELS  # noqa: E402

f32, i8 = np.float32, np.int8


@pytest.mark.filterwarnings("ignore:.*ArgMax")
@pytest.mark.parametrize("name", ["hand_sign_argmax", "mnist_cntk", "mnist_pytorch"])
def test_published_files_match_train_and_export(name, tmp_path):
    model, known = (
        pg.from_onnx(shared(f"models/{name}.onnx")),
        np.load(shared(f"models/{name}.npz")),
    )
    expected = known["scores" if "scores" in known else "y"]
    assert np.abs(model.predict(known["x"]) - expected).max() < 1e-4 * np.ptp(expected)
    before, trainer = model.state_dict(), pg.Trainer(model, pg.SGD(0.1))
    trainer.backward(known["x"], expected.argmin(1))
    trainer.step()
    assert all((model.state_dict()[key] != before[key]).any() for key in before if "weight" in key)
    pg.export_c(trainer, tmp_path)
    assert list(tmp_path.glob("*.c"))


def exported(module, shape, folder):
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module.eval(),
            (torch.zeros(1, *shape),),
            folder / "model.onnx",
            dynamo=False,
            do_constant_folding=False,  # which would merge each batch norm into its convolution
            input_names=["x"],
            dynamic_axes={"x": {0: "batch"}},
        )
    return pg.from_onnx(folder / "model.onnx")


def assert_same_first_update(module, shape, folder):
    model, x, y = exported(module, shape, folder), samples(shape), np.arange(3)
    for part in list(module.modules()):  # the file holds only the weight that these compute
        if torch.nn.utils.parametrize.is_parametrized(part):
            torch.nn.utils.parametrize.remove_parametrizations(part, "weight")
    before = module(torch.from_numpy(x))
    np.testing.assert_allclose(model.predict(x), before.detach(), atol=1e-5)
    torch.nn.functional.cross_entropy(before, torch.from_numpy(y)).backward()
    torch.optim.SGD(module.parameters(), 0.5).step()
    trainer = pg.Trainer(model, pg.SGD(0.5))
    trainer.backward(x, y)
    trainer.step()
    after = module(torch.from_numpy(x)).detach()
    assert np.abs(model.predict(x) - after.numpy()).max() < 1e-3 * (after - before).abs().max()


@pytest.mark.parametrize("name", MODELS)
def test_everyday_models_take_the_first_update_of_pytorch(name, tmp_path):
    torch.manual_seed(0)
    make, shape = MODELS[name]
    assert_same_first_update(make(), shape, tmp_path)


class BothWays(torch.nn.Module):
    def __init__(self, kind, pick):
        super().__init__()
        self.cells = kind(3, 4, 2, batch_first=True, bidirectional=True)
        self.pick, self.head = pick, torch.nn.Linear(8, 3)

    def forward(self, x):
        return self.head(self.pick(*self.cells(x)))


@pytest.mark.parametrize(
    ("kind", "pick"),
    [
        (torch.nn.GRU, lambda out, h: torch.cat([h[-2], h[-1]], 1)),
        (torch.nn.LSTM, lambda out, _: out.mean(1) + out[:, 0]),
    ],
)
def test_recurrent_layers_in_both_directions(kind, pick, tmp_path):
    torch.manual_seed(0)
    assert_same_first_update(BothWays(kind, pick), (5, 3), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_exported_c_takes_that_update_too(name, tmp_path):
    torch.manual_seed(0)
    module, shape = MODELS[name][0](), MODELS[name][1]
    ours, theirs = (pg.Trainer(exported(module, shape, tmp_path), pg.SGD(0.1)) for _ in range(2))
    job, start = random_job(ours.model, classes=True, steps=1), ours.model.state_dict()
    assert_close(job.in_c(theirs, tmp_path / "c"), job.in_python(ours), start, quantized=False)


GRAPHS = {
    "old softmax": ("y = Softmax(x)", 9, {}),
    "old settings": (
        """p = Pad<pads=[0,0,1,-1,0,0,0,2], value=0.5>(x) c = Clip<min=-0.5, max=0.7>(p)
        s = Slice<starts=[1], ends=[9], axes=[2]>(c) y = Unsqueeze<axes=[1]>(s)""",
        9,
        {},
    ),
    "uneven padding": ("y = Conv<pads=[2,0,0,1], group=2>(x, w)", 17, {"w": (6, 2, 3, 2)}),
    "grouped transpose": (
        "y = ConvTranspose<pads=[1,0,0,1], strides=[2,2], group=2>(x, w, b)",
        17,
        {"w": (4, 3, 3, 2), "b": (6,)},
    ),
    "a sum that two read": (
        "m = MatMul(x, w) n = Identity(m) a = Add(n, b) y = Mul(a, m)",
        17,
        {"w": (6, 3), "b": (3,)},
    ),
    "a shift that is no bias": ("c = Conv(x, w) y = Add(c, b)", 17, {"w": (6, 4, 1, 1), "b": (6,)}),
    "a tensor with itself": ("a = Add(x, x) m = Mul(a, a) y = Sub(m, x)", 17, {}),
    "halves": ("a, b = Split<axis=1>(x) s = Sigmoid(b) y = Mul(a, s)", 17, {}),
    "ceil mode": ("y = MaxPool<kernel_shape=[2,3], strides=[2,2], ceil_mode=1>(x)", 17, {}),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_graphs_give_what_onnx_runtime_does(name, tmp_path):
    body, opset, constants = GRAPHS[name]
    path, x = saved(model_of(body, (4, 5, 6), opset, **constants), tmp_path), samples((4, 5, 6))
    np.testing.assert_allclose(pg.from_onnx(path).predict(x), run_runtime(path, x), 1e-5, 1e-5)


def test_a_product_and_a_sum_are_one_layer_and_a_final_argmax_is_left_out(tmp_path):
    body = "m = MatMul(x, w) a = Add(b, m) i = ArgMax<axis=1>(a) y = Cast<to=6>(i)"
    with pytest.warns(UserWarning, match="final ArgMax is left out"):
        model = pg.from_onnx(saved(model_of(body, (4,), w=(4, 3), b=(3,)), tmp_path))
    assert [type(layer) for layer in model] == [L.Linear]
    assert [value.shape for value in model.state_dict().values()] == [(3, 4), (3,)]


def quantized(zero, bias_steps=1, weight_zero=0):
    rng, scales = np.random.default_rng(0), f32([0.011, 0.007, 0.013])
    body = """
        xq = QuantizeLinear(x, sx, z) xd = DequantizeLinear(xq, sx, z)
        wd = DequantizeLinear<axis=0>(w, sw, zw) bd = DequantizeLinear<axis=0>(b, sb)
        c = Conv<pads=[1,0]>(xd, wd, bd) r = Relu(c)
        rq = QuantizeLinear(r, sr, z) rd = DequantizeLinear(rq, sr, z)
        p = MaxPool<kernel_shape=[2], strides=[2]>(rd) f = Flatten(p)
        vq = QuantizeLinear(v, sv, zv) vd = DequantizeLinear(vq, sv, zv) m = MatMul(f, vd)
        mq = QuantizeLinear(m, sy, z) y = DequantizeLinear(mq, sy, z)"""
    constants = {"w": rng.integers(-128, 128, (3, 2, 3), i8), "zw": i8([weight_zero] * 3)}
    constants |= {"b": np.int32([900, -700, 50]), "sb": f32(0.03) * scales * f32(bias_steps)}
    constants |= {"sx": f32(0.03), "sw": scales, "sr": f32(0.05), "sy": f32(0.21), "z": zero}
    return model_of(body, (2, 9), v=(12, 5), sv=f32(0.017), zv=i8(0), **constants)


@pytest.mark.parametrize(
    ("changes", "arithmetic"),
    [
        ({"zero": i8(-9)}, ["int8", "int8"]),
        ({"zero": np.uint8(120)}, ["int8", "int8"]),
        ({"zero": i8(0), "bias_steps": 1.5}, ["float32", "int8"]),
        ({"zero": i8(0), "weight_zero": 40}, ["float32", "int8"]),
    ],
)
def test_pairs_of_conversions_are_int8_where_that_is_exact(changes, arithmetic, tmp_path):
    path, x = saved(quantized(**changes), tmp_path), samples((2, 9), 20)
    model = pg.from_onnx(path)
    assert [layer.precision.arithmetic for layer in model if layer.parameters()] == arithmetic
    # Int8 rounds twice, as TensorFlow Lite Micro does, which moves values that are near a tie.
    codes_apart = np.rint(np.abs(model.predict(x) - run_runtime(path, x)) / 0.21)
    assert codes_apart.max() <= 1
    assert codes_apart.mean() < 0.05
    assert pg.Trainer(model, pg.SGD(0.1)).backward(x, np.arange(20) % 5) > 0
