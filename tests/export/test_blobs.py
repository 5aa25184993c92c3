"""Which blobs belong to a model."""

import copy
import pickle
import struct
import zlib
from itertools import product

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from packgrad.export.fingerprints import fingerprints
from packgrad.export.firmware import _on_device
from packgrad.registry import Layer
from support.firmware import state_bytes
from support.loaded_firmware import OK, OTHER_ORIGIN, WRONG_BLOB, Firmware, small_trainer
from support.needs import ROOT

# Firmware exported from NAME.safetensors trained and saved NAME.blob, in version 1. Loading that
# gave NAME_trained.safetensors. NAME.version2.blob holds the same state. The files named
# version3 were made in the same way, in that version. by_step.blob has version 2.
DATA = ROOT / "tests/export/data"
STORED = ["version1", "batch_norm", "frozen", "integer", "ending"]


@pytest.mark.parametrize(
    ("name", "suffix"),
    [*product(STORED, [".blob", ".version2.blob"]), ("version3", ".blob"), ("by_step", ".blob")],
)
def test_stored_blobs_keep_loading_in_python(name, suffix):
    trainer = pg.Trainer.load(DATA / f"{name}.safetensors")
    pg.import_c(trainer, DATA / f"{name}{suffix}")
    expected = pg.Trainer.load(DATA / f"{name}_trained.safetensors")
    assert state_bytes(trainer) == state_bytes(expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", STORED)
def test_new_firmware_restores_versions_1_and_2_and_saves_version_3(name, tmp_path):
    firmware = Firmware(pg.Trainer.load(DATA / f"{name}.safetensors"), tmp_path)
    first, second = ((DATA / f"{name}{end}.blob").read_bytes() for end in ("", ".version2"))
    assert firmware.restore(first[:4] + b"\x02" + first[5:]) == WRONG_BLOB
    fresh = firmware.blob()
    guarded = sealed(fresh[:48] + struct.pack("<10f", *range(10)) + fresh[88:-4])
    for old in (first, second):
        assert firmware.restore(guarded) == OK and firmware.blob() == guarded
        assert firmware.restore(old) == OK
        new = firmware.blob()
        assert (new[4], new[8:48], new[48:88]) == (3, second[8:48], bytes(40))
        assert new[128:-4] == old[48:-4]


@pytest.mark.slow
def test_an_old_state_does_not_undo_an_update_but_outlives_other_settings(tmp_path):
    blob, exported = (DATA / "version3.blob").read_bytes(), stored_trainer()
    retuned = pg.Trainer(exported.model, pg.SGD(0.5, 0.9, clip=3), budget="1KiB")
    firmware = Firmware(retuned, tmp_path / "retuned")
    assert firmware.restore(blob) == OK and firmware.blob() == blob

    firmware = Firmware(corrected(exported), tmp_path / "corrected")
    before = firmware.blob()
    assert firmware.restore(blob) == OTHER_ORIGIN
    assert firmware.restore(blob[:-1] + bytes([blob[-1] ^ 1])) == WRONG_BLOB
    assert firmware.blob() == before


@pytest.mark.slow
def test_reordered_classes_refuse_a_blob(tmp_path):
    first, second = small_trainer(), small_trainer()
    first.model.classes, second.model.classes = ["a", "b", "c"], ["b", "a", "c"]
    blob = Firmware(first, tmp_path / "first").blob()
    assert Firmware(second, tmp_path / "second").restore(blob) == WRONG_BLOB
    with pytest.raises(pg.FileFormatError, match="differ in the class names or their order;"):
        pg.import_c(second, blob)


def stored_trainer():
    return pg.Trainer.load(DATA / "version3.safetensors")


def corrected(trainer, change=0.5):
    bias = trainer.model[-1].bias
    bias.value = bias.value.numpy() + change
    return trainer


def sealed(body):
    return body + struct.pack("<I", zlib.crc32(body))


def blob_of(exported, learned):
    """What the firmware of `exported` saves in the state of `learned`, by the documented layout."""
    *_, blobs = _on_device(exported)
    _, now, regions, _ = _on_device(learned)
    counts = struct.pack("<3Q10f", now.samples, now.steps, now.pending, *now.guard.values())
    label = struct.pack("<Ii", blobs.nbytes, ~blobs.nbytes) + blobs.origin + blobs.traits
    return sealed(blobs.headers[3] + counts + label + regions.state.join(now.tensors))


def test_python_keeps_a_corrected_model_unless_told_to_overwrite_it():
    trainer = corrected(stored_trainer())
    before = state_bytes(trainer)
    with pytest.raises(pg.FileFormatError, match="started from other values"):
        pg.import_c(trainer, DATA / "version3.blob")
    assert state_bytes(trainer) == before
    pg.import_c(trainer, DATA / "version3.blob", overwrite=True)
    assert state_bytes(trainer) == state_bytes(
        pg.Trainer.load(DATA / "version3_trained.safetensors")
    )


@pytest.mark.parametrize("kind", ["threshold", "replay"])
def test_a_new_threshold_and_new_examples_are_updates_too(kind):
    model, x = pg.Sequential(L.Linear(2, 2), input_shape=2), np.eye(2)
    options = {"replay": pg.Replay(2)} if kind == "replay" else {"loss": "reconstruction"}
    trainer = pg.Trainer(model, pg.SGD(0.1), **options)
    blob = blob_of(trainer, trainer)
    trainer.remember(x, [0, 1]) if kind == "replay" else trainer.calibrate(x)
    with pytest.raises(pg.FileFormatError, match="started from other values"):
        pg.import_c(trainer, blob)


def reloaded(trainer, folder):
    trainer.save(folder / "trainer.safetensors")
    return pg.Trainer.load(folder / "trainer.safetensors")


@pytest.mark.parametrize(
    "kept",
    [
        reloaded,
        lambda trainer, _: pickle.loads(pickle.dumps(trainer)),
        lambda trainer, _: trainer.copy_with(2, None),
    ],
)
def test_a_trainer_takes_one_blob_after_another_until_it_is_changed(kept, tmp_path):
    trainer, later = stored_trainer(), corrected(stored_trainer())
    first, second = (DATA / "version3.blob").read_bytes(), blob_of(trainer, later)
    for blob in (first, first, second, first, second):
        pg.import_c(trainer, blob)
        trainer = kept(trainer, tmp_path)
    assert state_bytes(trainer) == state_bytes(later)
    with pytest.raises(pg.FileFormatError, match="started from other values"):
        pg.import_c(corrected(copy.deepcopy(trainer)), first)

    # Exported again, it is an update, whose own blobs the first export's must not replace.
    pg.import_c(trainer, blob_of(trainer, corrected(stored_trainer(), 2)))
    with pytest.raises(pg.FileFormatError, match="started from other values"):
        pg.import_c(trainer, first)


def test_a_blob_of_version_3_follows_one_of_version_2():
    exported, trainer = (pg.Trainer.load(DATA / "frozen.safetensors") for _ in range(2))
    pg.import_c(trainer, DATA / "frozen.version2.blob")
    pg.import_c(trainer, blob_of(exported, exported))
    assert state_bytes(trainer) == state_bytes(exported)


def varied(width=3, optimizer=None, change=lambda model: None, **options):
    model = pg.Sequential(L.Linear(2, width), L.ReLU(), L.Linear(width, 2), input_shape=2, seed=0)
    model[0].freeze("weight")
    change(model)
    return pg.Trainer(model, optimizer or pg.SGD(0.1, 0.9), **options)


DIFFERENCES = {
    "the layers": {"width": 4},
    "which parameters are frozen": {"change": lambda model: model.unfreeze()},
    "the precisions": {"change": lambda model: model.set_precision(weights="sym:8")},
    "the frozen weights": {"change": lambda m: setattr(m[0].weight, "value", np.ones((3, 2)))},
    "the standardization": {"change": lambda model: model.standardize(1, 2)},
    "the class names or their order": {"change": lambda m: setattr(m, "classes", ["a", "b"])},
    "the loss": {"loss": "mse"},
    "the class weights": {"class_weight": [1, 2]},
    "the optimizer": {"optimizer": pg.AdamW()},
    "the replay store": {"replay": pg.Replay(2)},
    "whether the trainer is online": {"online": True},
    "the layers and in the seed": {"width": 2, "seed": 1},
}


@pytest.mark.parametrize("difference", DIFFERENCES)
def test_the_error_names_what_differs_and_nothing_else(difference):
    one, other = varied(), varied(**DIFFERENCES[difference])
    for exported, trainer in ((one, other), (other, one)):
        with pytest.raises(pg.FileFormatError, match=f"trainer differ in {difference}; load"):
            pg.import_c(trainer, blob_of(exported, exported), overwrite=True)


def test_a_stored_blob_still_tells_what_differs():
    model = stored_trainer().model
    with pytest.raises(pg.FileFormatError, match="differ in the seed;"):
        pg.import_c(pg.Trainer(model, pg.SGD(0.1, 0.9), seed=1), DATA / "version3.blob")
    with pytest.raises(pg.FileFormatError, match="version 2 does not record what differs"):
        pg.import_c(stored_trainer(), DATA / "frozen.version2.blob")


def test_a_change_to_any_byte_of_a_blob_is_not_blamed_on_the_trainer():
    blob, (*_, blobs) = (DATA / "version3.blob").read_bytes(), _on_device(stored_trainer())
    for at in range(8, len(blob)):
        for bad in (blob[:at] + bytes([blob[at] ^ 16]) + blob[at + 1 :], blob[:at]):
            with pytest.raises(pg.FileFormatError, match=r"damaged|not a blob"):
                blobs.read(bad, "it")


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
