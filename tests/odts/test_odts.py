import random
import warnings

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from support.needs import shared
from support.odts import (
    EXPLICIT,
    FLOAT,
    SAME,
    TAIL2,
    TAIL4,
    VALID,
    asym,
    f32,
    file,
    int32,
    param,
    record,
    sym,
    tail,
    tensor,
    u32,
    window,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*(sym_int32 gradients|may stop at this model)")

INTEGER = [(1, 0)] * 2
SOFTMAX, FLATTEN = record(6, TAIL2), record(7)


@pytest.fixture
def load(tmp_path):
    def load(content, shape):
        (tmp_path / "in.odts").write_bytes(content)
        return pg.odts.load(tmp_path / "in.odts", shape)

    return load


@pytest.fixture
def saved(tmp_path):
    def saved(model, version=2):
        pg.odts.save(model, tmp_path / "out.odts", version)
        return (tmp_path / "out.odts").read_bytes()

    return saved


def codes(low, high, *shape):
    return np.random.default_rng(shape).integers(low, high, shape)


def samples(*shape):
    return np.random.default_rng(0).normal(size=(4, *shape)).astype(np.float32)


def linear(weight=None, bias=None, passes=TAIL4):
    return record(0, weight or param(np.ones((2, 3))), bias or param(np.ones(2)), passes)


def float_file(version=2):
    """Every layer that float math has, for samples of (2, 15)."""

    def p(*args, **kwargs):
        return param(*args, **kwargs, version=version)

    frozen = None if version == 3 else FLOAT
    return file(
        record(
            2,
            window(4, SAME, 2),
            u32(2),
            p(codes(-4, 4, 4, 1, 4), sym(3, 0.25), sym(8)),
            b"\1",
            p(codes(0, 32, 4), asym(5, 0.125, -40), asym(7, rounding=1)),
            TAIL4,
        ),
        record(12, u32(2, 4), f32(1e-3), p(codes(1, 4, 4), grad=frozen), p(codes(-2, 2, 4)), TAIL2),
        record(1, TAIL2),
        record(4, window(2, EXPLICIT, 1, 2, 1), TAIL2),
        record(3, window(3, VALID, 2), u32(2, 1), p(codes(-2, 3, 4, 3, 3)), b"\0", TAIL4),
        record(5, window(3, EXPLICIT, 2), TAIL2),
        record(9, u32(3), TAIL2),
        record(11, u32(2, 6, 3), f32(1e-5), p(codes(1, 3, 6, 3)), p(codes(-1, 2, 6, 3)), TAIL2),
        record(10, f32(0.1), TAIL2),
        FLATTEN,
        linear(p(codes(-99, 99, 3, 18), int32(8, 2**-8, 1)), p(codes(-1, 2, 3), grad=frozen)),
        SOFTMAX,
        version=version,
    )


def integer_file():
    """For samples of (1, 3). Its choices are more varied than a precision's."""
    weight = param(codes(-99, 99, 2, 3), int32(12, 0.01), int32(16))
    bias = param([5, -7], sym(6, 0.5), int32(24, rounding=1))
    return file(
        record(8, tail(wire=int32(8, rounding=1), back=FLOAT)),
        record(1, tail(*INTEGER, wire=int32(12), back=int32(12))),
        FLATTEN,
        linear(weight, bias, tail((1, 1), (0, 0), (1, 0), (0, 1), back=int32(10))),
    )


@pytest.mark.parametrize(
    "name", ["mlp_float", "cnn_sym", "decoder_asym", "cnn_integer", "norm_mixed"]
)
def test_the_frameworks_own_files_predict_as_it_does(name, load, saved):
    content = shared(f"odts/{name}.odts").read_bytes()
    with np.load(shared(f"odts/{name}.npz")) as arrays:
        x, y = arrays["x"], arrays["y"]
    model = load(content, x.shape[1:])
    np.testing.assert_allclose(model.predict(x), y, rtol=1e-5, atol=1e-6)
    assert len(saved(model)) == len(content)
    for version in (2, 3):
        again = load(saved(model, version), x.shape[1:])
        assert [a.precision for a in again] == [layer.precision for layer in model]
        np.testing.assert_array_equal(again.predict(x), model.predict(x))


@pytest.mark.parametrize("version", [2, 3])
def test_a_file_gives_the_layers_that_it_describes(version, load):
    expected = pg.Sequential(
        L.Conv1d(2, 4, 4, 2, "same", groups=2),
        L.GroupNorm(2, 4, 1e-3),
        L.ReLU(),
        L.MaxPool1d(2, 1, 1, 2),
        L.ConvTranspose1d(4, 6, 3, 2, 0, 1, 2, bias=False),
        L.AvgPool1d(3, 2),
        L.AdaptiveAvgPool1d(3),
        L.LayerNorm((6, 3)),
        L.Dropout(0.1),
        L.Flatten(),
        L.Linear(18, 3),
        L.Softmax(),
        input_shape=(2, 15),
    )
    expected.load_state_dict(
        {
            "0.weight": codes(-4, 4, 4, 1, 4) / 4,
            "0.bias": (codes(0, 32, 4) - 40) / 8,
            "1.weight": codes(1, 4, 4),
            "1.bias": codes(-2, 2, 4),
            "4.weight": codes(-2, 3, 4, 3, 3),
            "7.weight": codes(1, 3, 6, 3),
            "7.bias": codes(-1, 2, 6, 3),
            "10.weight": codes(-99, 99, 3, 18) / 256,
            "10.bias": codes(-1, 2, 3),
        }
    )
    model, x = load(float_file(version), (2, 15)), samples(2, 15)
    np.testing.assert_allclose(model.predict(x), expected.predict(x), atol=1e-5)
    assert model[0].precision == pg.registry.Precision(
        weights="sym:3",
        bias="asym:5",
        grads="sym:8",
        bias_grads="asym:7",
        grad_rounding="half_away",
    )
    assert (model[8].p, model[7].eps) == (0.1, 1e-5)
    assert (model[1].weight.trainable, model[1].bias.trainable) == (version == 2, True)


def test_loading_and_saving_gives_the_same_bytes_in_either_version(load, saved):
    assert saved(load(float_file(3), (2, 15)), 3) == float_file(3)
    assert saved(load(float_file(3), (2, 15)), 2) == float_file(2)
    assert saved(load(integer_file(), (1, 3))) == integer_file()


def test_a_fresh_model_is_written_with_its_precision(saved):
    model = pg.Sequential(L.Linear(3, 2), input_shape=3).set_precision(
        weights="sym:2",
        bias="float32",
        grads="asym:4",
        wires="sym_int32:9",
        grad_wires="float32",
        weight_grad_arithmetic="sym_int32",
        rounding="stochastic",
        grad_rounding="half_away",
    )
    model.load_state_dict({"0.weight": [[2, 0, -2], [0, 2, 2]], "0.bias": [1, 2]})
    weight = param([[1, 0, -1], [0, 1, 1]], sym(2, 2.0, 1), asym(4))
    passes = tail((0, 1), (1, 1), (0, 1), (0, 1), wire=int32(9, rounding=1))
    assert saved(model) == file(linear(weight, param([1, 2], grad=asym(4)), passes))


def test_stored_gradients_are_written_back_as_zeros(load, saved):
    weight = tensor(np.ones((2, 3))) + tensor(codes(1, 9, 2, 3), asym(4, 0.5, 3))
    expected = file(linear(param(np.ones((2, 3)), grad=asym(4))))
    assert saved(load(file(linear(weight)), 3)) == expected


def test_a_transposed_tensor_keeps_its_codes(load):
    values = codes(-8, 8, 2, 3, 4)
    stored = values.transpose(1, 2, 0)
    weight = tensor(stored, sym(5), (1, 2, 0)) + tensor(stored, order=(1, 2, 0))
    model = load(file(record(2, window(4), u32(1), weight, b"\0", TAIL4)), (3, 4))
    np.testing.assert_array_equal(model[0].weight.value.numpy(), values)


def test_layers_that_convert_nothing_take_the_formats_that_reach_them(load):
    model = load(integer_file(), (1, 3))
    for layer in model[1:3]:
        assert layer.precision.wires == "sym_int32:8"
        assert layer.precision.grad_wires == "sym_int32:10"
    x = samples(1, 3)
    np.testing.assert_array_equal(model[:3].predict(x), model[:1].predict(x)[:, 0].clip(0))


def test_a_sym_int32_gradient_trains_as_sym_and_is_written_back(load, saved):
    with pytest.warns(UserWarning, match="layer 3 grads sym_int32:16 as sym:16"):
        model = load(integer_file(), (1, 3))
    assert (model[3].precision.grads, model[3].precision.bias_grads) == ("sym:16", "sym:16")
    pg.Trainer(model, pg.SGD(lr=0.1)).fit(samples(1, 3), [0, 1, 0, 1])
    content, zeros = saved(model.copy()), tensor(np.zeros((2, 3)), int32(16))
    assert content != integer_file()
    assert zeros in content
    assert tensor(np.zeros(2), int32(24, rounding=1)) in content
    assert tensor(np.zeros((2, 3)), asym(8)) in saved(model.set_precision(grads="asym:8"))


def test_a_checkpoint_keeps_what_the_file_said(load, saved, tmp_path):
    for content, shape in ((integer_file(), (1, 3)), (file(SOFTMAX), (2, 3))):
        load(content, shape).save(tmp_path / "model.safetensors")
        assert saved(pg.load(tmp_path / "model.safetensors")) == content


def test_other_files_load_without_a_warning(load):
    with warnings.catch_warnings(action="error"):
        assert len(load(float_file(), (2, 15))) == 12


@pytest.mark.parametrize("after", [(), (record(1, TAIL2), FLATTEN)])
def test_softmax_runs_over_the_whole_sample(after, load, saved):
    content, x = file(SOFTMAX, *after), samples(2, 3)
    model, powers = load(content, (2, 3)), np.exp(x.reshape(4, 6))
    np.testing.assert_allclose(model.predict(x), powers / powers.sum(1, keepdims=True), rtol=1e-5)
    assert saved(model) == content
    assert saved(model[:1]) == file(FLATTEN)


def test_a_file_that_breaks_the_firmwares_rules_still_comes_back_unchanged(load, saved):
    content = file(record(1, tail(*INTEGER, wire=int32())), record(8, tail()), record(8, tail()))
    assert saved(load(content, 3)) == content


def weighted(values, quant=FLOAT):
    return file(linear(param(values, quant)))


ONES = np.ones((2, 3))
FILTERS = param(np.ones((1, 1, 1))) + b"\0" + TAIL4
BAD_FILES = {
    "starts with b'ODTS'": b"PK\3\4" + bytes(8),
    **{f"version {n},": file(version=n) for n in (0, 1, 4, 9)},
    "layers is 4,294,967,295": b"ODTS" + u32(2, 2**32 - 1),
    "layer 1: its tag .* is 13": file(FLATTEN, record(13)),
    "2 trailing bytes": file(FLATTEN) + bytes(2),
    "rank is 1,000,000": file(record(0, u32(10**6))),
    "expected 6,400,000,000 bytes": file(record(0, u32(2, 40000, 40000, 0, 1), FLOAT)),
    "each axis once": file(record(0, u32(2, 2, 3, 1, 1))),
    "must have 2 axes": weighted(np.ones(3)),
    r"bias needs shape \(3,\)": weighted(np.ones((3, 3))),
    "the gradient has": file(linear(tensor(ONES) + tensor(ONES.T))),
    r"\(Linear\): its weight must be finite": weighted(ONES * np.nan),
    "weight must be finite": weighted(ONES * 99, sym(8, 3e38)),
    "scale must be finite": weighted(ONES, sym(8, np.inf)),
    "must be positive": weighted(ONES, sym(8, 0)),
    "codes from -8 to 7": weighted(ONES * 8, int32(4)),
    "sym:17": weighted(ONES, sym(17)),
    "no INT32 format": weighted(ONES, b"\0"),
    "wires=sym:8": file(record(8, tail(wire=sym(8)))),
    "rounding must be": file(record(1, tail((0, 2), (0, 0)))),
    "p must be": file(record(10, f32(np.nan), TAIL2)),
    "dilation=1": file(record(5, window(2, dilation=2), TAIL2)),
    "padding='same'": file(record(3, window(1, SAME), u32(1, 0), FILTERS)),
    "groups must be": file(record(2, window(1), u32(0), FILTERS)),
    "kernel_size is 1,000,000": file(record(4, window(10**6, SAME), TAIL2)),
    "size of its output": file(record(9, u32(2**16), TAIL2)),
    "Linear after it needs that shape": file(SOFTMAX, linear()),
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_a_bad_file_is_refused_with_the_reason(message, load):
    with pytest.raises(pg.FileFormatError, match=f"in.odts: .*{message}"):
        load(BAD_FILES[message], (300, 3))


def test_every_truncation_is_refused(load):
    content = integer_file()
    for length in range(len(content)):
        with pytest.raises(pg.FileFormatError, match="cut short"):
            load(content[:length], (1, 3))


def test_a_huge_file_is_refused_unread(tmp_path):
    with open(tmp_path / "huge.odts", "wb") as huge:
        huge.truncate(2**28 + 1)
    with pytest.raises(pg.FileFormatError, match="the file's size"):
        pg.odts.load(tmp_path / "huge.odts", 3)


def test_an_input_shape_that_does_not_fit_names_the_layer(load):
    with pytest.raises(pg.ShapeError, match=r"layer 0 \(Linear\): input_shape=\(4,\)") as caught:
        load(file(linear()), 4)
    assert isinstance(caught.value, pg.FileFormatError)


class ReLU(L.ReLU):
    ceiling = 1.0


def chain(*layers, shape=(2, 4), **precision):
    return pg.Sequential(*layers, input_shape=shape).set_precision(**precision)


def diverged():
    model = chain(L.Linear(4, 2))
    model[0].bias.value.data[0] = np.inf
    return model


UNWRITABLE = {
    r"layer 1 \(Tanh\)": lambda: chain(L.ReLU(), L.Tanh()),
    "Conv2d": lambda: chain(L.Conv2d(1, 1, 1), shape=(1, 2, 2)),
    "Residual": lambda: chain(L.Residual([L.ReLU()])),
    r"\(ReLU\): ODTS has no such layer": lambda: chain(ReLU()),
    "weights=sym:4/8": lambda: chain(L.Linear(4, 2), weights="sym:4/8"),
    "bias_grads=asym:4/8": lambda: chain(L.Linear(4, 2), bias_grads="asym:4/8"),
    "grad_wires=sym:8": lambda: chain(L.Linear(4, 2), grad_wires="sym:8"),
    "saved=sym:8": lambda: chain(L.Linear(4, 2), saved="sym:8"),
    "padding=1": lambda: chain(L.ConvTranspose1d(2, 2, 3, padding=1)),
    "Linear.*no bias": lambda: chain(L.Linear(4, 2, bias=False)),
    "LayerNorm.*no bias": lambda: chain(L.LayerNorm(4, bias=False)),
    "GroupNorm.*no weight": lambda: chain(L.GroupNorm(1, 2, affine=False)),
    "bias_grad_arithmetic": lambda: chain(L.LayerNorm(4), bias_grad_arithmetic="sym_int32"),
    "standardization": lambda: chain(L.ReLU()).standardize(0, 2),
    "Softmax.*whole sample": lambda: chain(L.Softmax()),
    "Flatten.*whole sample": lambda: chain(L.Flatten(2), shape=(2, 3, 4)),
    "Flatten.*converts nothing": lambda: chain(L.Flatten(), wires="sym_int32"),
    "ReLU.*arithmetic=sym_int32": lambda: chain(L.ReLU(), arithmetic="sym_int32"),
    "ReLU.*grad_wires": lambda: chain(L.Linear(4, 2), L.ReLU(), grad_wires="sym_int32"),
    "float32 to float32": lambda: chain(L.Quantization()),
    "bias must be finite": diverged,
}


@pytest.mark.parametrize("message", UNWRITABLE)
def test_what_a_file_cannot_hold_is_refused_before_it_is_touched(message, tmp_path):
    path, model = tmp_path / "old.odts", UNWRITABLE[message]()
    path.write_bytes(b"old")
    with pytest.raises((pg.CapabilityError, pg.NonFiniteError), match=message):
        pg.odts.save(model, path)
    assert [found.read_bytes() for found in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize("version", [1, 4, "2"])
def test_other_versions_are_not_written(version, saved):
    with pytest.raises(pg.CapabilityError, match=f"version {version!r}"):
        saved(chain(L.ReLU()), version)


def test_a_full_disk_leaves_the_old_file(saved, tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError(28, "No space left on device")

    old = saved(chain(L.ReLU()))
    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(OSError, match="No space"):
        saved(chain(L.Flatten()))
    assert [found.read_bytes() for found in tmp_path.iterdir()] == [old]


def damaged(content, rng):
    content = bytearray(content)
    for _ in range(rng.choice((1, 1, 2, 4))):
        at, word = rng.randrange(len(content)), u32(rng.choice((0, 1, 2**16, 2**31, 2**32 - 1)))
        length, piece = rng.choice(
            [
                (1, bytes([rng.randrange(6)])),
                (1, bytes([content[at] ^ 1 << rng.randrange(8)])),
                (1, rng.randbytes(1)),
                (4, word),
                (rng.randrange(3), rng.randbytes(rng.randrange(3))),
            ]
        )
        content[at : at + length] = piece
    return bytes(content)


@pytest.mark.parametrize(
    ("content", "shape"),
    [(float_file(2), (2, 15)), (float_file(3), (2, 15)), (integer_file(), (1, 3))],
    ids=["version 2", "version 3", "integer"],
)
@pytest.mark.slow
def test_fuzzing_ends_in_a_model_or_a_file_format_error(content, shape, load, saved):
    rng, models, rounds = random.Random(len(content)), 0, 200
    for _ in range(rounds):
        mutant = damaged(content, rng)
        try:
            model = load(mutant, shape)
        except pg.FileFormatError:
            continue
        models += 1
        assert len(saved(model, mutant[4])) == len(mutant)
        try:
            y = model.predict(samples(*shape)[:1])
        except pg.PackgradError:
            continue
        assert y.shape == (1, *model.output_shape)
    assert 0 < models < rounds
