import pickle

import pytest

import packgrad as pg
from packgrad.registry import Capabilities, Precision


def test_the_defaults_are_float_with_stochastic_accumulation():
    p = Precision()
    formats = (p.weights, p.bias, p.grads, p.bias_grads, p.wires, p.grad_wires)
    assert {str(format) for format in formats} == {"float32"}
    assert (p.grad_mode, p.grad_rounding, p.rounding) == ("dynamic", "stochastic", "half_away")
    assert (p.saved, p.arithmetic) == (None, "float32")


@pytest.mark.parametrize(
    ("leader", "follower", "value", "own"),
    [
        ("weights", "bias", "sym:8", "asym:4"),
        ("grads", "bias_grads", "sym:4/64", "float32"),
        ("grad_mode", "bias_grad_mode", "fixed", "dynamic"),
        ("wires", "grad_wires", "sym:8", "float32"),
        ("arithmetic", "weight_grad_arithmetic", "sym_int32", "float32"),
        ("arithmetic", "bias_grad_arithmetic", "sym_int32", "float32"),
        ("arithmetic", "dx_arithmetic", "sym_int32", "float32"),
    ],
)
def test_a_field_follows_its_leader_until_set_and_again_after_none(leader, follower, value, own):
    layer = pg.layers.Linear(2, 2)
    for change, expected in [
        ({leader: value}, value),
        ({follower: own}, own),
        ({leader: value}, own),
        ({follower: None}, value),
    ]:
        assert str(getattr(layer.set_precision(**change).precision, follower)) == expected


def test_a_precision_is_an_immutable_value():
    p = Precision(weights=pg.Format("sym:8"), grad_mode="fixed")
    assert p == Precision(**p.given) == pickle.loads(pickle.dumps(p)) != Precision()
    assert hash(p) == hash(Precision(grad_mode="fixed", weights="sym:8"))
    with pytest.raises(AttributeError, match="set_precision"):
        p.weights = "float32"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"wieghts": "sym:8"}, "wieghts.*try weights"),
        ({"weights": "sym:17"}, "weights.*17"),
        ({"grad_mode": "write"}, "grad_mode.*write"),
        ({"rounding": "up"}, "rounding.*up"),
        ({"arithmetic": "sym"}, "arithmetic.*sym"),
    ],
)
def test_a_bad_field_is_refused_by_name(fields, message):
    with pytest.raises(pg.PackgradError, match=message):
        Precision(**fields)


def test_capabilities_default_to_float_and_refuse_unknown_kinds():
    assert Capabilities() == Capabilities(arithmetic={"float32"}, grad_storage="float32")
    with pytest.raises(pg.CapabilityError, match="int4"):
        Capabilities(grad_storage={"int4"})
