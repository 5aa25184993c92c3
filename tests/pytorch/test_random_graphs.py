import random
from operator import methodcaller

import pytest

import packgrad as pg
from support.torch_modules import Net, assert_imports, torch


def random_forward(seed):
    """Skips, aliases and in-place operations in any order."""
    rng = random.Random(seed)
    kinds = ["linear", "linear", "add", "add", "+=", "relu_", "tanh", "view", "clone", "dropout"]
    steps = [(rng.choice(kinds), rng.randint(1, 3), rng.randint(1, 4)) for _ in range(7)]

    def forward(m, x):
        values = [x] * 4
        for linear, (kind, first, second) in zip(m.linears, steps, strict=True):
            a, b = values[-first], values[-second]
            if kind == "+=":
                a += b
            elif kind == "add":
                a = a + b
            elif kind == "view":
                a = a.view(-1, 3)
            else:
                a = {"linear": linear, "dropout": m.dropout}.get(kind, methodcaller(kind))(a)
            values.append(a)
        return values[-1] + values[-3]

    return forward


@pytest.mark.slow
def test_a_random_graph_imports_exactly_or_is_refused():
    refused = 0
    for seed in range(100):
        linears = torch.nn.ModuleList(torch.nn.Linear(3, 3) for _ in range(7))
        module = Net(random_forward(seed), linears=linears, dropout=torch.nn.Dropout())
        try:
            assert_imports(module.eval(), (3,))
        except pg.CapabilityError as error:
            assert "branches cross" in str(error) or "through a view" in str(error)
            refused += 1
    assert 0 < refused < 50
