"""Models that a file can hold, but that firmware would not run rightly."""

import warnings

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from support.needs import shared

INTEGER = {"arithmetic": "sym_int32"}


def chain(shape, *layers, **precision):
    return pg.Sequential(*layers, input_shape=shape).set_precision(**precision)


def far_from_zero():
    model = chain(2, L.Linear(2, 1), weights="asym:8", **INTEGER)
    model.load_state_dict({"0.weight": [[10, 11]], "0.bias": [0]})
    return model


def wide(field, **precision):
    return chain(4, L.Linear(4, 4), L.Linear(4, 2), **{field: "sym_int32"}, **precision)


HAZARDS = {
    r"0 \(Linear\).*only on \[features\]": lambda: chain((1, 4), L.Linear(4, 2)),
    r"GroupNorm.*is \(4,\)": lambda: chain(4, L.GroupNorm(2, 4)),
    r"GroupNorm.*is \(4, 2, 2\)": lambda: chain((4, 2, 2), L.GroupNorm(2, 4)),
    "Flatten.*all axes": lambda: chain((1, 3, 4), L.Flatten(2)),
    "weight must be float32": lambda: chain(4, L.LayerNorm(4), weights="sym:8"),
    "weight has 13": lambda: wide("arithmetic", weights="sym:13"),
    r"1 \(Linear\).*input has 16": lambda: wide("arithmetic", wires="sym_int32:16"),
    r"0 \(Linear\).*gradient has 14": lambda: wide("arithmetic", grad_wires="sym_int32:14"),
    "dx_arithmetic.*weight has 16": lambda: wide("dx_arithmetic", weights="sym:16"),
    "zero point added, has 13": far_from_zero,
    " arithmetic.* 513 terms.* 512 ": lambda: chain(513, L.Linear(513, 1), **INTEGER),
    "dx_arithmetic.* 513 ": lambda: chain(2, L.Linear(2, 2), L.Linear(2, 513), **INTEGER),
    " arithmetic.* 515 ": lambda: chain((103, 5), L.Conv1d(103, 1, 5), **INTEGER),
    "weight_grad_arithmetic.* 600 ": lambda: chain((1, 602), L.Conv1d(1, 1, 3), **INTEGER),
    " arithmetic.* 514 ": lambda: chain((257, 4), L.ConvTranspose1d(257, 1, 4, 2), **INTEGER),
}
SAFE = [
    lambda: chain(1024, L.Linear(1024, 1), weights="sym:16"),
    lambda: chain(512, L.Linear(512, 600), **INTEGER),
    lambda: chain(1024, L.Linear(1024, 1), weights="sym:8", bias="sym:16", **INTEGER),
    lambda: chain((206, 5), L.Conv1d(206, 206, 5, groups=103), **INTEGER),
    lambda: chain((256, 4), L.ConvTranspose1d(256, 1, 4, 2), **INTEGER),
    lambda: chain((4, 3), L.GroupNorm(2, 4), L.LayerNorm(3), L.Flatten(), L.Linear(12, 2)),
]


@pytest.mark.parametrize("message", HAZARDS)
def test_a_hazard_is_named_and_the_file_is_still_written(message, tmp_path):
    model, path = HAZARDS[message](), tmp_path / "model.odts"
    with pytest.warns(UserWarning, match=message) as caught:
        pg.odts.save(model, path)
    assert [warning.filename for warning in caught] == [__file__]
    assert len(pg.odts.load(path, model.input_shape)) == len(model)


def save_quietly(model, path, version=2):
    with warnings.catch_warnings(action="error"):
        pg.odts.save(model, path / "model.odts", version)


@pytest.mark.parametrize("make", SAFE)
def test_what_firmware_runs_gets_no_warning(make, tmp_path):
    save_quietly(make(), tmp_path)


def test_only_version_3_spares_a_frozen_layer_its_gradients(tmp_path):
    model = chain((1, 602), L.Conv1d(1, 1, 3), **INTEGER)
    model.freeze()
    with pytest.raises(UserWarning, match="600 terms"):
        save_quietly(model, tmp_path, 2)
    assert not list(tmp_path.iterdir())
    save_quietly(model, tmp_path, 3)


@pytest.mark.filterwarnings("ignore:.*sym_int32 gradients")
@pytest.mark.parametrize(
    "name", ["mlp_float", "cnn_sym", "decoder_asym", "cnn_integer", "norm_mixed"]
)
def test_the_frameworks_own_files_get_no_warning(name, tmp_path):
    with np.load(shared(f"odts/{name}.npz")) as arrays:
        shape = arrays["x"].shape[1:]
    save_quietly(pg.odts.load(shared(f"odts/{name}.odts"), shape), tmp_path)
