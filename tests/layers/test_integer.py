"""Integer arithmetic follows a plain NumPy model of its rules, for sums exactly."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import packgrad as pg
from packgrad import layers
from packgrad.testing import run_layer
from support.geometries import ACTIVATIONS, LARGE, NORMS, POOLS, PRODUCTS, Case, cases, convolution
from support.integer_model import Codes, delivered, raw_results, staged
from support.sweeps import examples

CODES = ["sym_int32:8", "sym_int32:12", "sym_int32:16"]
FORMATS = [*CODES, "float32", "sym:4", "sym:8", "sym:16", "asym:8", "asym:14", "sym:6/16"]
formats = st.sampled_from(FORMATS)
gradient_formats = st.sampled_from(["float32", "float32", "sym:8", "asym:8", "sym:4/16"])


def both_ways(case, inputs="sym_int32:12", fill=None, **precision):
    """For each result, packgrad's tensor and the model's decoded values."""
    layer, x, dy = case.build(arithmetic="sym_int32", **precision)
    if fill is not None:
        x, dy = fill(x), fill(dy)
        for parameter in layer.parameters().values():
            parameter.value = fill(parameter.value.numpy())
    x, dy = pg.quantize(x, inputs), pg.quantize(dy, inputs)
    actual, raw = run_layer(layer, x, dy), raw_results(case, layer, x, dy)
    assert actual.keys() == raw.keys()
    for key, tensor in actual.items():
        asked = precision.get("wires" if key in ("y", "dx") else "grads", "float32")
        yield key, tensor, delivered(raw[key], asked).reshape(tensor.shape)


def assert_exact(case, **settings):
    for key, tensor, expected in both_ways(case, **settings):
        np.testing.assert_array_equal(tensor.numpy(), expected, err_msg=key)


@pytest.mark.parametrize("name", PRODUCTS + POOLS)
@examples(70)
@given(data=st.data(), inputs=formats, wires=formats, weights=formats, grads=gradient_formats)
def test_products_and_pools_are_exact_in_any_formats(name, data, inputs, wires, weights, grads):
    assert_exact(data.draw(cases(name)), inputs=inputs, wires=wires, weights=weights, grads=grads)


@pytest.mark.parametrize("case", LARGE)
@pytest.mark.parametrize(
    ("inputs", "weights", "grads"),
    [("sym_int32:12", "asym:7", "sym:8"), ("sym_int32:16", "sym:16", "float32")],
)
def test_large_weights_are_exact_across_blocks(case, inputs, weights, grads):
    assert_exact(case, inputs=inputs, weights=weights, grads=grads)


LONG_SUMS = [
    Case("Linear", {"in_features": 784, "out_features": 3}, (784,)),
    Case("Linear", {"in_features": 9, "out_features": 1500}, (9,)),
    Case("Linear", {"in_features": 9, "out_features": 3}, (1100, 9)),
    *(
        convolution(name, *sizes)
        for name in ("Conv1d", "ConvTranspose1d")
        for sizes in [(2, 2, 40, 1200), (300, 2, 3, 20), (2, 300, 3, 20), (2, 2, 700, 720)]
    ),
    convolution("Conv2d", 70, 2, 3, 3, 9),
    convolution("Conv2d", 2, 70, 3, 5, 9),
    convolution("Conv2d", 600, 2, 1, 2, 9),
    convolution("Conv2d", 2, 2, 3, 30, 30, groups=2),
    Case("AvgPool2d", {"kernel_size": 25, "stride": 1, "padding": 0}, (1, 50, 50)),
    Case("AvgPool1d", {"kernel_size": 700, "stride": 1, "padding": 0}, (1, 1500)),
    Case("AdaptiveAvgPool1d", {"output_size": 1}, (2, 70_000)),
    Case("AdaptiveAvgPool1d", {"output_size": 3000}, (2, 2)),
]


@pytest.mark.parametrize("case", LONG_SUMS)
@pytest.mark.parametrize("bits", [8, 12, 14, 16])
def test_long_sums_of_the_largest_codes_are_exact(case, bits):
    assert_exact(case, inputs=f"sym_int32:{bits}", weights=f"sym:{bits}", fill=np.ones_like)


@pytest.mark.parametrize("name", ["MaxPool1d", "AvgPool1d"])
def test_pools_whose_windows_overlap_by_the_hundred_are_exact(name):
    args = {"kernel_size": 1100, "stride": 2, "padding": 300}
    assert_exact(Case(name, args, (2, 1801)), inputs="sym_int32:16")


def test_a_maximum_that_wins_many_windows_gets_their_exact_sum():
    x = np.zeros((1, 1, 1999))
    x[0, 0, 999] = 1
    layer = layers.MaxPool1d(1000, stride=1).set_precision(arithmetic="sym_int32")
    dy = pg.Tensor.from_buffer(np.full(1000, 32767), (1, 1, 1000), "sym_int32:16")
    assert np.array_equal(run_layer(layer, x, dy)["dx"].numpy(), x * 32_767_000)


def test_600_products_of_the_largest_12_bit_codes_do_not_wrap():
    layer = layers.Conv1d(1, 1, 1, bias=False).set_precision(arithmetic="sym_int32")
    codes = pg.Tensor.from_buffer(np.full(600, 2047), (1, 1, 600), "sym_int32:12")
    assert run_layer(layer, codes, codes)["weight_grad"].numpy().item() == np.float32(2_514_125_400)


@pytest.mark.parametrize("name", NORMS)
@examples(40)
@given(data=st.data(), inputs=formats, wires=formats, weights=formats, grads=gradient_formats)
def test_norms_agree_up_to_the_order_of_float_sums(name, data, inputs, wires, weights, grads):
    precision = {"inputs": inputs, "wires": wires, "weights": weights, "grads": grads}
    for key, tensor, expected in both_ways(data.draw(cases(name)), **precision):
        # One step of the result's own grid and, in the output, one of the normalized input's.
        allowed = np.abs(expected).max(initial=1) * (1 / 2047 if key == "y" else 1e-5)
        allowed += tensor.scale.max() * tensor.format.quantized
        np.testing.assert_allclose(tensor.numpy(), expected, 0, allowed, err_msg=key)


@pytest.mark.parametrize("format", [*CODES, "sym:5"])
@pytest.mark.parametrize("name", ["ReLU", "Flatten", "Dropout"])
@examples(5)
@given(data=st.data())
def test_direct_layers_keep_codes_and_scale(name, format, data):
    layer, x, dy = data.draw(cases(name)).build(arithmetic="sym_int32", wires=format)
    x, dy = pg.quantize(x, format), pg.quantize(dy, format)
    passes = staged(x).q.ravel() > (0 if name == "ReLU" else -np.inf)
    results = run_layer(layer, x, dy)
    for result, source in ((results["y"], x), (results["dx"], dy)):
        assert np.array_equal(staged(result).q.ravel(), staged(source).q.ravel() * passes)
        assert result.scale == source.scale


@examples(40)
@given(cases("ReLU"), formats, formats)
def test_relu_between_two_formats_delivers_its_codes(case, inputs, wires):
    wires = "sym_int32:10" if wires == inputs else wires
    layer, x, dy = case.build(arithmetic="sym_int32", wires=wires)
    x, dy = pg.quantize(x, inputs), pg.quantize(dy, inputs)
    results, passes = run_layer(layer, x, dy), staged(x).q > 0
    for key, source in (("y", staged(x)), ("dx", staged(dy))):
        expected = delivered(Codes(source.q * passes, source.s), wires)
        np.testing.assert_array_equal(results[key].numpy(), expected, err_msg=key)


@pytest.mark.parametrize("name", [*ACTIVATIONS, "BatchNorm1d", "BatchNorm2d"])
@examples(10)
@given(data=st.data(), inputs=st.sampled_from([*CODES, "sym:8", "asym:8"]), wires=formats)
def test_layers_without_an_integer_rule_compute_in_float_on_the_codes(name, data, inputs, wires):
    case = data.draw(cases(name))
    layer, x, dy = case.build(arithmetic="sym_int32", wires=wires)
    x, dy = pg.quantize(4 * x, inputs), pg.quantize(dy, inputs)
    results, expected = run_layer(layer, x, dy), run_layer(case.build()[0], x.numpy(), dy.numpy())
    step = results["y"].scale.max() * (wires != "float32") + 1 / 2047
    for key, tensor in results.items():
        allowed = 1e-5 * np.abs(expected[key].numpy()).max(initial=1)
        allowed += tensor.scale.max() / 2 * tensor.format.quantized
        if key == "dx" and name in ("Sigmoid", "Tanh"):  # the slope is from y, stored then staged
            allowed += (step + step**2) * np.abs(dy.numpy()).max()
        np.testing.assert_allclose(tensor.numpy(), expected[key].numpy(), 0, allowed, err_msg=key)


@examples(40)
@given(cases("Quantization"), formats, formats, formats)
def test_quantization_converts_each_direction_to_its_format(case, inputs, wires, grad_wires):
    layer, x, dy = case.build(arithmetic="sym_int32", wires=wires, grad_wires=grad_wires)
    x, dy = pg.quantize(x, inputs), pg.quantize(dy, inputs)
    results = run_layer(layer, x, dy)
    assert np.array_equal(results["y"].numpy(), x.to(wires).numpy())
    assert np.array_equal(results["dx"].numpy(), dy.to(grad_wires).numpy())


@examples(25)
@given(cases("Softmax"), formats, formats)
def test_softmax_computes_each_row_in_float_from_its_stored_output(case, inputs, wires):
    layer, x, dy = case.build(arithmetic="sym_int32", wires=wires, grad_wires="float32")
    x, dy = pg.quantize(x, inputs), pg.quantize(dy, inputs)
    results, e, d = run_layer(layer, x, dy), np.exp(x.numpy()), dy.numpy()
    y, step = results["y"].numpy(), results["y"].scale.max() * (wires != "float32")
    np.testing.assert_allclose(y, e / e.sum(-1, keepdims=True), 0, step / 2 + 1e-6)
    np.testing.assert_allclose(
        results["dx"].numpy(), y * (d - (y * d).sum(-1, keepdims=True)), 0, 1e-6
    )


FIELDS = {
    "y": "arithmetic",
    "dx": "dx_arithmetic",
    "weight_grad": "weight_grad_arithmetic",
    "bias_grad": "bias_grad_arithmetic",
}
WITH_PARAMETERS = [
    Case("Linear", {"in_features": 20, "out_features": 9}, (3, 20)),
    convolution("Conv1d", 3, 4, 3, 20),
    convolution("Conv2d", 3, 4, 3, 5, 6),
    convolution("ConvTranspose1d", 3, 4, 3, 20),
    Case("LayerNorm", {"normalized_shape": (20,)}, (3, 20)),
    Case("GroupNorm", {"num_groups": 2, "num_channels": 4}, (4, 20)),
]


@pytest.mark.parametrize("case", WITH_PARAMETERS)
@pytest.mark.parametrize("chosen", FIELDS)
def test_each_op_has_its_own_arithmetic(case, chosen):
    floats, codes = (run_layer(*case.build(arithmetic=a)) for a in ("float32", "sym_int32"))
    fields = dict.fromkeys(FIELDS.values(), "float32") | {FIELDS[chosen]: "sym_int32"}
    for key, tensor in run_layer(*case.build(**fields)).items():
        own, other = (codes, floats) if key == chosen else (floats, codes)
        # A norm's backward pass reuses the statistics of its forward pass.
        distance, rival = (np.abs(tensor.numpy() - r[key].numpy()).sum() for r in (own, other))
        assert distance < rival if case.name in NORMS else distance == 0 < rival, key


@pytest.mark.parametrize("arithmetic", ["float32", "sym_int32"])
@pytest.mark.parametrize("wires", ["float32", "sym_int32:12", "asym:8", "sym:8/16"])
@pytest.mark.parametrize("micro_batch", [2, 7])
def test_scales_belong_to_one_sample_at_any_micro_batch(arithmetic, wires, micro_batch):
    model = pg.Sequential(
        *(layers.Conv1d(2, 6, 3), layers.GroupNorm(2, 6), layers.ReLU(), layers.MaxPool1d(2)),
        *(layers.ConvTranspose1d(6, 4, 3, 2), layers.AvgPool1d(2), layers.Dropout(0.2)),
        *(layers.AdaptiveAvgPool1d(5), layers.Flatten(), layers.Quantization()),
        *(layers.LayerNorm(20), layers.Linear(20, 3), layers.Softmax()),
        input_shape=(2, 30),
    ).set_precision(arithmetic=arithmetic, wires=wires, weights="sym:8")
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(7, 2, 30)) * np.logspace(-2, 2, 7)[:, None, None], np.arange(7) % 3
    one, many = (pg.Trainer(model, pg.SGD(0.1), micro_batch=size) for size in (1, micro_batch))
    assert many.backward(x, y) == pytest.approx(one.backward(x, y), rel=1e-6)
    for key, gradient in many.grads().items():
        expected = one.grads()[key].numpy()
        np.testing.assert_allclose(gradient.numpy(), expected, 0, 1e-5 * np.abs(expected).max())
