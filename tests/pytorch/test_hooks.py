"""`Layer.to_torch` and `Layer.from_torch`, called directly and through a plugin's `super()`."""

import pytest

from packgrad import layers as L

torch = pytest.importorskip("torch")


def plugin_on(base):
    class Plugin(base):
        def to_torch(self, shape):
            return super().to_torch(shape)

        @classmethod
        def from_torch(cls, module, shape):
            return super().from_torch(module, shape)

    return Plugin


@pytest.mark.parametrize("derive", [lambda base: base, plugin_on], ids=["built-in", "plugin"])
@pytest.mark.parametrize(
    ("base", "args", "kept"),
    [
        (L.Linear, (8, 3, False), {"out_features": 3, "bias": None}),
        (L.Conv1d, (2, 3, 3, 2, "same"), {"padding": "same", "stride": (2,)}),
        (L.MaxPool1d, (3, 1, 2, 2), {"padding": (2,), "dilation": (2,)}),
        (L.BatchNorm1d, (2, 0.5), {"eps": 0.5, "statistics": "running"}),
        (L.AdaptiveAvgPool1d, (3,), {"output_size": (3,)}),
        (L.Dropout, (0.25,), {"p": 0}),
        (L.Softmax, (2,), {"dim": -1}),
    ],
)
def test_the_hooks_convert_a_layer_both_ways(derive, base, args, kept):
    kind, shape = derive(base), (2, 8)
    layer = kind(*args)
    module = layer.to_torch(shape).eval()
    assert type(module) is getattr(torch.nn, base.__name__)
    assert module(torch.zeros(1, *shape)).shape[1:] == layer.output_shape(shape)
    back = kind.from_torch(module, shape)
    assert type(back) is kind
    assert {name: getattr(back, name) for name in kept} == kept
