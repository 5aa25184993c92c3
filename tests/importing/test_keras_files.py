"""Keras's containers: published files, links out of a file, and damage."""

import zipfile

import numpy as np
import pytest

import packgrad as pg
from packgrad.importing.keras import file as keras_file
from packgrad.importing.keras import hdf5
from support.firmware import Job, run_on_host
from support.keras_files import small_model, write
from support.needs import shared

h5py = pytest.importorskip("h5py")

PUBLISHED = ["asl_keras2.keras", "hand_sign_keras3.keras", "mlperf_resnet_keras.h5"]
PUBLISHED += ["mlperf_wakeword_keras.h5", "st_har_keras.h5"]
KERNEL = "model_weights/m_1/m_1/w9:0"


@pytest.fixture
def _in_this_process(monkeypatch):
    """For files that are sound HDF5."""
    monkeypatch.setattr(keras_file, "_unpacked_apart", hdf5.unpacked)


sound = pytest.mark.usefixtures("_in_this_process")


@sound
@pytest.mark.parametrize("name", PUBLISHED)
def test_published_files_match_train_and_export(name, tmp_path):
    path = shared(f"models/{name}")
    model, known = pg.from_keras(path), np.load(path.with_suffix(".npz"))
    for part, key in ((model, "y"), (model[:-1], "logits")):
        if key in known:
            assert np.abs(part.predict(known["x"]) - known[key]).max() < 1e-4 * np.ptp(known[key])
    before, trainer = model.state_dict(), pg.Trainer(model, pg.SGD(1e-4))
    assert trainer.backward(known["x"][:1], known["y"][:1].argmin(1)) > 0
    trainer.step()
    assert any((value != before[key]).any() for key, value in model.state_dict().items())
    pg.export_c(trainer, tmp_path)
    assert list(tmp_path.glob("*.c"))


@pytest.mark.slow
def test_exported_c_gives_what_keras_gave(tmp_path):
    path = shared("models/mlperf_wakeword_keras.h5")
    known = np.load(path.with_suffix(".npz"))
    trainer = pg.Trainer(pg.from_keras(path), pg.SGD(0.0), "mse")
    outcome = Job(known["x"], known["y"], [0], known["x"]).in_c(trainer, tmp_path, run_on_host)
    assert np.abs(outcome.predictions - known["y"]).max() < 1e-4 * np.ptp(known["y"])


@sound
@pytest.mark.parametrize("folder", ["layers\\", "_layer_checkpoint_dependencies/"])
def test_the_groups_of_older_releases_and_of_windows(tmp_path, folder):
    def rename(file):
        for name in list(file["layers"]):
            file.move(f"layers/{name}", folder + name)

    x = np.random.default_rng(0).standard_normal((2, 6, 2))
    expected = pg.from_keras(write(tmp_path, small_model())).predict(x)
    renamed = pg.from_keras(write(tmp_path, small_model(), 2, ".keras", rename))
    assert np.array_equal(renamed.predict(x), expected)


def virtual(file, other):
    layout = h5py.VirtualLayout((3, 2, 4), "f4")
    layout[:] = h5py.VirtualSource(other, KERNEL, (3, 2, 4))
    file.create_virtual_dataset(KERNEL, layout)


def dataset(file, shape=(3, 2, 4), **options):
    file.create_dataset(KERNEL, shape, "f4", **options)


@sound
@pytest.mark.parametrize(
    ("replace", "words"),
    [
        (lambda file, other: file.update({KERNEL: h5py.ExternalLink(other, KERNEL)}), "is a link"),
        (lambda file, other: file.update({KERNEL: h5py.SoftLink("/model_weights")}), "is a link"),
        (lambda file, other: file.update({KERNEL: file["model_weights"]}), "is a link"),
        (lambda file, other: dataset(file, external=[(other, 0, 96)]), "outside the file"),
        (virtual, "outside the file"),
        (lambda file, other: dataset(file, compression="lzf"), "needs an HDF5 filter"),
        (lambda file, other: dataset(file, (2**20, 2**20)), "more than it can or may hold"),
        (lambda file, other: dataset(file), "does not hold the values"),
    ],
)
def test_a_weight_must_lie_plainly_in_the_file(tmp_path, replace, words):
    other = write(tmp_path, small_model()).rename(tmp_path / "other.h5")
    path = write(tmp_path, small_model())
    with h5py.File(path, "r+") as file:
        del file[KERNEL]
        replace(file, str(other))
    with pytest.raises(pg.FileFormatError, match=words):
        pg.from_keras(path)


@sound
def test_weights_alone_are_no_model(tmp_path):
    path = write(tmp_path, small_model(), change=lambda file: file.attrs.pop("model_config"))
    with pytest.raises(pg.FileFormatError, match=r"model\.h5: .*save_weights"):
        pg.from_keras(path)


@pytest.mark.parametrize(
    ("name", "size", "method", "words"),
    [
        ("config.json", 2**23, zipfile.ZIP_DEFLATED, "the limit is"),
        ("model.weights.h5", 2**24 + 1, zipfile.ZIP_DEFLATED, "compressed as Keras never"),
        ("model.weights.h5", 9, zipfile.ZIP_BZIP2, "compressed as Keras never"),
        ("other", 9, zipfile.ZIP_STORED, "without the model.weights.h5"),
    ],
)
def test_a_zip_file_unpacks_only_so_far(tmp_path, name, size, method, words):
    members = {"config.json": "{}", "metadata.json": '{"keras_version": "3.0"}', name: bytes(size)}
    with zipfile.ZipFile(tmp_path / "m.keras", "w") as archive:
        for member, data in members.items():
            archive.writestr(member, data, method if member == name else zipfile.ZIP_STORED)
    with pytest.raises(pg.FileFormatError, match=words):
        pg.from_keras(tmp_path / "m.keras")


@pytest.mark.parametrize(
    ("program", "seconds", "words"),
    [("import os; os._exit(139)", 20, "status 139"), ("while True: pass", 0.1, "never finished")],
)
def test_the_library_may_crash_or_hang(tmp_path, monkeypatch, program, seconds, words):
    (tmp_path / "program.py").write_text(program)
    monkeypatch.setattr(hdf5, "__file__", str(tmp_path / "program.py"))
    monkeypatch.setattr(keras_file, "_SECONDS", seconds)
    with pytest.raises(pg.FileFormatError, match=words):
        pg.from_keras(write(tmp_path, small_model()))


@pytest.mark.parametrize(
    ("suffix", "count"), [(".keras", 40), pytest.param(".h5", 40, marks=pytest.mark.slow)]
)
def test_damaged_files_open_or_are_refused(tmp_path, monkeypatch, suffix, count):
    monkeypatch.setattr(keras_file, "_SECONDS", 5)
    path, rng, refused = write(tmp_path, small_model(), 3, suffix), np.random.default_rng(0), 0
    whole = np.fromfile(path, np.uint8)
    for trial in range(count):
        data = whole[: rng.integers(len(whole))] if trial % 8 == 0 else whole.copy()
        data[rng.choice(np.flatnonzero(data), 3)] = rng.integers(256, size=3)
        data.tofile(path)
        try:
            pg.from_keras(path)
        except pg.FileFormatError:
            refused += 1
    assert refused > count / 2
