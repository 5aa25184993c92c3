import gzip
import io
import json
import pickle
import wave
import zipfile

import numpy as np
import pytest

import packgrad as pg
from support.needs import shared

CODES = np.array([[0, 1], [-32768, 32767], [2253, -7], [512, -256]] * 50, np.int16)
TS = "# Made up\n@problemName Toy\n@timeStamps false\n@classLabel true Sit run\n@data\n"


@pytest.fixture
def soundfile():
    return pytest.importorskip("soundfile")


def wav(codes):
    content = io.BytesIO()
    with wave.open(content, "wb") as file:
        file.setparams((codes.shape[1], 2, 8000, 0, "NONE", ""))
        file.writeframes(codes.astype("<i2").tobytes())
    return content.getvalue()


def encoded(soundfile, format, subtype):
    content = io.BytesIO()
    codes = CODES / 32768 if subtype == "FLOAT" else CODES
    soundfile.write(content, codes, 16000, subtype, format=format)
    return content.getvalue()


def test_sound_comes_as_its_codes(read, soundfile):
    table = read(wav(CODES), name="é.WAV")
    np.testing.assert_array_equal(table.values, CODES.astype(np.float32), strict=True)
    assert (table.sample_rate, table.is_sound, table.starts) == (8000, True, [0])
    np.testing.assert_array_equal(read(wav(CODES), ignore=0).values, CODES[:, 1:])


@pytest.mark.parametrize(
    "kind", ["WAV PCM_24", "WAV FLOAT", "WAVEX PCM_32", "RF64 PCM_16", "FLAC PCM_16", "FLAC PCM_24"]
)
def test_every_sample_type_has_one_scale_and_is_refused_if_cut(read, soundfile, kind):
    content = encoded(soundfile, *kind.split())
    np.testing.assert_array_equal(read(content).values, CODES)
    for size in (20, len(content) // 2, len(content) - 4):
        with pytest.raises(pg.FileFormatError):
            read(content[:size])


def test_a_cut_wav_is_refused_behind_any_number_of_chunks(read, soundfile):
    content = wav(CODES)
    content = content[:36] + b"note\3\0\0\0abc\0" * 100 + content[36:]
    np.testing.assert_array_equal(read(content).values, CODES)
    with pytest.raises(pg.FileFormatError, match="cut off after 190 frames"):
        read(content[:-40])


def test_a_wav_without_sound_is_refused(read, soundfile):
    for content in (b"", wav(CODES[:0]), b"Not found\n"):
        with pytest.raises(pg.FileFormatError, match="sound"):
            read(content, name="yes.wav")


def test_a_wav_written_to_a_pipe_is_read_to_its_end(read, soundfile):
    content = bytearray(wav(CODES))
    content[4:8] = content[40:44] = b"\xff" * 4
    np.testing.assert_array_equal(read(bytes(content)).values, CODES)


def test_a_reference_wav_agrees_with_the_standard_library(soundfile):
    path = shared("logs/yes.1.wav")
    with wave.open(str(path)) as file:
        codes = np.frombuffer(file.readframes(file.getnframes()), "<i2")
    np.testing.assert_array_equal(pg.data.read_table(path).values, codes[:, None])


def acquisition(values, names="xy", units="g", interval=16):
    sensors = [{"name": name, "units": units} for name in names]
    return json.dumps({"payload": {"interval_ms": interval, "sensors": sensors, "values": values}})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_edge_impulse_gives_names_and_rate(read, encoding):
    content = acquisition([[1.5, 2], [3, -4]]).encode(encoding)
    table = read(content, name="idle.json")
    assert (table.values.tolist(), table.columns) == ([[1.5, 2], [3, -4]], ["x", "y"])
    assert (table.sample_rate, table.is_sound) == (62.5, False)
    assert read(content, name="idle.json", ignore="X").values.tolist() == [[2], [-4]]


def test_edge_impulse_may_hold_sound(read):
    table = read(acquisition([5, -7], ["audio"], "wav", 0.0625))
    assert (table.values.tolist(), table.sample_rate, table.is_sound) == ([[5], [-7]], 16000, True)


@pytest.mark.parametrize("bad", [[None, None], [3], ["3", True], 3])
def test_edge_impulse_rows_are_mended_on_request(read, bad):
    content = acquisition([[1, 2], bad, [5, 6]])
    with pytest.raises(pg.FileFormatError, match="row 2"):
        read(content)
    assert read(content, bad_rows="fill").values.tolist() == [[1, 2], [1, 2], [5, 6]]
    assert read(content, bad_rows="skip").starts == [0, 1]


@pytest.mark.parametrize(
    "content",
    ["[1, 2]", '{"x": 1}', "", acquisition([]), acquisition([[1, 2]], interval=0), '{"payload": {'],
)
def test_other_json_is_refused(read, content):
    with pytest.raises(pg.FileFormatError, match=r"JSON|values"):
        read(content, name="log.json")


def test_a_ts_file_gives_cases(read):
    table = read(TS + "1,2,3:4,5,6:Sit\n\n7,8,9:0,1.5,2e1:run")
    assert table.values.tolist() == [[[1, 2, 3], [4, 5, 6]], [[7, 8, 9], [0, 1.5, 20]]]
    assert table.labels.tolist() == ["Sit", "run"]
    assert read("@targetLabel true\n@data\n1,2:0.5\n", name="a.ts").labels.tolist() == [0.5]
    table = read("@classLabel false\n@data\n1,2:3,4\n", name="a.ts", ignore=0)
    assert (table.values.tolist(), table.labels) == ([[[3, 4]]], None)


def test_missing_values_in_a_ts_file_are_mended_on_request(read):
    content = TS + "?,2,NaN:4,?,6:Sit\n7,8,9:0,1,2:run\n"
    assert read(content, bad_rows="fill").values[0].tolist() == [[2, 2, 2], [4, 4, 6]]
    table = read(content, bad_rows="skip")
    assert (table.labels.tolist(), len(table.values)) == (["run"], 1)
    assert table.notes == ["skipped 1 case with missing values"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (TS + "1,2:run\n1,2,3:run\n", "line 7.*unequal length"),
        (TS + "1,2:3:run\n", "unequal length"),
        (TS + "1,?:run\n", "missing values"),
        (TS + "1,x:run\n", "'x'"),
        (TS + "1,2:run\n1,2:ru", "line 7.*'ru'"),
        (TS.replace("false", "true") + "(0,1),(1,2):run\n", "timestamps"),
        (TS, "found none"),
        ("@problemName Toy\n1,2:run\n", "@data"),
    ],
)
def test_a_ts_file_is_refused_by_cause(read, content, cause):
    with pytest.raises(pg.FileFormatError, match=cause):
        read(content, name="toy.ts")


@pytest.mark.parametrize("content", [TS + "1,2:run\n", acquisition([[1, 2]])])
def test_a_label_option_is_not_silently_passed_over(read, content):
    with pytest.raises(pg.FileFormatError, match="leave out label="):
        read(content, 0)


def zipped(member):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(member, "1,2")
    return content.getvalue()


@pytest.mark.parametrize(
    ("content", "name", "format"),
    [
        (zipped("xl/workbook.xml"), "log.csv", "Excel"),
        (zipped("log.csv"), "log.csv", "ZIP"),
        (zipped("x.npy"), "log", "NumPy"),
        (gzip.compress(b"1,2\n"), "log.csv", "gzip"),
        (pickle.dumps([1, 2]), "log.dat", "pickle"),
        ("% Iris\n@RELATION iris\n@data\n1,2,3\n", "log.txt", "ARFF"),
        (b"\x89HDF\r\n\x1a\n", "log.mat", "HDF5"),
        (b"\0\1", "log.PARQUET", "Parquet"),
        (b"\0\1", "log.cbor", "CBOR"),
        (b"ID3\4\0", "yes.wav", "MP3"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_formats_are_named(read, content, name, format):
    with pytest.raises(pg.FileFormatError, match=f"the {format} format is not read"):
        read(content, name=name)


@pytest.mark.parametrize("name", ["log.xls", "log.mat", "log.ts", "log.json"])
def test_a_table_is_read_whatever_its_name(read, name):
    assert read("x\ty\n1.5\t2\n", name=name).values.tolist() == [[1.5, 2]]


def test_a_wav_in_which_one_cannot_seek_is_read(soundfile, tmp_path):
    soundfile.write(tmp_path / "yes.wav", np.sin(np.arange(640) / 9) / 2, 8000, "GSM610")
    expected, _ = soundfile.read(tmp_path / "yes.wav", frames=640, dtype="int16")
    np.testing.assert_array_equal(
        pg.data.read_table(tmp_path / "yes.wav").values[:640, 0], expected
    )


def test_codes_saved_as_float_sound_are_refused(soundfile, tmp_path):
    soundfile.write(tmp_path / "yes.wav", [0.0, -3], 8000, "FLOAT")
    assert pg.data.read_table(tmp_path / "yes.wav").values.min() == -3 * 32768
    soundfile.write(tmp_path / "yes.wav", [0.0, -12000], 8000, "FLOAT")
    with pytest.raises(pg.FileFormatError, match="12,000 times full scale"):
        pg.data.read_table(tmp_path / "yes.wav")
