"""Modules that do more than a trace shows, and harmless ones that look like them."""

import contextlib
import copy
import pickle
import random

import numpy as np
import pytest

import packgrad as pg
from support.torch_modules import Net, assert_imports, torch

nn, F = torch.nn, torch.nn.functional
GLOBAL = np.random.default_rng(0)
LEGACY = np.random.mtrand._rand


def net(function, **more):
    parts = {"a": nn.Linear(4, 4), "b": nn.Linear(4, 3), "norm": nn.BatchNorm1d(4)}
    return Net(function, **parts, **more)


def on_tensors(change):
    def forward(m, x):
        y = m.a(x)
        return m.b(change(y) if isinstance(y, torch.Tensor) else y)

    return net(forward)


def after(effect, **more):
    return net(lambda m, x: (effect(m), m.b(m.norm(m.a(x))))[1], **more)


def counting(condition, calls=0):
    def forward(m, x):
        m.calls += 1
        return m.a(x).relu() if condition(m.calls) else m.a(x)

    return net(forward, calls=calls)


def remembering(m, x):
    y = m.a(x)
    m.last, last = y, m.last
    return y if last is None else y + last.detach().mean()


def weight(m):
    return next(m.a.parameters())


def through_a_closure():
    module = after(lambda _: weight(module).detach().numpy().fill(0))
    return module


def generators():
    states = random.getstate(), LEGACY.get_state(), GLOBAL.bit_generator.state
    return pickle.dumps((states, torch.get_rng_state().numpy()))


@contextlib.contextmanager
def untouched(module):
    state, before = copy.deepcopy(module.state_dict()), generators()
    modes = [part.training for part in module.modules()]
    yield
    assert generators() == before
    assert modes == [part.training for part in module.modules()]
    assert all(torch.equal(value, state[key]) for key, value in module.state_dict().items())
    assert all(parameter.grad is None for parameter in module.parameters())


REFUSED = [
    (lambda: on_tensors(torch.relu), "output differs.*isinstance"),
    (lambda: on_tensors(lambda y: y.clamp(-50, 50)), "output differs"),
    (lambda: on_tensors(torch.Tensor.detach), "gradient of 'a.weight'"),
    (lambda: on_tensors(lambda y: (y.register_hook(torch.neg), y)[1]), "gradient of 'a.weight'"),
    (lambda: on_tensors(F.dropout), "random numbers"),
    (lambda: on_tensors(lambda y: y + 0 * LEGACY.rand()), "numpy.random"),
    (lambda: on_tensors(lambda y: y[9]), "fails on random inputs"),
    (lambda: after(lambda m: LEGACY.rand()), "numpy.random"),
    (lambda: after(lambda m: random.random()), "Python's `random`"),
    (lambda: after(lambda m: GLOBAL.random()), "Generator"),
    (lambda: after(lambda m: m.rng.random(), rng=random.Random(0)), "Random object"),
    (lambda: after(lambda m: m.draw(), draw=np.random.RandomState(0).rand), "RandomState"),
    (lambda: after(lambda m: torch.rand(1, generator=m.rng), rng=torch.Generator()), "Generator"),
    (lambda: counting(lambda n: n > 1), "between calls"),
    (lambda: counting(lambda n: n > 5000), "between calls"),
    (lambda: counting(lambda n: n % 100 == 0), "between calls"),
    (lambda: counting(lambda n: n > 5000, torch.tensor(0)), "between calls"),
    (lambda: net(remembering, last=None), "between calls"),
    (lambda: after(lambda m: weight(m).data.clamp_(-9, 9)), "changes 'a.weight'"),
    (lambda: after(lambda m: setattr(weight(m), "data", weight(m).clamp(-9, 9))), "'a.weight'"),
    (lambda: after(lambda m: weight(m).data.__setitem__(weight(m) > 9, 9)), "'a.weight'"),
    (lambda: after(lambda m: m.norm.running_var.clamp_(min=0.1)), "'norm.running_var'"),
    (through_a_closure, "changes 'a.weight'"),
    (lambda: after(lambda m: weight(m).register_hook(torch.neg)), "gradient hooks"),
]


@pytest.mark.parametrize(("make", "cause"), REFUSED)
def test_what_a_trace_hides_is_refused_and_nothing_changes(make, cause):
    module = make()
    with untouched(module), pytest.raises(pg.CapabilityError, match=cause):
        pg.from_torch(module, 4)


@pytest.mark.parametrize("kind", ["forward", "forward_pre", "full_backward_pre", "backward"])
def test_a_global_hook_is_refused(kind, monkeypatch):
    monkeypatch.setattr(nn.modules.module, "_global_is_full_backward_hook", None)
    register = getattr(nn.modules.module, f"register_module_{kind}_hook")
    with register(lambda *_: None), pytest.raises(pg.CapabilityError, match=r"global .* hooks"):
        pg.from_torch(nn.Linear(4, 2), 4)


@pytest.mark.parametrize(
    "register",
    [
        lambda weight, node: weight.register_hook,
        lambda weight, node: weight.register_post_accumulate_grad_hook,
        lambda weight, node: node.register_hook,
        lambda weight, node: node.register_prehook,
    ],
)
def test_a_gradient_hook_is_refused_until_it_is_removed(register):
    module = nn.Linear(4, 2)
    node = torch.autograd.graph.get_gradient_edge(module.weight).node
    with register(module.weight, node)(lambda *_: None):  # noqa: SIM117
        with pytest.raises(pg.CapabilityError, match="weight has gradient hooks"):
            pg.from_torch(module, 4)
    assert_imports(module, (4,))


def test_a_counterpart_that_computes_something_else_is_refused(monkeypatch):
    monkeypatch.setattr(nn.Tanh, "forward", lambda self, x: 1.01 * x.tanh())
    with pytest.raises(pg.CapabilityError, match="differ from its layers'"):
        pg.from_torch(nn.Sequential(nn.Linear(4, 4), nn.Tanh()), 4)


def in_range(y):
    assert y.abs().max() < 100
    return y


def scaled(factor, *rest):
    module = nn.Sequential(nn.Linear(4, 64), *rest)
    module[0].weight.data *= factor
    module[0].bias.data += factor
    return module


HARMLESS = [
    lambda: on_tensors(lambda y: y.float().contiguous()),
    lambda: on_tensors(in_range),
    lambda: counting(lambda n: True),
    lambda: after(lambda m: m.norm.eval(), rng=np.random.default_rng(0)),
    lambda: after(lambda m: m.steps.add_(1), steps=torch.zeros(1), spare=nn.Linear(2, 2).half()),
    lambda: net(lambda m, x: m.a(x).relu() if m.training else m.a(x)),
    lambda: net(lambda m, x: F.dropout(m.norm(m.drop(m.a(x))), 0.3), drop=nn.Dropout(0.5, True)),
    lambda: net(lambda m, x: m.a(x).sigmoid().relu_()),
    lambda: scaled(1e6, nn.Softmax(1)),
    lambda: scaled(1e4, nn.GroupNorm(32, 64)),
    lambda: scaled(1e30),
    lambda: nn.Tanh().double(),
]


@pytest.mark.parametrize("make", HARMLESS)
def test_a_harmless_module_imports_and_nothing_changes(make):
    module = make()
    with untouched(module):
        model = pg.from_torch(module, 4)
    theirs = [value.numpy() for value in module.state_dict().values()]
    for ours in model.state_dict().values():
        assert any(np.array_equal(ours, value) for value in theirs)


@pytest.mark.parametrize("mode", [torch.inference_mode, lambda: torch.autocast("cpu")])
def test_the_callers_mode_does_not_matter(mode):
    with mode():
        assert len(pg.from_torch(after(lambda m: None), 4)) == 3
