"""Layers that are defined in a notebook, and not in a package."""

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from packgrad.core.errors import ArgumentError, PluginError
from packgrad.registry import discovery

CELL = """
import numpy as np
import packgrad as pg

@pg.core.numpy_kernel
def shrink(x, *, out):
    out[...] = x - np.tanh(x)

@pg.registry.register
class Tanhshrink(pg.registry.Layer):
    torch_counterpart = "torch.nn.Tanhshrink"

    def forward(self, tape, x, y):
        tape.write(shrink, [x], y)
"""
X = np.linspace(-2, 2, 6, dtype=np.float32).reshape(2, 3)


@pytest.fixture(autouse=True)
def fresh_process(monkeypatch):
    monkeypatch.setattr(discovery, "_registered", {})


def run_cell(module="__main__", name="Tanhshrink"):
    namespace = {"__name__": module}
    exec(CELL.replace("class Tanhshrink", f"class {name}"), namespace)
    return namespace[name]


def test_a_cell_can_run_again_and_a_model_from_before_is_still_saved(tmp_path):
    old = run_cell()
    model = pg.Sequential(old(), L.Residual(old()), input_shape=3)
    new = run_cell()
    assert pg.registry.get("Tanhshrink") is new is not old
    assert pg.registry.names().count("Tanhshrink") == 1
    model.save(tmp_path / "model.safetensors")
    loaded = pg.load(tmp_path / "model.safetensors")
    assert type(loaded[0]) is new
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))


def test_another_process_is_told_what_to_register(tmp_path):
    pg.Sequential(run_cell()(), input_shape=3).save(tmp_path / "model.safetensors")
    discovery._registered.clear()
    with pytest.raises(pg.FileFormatError, match=r"__main__\.Tanhshrink.*pg\.registry\.register"):
        pg.load(tmp_path / "model.safetensors")


def test_from_torch_finds_it():
    torch = pytest.importorskip("torch")
    module = torch.nn.Sequential(torch.nn.Tanhshrink())
    with pytest.raises(pg.CapabilityError, match="Tanhshrink"):
        pg.from_torch(module, (3,))
    kind = run_cell()
    model = pg.from_torch(module, (3,))
    assert type(model[0]) is kind
    np.testing.assert_allclose(model.predict(X), module(torch.from_numpy(X)), atol=1e-6)


@pytest.mark.parametrize(("name", "owner"), [("Tanhshrink", "__main__"), ("ReLU", "packgrad")])
def test_the_name_of_another_class_is_refused(name, owner):
    run_cell()
    before = pg.registry.get(name)
    with pytest.raises(PluginError, match=f"'{name}' belongs to .*{owner}"):
        run_cell("elsewhere", name)
    assert pg.registry.get(name) is before


def test_a_package_may_both_declare_and_register_its_layer(install):
    install("shrinking", CELL, "Tanhshrink")
    kind = pg.registry.get("Tanhshrink")
    assert pg.registry.register(kind) is kind is pg.registry.get("Tanhshrink")


@pytest.mark.parametrize("given", [L.ReLU(), int, "ReLU"], ids=repr)
def test_only_a_layer_class_is_taken(given):
    with pytest.raises(ArgumentError, match="subclass of Layer"):
        pg.registry.register(given)
