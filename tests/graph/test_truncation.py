"""Backward stops at the trainable layer closest to the input, and that changes no gradient."""

import pytest

import packgrad as pg
from packgrad import layers as L
from packgrad.registry import Capabilities
from packgrad.testing import run_layer
from support.trainers import grad_bytes, labelled, normal, small_model, stored, weight_bytes

SHAPE = (4, 10)
WITH_PARAMETERS = {
    "Linear": lambda: L.Linear(10, 7),
    "Conv1d": lambda: L.Conv1d(4, 6, 3, stride=2, padding=1, groups=2),
    "ConvTranspose1d": lambda: L.ConvTranspose1d(4, 3, 3, stride=2),
    "LayerNorm": lambda: L.LayerNorm(10),
    "GroupNorm": lambda: L.GroupNorm(2, 4),
    "BatchNorm1d": lambda: L.BatchNorm1d(4, statistics="running"),
}
WITHOUT_PARAMETERS = {
    "ReLU": L.ReLU,
    "LeakyReLU": L.LeakyReLU,
    "Tanh": L.Tanh,
    "GELU": L.GELU,
    "MaxPool1d": lambda: L.MaxPool1d(2),
    "AvgPool1d": lambda: L.AvgPool1d(2),
    "AdaptiveAvgPool1d": lambda: L.AdaptiveAvgPool1d(3),
    "Flatten": L.Flatten,
    "Softmax": L.Softmax,
    "Dropout": L.Dropout,
    "Quantization": L.Quantization,
}
ARITHMETICS = {
    "float32": {},
    "sym_int32": {"weights": "sym:8", "arithmetic": "sym_int32", "wires": "sym_int32:12"},
}
LAYERS = WITH_PARAMETERS | WITHOUT_PARAMETERS
each_arithmetic = pytest.mark.parametrize("arithmetic", ARITHMETICS)
each_storage = pytest.mark.parametrize("grads", ["float32", "sym:4/8", "asym:8"])


def around(name, arithmetic, **fields):
    """A convolution, the layer as number 1, Flatten and Linear."""
    body = pg.Sequential(L.Conv1d(4, 4, 1), LAYERS[name](), L.Flatten(), input_shape=SHAPE)
    model = pg.Sequential(*body, L.Linear(*body.output_shape, 3), input_shape=SHAPE)
    return model.set_precision(**ARITHMETICS[arithmetic], **fields)


def trainer_of(model, **options):
    return pg.Trainer(model, pg.SGD(0.1, momentum=0.9), **options)


def gradients(model, **options):
    trainer = trainer_of(model, **options)
    trainer.backward(*labelled(5, model.input_shape))
    assert all(gradient.numpy().any() for gradient in trainer.grads().values())
    return grad_bytes(trainer)


def backward_keys(model):
    trace = trainer_of(model).trace(*labelled(1, model.input_shape))
    return {key for key in trace if not key.endswith(".fwd")}


def without(grads, path):
    return {key: value for key, value in grads.items() if not key.startswith(f"{path}.")}


@each_arithmetic
@each_storage
@pytest.mark.parametrize("name", WITH_PARAMETERS)
def test_gradients_are_the_same_bytes_with_and_without_dx(name, grads, arithmetic):
    layer = LAYERS[name]().set_precision(**ARITHMETICS[arithmetic], grads=grads)
    x, dy = normal(1, *SHAPE), normal(1, *layer.output_shape(SHAPE), seed=1)
    whole, cut = run_layer(layer, x, dy), run_layer(layer, x, dy, dx=False)
    assert whole.keys() - cut.keys() == {"dx"}
    for key in ("weight_grad", "bias_grad"):
        assert whole[key].numpy().any()
        assert stored(cut[key]) == stored(whole[key])


@each_arithmetic
@each_storage
@pytest.mark.parametrize("name", LAYERS)
def test_freezing_a_prefix_changes_no_gradient_above_it(name, grads, arithmetic):
    model = around(name, arithmetic, grads=grads, rounding="stochastic")
    whole = gradients(model, micro_batch=2)
    model[0].freeze()
    assert gradients(model, micro_batch=2) == without(whole, 0)


@each_storage
def test_freezing_a_prefix_changes_no_gradient_that_is_worked_in_blocks(grads):
    layers = (L.Linear(300, 200), L.ReLU(), L.Linear(200, 37), L.Linear(37, 3))
    model = pg.Sequential(*layers, input_shape=300).set_precision(weights="sym:8/64", grads=grads)
    whole = gradients(model, micro_batch=3)
    model[0].freeze()
    assert gradients(model, micro_batch=3) == without(whole, 0)


@each_arithmetic
@pytest.mark.parametrize("name", WITHOUT_PARAMETERS)
def test_leading_layers_without_parameters_run_no_backward(name, arithmetic):
    model = around(name, arithmetic)[1:]
    assert backward_keys(model) == {"lossgrad", "2.agrad", "2.weight.grad", "2.bias.grad"}


@each_arithmetic
@pytest.mark.parametrize("name", WITH_PARAMETERS)
def test_a_frozen_layer_between_trainable_ones_passes_only_dx(name, arithmetic):
    model = around(name, arithmetic, grads="sym:8")
    whole = gradients(model)
    model[1].freeze()
    assert gradients(model) == without(whole, 1)
    assert {key for key in backward_keys(model) if key.startswith("1.")} == {"1.agrad"}
    before = weight_bytes(model[1:2])
    trainer_of(model).fit(*labelled(5, SHAPE))
    assert weight_bytes(model[1:2]) == before


@each_arithmetic
@pytest.mark.parametrize("frozen", ["", "weight", "bias"])
@pytest.mark.parametrize("name", WITH_PARAMETERS)
def test_any_layer_can_be_the_deepest_that_trains(name, frozen, arithmetic):
    model = around(name, arithmetic)
    whole = gradients(model)
    keys = {"1.weight", "1.bias"} - {f"1.{frozen}"}
    model.freeze().unfreeze(*keys)
    assert gradients(model) == {key: whole[key] for key in keys}
    expected = {"lossgrad", "3.agrad", "2.agrad", "1.agrad", *(f"{key}.grad" for key in keys)}
    assert backward_keys(model) == expected


@pytest.mark.parametrize("loss", ["cross_entropy", "mse"])
def test_with_everything_frozen_there_is_a_loss_and_no_backward(loss):
    model, (x, y) = small_model(), labelled()
    expected = trainer_of(model, loss=loss).backward(x, y)
    trainer, before = trainer_of(model.freeze(), loss=loss), weight_bytes(model)
    assert trainer.fit(x, y, shuffle=False).loss == [expected]
    assert list(trainer.trace(x[:1], y[:1])) == [f"{index}.fwd" for index in range(6)]
    assert (trainer.grads(), trainer.memory.grads, trainer.memory.optimizer) == ({}, 0, 0)
    assert weight_bytes(model) == before


@each_arithmetic
@pytest.mark.parametrize("softmax", [False, True])
def test_the_last_parameter_layer_trains_under_cross_entropy(softmax, arithmetic):
    model = pg.Sequential(L.Linear(5, 3), *[L.Softmax()] * softmax, input_shape=5)
    trainer, data = trainer_of(model.set_precision(**ARITHMETICS[arithmetic])), labelled(60, [5])
    trainer.fit(*data, epochs=20, batch_size=10)
    assert trainer.evaluate(*data).accuracy > 0.9


def test_the_elided_wire_takes_no_arena_bytes():
    wide = 4096
    model = pg.Sequential(L.Linear(1, wide), L.Linear(wide, 3), input_shape=1)
    model[1].freeze("bias")
    trainer = trainer_of(model)
    assert "1.dx" in {buffer.name for buffer in trainer.memory._buffers}
    model[0].freeze()
    assert not [buffer for buffer in trainer.memory._buffers if buffer.name.endswith(".dx")]
    assert 4 * wide <= trainer.memory.activations < 4 * wide + 100


def test_nothing_is_saved_for_layers_below_the_cut():
    def activations(depth):
        layers = [layer for _ in range(depth) for layer in (L.Linear(64, 64), L.ReLU())]
        model = pg.Sequential(*layers, L.Linear(64, 3), input_shape=64)
        model[:-1].freeze()
        return trainer_of(model).memory.activations

    assert activations(2) == activations(9) == 2 * 64 * 4 + 3 * 4


def test_masks_and_sums_that_only_a_skipped_gradient_needs_take_no_bytes():
    def extras(model):
        names = {buffer.name for buffer in trainer_of(model).memory._buffers}
        return names & {"1: mask", "4: weight sums", "4: bias sums"}

    model = small_model()
    assert len(extras(model)) == 3
    assert extras(model.freeze("0.weight", "0.bias", "4.weight")) == {"4: bias sums"}


def test_a_frozen_parameter_has_no_gradient_or_state_bytes():
    memory = trainer_of(small_model().freeze("weight")).memory
    assert memory.grads == memory.optimizer == 4 * (4 + 20 + 3)


def test_at_the_cut_not_even_an_empty_branch_gives_a_gradient():
    gave = []

    class Skip(L.Residual):
        def backward(self, tape, x, y, dy, dx):
            gave.append(tape.branch_backward("shortcut", dy))
            tape.branch_backward("body", dy)

    trainer_of(pg.Sequential(Skip([L.Linear(3, 3)]), input_shape=3))
    assert set(gave) == {None}


@pytest.mark.parametrize(
    ("field", "value", "frozen"),
    [
        ("dx_arithmetic", "sym_int32", 0),
        ("weight_grad_arithmetic", "sym_int32", 1),
        ("grads", "sym:8", 1),
    ],
)
def test_a_layer_need_not_support_what_freezing_skips(field, value, frozen):
    class FloatOnly(L.Linear):
        capabilities = Capabilities()

    middle = FloatOnly(4, 4).set_precision(**{field: value})
    model = pg.Sequential(L.Linear(4, 4), middle, L.Linear(4, 3), input_shape=4)
    with pytest.raises(pg.CapabilityError, match=f"was set to {value}"):
        trainer_of(model)
    model[frozen].freeze()
    assert {key[0] for key in gradients(model)} == {"0", "1", "2"} - {str(frozen)}
