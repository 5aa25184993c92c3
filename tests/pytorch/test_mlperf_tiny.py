"""The four architectures of MLPerf Tiny, against PyTorch in float64."""

import copy
import operator
from itertools import pairwise
from unittest import mock

import numpy as np
import pytest

import packgrad as pg

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional


def unit(inputs, outputs, *args, **kwargs):
    convolution = nn.Conv2d(inputs, outputs, *args, **kwargs)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def separable(inputs, outputs, stride=1):
    return nn.Sequential(
        unit(inputs, inputs, 3, stride, 1, groups=inputs), unit(inputs, outputs, 1)
    )


class DSCNN(nn.Module):
    shape = (1, 49, 10)

    def __init__(self):
        super().__init__()
        self.stem = unit(1, 64, (10, 4), 2, (5, 1))
        self.blocks = nn.ModuleList(separable(64, 64) for _ in range(4))
        self.dropout = nn.Dropout(0.4).eval()  # the two libraries draw different masks
        self.head = nn.Linear(64, 12)

    def forward(self, x):
        x = self.stem(x)
        for block in self.blocks:
            x = block(x)
        return self.head(self.dropout(x).mean((2, 3)))


class Block(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.first = unit(inputs, outputs, 3, stride, 1)
        self.second = unit(outputs, outputs, 3, 1, 1)[:2]
        self.shortcut = nn.Conv2d(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x):
        out = self.second(self.first(x))
        out += self.shortcut(x)
        return F.relu(out)


class ResNet8(nn.Module):
    shape = (3, 32, 32)

    def __init__(self):
        super().__init__()
        self.stem = unit(3, 16, 3, padding=1)
        self.blocks = nn.Sequential(Block(16, 16, 1), Block(16, 32, 2), Block(32, 64, 2))
        self.head = nn.Linear(64, 10)

    def forward(self, x):
        x = self.blocks(self.stem(x))
        x = F.avg_pool2d(x, x.size(3))
        return self.head(x.view(x.size(0), -1))


class MobileNetV1(nn.Module):
    shape = (3, 96, 96)

    def __init__(self):
        super().__init__()
        widths = [8, 16, 32, 32, 64, 64, *[128] * 6, 256, 256]
        blocks = [separable(a, b, 2 if 8 < a < b else 1) for a, b in pairwise(widths)]
        self.features = nn.Sequential(unit(3, 8, 3, 2, 1), *blocks, nn.AdaptiveAvgPool2d(1))
        self.head = nn.Linear(256, 2)

    def forward(self, x):
        return self.head(torch.flatten(self.features(x), 1))


class Autoencoder(nn.Sequential):
    shape = (640,)

    def __init__(self):
        widths = [640, *[128] * 4, 8, *[128] * 4]
        hidden = [
            nn.Sequential(nn.Linear(a, b), nn.BatchNorm1d(b), nn.ReLU())
            for a, b in pairwise(widths)
        ]
        super().__init__(*hidden, nn.Linear(128, 640))


def assert_close(ours, theirs, tolerance):
    """Tensors in the same order agree, each relative to its own size."""
    theirs = [tensor.detach().numpy() for tensor in theirs]
    # A bias before batch statistics has no gradient but rounding noise.
    floor = 0.01 * max(np.abs(tensor).max() for tensor in theirs)
    for (key, actual), expected in zip(ours.items(), theirs, strict=True):
        bound = tolerance * max(np.abs(expected).max(), floor)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=bound, err_msg=key)


def state_of(module):
    return [value.clone() for value in module.state_dict().values() if value.is_floating_point()]


def pretrained(architecture, x):
    """With running statistics that fit `x`, so that signals neither fade nor grow."""
    module = architecture()
    norms = [m for m in module.modules() if isinstance(m, nn.BatchNorm1d | nn.BatchNorm2d)]
    with torch.no_grad():
        for norm in norms:
            norm.weight.uniform_(0.5, 1)
            norm.bias.uniform_(0, 0.5)
            norm.momentum = 1.0
        module(x)
        for norm in norms:
            norm.running_var *= 1.2
            norm.momentum = 0.1
    return module


def relu_inputs(module, x):
    inputs = []
    with mock.patch.object(F, "relu", lambda z, **_: inputs.append(z) or z.relu()), torch.no_grad():
        module(x)
    return inputs


def clear_of_kinks(module, x):
    """An input near `x` with no ReLU so close to 0 that float32 could take its other side."""
    exact, rough = copy.deepcopy(module), copy.deepcopy(module).float()
    pairs = zip(relu_inputs(exact, x), relu_inputs(rough, x.float()), strict=True)
    margins = [6 * (a - b).std() for a, b in pairs]
    while True:
        nearby = (x + 0.01 * torch.randn(x.shape)).float().double()
        distances = [z.abs().min() for z in relu_inputs(exact, nearby)]
        if all(map(operator.gt, distances, margins)):
            return nearby


@pytest.mark.parametrize("mode", ["train", "eval"])
@pytest.mark.parametrize("architecture", [DSCNN, ResNet8, MobileNetV1, Autoencoder])
@pytest.mark.slow
def test_outputs_gradients_and_first_updates_match(architecture, mode):
    reconstructs = architecture is Autoencoder
    batch = 16 if reconstructs else 2
    x = torch.randn(batch, *architecture.shape)
    module = pretrained(architecture, x)
    if mode == "eval":
        module.eval()
    model = pg.from_torch(module, architecture.shape)
    module, x = module.double(), x.double()
    loss_name, loss_of = ("mse", F.mse_loss) if reconstructs else ("cross_entropy", F.cross_entropy)
    trainer = pg.Trainer(model, pg.SGD(1e-3, momentum=0.9), loss=loss_name, micro_batch=batch)
    optimizer = torch.optim.SGD(module.parameters(), 1e-3, momentum=0.9)

    for _ in range(2):
        x = clear_of_kinks(module, x)
        y = x if reconstructs else torch.arange(batch)
        optimizer.zero_grad()
        loss = loss_of(module(x), y)
        loss.backward()
        assert trainer.backward(x.numpy(), y.numpy()) == pytest.approx(loss.item(), rel=1e-4)
        # The trainer holds sums, over the samples and for "mse" over their elements too.
        count = x.numel() if reconstructs else batch
        gradients = {key: total.numpy() / count for key, total in trainer.grads().items()}
        assert_close(gradients, [p.grad for p in module.parameters()], 1e-3)
        trainer.step()
        optimizer.step()
        assert_close(model.state_dict(), state_of(module), 1e-5)
    assert_close({"outputs": model.predict(x.numpy())}, [module.eval()(x)], 1e-4)
