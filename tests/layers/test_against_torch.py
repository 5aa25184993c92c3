"""Float arithmetic gives the values and gradients of PyTorch's autograd."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from packgrad.pytorch.conversions import counterpart_class
from packgrad.testing import run_layer
from support.geometries import (
    ACTIVATIONS,
    LARGE,
    LAYERS,
    NORMS,
    POOLS,
    PRODUCTS,
    Case,
    along,
    cases,
    convolution,
    padding_of,
)
from support.layer_examples import DIFFERENTIABLE
from support.sweeps import examples

torch = pytest.importorskip("torch")


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    """On a busy machine, PyTorch's threads spend far longer waiting than these small cases take."""
    usual = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(usual)


def autograd(case, layer, x, dy):
    """What PyTorch gives in float64. Padding is explicit, since it has "same" only in part."""
    args, padding = dict(case.args), (0, 0)
    if case.name[:-2] in ("Conv", "MaxPool", "AvgPool"):
        sides = [padding_of(along(args, axis), size) for axis, size in enumerate(case.shape[1:])]
        padding, args["padding"] = sum(reversed(sides), ()), 0
    training = args.pop("statistics", "batch") == "batch"
    module = counterpart_class(layer.torch_counterpart)(**args).double()
    values = {name: torch.from_numpy(p.value.numpy()) for name, p in layer.parameters().items()}
    module.train(training).load_state_dict(module.state_dict() | values)
    x = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    fill = -math.inf if case.name.startswith("MaxPool") else 0
    y = module(torch.nn.functional.pad(x, padding, value=fill))
    y.backward(torch.tensor(dy, dtype=torch.float64))
    gradients = {f"{name}_grad": p.grad.numpy() for name, p in module.named_parameters()}
    return {"y": y.detach().numpy(), "dx": x.grad.numpy(), **gradients}


def assert_like_torch(case, layer, x, dy):
    actual, expected = run_layer(layer, x, dy), autograd(case, layer, x, dy)
    assert actual.keys() == expected.keys()
    for key, tensor in actual.items():
        assert tensor.shape == expected[key].shape, key
        # Inputs are of order 1, so a smaller result has come from cancellation.
        allowed = 1e-5 * np.abs(np.nan_to_num(expected[key])).max(initial=1)
        if tensor.format.quantized:
            steps = np.repeat(tensor.scale, tensor.format.group or tensor.size)[: tensor.size]
            error = np.abs(tensor.numpy() - expected[key]).ravel()
            assert (error <= steps / 2 + allowed).all(), key
        else:
            np.testing.assert_allclose(tensor.numpy(), expected[key], 0, allowed, err_msg=key)
    return actual


def test_every_layer_without_branches_has_random_geometries():
    # test_recurrent.py draws those of GRU and LSTM.
    assert {*LAYERS, "Concat", "Multiply", "Residual", "GRU", "LSTM", "LogMel"} == set(
        DIFFERENTIABLE
    )


@pytest.mark.parametrize("name", LAYERS)
def test_values_and_gradients_are_those_of_torch(name):
    @examples(100 if name in PRODUCTS + POOLS else 25)
    @given(cases(name))
    def check(case):
        assert_like_torch(case, *case.build())

    check()


@pytest.mark.parametrize("name", PRODUCTS + NORMS)
@examples(25)
@given(
    data=st.data(),
    weights=st.sampled_from(["sym:2", "sym:4/8", "asym:5", "asym:8/32", "sym:16"]),
    grads=st.sampled_from(["float32", "sym:8", "sym:3/16", "asym:8", "asym:4/8"]),
)
def test_parameters_and_their_gradients_may_be_packed(name, data, weights, grads):
    case = data.draw(cases(name))
    layer, x, dy = case.build(weights=weights, grads=grads)
    results = assert_like_torch(case, layer, x, dy)
    assert all(str(results[f"{key}_grad"].format) == grads for key in layer.parameters())


@pytest.mark.parametrize("case", LARGE)
@pytest.mark.parametrize(("weights", "grads"), [("sym:3", "asym:8"), ("asym:4/24", "sym:8/40")])
def test_large_packed_weights_are_right_across_blocks(case, weights, grads):
    assert_like_torch(case, *case.build(weights=weights, grads=grads))


@examples(40)
@given(st.one_of(*map(cases, ["MaxPool1d", "MaxPool2d", "ReLU", "LeakyReLU"])))
def test_ties_and_zeros_route_the_gradient_as_in_torch(case):
    layer, x, dy = case.build()
    assert_like_torch(case, layer, np.round(x), dy)


@pytest.mark.parametrize(
    ("name", "args"), [*((name, {}) for name in ACTIVATIONS), ("GELU", {"approximate": "tanh"})]
)
def test_activations_follow_torch_at_their_kinks_and_far_out(name, args):
    case = Case(name, args, (65,))
    layer, _, dy = case.build()
    for reach in (1e-3, 8, 128, 1e4, 1e15, 1e30):
        assert_like_torch(case, layer, np.linspace([-reach], reach, 65, dtype=np.float32).T, dy)


@pytest.mark.parametrize("name", LAYERS)
@examples(10)
@given(data=st.data())
def test_a_nan_reaches_exactly_the_outputs_that_depend_on_it(name, data):
    case = data.draw(cases(name))
    layer, x, dy = case.build()
    x.flat[data.draw(st.integers(0, x.size - 1))] = np.nan
    if case.args.get("statistics") == "batch":  # there it is an error, to protect the statistics
        layer.statistics, case.args["statistics"] = "running", "running"
    expected = autograd(case, layer, x, dy)["y"]
    assert np.array_equal(np.isnan(run_layer(layer, x, dy)["y"].numpy()), np.isnan(expected))


@pytest.mark.parametrize(
    "case",
    [
        convolution("Conv1d", 2, 3, 3, 12, stride=4, padding="valid"),
        convolution("ConvTranspose1d", 2, 3, 3, 9, dilation=3, output_padding=2),
        convolution("ConvTranspose1d", 2, 3, 2, 9, stride=2, dilation=4, output_padding=3),
        convolution("ConvTranspose1d", 2, 3, 3, 9, stride=2, padding=5),
        Case("Softmax", {"dim": -1}, (4, 6)),
        Case("Flatten", {"start_dim": 2}, (3, 4, 5)),
        Case("Flatten", {"start_dim": 1, "end_dim": 2}, (3, 4, 5)),
    ],
)
def test_unused_inputs_extra_outputs_and_inner_axes_follow_torch(case):
    assert_like_torch(case, *case.build())
