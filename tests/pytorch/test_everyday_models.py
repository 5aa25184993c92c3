"""Ordinary models import, and their first update is PyTorch's."""

import warnings

import numpy as np
import pytest

import packgrad as pg
from support.firmware import STEP, Job
from support.torch_modules import Net, assert_imports, torch

pytest.importorskip("torch")
from support.everyday_models import MODELS

nn = torch.nn
RATE = 0.5


def made(name):
    torch.manual_seed(0)
    make, shape = MODELS[name]
    return make().eval(), shape


def with_plain_weights(name):
    """Training moves a normalized weight as a plain one."""
    module, _ = made(name)
    for part in list(module.modules()):
        if nn.utils.parametrize.is_parametrized(part):
            nn.utils.parametrize.remove_parametrizations(part, "weight")
    return module


def assert_first_update(model, module, train):
    """Each parameter is found by its first values, since the two name them differently."""
    x, y = torch.randn(2, *model.input_shape), torch.randn(2, *model.output_shape)
    before = model.state_dict()
    keys = {value.tobytes(): key for key, value in before.items()}
    nn.functional.mse_loss(module(x), y).backward()
    job = Job(x.numpy(), y.numpy(), [0, 1, STEP], x.numpy(), RATE)
    train(job, pg.Trainer(model, pg.SGD(RATE), loss="mse"))
    after = model.state_dict()
    for weight in module.parameters():
        key, update = keys[weight.detach().numpy().tobytes()], -RATE * weight.grad.numpy()
        tolerance = 1e-4 * np.abs(update).max() + 2e-7
        np.testing.assert_allclose(after[key] - before[key], update, atol=tolerance, err_msg=key)


def distinct(*modules):
    """Batch norms all start with the same values."""
    for module in modules:
        torch.manual_seed(1)
        for part in module.modules():
            if isinstance(part, nn.BatchNorm2d):
                nn.init.uniform_(part.weight, 0.5, 1)
                nn.init.normal_(part.bias)


@pytest.mark.parametrize("name", MODELS)
def test_the_first_update_is_pytorchs(name):
    (module, shape), plain = made(name), with_plain_weights(name)
    distinct(module, plain)
    assert_first_update(pg.from_torch(module, shape), plain, Job.in_python)


def side_by_side(m, x):
    sizes = [int(np.prod(shape)) for _, shape in MODELS.values()]
    parts = zip(m.parts, x.split(sizes, 1), MODELS.values(), strict=True)
    return torch.cat([part(own.reshape(-1, *shape)) for part, own, (_, shape) in parts], 1)


@pytest.mark.slow
def test_the_first_update_in_c_is_pytorchs(tmp_path):
    """All the models are branches of one, which is compiled once."""
    module = Net(side_by_side, parts=nn.ModuleList(map(with_plain_weights, MODELS))).eval()
    torch.manual_seed(2)
    for weight in module.parameters():
        weight.data += 0.05 * torch.randn_like(weight)
    model = pg.from_torch(module, sum(int(np.prod(shape)) for _, shape in MODELS.values()))
    assert_first_update(model, module, lambda job, trainer: job.in_c(trainer, tmp_path))


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_an_exported_program_imports_as_its_module_does(name):
    module, shape = made(name)
    x = torch.randn(3, *shape)
    with warnings.catch_warnings(action="ignore"):
        program = torch.export.export(module, (x[:2],))
    model = pg.from_torch(program, shape)
    np.testing.assert_allclose(model.predict(x.numpy()), module(x).detach(), atol=1e-5)
    assert model.state_dict().keys() == pg.from_torch(module, shape).state_dict().keys()


@pytest.mark.slow
def test_an_exported_module_of_any_batch_size_keeps_its_modes_and_what_is_frozen():
    parts = {"fc": nn.Linear(6, 4).requires_grad_(False), "norm": nn.BatchNorm1d(4)}
    module = Net(lambda m, x: m.drop(m.norm(m.fc(x.view(x.size(0), -1)))), **parts)
    module.drop, free = nn.Dropout(0.25), [{0: torch.export.Dim.DYNAMIC}]
    exported = torch.export.export(module, (torch.randn(4, 2, 3),), dynamic_shapes=free).module()
    _, linear, norm, dropout = pg.from_torch(exported, (2, 3))
    assert (linear.weight.trainable, norm.statistics, dropout.p) == (False, "batch", 0.25)
    with pytest.raises(pg.CapabilityError, match="fails on inputs of shape"):
        pg.from_torch(exported, (3, 3))


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("normalize", [nn.utils.weight_norm, nn.utils.parametrizations.weight_norm])
def test_weight_norm_becomes_the_present_weight_and_stays_in_the_module(normalize):
    module = normalize(nn.Linear(3, 4))
    for part in module.parameters():
        part.data *= 2
    keys, x = list(module.state_dict()), torch.randn(2, 3)
    model = pg.from_torch(module, 3)
    np.testing.assert_allclose(model.predict(x.numpy()), module(x).detach(), atol=1e-5)
    assert list(module.state_dict()) == keys and model[0].weight.trainable
    list(module.parameters())[-1].requires_grad_(False)
    with pytest.raises(pg.CapabilityError, match="half frozen"):
        pg.from_torch(module, 3)


def from_zeros(m, x):
    zeros = torch.zeros(2, x.size(0), 4).to(x.device)
    return m.lstm(x, (zeros, zeros))[0][:, -1, :]


def both_ends(m, x):
    _, h = m.both(x)
    return torch.cat([h[-2], h[-1]], dim=1)


def recurrent(forward):
    return Net(
        forward,
        gru=nn.GRU(3, 4),
        lstm=nn.LSTM(3, 4, 2, batch_first=True),
        both=nn.GRU(3, 4, 2, batch_first=True, bidirectional=True),
        head=nn.Linear(4, 2),
    )


@pytest.mark.parametrize(
    "forward",
    [
        from_zeros,
        both_ends,
        lambda m, x: m.gru(x.transpose(0, 1))[1].squeeze(0),
        lambda m, x: m.head(m.gru(x.transpose(0, 1))[0]).relu().mean(0),
    ],
)
def test_the_results_of_a_recurrent_module_can_be_used_as_usual(forward):
    assert_imports(recurrent(forward), (5, 3))


@pytest.mark.parametrize(
    ("forward", "cause"),
    [
        (lambda m, x: m.gru(x)[0], "batch_first=False"),
        (lambda m, x: m.gru(x.transpose(0, 1))[0], "samples along axis 0"),
        (lambda m, x: m.lstm(x)[1][0][0], "last layer"),
        (lambda m, x: m.lstm(x)[1][1][-1], "hidden state"),
        (lambda m, x: m.both(x, torch.ones(4, 2, 4))[0], "initial state"),
    ],
)
def test_what_a_recurrent_layer_does_not_give_is_refused(forward, cause):
    with pytest.raises(pg.CapabilityError, match=cause):
        pg.from_torch(recurrent(forward), (5, 3))
