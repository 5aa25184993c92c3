"""Every layer gives what OnDeviceTraining computed for the reference vectors."""

import pytest

import packgrad as pg
from packgrad.testing import run_layer
from support import reference


@pytest.mark.parametrize("case", reference.cases("layers"))
def test_a_layer_matches_its_reference_vector(case):
    config = case.spec["config"]
    inputs = {name: case.tensor(entry).numpy() for name, entry in case.spec["inputs"].items()}
    layer = getattr(pg.layers, config["layer"])(**config["args"])
    pg.Sequential(layer, input_shape=inputs["x"].shape[1:]).set_precision(
        arithmetic=config["arithmetic"],
        wires=config["wire_format"],
        weights=config.get("param_format"),
        grads=config.get("grad_format"),
        grad_mode=config.get("grad_mode"),
        grad_rounding="half_away",
    )
    encoded = {name: pg.quantize(inputs[name], config["wire_format"]) for name in ("x", "dy")}
    for name, parameter in layer.parameters().items():
        parameter.value = inputs[name]
        encoded[name] = parameter.value
    for name, entry in case.spec.get("quantized_inputs", {}).items():
        case.assert_matches(encoded[name], entry)

    results = run_layer(layer, encoded["x"], encoded["dy"])
    assert results.keys() == case.spec["expected"].keys()
    for name, entry in case.spec["expected"].items():
        case.assert_matches(results[name], entry)
