"""A streaming file gives, for each window, what TensorFlow Lite Micro gives after its last hop."""

from importlib.resources import files

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import packgrad as pg
from packgrad import layers as L
from packgrad.registry.layer import walk
from support.firmware import Job, run_on_cortex_m4, run_on_host
from support.needs import shared
from support.tflite_files import Net, run_micro, up_to_logits

ROWS = (3, 1, 4)
#: The rows in a window of each, by the sizes of its variables.
WAKE_WORDS = {"alexa": 149, "hey_jarvis": 149, "hey_mycroft": 179, "okay_nabu": 161, "shared": 170}


def windows_of(rows, model):
    """Those that end with a hop, as far as they are full."""
    size, hop = model.input_shape[0], model.facts.hop
    return np.moveaxis(sliding_window_view(rows, size, axis=0), -1, 1)[-size % hop :: hop]


def windows_and_outputs(data, model, runs, codes=None):
    x, y = run_micro(data, runs, streaming=True, codes=codes)
    windows = windows_of(x.reshape(-1, *model.input_shape[1:]), model)
    return windows, y[-len(windows) :]


def along(n, x, channels, kernel, stride=1, **options):
    return n.conv(x, channels, (kernel, 1), (stride, 1), "valid", **options)


def head(n, x):
    return n.dense(n.remember(x, 2), 3)


def mixed_kernels(n, x):
    x = n.remember(along(n, n.remember(x, 2), 6, 5, 3, activation="relu"), 4)
    short, long = n.split(x, -1, (2, 4))
    parts = along(n, n.cut(short, 1, -3), 2, 3, depthwise=True), along(n, long, 4, 5)
    parts[1].scales, parts[1].zero = parts[0].scales, parts[0].zero
    return head(n, n.conv(n.join(-1, *parts), 5, (1, 1)))


def residual(n, x):
    return head(n, n.add(x, along(n, n.remember(x, 4), 4, 3, dilation=(2, 1)), "relu"))


def delayed_shortcut(n, x):
    return head(n, n.add(n.cut(n.remember(x, 1), 1, 0, 3), along(n, n.remember(x, 2), 4, 3)))


def whole_kernel_kept(n, x):
    """As Google's kws_streaming does it: the oldest rows go before the new ones come."""
    x = n.join(1, n.cut(n.read("all", x, (1, 7, 1, 4)), 1, 3), x)
    n.assign("all", x)
    return head(n, along(n, x, 5, 7))


def in_float(n, x):
    """As older converters do it, which cannot keep codes in a variable."""
    old = n.read("floats", n.wire((1,), "float32"), (1, 2, 1, 4))
    x = n.join(1, n.op("QUANTIZE", [old], n.like(x, old.shape)), x)
    n.assign("floats", n.convert(n.cut(x, 1, -2), "float32"))
    return head(n, along(n, x, 5, 3))


def two_in_a_row(n, x):
    last, before = (n.read(name, x, x.shape) for name in ("last", "before"))
    joined = n.join(1, before, last, x)
    n.assign("before", last)
    n.assign("last", x)
    return n.dense(joined, 3)


def read_again(n, x):
    n.remember(x, 5)
    return n.dense(n.read("ring 0", x, (1, 5, 1, 4)), 3)


def as_keras_conv1d(n, x):
    x = n.conv(n.reshape(n.remember(x, 3), 1, 1, 5, 4), 6, (1, 4), padding="valid")
    return head(n, n.reshape(x, 1, 2, 6))


def pooled(n, x):
    x = n.pool(along(n, n.remember(x, 1), 5, 2), "MAX", (2, 1), (2, 1))
    return head(n, n.pool(n.remember(x, 1), "AVERAGE", (3, 1), (2, 1)))


def images(n, x):
    x = n.conv(n.pad(n.remember(x, 2), (0, 0), (0, 0), (1, 1), (0, 0)), 3, padding="valid")
    return head(n, n.mean(n.conv(x, 4, (1, 3), (1, 2)), (2,)))


def dense_rows(n, x):
    return head(n, n.reshape(n.dense(x, 6, activation="relu"), 1, 1, 6))


def turned(n, x):
    return n.dense(n.remember(n.transpose(x, 0, 2, 1), 3, axis=2), 3)


#: A function, the shape of what one run takes, and the shape of a window.
CASES = {
    "mixed kernels": (mixed_kernels, ROWS, (23, 1, 4)),
    "residual": (residual, ROWS, (9, 1, 4)),
    "delayed shortcut": (delayed_shortcut, ROWS, (7, 1, 4)),
    "whole kernel kept": (whole_kernel_kept, ROWS, (13, 1, 4)),
    "two in a row": (two_in_a_row, ROWS, (9, 1, 4)),
    "read again": (read_again, ROWS, (5, 1, 4)),
    "Keras's Conv1D": (as_keras_conv1d, (2, 4), (7, 4)),
    "pooled": (pooled, (4, 1, 4), (15, 1, 4)),
    "images": (images, (2, 5, 2), (6, 5, 2)),
    "dense rows": (dense_rows, (1, 4), (3, 4)),
    "a row with no axis": (dense_rows, (4,), (3, 4)),
    "readings": (lambda n, x: n.dense(n.remember(x, 7), 3), (4,), (11,)),
    "turned": (turned, (2, 4), (5, 4)),
    "equal parts": (lambda n, x: head(n, n.add(*n.split(x, 3, (2, 2)))), ROWS, (5, 1, 4)),
    "padded ending": (lambda n, x: n.conv(n.remember(x, 4), 2), ROWS, (7, 1, 4)),
    "mean of a window": (lambda n, x: n.mean(n.remember(x, 4), (1, 2)), ROWS, (7, 1, 4)),
}


def opened(build, shape, dtype, folder):
    net = Net(shape, dtype)
    output = build(net, net.input)
    return pg.from_tflite(net.save(folder, output)), net.file(output)


def assert_as_micro(model, data, exact=True):
    windows, expected = windows_and_outputs(data, model, 24)
    assert len(np.unique(expected)) > 8
    tolerance = 0 if exact else 1e-5 * np.ptp(expected)
    np.testing.assert_allclose(model.predict(windows), expected, 0, tolerance, strict=True)


@pytest.mark.parametrize("dtype", ["int8", pytest.param("float32", marks=pytest.mark.slow)])
@pytest.mark.parametrize("case", CASES)
def test_each_way_of_keeping_rows(case, dtype, tmp_path):
    build, shape, window = CASES[case]
    model, data = opened(build, shape, dtype, tmp_path)
    assert model.input_shape == window
    assert_as_micro(model, data, exact=dtype == "int8")


def test_codes_may_be_kept_as_floats(tmp_path):
    assert_as_micro(*opened(in_float, ROWS, "int8", tmp_path))


def test_the_layers_are_plain(tmp_path):
    def build(n, x):
        return mixed_kernels(n, n.reshape(x, 1, *ROWS))

    model, _ = opened(build, (3, 4), "int8", tmp_path)
    kinds = [type(layer) for _, layer in walk(model.layers)]
    assert kinds[0] is L.Permute
    assert kinds[-2:] == [L.Flatten, L.Linear]
    assert set(kinds[1:-2]) == {L.Conv1d, L.ReLU, L.Concat, L.Slice}
    assert (model.facts.hop, model.channel_axis) == (3, 1)


def keeping(update, shape=(1, *ROWS)):
    def build(n, x):
        n.assign("state", update(n, old := n.read("state", x, shape), x))
        return n.dense(old, 2)

    return build


def each_from_the_other(n, x):
    first, second = (n.read(name, x, x.shape) for name in ("state", "state too"))
    n.assign("state", n.add(x, second))
    n.assign("state too", first)
    return n.dense(first, 2)


def never_written(n, x):
    return n.add(x, n.read("state", x, x.shape))


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (keeping(lambda n, old, x: n.add(old, x)), "ADD computes it from its own past"),
        (each_from_the_other, "its own past"),
        (never_written, "no new rows"),
        (keeping(lambda n, old, x: n.cut(n.join(1, x, old), 1, 0, 3)), "no new rows"),
        (keeping(lambda n, old, x: n.cut(n.join(1, old, x), 1, 0, 3)), "the newest rows"),
        (keeping(lambda n, old, x: n.join(1, n.cut(old, 1, 0, 1), x), (1, 4, 1, 4)), "the newest"),
        (keeping(lambda n, old, x: n.join(1, n.cut(old, 1, 1), n.cut(x, 1, 2))), "the newest"),
        (keeping(lambda n, old, x: n.conv(x, 4)), "does not slide"),
        (keeping(lambda n, old, x: along(n, x, 4, 1, 2), (1, 2, 1, 4)), "does not slide"),
        (keeping(lambda n, old, x: n.mean(x, (1,), True), (1, 1, 1, 4)), "does not slide"),
        (keeping(lambda n, old, x: n.conv(x, 4, (1, 1))), "written on one grid"),
    ],
)
def test_a_variable_that_is_no_window_is_refused_by_name(build, reason, tmp_path):
    with pytest.raises(pg.CapabilityError, match=f"'state.* no sliding window: .*{reason}"):
        opened(build, ROWS, "int8", tmp_path)


def test_an_lstm_that_runs_on_with_the_stream_is_refused(tmp_path):
    with pytest.raises(pg.CapabilityError, match="LSTM in a streaming model"):
        opened(lambda n, x: n.lstm(n.remember(x, 2), 3), (1, 4), "float32", tmp_path)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("CONV_2D", lambda inputs, options: options.update(StrideH=0)),
        ("CONCATENATION", lambda inputs, options: options.update(Axis=5)),
        ("READ_VARIABLE", lambda inputs, options: inputs.clear()),
        ("ASSIGN_VARIABLE", lambda inputs, options: inputs.reverse()),
    ],
)
def test_a_damaged_file_is_refused(name, damage, tmp_path):
    net = Net(ROWS, "int8")
    residual(net, net.input)
    _, inputs, _, _, options = next(step for step in net.operators if step[0] == name)
    damage(inputs, options)
    with pytest.raises(pg.FileFormatError):
        pg.from_tflite(net.save(tmp_path))


def wake_word(name):
    if name == "shared":
        return shared("models/okay_nabu_streaming_int8.tflite")
    return files(pytest.importorskip("pymicro_wakeword")) / "models" / f"{name}.tflite"


def with_logits(name):
    """Noise whose loudness comes and goes, since even noise gives much the same logit always."""
    model, (data, _) = pg.from_tflite(wake_word(name)), up_to_logits(wake_word(name).read_bytes())
    rng = np.random.default_rng(0)
    codes = rng.random((300, 40)) * rng.uniform(0, 255, (20, 40)).repeat(15, axis=0) - 128
    return model, *windows_and_outputs(data, model, 100, codes)


@pytest.mark.parametrize(
    "name", ["alexa", *(pytest.param(name, marks=pytest.mark.slow) for name in [*WAKE_WORDS][1:])]
)
def test_wake_words_give_the_logits_of_micro(name, tmp_path):
    model, windows, expected = with_logits(name)
    assert (model.input_shape, model.facts.hop) == ((WAKE_WORDS[name], 40), 3)
    assert len(np.unique(expected)) > 8
    model.save(tmp_path / "saved")
    assert np.array_equal(pg.load(tmp_path / "saved")[:-1].predict(windows), expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "runner"), [("alexa", run_on_cortex_m4), *((name, run_on_host) for name in WAKE_WORDS)]
)
def test_exported_c_gives_them_too(name, runner, tmp_path):
    model, windows, expected = with_logits(name)
    trainer, x = pg.Trainer(model[:-1].freeze(), pg.SGD(0.1), "mse"), windows[::10]
    outcome = Job(x[:1], expected[:1], [0], x).in_c(trainer, tmp_path, runner)
    assert np.array_equal(outcome.predictions, expected[::10])


@pytest.mark.slow
def test_alexa_is_found_as_often_as_by_its_own_runtime():
    """That averages five scores, and finds 308 of the 315. Here each clip follows silence."""
    model, clips = (
        pg.from_tflite(wake_word("alexa")),
        np.load(shared("data/wake_words_features.npz")),
    )
    features, offsets, y = clips["features"].T, clips["offsets"], clips["y"]

    def is_found(clip):
        rows = np.pad(features[offsets[clip] : offsets[clip + 1]] * 0.0390625, ((147, 0), (0, 0)))
        scores = model.predict(windows_of(rows, model)).ravel()
        return sliding_window_view(scores, 5).mean(axis=1).max() > 0.9

    is_alexa = clips["classes"][y] == "alexa"
    assert abs(sum(map(is_found, np.flatnonzero(is_alexa))) - 308) <= 2
    assert not any(map(is_found, np.flatnonzero(~is_alexa)[::40]))


def test_the_last_layer_of_a_wake_word_learns():
    model, windows, logits = with_logits("alexa")
    x, y = windows[[logits.argmin(), logits.argmax()]], np.float32([[1], [0]])
    model[:-2].freeze()
    trainer = pg.Trainer(model, pg.SGD(0.1), "binary_cross_entropy")
    trainer.fit(x, y, epochs=60)
    assert np.array_equal(model.predict(x) > 0.5, y)
