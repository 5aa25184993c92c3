"""ODTS has nothing of int8 models, and says so."""

import pytest

import packgrad as pg
from packgrad import layers as L
from packgrad import odts


@pytest.mark.parametrize(
    ("layer", "fields", "complaint"),
    [
        (L.Linear(4, 2), {"weights": "sym:8/row"}, "sym:8/row"),
        (L.Linear(4, 2), {"bias": "sym_int32:32/row"}, "sym_int32:32/row"),
        (L.Linear(4, 2), {"inputs": "sym:8"}, "inputs=sym:8"),
        (L.Linear(4, 2), {"arithmetic": "int8"}, "int8"),
        (L.Flatten(), {"arithmetic": "int8"}, "int8"),
        (L.ReLU(), {"wires": "asym:8@0.5,0"}, "wires=asym:8@0.5,0"),
        (L.Flatten(), {"wires": "asym:8@0.5,0"}, "wires=asym:8@0.5,0"),
        (L.Pad((1, 0)), {}, "Pad"),
    ],
)
def test_save_refuses_by_name(layer, fields, complaint, tmp_path):
    model = pg.Sequential(layer, input_shape=4).set_precision(**fields)
    with pytest.raises(pg.CapabilityError, match=complaint):
        odts.save(model, tmp_path / "model")
