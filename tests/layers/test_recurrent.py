"""GRU and LSTM beside `torch.nn`'s own, and in exported C."""

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from support.firmware import assert_close, random_job

KINDS = ["GRU", "LSTM"]


def sequence_model(kind, *sizes, steps=5, **arguments):
    layer = getattr(L, kind)(*sizes, **arguments)
    return pg.Sequential(L.Linear(sizes[0], sizes[0]), layer, input_shape=(steps, sizes[0]))


def samples(model, count=3):
    rng = np.random.default_rng(0)
    shapes = model.input_shape, model.output_shape
    return [rng.standard_normal((count, *shape), np.float32) for shape in shapes]


def assert_near(got, expected):
    assert np.linalg.norm(got - expected) <= 1e-5 * np.linalg.norm(expected)


def least_budget(model, optimizer, **settings):
    with pytest.raises(pg.BudgetError) as refusal:
        pg.Trainer(model, optimizer, "mse", budget=0, **settings)
    return refusal.value.least


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("hidden", "steps", "arguments"),
    [
        (37, 9, {}),
        (1, 1, {"bidirectional": True}),
        (16, 4, {"num_layers": 3, "bias": False}),
        (5, 6, {"num_layers": 2, "bidirectional": True}),
    ],
)
def test_values_and_gradients_are_pytorchs(kind, hidden, steps, arguments):
    torch = pytest.importorskip("torch")
    model = sequence_model(kind, 3, hidden, steps=steps, **arguments)
    recurrent = getattr(torch.nn, kind)(3, hidden, batch_first=True, **arguments)
    module = torch.nn.Sequential(torch.nn.Linear(3, 3), recurrent)
    assert list(model.state_dict()) == list(module.state_dict())
    model.load_state_dict({key: value.numpy() for key, value in module.state_dict().items()})
    x, y = samples(model)
    outputs = module(torch.from_numpy(x))[0]
    ((outputs - torch.from_numpy(y)) ** 2).sum().backward()
    np.testing.assert_allclose(model.predict(x), outputs.detach(), atol=1e-6)
    torch.testing.assert_close(pg.to_torch(model)(torch.from_numpy(x)), outputs)
    trainer = pg.Trainer(model, pg.SGD(0.1), "mse", micro_batch=2)
    trainer.backward(x, y)
    for key, parameter in module.named_parameters():
        assert_near(trainer.grads()[key].numpy(), parameter.grad.numpy())


def test_a_clipped_cell_passes_no_gradient():
    torch = pytest.importorskip("torch")
    model = sequence_model("LSTM", 3, 5, 2, bidirectional=True, cell_clip=0.2)
    module, (x, y) = pg.to_torch(model), samples(model)
    ((module(torch.from_numpy(x)) - torch.from_numpy(y)) ** 2).sum().backward()
    assert np.abs(model.predict(x)).max() < np.tanh(0.2)
    trainer = pg.Trainer(model, pg.SGD(0.1), "mse")
    trainer.backward(x, y)
    for key, parameter in module.named_parameters():
        assert_near(trainer.grads()[key].numpy(), parameter.grad.numpy())


@pytest.mark.parametrize("kind", KINDS)
def test_dropout_is_for_training_and_passes_gradients_as_it_passes_values(kind):
    make = lambda p: sequence_model(kind, 3, 6, 3, dropout=p, bidirectional=True)  # noqa: E731
    x, y = samples(model := make(0.4), 1)
    assert np.array_equal(model.predict(x), make(0.0).predict(x))

    def run(model, shift=0.0):
        model = model.copy()
        model[0].bias.value = model[0].bias.value.numpy() + shift
        trainer = pg.Trainer(model, pg.SGD(0.1), "mse")
        return trainer.backward(x, y) * y.size, trainer.grads()["0.bias"].numpy().sum()

    loss, slope = run(model)
    assert loss != run(make(0.0))[0]
    assert slope == pytest.approx((run(model, 0.05)[0] - run(model, -0.05)[0]) / 0.1, rel=0.02)


def test_each_dropout_has_its_own_mask():
    model = pg.Sequential(L.GRU(2, 32, 3, dropout=0.5), input_shape=(1, 2))
    trainer = pg.Trainer(model, pg.SGD(0.1), "mse")
    trainer.backward(*samples(model, 1))
    first, second = (trainer.grads()[f"0.weight_ih_l{n}"].numpy().any(axis=0) for n in (1, 2))
    assert 0 < first.sum() < 32 and (first != second).any()


@pytest.mark.parametrize("kind", KINDS)
def test_an_online_step_is_the_ordinary_one(kind):
    model = sequence_model(kind, 3, 4, 2, bidirectional=True)
    ordinary, (x, y) = pg.Trainer(model.copy(), pg.SGD(0.5), "mse"), samples(model, 1)
    ordinary.backward(x, y)
    ordinary.step()
    pg.Trainer(model, pg.SGD(0.5), "mse", online=True).learn(x, y)
    for key, expected in ordinary.model.state_dict().items():
        np.testing.assert_allclose(model.state_dict()[key], expected, atol=1e-6)


def test_weights_and_biases_are_told_apart():
    layer = L.LSTM(2, 3, bidirectional=True).set_precision(weights="sym:4", bias="float32")
    pg.Sequential(layer.freeze("weight"), input_shape=(4, 2))
    for name, parameter in layer.parameters().items():
        assert parameter.trainable == name.startswith("bias") != parameter.value.format.quantized


def test_a_packed_weight_need_not_be_whole_in_float():
    model = sequence_model("LSTM", 2, 64, steps=2).set_precision(weights="sym:4/64")
    float_bytes = 4 * 256 * 64
    assert least_budget(model, pg.SGD(0.1), online=True) < float_bytes / 2


def test_what_is_unsupported_is_refused_by_name():
    with pytest.raises(pg.CapabilityError, match="proj_size"):
        L.LSTM(2, 3, proj_size=2)
    with pytest.raises(pg.CapabilityError, match="batch_first"):
        L.GRU(2, 3, batch_first=False)
    with pytest.raises(pg.ShapeError, match=r"\(steps, 2\); put Permute"):
        pg.Sequential(L.GRU(2, 3), input_shape=(2, 9))


@pytest.mark.slow
@pytest.mark.parametrize("packed", [False, True])
def test_exported_c_trains_alike(packed, tmp_path):
    lstm = L.LSTM(12, 9, 2, bias=False, bidirectional=packed, cell_clip=0.1)
    layers = L.GRU(3, 6, 3, dropout=0.3, bidirectional=True), lstm
    model, optimizer = pg.Sequential(*layers, input_shape=(5, 3)), pg.SGD(0.1)
    if packed:
        model.set_precision(weights="sym:16/8", saved="sym:16/8", grad_wires="sym:16/8")
    budget = least_budget(model, optimizer) if packed else None
    job, start = random_job(model), model.state_dict()
    job.lr = 0.5
    ours, theirs = (pg.Trainer(model.copy(), optimizer, "mse", budget=budget) for _ in range(2))
    assert_close(job.in_c(theirs, tmp_path), job.in_python(ours), start, packed)
