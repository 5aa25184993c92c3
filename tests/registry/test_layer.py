import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from packgrad.core import numpy_kernel
from packgrad.registry import Layer, Parameter
from support.trainers import normal, small_model, stored, weight_bytes


@numpy_kernel
def multiply(x, weight, *, out):
    np.multiply(x, weight, out=out)


@numpy_kernel
def sum_of_products(dy, x, *, out):
    np.sum(dy * x, axis=0, out=out)


class Scale(Layer):
    def __init__(self, features, start=2.0):
        super().__init__()
        self.weight = Parameter((features,), init=lambda rng, shape: np.full(shape, start))

    def forward(self, tape, x, y):
        tape.write(multiply, [x, self.weight], y)

    def backward(self, tape, x, y, dy, dx):
        tape.accumulate(sum_of_products, [dy, x], self.weight)
        if dx is not None:
            tape.write(multiply, [dy, self.weight], dx)


def trainer_of(*layers, **options):
    return pg.Trainer(pg.Sequential(*layers, input_shape=3), pg.SGD(0.1), "mse", **options)


@pytest.mark.parametrize("micro_batch", [1, 3])
def test_a_layer_written_in_numpy_gets_the_right_gradients(micro_batch):
    trainer = trainer_of(Scale(3), Scale(3, start=3), micro_batch=micro_batch)
    x, y = normal(5, 3), normal(5, 3, seed=1)
    trainer.backward(x, y)
    common = (2 * (6 * x - y) * x).sum(axis=0)
    np.testing.assert_allclose(trainer.grads()["0.weight"].numpy(), 3 * common, rtol=1e-5)
    np.testing.assert_allclose(trainer.grads()["1.weight"].numpy(), 2 * common, rtol=1e-5)


def test_a_layer_remembers_its_arguments():
    assert Scale(3, start=1).arguments == {"features": 3, "start": 1}
    assert repr(Scale(3, start=1)) == "Scale(3, start=1)"


@pytest.mark.parametrize("fields", [{"grads": "sym:8"}, {"arithmetic": "sym_int32"}])
def test_what_a_layer_did_not_declare_is_refused(fields):
    with pytest.raises(pg.CapabilityError, match=r"layer 1 \(Scale\) declares .* float32"):
        trainer_of(L.ReLU(), Scale(3).set_precision(**fields))


@pytest.mark.parametrize(
    ("backward", "position", "message"),
    [
        (lambda self, tape, x, y, dy, dx: tape.convert(dy, dx), 0, "if dx is not None"),
        (lambda self, tape, x, y, dy, dx: None, 1, "no op that writes dx"),
        (lambda self, tape, x, y, dy, dx: tape.convert(dy, x), 1, "may write only"),
        (lambda self, tape, x, y, dy, dx: 1 / 0, 1, "ZeroDivisionError"),
    ],
)
def test_a_layer_that_breaks_the_contract_is_named(backward, position, message):
    layers = [Scale(3)]
    layers.insert(position, type("Faulty", (Scale,), {"backward": backward})(3))
    with pytest.raises(pg.PackgradError, match=rf"layer {position} \(Faulty\).*{message}"):
        trainer_of(*layers)


def test_changing_the_weights_format_reencodes_at_once():
    layer = small_model()[5]
    expected = pg.quantize(layer.weight.value.numpy(), "sym:4/8")
    layer.set_precision(weights="sym:4/8", bias="float32")
    assert stored(layer.weight.value) == stored(expected)
    assert str(layer.bias.value.format) == "float32"
    layer.set_precision(weights=None)
    np.testing.assert_array_equal(layer.weight.value.data, expected.numpy())


def test_a_refused_precision_changes_no_layer():
    model = small_model()
    model[5].set_precision(grad_mode="fixed")
    before = weight_bytes(model), [layer.precision for layer in model]
    with pytest.raises(pg.CapabilityError, match="fixed"):
        model.set_precision(weights="sym:4", grads="asym:8")
    assert (weight_bytes(model), [layer.precision for layer in model]) == before


def test_a_parameter_field_passes_over_a_relu_only_as_part_of_a_model():
    model = small_model().set_precision(grads="sym:8")
    assert model[1].precision.given == {}
    with pytest.raises(pg.CapabilityError, match="ReLU has no parameters"):
        model[1].set_precision(grads="sym:8")


def test_assigning_a_value_encodes_a_copy():
    layer, values = small_model()[5].set_precision(bias="float32"), np.ones(3, np.float32)
    layer.bias.value = values
    values[:] = 5
    assert layer.bias.value.numpy().tolist() == [1, 1, 1]
    with pytest.raises(pg.PackgradError, match=r"bias\.value"):
        layer.bias = values


def test_constructors_take_the_cpu_and_float32_alone():
    assert repr(pg.layers.Linear(2, 3, device="cpu", dtype=np.float32)) == "Linear(2, 3)"
    assert repr(pg.layers.Quantization(device=None)) == "Quantization()"
    for wrong in ({"device": "cuda"}, {"dtype": float}, {"dtype": np.dtype("float16")}):
        with pytest.raises(pg.CapabilityError, match=f"only {next(iter(wrong))}="):
            pg.layers.Conv1d(2, 3, 1, **wrong)
