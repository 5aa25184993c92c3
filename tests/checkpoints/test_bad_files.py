"""A damaged or demanding file ends in a FileFormatError, and costs little."""

import random
import tracemalloc

import numpy as np
import pytest
import safetensors.numpy

import packgrad as pg
from packgrad import layers as L
from support.checkpoint_files import put_together, take_apart, varied_trainer
from support.trainers import labelled

ODD_VALUES = [
    *(None, True, -1, 0, 1, 2, 3, 2**20, 2**31 - 1, 2**64, 0.5, 1e300, "", "same", "sym:2"),
    *("ReLU", "os.system", [], [1], [[]], {}, {"float": "nan"}, {"tuple": [2, 2]}, {"SGD": {}}),
    {"numpy": ["|O", None, "00" * 8]},
]


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    path = tmp_path_factory.mktemp("good") / "trainer"
    trainer = varied_trainer()
    trainer.fit(*labelled())
    trainer.save(path)
    return path.read_bytes()


@pytest.fixture
def load(tmp_path):
    def load(content, reader=pg.Trainer.load):
        (tmp_path / "bad").unlink(missing_ok=True)
        (tmp_path / "bad").write_bytes(content)
        return reader(tmp_path / "bad")

    return load


def recipe(name, *args, **kwargs):
    return {"layer": {"name": name, "from": "somewhere", "args": args, "kwargs": kwargs}}


def nested(depth):
    return recipe("Residual", [nested(depth - 1)]) if depth else recipe("ReLU")


def test_the_checksum_is_as_documented(good, load):
    assert load(put_together(*take_apart(good))).epoch == 1


def test_a_truncated_or_extended_file_is_refused(good, load):
    lengths = [*range(16), *range(16, len(good), 41), len(good) - 1]
    for content in [*(good[:length] for length in lengths), good + b"\0"]:
        with pytest.raises(pg.FileFormatError, match=r"bad: .*(truncated|damaged)"):
            load(content, pg.load)


def test_any_altered_byte_is_refused(tmp_path, load):
    pg.Sequential(L.Linear(2, 2), input_shape=2).save(tmp_path / "m")
    content = (tmp_path / "m").read_bytes()
    for index, byte in enumerate(content):
        # A tab in place of a space leaves the meaning of the header as it was.
        other = 9 if byte == 32 else byte ^ 1 << index % 8
        with pytest.raises(pg.FileFormatError):
            load(content[:index] + bytes([other]) + content[index + 1 :], pg.load)


def test_a_newer_version_is_refused_by_number(good, load):
    with pytest.raises(pg.FileFormatError, match=r"version 7, .* versions 1 to 3; upgrade"):
        load(good.replace(b'version\\":3', b'version\\":7'))


def test_other_files_are_told_apart(load, tmp_path):
    with pytest.raises(pg.FileFormatError, match="no packgrad metadata"):
        load(safetensors.numpy.save({"0.weight": np.zeros(3)}))
    with pytest.raises(FileNotFoundError):
        pg.load(tmp_path / "absent")


@pytest.mark.parametrize(
    ("part", "changes", "message"),
    [
        ("model", {"layers": [recipe("ReLU")] * 1001}, "1,001 layers"),
        ("model", {"layers": [nested(16)]}, "17 levels of layers"),
        ("model", {"layers": [nested(40)]}, "levels of JSON"),
        ("model", {"layers": [recipe("os.system", "true")]}, "'os.system', which is not installed"),
        ("model", {"layers": [recipe("Conv1d", 2, 2**28, 3)], "input_shape": [2, 3]}, "activ"),
        ("model", {"layers": [recipe("Linear", 2**15, 2**15)], "input_shape": [2**15]}, "0.weight"),
        ("model", {"layers": [recipe("Conv1d", 2, 4, 3, padding=2**27)]}, "activations"),
        (
            "model",
            {"layers": [recipe("Residual", [recipe("AdaptiveAvgPool1d", n) for n in (2**29, 12)])]},
            "activations",
        ),
        ("model", {"input_shape": [2, 2**29]}, "activations"),
        ("model", {"frozen": ["9.weight"]}, "no such parameter"),
        ("model", {"standardized": False}, "belongs to nothing"),
        ("trainer", {"micro_batch": 2**31 - 1}, "bytes in the arena"),
        ("trainer", {"steps": -1}, "steps must be"),
        ("trainer", {"first_steps": {}}, "first step of 0.weight"),
    ],
)
@pytest.mark.slow
def test_demands_are_refused_before_memory_is_spent(good, load, part, changes, message):
    header, document, data = take_apart(good)
    document[part] |= changes | ({"precisions": {}, "frozen": []} if "layers" in changes else {})
    content = put_together(header, document, data)
    tracemalloc.start()
    try:
        with pytest.raises(pg.FileFormatError, match=message):
            load(content)
        assert tracemalloc.get_traced_memory()[1] < 2**23
    finally:
        tracemalloc.stop()


def test_a_huge_or_bottomless_header_is_refused(good, load):
    header, _, data = take_apart(good)
    for text, message in ((" " * 2**22, "bytes in the header"), ("[" * 10**5, "levels of JSON")):
        with pytest.raises(pg.FileFormatError, match=message):
            load(put_together(header, text, data))


def places(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


@pytest.mark.slow
def test_fuzzing_behind_the_checksum_gives_a_trainer_or_a_file_format_error(good, load):
    rng, loaded, rounds = random.Random(0), 0, 200
    for _ in range(rounds):
        header, document, data = take_apart(good)
        tensors = {name: entry for name, entry in header.items() if name != "checksum"}
        node, key = rng.choice(list(places(rng.choice([document] * 4 + [tensors]))))
        if (roll := rng.random()) < 0.7:
            node[key] = rng.choice(ODD_VALUES)
        elif roll < 0.85:
            del node[key]
        else:
            data[rng.randrange(len(data))] = rng.choice([0, 127, 128, 255])
        try:
            content = put_together(tensors | {"checksum": header["checksum"]}, document, data)
            model = load(content).model
        except pg.FileFormatError:
            continue
        loaded += 1
        assert model.predict(np.zeros((1, *model.input_shape))).shape == (1, 3)
    assert 0 < loaded < rounds / 2
