"""A dump of a device's log of lessons is labelled data."""

import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import packgrad as pg
from packgrad import layers as L
from packgrad.core.errors import FileFormatError, ShapeError
from packgrad.data.lessons import read_log

# Three firmwares wrote this: two int16 lessons and one that is struck out, a torn one, one of
# floats, and one of codes.
LOG = Path(__file__).with_name("version1.lessons")
DUMP = LOG.read_bytes()
COUNTING = np.arange(10).reshape(2, 5)
EXACT = [COUNTING - 10, COUNTING + 10, COUNTING / 4]


def model(shape=(2, 5), axis=0, rate=None):
    net = pg.Sequential(L.Flatten(), L.Linear(np.prod(shape), 3), input_shape=shape)
    net.classes, net.channel_axis = ["spare 1", "grüßen", "walk"], axis
    net.facts = net.facts.replace(sample_rate=rate)
    return net


def test_a_log_gives_the_lessons_that_stand():
    data = pg.data.load(LOG, model())
    assert_array_equal(data.x[:3], EXACT)
    assert_allclose(data.x[3], 40, atol=0.6)
    assert data.y.tolist() == [2, 0, 1, 2]
    assert [note.rpartition("as ")[2] for note in data.notes] == ["struck out", "torn"]
    assert data.conventions.sample_rate == 50


def test_the_summary_counts_all_that_a_log_holds():
    summary = read_log(str(LOG)).summary
    assert summary.classes == {"walk": 2, "spare 1": 1, "grüßen": 1}
    assert summary[1:] == (1, 1, 2 * 32 + 6 * 96 + 32, 352)


def test_lessons_come_in_the_layout_of_the_model():
    data = pg.data.load(LOG, model((5, 1, 2), axis=2))
    assert_array_equal(data.x[:3, :, 0], np.swapaxes(EXACT, 1, 2))


def test_lessons_of_another_window_or_rate_are_left_out():
    data = pg.data.load(LOG, model(rate=100))
    assert_array_equal(data.x, EXACT[2:])  # its firmware knew no rate
    assert "3 lessons, as of another shape or sample rate" in data.notes[-1]
    with pytest.raises(ShapeError, match=r"takes \[5, 2\], but .* is \[2, 5\] at 50 Hz"):
        pg.data.load(LOG, model((5, 2)))


@pytest.mark.parametrize("name", ["flash.bin", "dump.csv", "dump.npy"])
def test_a_log_is_found_by_its_first_bytes_in_a_longer_dump(name, tmp_path):
    (tmp_path / name).write_bytes(DUMP + b"PGST" * 300)
    assert len(pg.data.load(tmp_path / name, (2, 5))) == 4


def test_a_folder_stands_for_its_logs(tmp_path):
    for name in ("ann.lessons", "bob.lessons"):
        shutil.copy(LOG, tmp_path / name)
    assert pg.data.load(tmp_path, model()).y.tolist() == [2, 0, 1, 2] * 2


def with_version(version):
    start = DUMP[:4] + bytes([version]) + DUMP[5:12]
    return start + zlib.crc32(start).to_bytes(4, "little") + DUMP[16:]


@pytest.mark.parametrize(
    ("dump", "cause"),
    [
        (DUMP[:700], "dump the whole slot"),
        (DUMP[:9], "expected a log"),
        (DUMP[:6] + b"\0" + DUMP[7:], "damaged"),
        (DUMP[:100] + b"\r" + DUMP[100:], "bytes were added"),
        (with_version(2), "version 2; upgrade"),
        (DUMP[:-40] + b"\xff" * 40, "no lesson stands"),
    ],
    ids=["cut", "stub", "damaged", "shifted", "newer", "half erased"],
)
def test_a_bad_dump_is_refused_by_its_cause(dump, cause, tmp_path):
    (tmp_path / "dump").write_bytes(dump)
    with pytest.raises(FileFormatError, match=cause):
        pg.data.load(tmp_path / "dump", model())
