"""Which blobs belong to a model."""

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from packgrad.export.fingerprints import fingerprints
from packgrad.registry import Layer
from support.firmware import state_bytes
from support.loaded_firmware import OK, WRONG_BLOB, Firmware, small_trainer
from support.needs import ROOT

pytestmark = pytest.mark.filterwarnings("ignore:.*batch statistics")

# Firmware exported from NAME.safetensors trained and saved NAME.blob, in version 1. Loading that
# gave NAME_trained.safetensors. NAME.version2.blob holds the same state.
DATA = ROOT / "tests/export/data"
STORED = ["version1", "batch_norm", "frozen", "integer", "ending"]


@pytest.mark.parametrize("suffix", [".blob", ".version2.blob"])
@pytest.mark.parametrize("name", STORED)
def test_stored_blobs_keep_loading_in_python(name, suffix):
    trainer = pg.Trainer.load(DATA / f"{name}.safetensors")
    pg.import_c(trainer, DATA / f"{name}{suffix}")
    expected = pg.Trainer.load(DATA / f"{name}_trained.safetensors")
    assert state_bytes(trainer) == state_bytes(expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", STORED)
def test_new_firmware_restores_version_1_and_saves_version_2(name, tmp_path):
    firmware = Firmware(pg.Trainer.load(DATA / f"{name}.safetensors"), tmp_path)
    old = (DATA / f"{name}.blob").read_bytes()
    assert firmware.restore(old[:4] + b"\x02" + old[5:]) == WRONG_BLOB
    assert firmware.restore(old) == OK
    new = firmware.blob()
    assert (old[4], new[4], new[24:-4]) == (1, 2, old[24:-4])
    assert new == (DATA / f"{name}.version2.blob").read_bytes()


@pytest.mark.slow
def test_reordered_classes_refuse_a_blob(tmp_path):
    first, second = small_trainer(), small_trainer()
    first.model.classes, second.model.classes = ["a", "b", "c"], ["b", "a", "c"]
    blob = Firmware(first, tmp_path / "first").blob()
    assert Firmware(second, tmp_path / "second").restore(blob) == WRONG_BLOB
    with pytest.raises(pg.FileFormatError, match="classes"):
        pg.import_c(second, blob)


def fingerprint(layer=None, optimizer=None, loss="mse", change=lambda model: None, **options):
    body = [L.Conv1d(2, 2, 1), layer or L.ReLU(), L.AdaptiveAvgPool1d(1), L.Flatten()]
    model = pg.Sequential(*body, input_shape=(2, 9))
    model[0].freeze("weight")
    change(model)
    twin = pg.Trainer(model, optimizer or pg.AdamW(), loss, **options)
    twin = twin.copy_with(1, twin.budget)
    return fingerprints(twin, twin.snapshot())[2]


def test_all_that_gives_the_bytes_their_meaning_changes_the_fingerprint():
    layers = [
        *(L.ReLU(), L.LeakyReLU(), L.LeakyReLU(0.2), L.GELU(), L.GELU("tanh")),
        *(L.Softmax(), L.Softmax(1), L.ELU(), L.ELU(0.5)),
        *(L.Dropout(), L.Dropout(0.1), L.GroupNorm(1, 2), L.GroupNorm(2, 2)),
        *(L.GroupNorm(1, 2, eps=1e-3), L.BatchNorm1d(2), L.BatchNorm1d(2, statistics="running")),
        *(L.Conv1d(2, 2, 3, padding="same", dilation=dilation) for dilation in (1, 2)),
        *(L.MaxPool1d(size, 1, "same") for size in (2, 3)),
        *(L.Residual(L.LeakyReLU(slope)) for slope in (0.1, 0.2)),
    ]
    changes = [
        lambda model: setattr(model, "classes", ["a", "b"]),
        lambda model: setattr(model, "classes", ["b", "a"]),
        lambda model: model.standardize(0, 1),
        lambda model: model.standardize(0, 2),
        lambda model: setattr(model[0].weight, "value", np.ones((2, 2, 1))),
        lambda model: model.set_precision(wires="sym:8"),
    ]
    optimizers = [pg.AdamW(betas=(0.9, 0.99)), pg.SGD(1), pg.SGD(1, 0.9), pg.SGD(1, 0.5)]
    found = [fingerprint(layer) for layer in layers]
    found += [fingerprint(change=change) for change in changes]
    found += [fingerprint(optimizer=optimizer) for optimizer in optimizers]
    found += [fingerprint(loss="cross_entropy"), fingerprint(seed=1)]
    assert len(set(found)) == len(found)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (L.ReLU(), L.ReLU(inplace=True)),
        (L.Conv1d(2, 2, 3), L.Conv1d(2, np.int64(2), [3], (1,), "valid", groups=1, bias=True)),
        (L.Conv1d(2, 2, 3, padding="same"), L.Conv1d(2, 2, kernel_size=3, padding=(1,))),
        (L.MaxPool1d(2), L.MaxPool1d((2,), stride=2)),
        (L.LayerNorm(9), L.LayerNorm([9], eps=np.float32(1e-5))),
        (L.LeakyReLU(1), L.LeakyReLU(1.0)),
        (L.Softmax(), L.Softmax(dim=2)),
        (L.LogSoftmax(1), L.LogSoftmax(-2)),
        (L.Residual(L.Tanh()), L.Residual([L.Tanh()], shortcut=[])),
    ],
    ids=repr,
)
def test_spellings_of_one_layer_share_a_fingerprint(one, other):
    assert fingerprint(one) == fingerprint(other)


def test_a_plugins_arguments_count_but_a_new_default_does_not():
    def plugin(constructor, *arguments):
        views = {
            "forward": lambda self, tape, x, y: tape.view(x, y),
            "backward": lambda self, tape, x, y, dy, dx: tape.view(dy, dx),
        }
        return fingerprint(type("Plugin", (Layer,), {"__init__": constructor, **views})(*arguments))

    old, new = lambda self, size: None, lambda self, size, mode="plain": None
    assert plugin(old, 1) == plugin(new, 1) == plugin(new, 1, "plain")
    assert len({plugin(new, 1), plugin(new, 2), plugin(new, 1, "other")}) == 3


def test_how_a_trainer_runs_leaves_the_fingerprint():
    assert fingerprint() == fingerprint(optimizer=pg.AdamW(0.5), micro_batch=4, budget="2KiB")
