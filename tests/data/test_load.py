import json
from pathlib import Path

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from packgrad.data.datasets.splitting import split
from support.needs import shared

SAMPLE = np.arange(24).reshape(2, 12) ** 2


@pytest.fixture(autouse=True)
def _empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, *rows):
    lines = (row if isinstance(row, str) else ",".join(map(str, row)) for row in rows)
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("\n".join(lines) + "\n")
    return name


def noted(data, text):
    return any(text in note for note in data.notes)


@pytest.mark.parametrize("divider", ["", "-,-"])
@pytest.mark.parametrize("loss", ["cross_entropy", "reconstruction"])
def test_no_window_crosses_the_gap_between_recordings(divider, loss):
    rows = ["a,b"]
    for number, length in enumerate([4, 3, 5, 4]):
        rows += [*([number, 9 - i] for i in range(length)), divider]
    data = pg.data.load(write("hop.csv", *rows), (2, 4), loss=loss)
    assert data.x[:, 0].tolist() == [[0] * 4, [2] * 4, [3] * 4]
    assert data.starts.tolist() == [0, 7, 12]
    assert noted(data, "dropped 1 of 4 recordings")


@pytest.mark.parametrize("shape", [(4, 2), (4, 2, 1), (1, 4, 2)])
def test_a_model_may_have_its_channels_last(shape):
    data = pg.data.load(write("hop.csv", "a,b", *SAMPLE.T), shape, stride=3)
    windows = [SAMPLE.T[start : start + 4].reshape(shape) for start in (0, 3, 6)]
    np.testing.assert_array_equal(data.x, windows)
    assert noted(data, "4 rows, channels last")


def test_a_short_file_is_dropped_unless_its_class_would_go():
    for name, rows in {"hop.1": 4, "hop.2": 3, "sit.1": 4}.items():
        write(f"{name}.csv", "a,b", *[[5, 2]] * rows)
    data = pg.data.load(".", (2, 4))
    assert len(data) == 2 and noted(data, "hop.2.csv: dropped")
    with pytest.raises(pg.ShapeError, match=r"hop\.2\.csv: a window takes 4 rows"):
        pg.data.load(["hop.2.csv", "sit.1.csv"], (2, 4))


def test_notes_about_many_files_are_summed_up():
    for number in range(9):
        write(f"hop.{number}.csv", "a,b", *[[5, 2]] * (5 + number % 2))
    assert pg.data.load("*.csv", (2, 4)).notes == [
        "hop.0.csv: 1 of 5 rows fill no whole window",
        "likewise in 8 more files",
    ]


@pytest.mark.parametrize(
    "name", ["a{c}_{t}", "a{c}{t}", "{t}_a{c}", "a{c}[{t}]", "ch{n}_t{t}", "t{t}.ch{n}", "a{c}"]
)
@pytest.mark.parametrize("interleaved", [True, False])
def test_rows_follow_their_header(name, interleaved):
    cells = sorted(np.ndindex(2, 12), key=lambda cell: cell[::-1] if interleaved else cell)
    header = [name.format(c="xy"[c], n=c, t=t) for c, t in cells]
    row = [SAMPLE[cell] for cell in cells]
    files = write("hop.1.csv", row, row), write("hop.2.csv", header, row, row)
    assert pg.data.load(files, (2, 12)).x.tolist() == [SAMPLE.tolist()] * 4
    assert pg.data.load(files[1], (12, 2)).x[0].tolist() == SAMPLE.T.tolist()


def test_columns_in_alphabetical_order_are_put_in_the_order_of_time():
    named = sorted((f"{'xy'[c]}_{t}", value) for (c, t), value in np.ndenumerate(SAMPLE))
    data = pg.data.load(write("hop.csv", *zip(*named, strict=True)), (2, 12))
    assert data.x[0].tolist() == SAMPLE.tolist()


@pytest.mark.parametrize("header", [[], [[f"f{i}" for i in range(24)]]])
def test_without_a_telling_header_the_other_order_is_offered(header):
    path = write("hop.csv", *header, *[SAMPLE.T.ravel()] * 2)
    assert noted(pg.data.load(path, (2, 12)), "pass interleaved=True")
    data = pg.data.load(path, (2, 12), interleaved=True)
    assert data.x[0].tolist() == SAMPLE.tolist() and not data.notes
    assert np.array_equal(pg.data.load(path, (2, 12), like=data).x, data.x)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("a,t,b", "{a},{i},{b}"),
        ("a,b,ms", "{a},{b},{half}"),
        ("Date,Time,a,b", "2025-03-04,10:00:{i:02},{a},{b}"),
        ("when,a,b", "04.03.2025 10:00:{i:02},{a},{b}"),
        (None, "03/04/2025,10:00:{i:02}.5,{a},{b}"),
        ("a,b,Remarks", "{a},{b},{word}"),
        ("device,a,b", "left,{a},{b}"),
    ],
)
def test_columns_that_are_no_channels_are_left_out_and_told(header, row):
    cells = enumerate(SAMPLE.T[::-1])
    rows = [row.format(i=i, half=i // 2, a=a, b=b, word="ok"[i % 2]) for i, (a, b) in cells]
    data = pg.data.load(write("hop.csv", *[header] * bool(header), *rows), (2, 12))
    assert data.x[0].tolist() == SAMPLE[:, ::-1].tolist()
    assert noted(data, "left out as")


def test_a_rising_channel_stays_if_the_model_takes_it():
    path = write("hop.csv", "a,t", *SAMPLE.T)
    assert pg.data.load(path, (2, 12)).x[0].tolist() == SAMPLE.tolist()


def test_text_that_may_be_labels_is_never_dropped_unasked():
    path = write("ann.csv", "a,b,doing", *([5, i, "hop" if i < 4 else "sit"] for i in range(8)))
    with pytest.raises(pg.PackgradError, match=r"label='doing'.*ignore='doing'"):
        pg.data.load(path, (2, 4))
    assert pg.data.load(path, (2, 4), label="doing").labels.tolist() == ["hop", "sit"]
    assert pg.data.load(path, (2, 4), ignore="doing").labels.tolist() == ["ann", "ann"]
    assert pg.data.load(path, (2, 4), labelled=False).y is None


def test_a_label_is_the_same_however_its_accent_is_stored():
    path = write("log.csv", "a,b,doing", [5, 1, "caf\u00e9"], [5, 0, "cafe\u0301"])
    assert pg.data.load(path, (2, 2), label="doing").labels.tolist() == ["caf\u00e9"]


def test_targets_take_the_form_that_the_loss_needs():
    path = write("oven.csv", "a,b,heat", *([5, -i, 0.5 * i] for i in range(8)))
    assert pg.data.load(path, (2, 4), loss="mse", label="heat").y.tolist() == [[1.5], [3.5]]


def test_a_models_classes_keep_their_order():
    model = pg.Sequential(L.Linear(2, 3), input_shape=2)
    model.classes = ["sit", "run", "hop"]
    data = pg.data.load([write(f"{name}.csv", "a,b", [1, 2]) for name in ("hop", "sit")], model)
    assert data.y.tolist() == [2, 0]
    assert data[data.labels == "sit"].y.tolist() == [0]


@pytest.mark.parametrize("labelled_rows", [False, True])
@pytest.mark.parametrize("count", [3, 7, 10])
def test_validation_holds_out_whole_files(count, labelled_rows):
    for number in range(count):
        rows = {name: [[5, -i, name] for i in range(8 + number % 2)] for name in ("hop", "sit")}
        if labelled_rows:
            write(f"{number}.csv", "a,b,doing", *rows["hop"], *rows["sit"])
        else:
            for name, own in rows.items():
                write(f"{name}/{number}.csv", "a,b", *(row[:2] for row in own))
    data = pg.data.load(".", (2, 2), label="doing" if labelled_rows else None)
    training, validation, source = split(data, 0.2, by_class=True)
    assert {*training.files}.isdisjoint(validation.files) and "whole file" in source
    assert {*training.labels} == {*validation.labels} == {"hop", "sit"}
    assert len(validation) == 8 * round(count / 5) == len(data) - len(training)


def test_every_log_of_the_reference_data():
    logs = shared("logs")
    for name, right in json.loads((logs / "expected.json").read_text()).items():
        if name.endswith(".wav"):
            pytest.importorskip("soundfile")
        rows, *rest = right["shape"]
        shape = rest if len(rest) == 2 else (rest[0], right.get("segments", [2])[0])
        shape = (1, rows) if name.endswith(".wav") else shape
        data = pg.data.load(logs / name, shape, **right.get("options", {}))
        first = data.x[0, 0] if len(rest) == 2 and "blank" not in name else data.x[0, :, 0]
        assert first == pytest.approx(right["first_row"]), name
        assert data.x.size == np.prod(right["shape"]), name
        assert not right["labels"] or {*data.labels} == {*right["labels"]}, name


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize("row", ["Accel: {}.5,1,2", "Accel:{},1,2"])
def test_a_reading_behind_a_word_is_not_left_out_as_text(row, labelled):
    path = write("hop.csv", *map(row.format, range(8)))
    with pytest.raises(pg.FileFormatError, match="leave only a decimal number"):
        pg.data.load(path, (2, 4), labelled=labelled)


def test_skipping_that_leaves_no_window_offers_filling():
    path = write("hop.csv", "a,b", *([5, "NaN" if i % 3 else 7] for i in range(8)))
    with pytest.raises(pg.ShapeError, match="bad_rows='fill'"):
        pg.data.load(path, (2, 4), bad_rows="skip")
    assert pg.data.load(path, (2, 4), bad_rows="fill").x.tolist() == [[[5] * 4, [7] * 4]] * 2


def test_an_archives_test_cases_are_not_trained_on():
    for part, case in (("TRAIN", "1,2:up"), ("TEST", "3,4:up")):
        write(f"Lift/Lift_{part}.ts", "@classLabel true up", "@data", case)
    assert pg.data.load("Lift", (1, 2)).x.tolist() == [[[1, 2]]]
    assert pg.data.load("Lift", (1, 2), split="test").x.tolist() == [[[3, 4]]]


def test_recordings_at_different_rates_are_refused():
    for name, ms in (("hop", 10), ("sit", 10.1), ("jog", 16)):
        payload = {"interval_ms": ms, "sensors": [{"name": "a"}], "values": [5, 2]}
        write(f"{name}.json", json.dumps({"payload": payload}))
    first = pg.data.load(["hop.json", "sit.json"], (1, 2))
    with pytest.raises(pg.FileFormatError, match=r"62.5 Hz, but hop.json has 100 Hz"):
        pg.data.load(["hop.json", "jog.json"], (1, 2))
    with pytest.raises(pg.FileFormatError, match=r"62.5 Hz, but the model has 100 Hz"):
        pg.data.load("jog.json", (1, 2), like=first)


def test_missing_values_in_an_ignored_channel_do_no_harm():
    path = write("lift.ts", "@classLabel true up", "@data", "1,2:?,4:up")
    assert pg.data.load(path, (1, 2), ignore=1).x.tolist() == [[[1, 2]]]


def test_evident_labels_are_found_beside_another_column_of_text():
    path = write("log.csv", "a,b,device,label", *([5, -i, "left", i // 2] for i in range(4)))
    assert pg.data.load(path, (2, 2), loss="reconstruction").labels.tolist() == [("0",), ("1",)]


@pytest.mark.parametrize(
    ("row", "values"),
    [("330 337 378", [330, 337, 378]), ("330,337,378", [330, 337, 378]), ("1,5", [1, 5])],
)
def test_the_model_tells_several_numbers_from_one(row, values):
    path = write("tilt.txt", *[row] * 4)
    assert pg.data.load(path, (len(values), 4)).x[0, :, 0].tolist() == values
    with pytest.raises(pg.FileFormatError, match="one number"):
        pg.data.load(path, (1, 4))


def touches(header, numbers=(0, 1, 2)):
    names = ["tap", "swipe", "hold"]
    rows = [[-i / 7, i / 3, numbers[i % 3], names[i % 3]] for i in range(12)]
    return write("touches.csv", *[header] * bool(header), *rows)


@pytest.mark.parametrize(
    ("header", "numbers", "column"),
    [
        ("a,b,label,name", (0, 1, 2), "label"),
        ("a,b,nameID,name", (7, 24, 12), "nameID"),
        ("a,b,y,name", (3, 1, 2), "y"),
        ("", (0, 1, 2), "2"),
    ],
)
def test_a_second_column_of_the_labels_is_no_input(header, numbers, column):
    path = touches(header, numbers)
    data = pg.data.load(path, 2, label=-1)
    np.testing.assert_allclose(data.x, np.arange(12)[:, None] / [-7, 3], rtol=1e-6)
    assert noted(data, f"only numbers the classes: {column!r}")
    assert np.array_equal(pg.data.load(path, 2, like=data, labelled=False).x, data.x)
    with pytest.raises(pg.ShapeError, match=f"{column!r} only numbers the classes"):
        pg.data.load(path, 3, label=-1)
    kept = pg.data.load(path, 3, label=-1, keep=column)
    assert kept.x[:3, 2].tolist() == list(numbers)
    assert np.array_equal(pg.data.load(path, 3, like=kept).x, kept.x)


@pytest.mark.parametrize("numbers", [(0, 1, 1), (20, 21, 22)])
def test_an_input_may_go_with_the_classes(numbers):
    assert pg.data.load(touches("a,b,c,name", numbers), 3, label="name").x.shape == (12, 3)


def test_class_numbers_are_no_input_where_a_file_has_one_class():
    for number, name in enumerate(("hop", "sit")):
        write(f"{name}.csv", "a,b,class", *([5, -i, number] for i in range(4)))
    assert pg.data.load(".", (2, 4)).x[:, 0].tolist() == [[5] * 4] * 2


@pytest.mark.parametrize("shape", [(3, 8), (1, 8), 3])
@pytest.mark.parametrize("options", [{}, {"labelled": False}, {"ignore": ["sensor", "quantity"]}])
def test_a_log_with_a_row_for_each_quantity_is_refused(shape, options):
    rows = ["env,heat,20.5", "env,pressure,99768.3", "light,lux,305.8"] * 8
    with pytest.raises(pg.FileFormatError, match="'heat', 'pressure', 'lux' take turns"):
        pg.data.load(write("room.csv", "sensor,quantity,value", *rows), shape, **options)


def test_words_that_change_in_no_order_can_be_ignored():
    states = np.random.default_rng(1).choice(["acc", "gyro", "mag"], 40)
    path = write("hop.csv", "x,y,state", *([5, -i, state] for i, state in enumerate(states)))
    with pytest.raises(pg.FileFormatError, match=r"row for each quantity.*ignore='state'"):
        pg.data.load(path, (2, 4))
    assert len(pg.data.load(path, (2, 4), ignore="state")) == 10


@pytest.mark.parametrize("time_axis", [1, 2])
@pytest.mark.parametrize("stride", [2, 8, 16])
def test_ready_made_windows_never_share_readings_with_validation(stride, time_axis):
    rng = np.random.default_rng(0)
    x = pg.data.windows(rng.normal(size=(16 + 49 * stride, 2)), 16, stride).swapaxes(2, time_axis)

    def parts(x):
        np.save("hop.npy", x)
        return split(pg.data.load("hop.npy", x.shape[1:]), 0.2, by_class=True)

    training, validation, _ = parts(x)
    assert len(training) == 41 - 16 // stride and not np.isin(training.x, validation.x).any()
    if stride == 16:
        assert len(parts(rng.permutation(x)).training) == 40
    else:
        with pytest.raises(pg.PackgradError, match="overlap and are not in order"):
            parts(rng.permutation(x))
