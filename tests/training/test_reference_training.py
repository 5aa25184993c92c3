"""Whole training steps give what OnDeviceTraining computed for the reference vectors."""

import numpy as np
import pytest

import packgrad as pg
from support import reference


def trainer_for(config, input_shape):
    layers = []
    for entry in config["model"]:
        layers.append(getattr(pg.layers, entry["layer"])(**entry["args"]))
        if "param_format" in entry:
            layers[-1].set_precision(weights=entry["param_format"], grads=entry["grad_format"])
    model = pg.Sequential(*layers, input_shape=input_shape).set_precision(
        arithmetic=config["arithmetic"],
        wires=config["wire_format"],
        grad_mode=config["grad_mode"],
        grad_rounding="half_away",
    )
    settings = dict(config["optimizer"])
    kind, state = getattr(pg, settings.pop("type")), settings.pop("state_format")
    return pg.Trainer(model, kind(**settings, state=state, rounding="half_away"), config["loss"])


def joined(tensors):
    return np.concatenate([np.ravel(tensors[key]) for key in sorted(tensors)], dtype=np.float64)


@pytest.mark.parametrize("case", reference.cases("training"))
def test_training_matches_its_reference_vector(case):
    config, inputs, expected, tolerance = (
        case.spec[part] for part in ("config", "inputs", "expected", "tolerance")
    )
    x, target = (case.tensor(inputs[name]).numpy() for name in ("x", "target"))
    initial, grads, final = (
        {key: case.tensor(entry).numpy() for key, entry in entries.items()}
        for entries in (inputs["params"], expected["first_grads"], expected["params"])
    )
    trainer = trainer_for(config, x.shape[2:])
    trainer.model.load_state_dict(initial)

    losses, sums = [], []
    for batch in zip(x, target, strict=True):
        losses.append(trainer.backward(*batch))
        sums.append(joined(trainer.grads()))
        trainer.step()

    norm = np.linalg.norm
    terms = target[0].size if config["loss"] == "mse" else config["batch_size"]
    np.testing.assert_allclose(losses, case.tensor(expected["loss"]), tolerance["loss_rtol"])
    assert norm(sums[0] / terms - joined(grads)) <= tolerance["grad_rtol"] * norm(joined(grads))
    error = norm(joined(trainer.model.state_dict()) - joined(final))
    assert error <= tolerance["update_rtol"] * norm(joined(final) - joined(initial))
