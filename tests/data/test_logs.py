"""Serial captures and loggers' files: their decorations, dividers, cut ends and bad rows."""

import ast
import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import packgrad as pg
from support.needs import shared

VALUES = (np.random.default_rng(0).normal(size=(60, 3)) * 4).round(2)
LINES = [",".join(f"{value:.2f}" for value in row) for row in VALUES]
NAMES = ["aX", "aY", "aZ"]


def text(lines):
    return "\n".join(lines) + "\n"


@given(
    gap=st.sampled_from([",", ", ", ";", "\t", " ", "   ", " \t"]),
    naming=st.sampled_from(["", "header", "units", "{}:", "{}: ", "{} = "]),
    prefix=st.sampled_from(["", "14:03:07.110 -> ", "14:03:07.110 > ", "[2025-03-04 14:03:07] "]),
    suffix=st.sampled_from(["", ";", " "]),
    date=st.sampled_from([None, "2025-03-04T10:00:00Z", "10:00:01.5", "4.3.2025"]),
    divider=st.sampled_from([None, "", "-----"]),
    newline=st.sampled_from(["\n", "\r\n", "\r", "\r\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    options=st.sampled_from([{}, {"cut_ends": True}, {"bad_rows": "skip"}, {"bad_rows": "fill"}]),
)
def test_the_forms_combine(
    read, gap, naming, prefix, suffix, date, divider, newline, encoding, options
):
    tops = {"header": [["when", *NAMES]], "units": [["when", *NAMES], ["-", "m/s²", "g", "[mg]"]]}
    lines = [gap.join(row[not date :]) + suffix for row in tops.get(naming, [])]
    for index, row in enumerate(VALUES[:20]):
        names = [naming.format(name) if "{" in naming else "" for name in NAMES]
        cells = [f"{name}{value:.2f}" for name, value in zip(names, row, strict=True)]
        lines.append(gap.join([date] * bool(date) + cells) + suffix)
        lines += [divider] * (divider is not None and index % 5 == 4)
    table = read("".join(prefix + line + newline for line in lines).encode(encoding), **options)
    np.testing.assert_array_equal(table.values, VALUES[:20])
    assert table.columns == (NAMES if naming else None)
    assert table.starts == ([0] if divider is None else [0, 5, 10, 15])
    assert not re.search("cut|bad", " ".join(table.notes))


@pytest.mark.parametrize(
    ("content", "options", "values", "labels"),
    [
        ("7,walk,1.5,2;\n7,sit,3,4,;\n", {"label": 1, "ignore": 0}, [[1.5, 2], [3, 4]], "walk sit"),
        ("1.5,walk;\n3,sit;\n", {"label": 1}, [[1.5], [3]], "walk sit"),
        ("  1.5   2 walk\n-3.25  4 sit\n", {"label": -1}, [[1.5, 2], [-3.25, 4]], "walk sit"),
        ("1,5 2,5\n3,5 -4,5\n", {}, [[1.5, 2.5], [3.5, -4.5]], None),
        ("512 498 601\n512 98 601\n", {}, [[512, 498, 601], [512, 98, 601]], None),
        ("1.234 2.345\n", {}, [[1.234, 2.345]], None),
        ("Run 3\n1.5\n2.5\n", {}, [[1.5], [2.5]], None),
        ("a 2,1\nb 3,2\n", {"label": 0, "delimiter": ","}, [[1], [2]], ["a 2", "b 3"]),
        ("1.5\ttake 2\n2.5\ttake 3\n", {"label": 1}, [[1.5], [2.5]], ["take 2", "take 3"]),
        ("1.5,class:1\n2.5,class:2\n", {"label": 1}, [[1.5], [2.5]], "class:1 class:2"),
        ("x:1,y:2\nx:3,y:4\n", {}, [[1, 2], [3, 4]], None),
        ("1 2\t7\n3 4\t8\n", {"label": 0}, [[7], [8]], ["1 2", "3 4"]),
        ("7,x=1 y=2\n8,x=3 y=4\n", {"label": 1}, [[7], [8]], ["x=1 y=2", "x=3 y=4"]),
        ("ch 1,\n1.5,\n2.5,\n", {}, [[1.5], [2.5]], None),
        ("x;note\n1.5;\n2.5;\n", {"ignore": "note"}, [[1.5], [2.5]], None),
        ("Ready\nt:21.5\nt:22\n", {}, [[21.5], [22]], None),
        ("x:1,y:2,walk\nx:3,y:4,sit\n", {"label": 2, "ignore": "X"}, [[2], [4]], "walk sit"),
        ("10:00,1.5\n10:01,2.5\n", {"label": 0}, [[1.5], [2.5]], "10:00 10:01"),
        ("Mar 4 2025 10:00 AM,1.5\nMar 4 2025 10:01 AM,2.5\n", {}, [[1.5], [2.5]], None),
    ],
)
def test_cells_are_told_from_what_surrounds_them(read, content, options, values, labels):
    table = read(content, **options)
    assert table.values.tolist() == values
    found = None if table.labels is None else table.labels.tolist()
    assert found == (labels.split() if isinstance(labels, str) else labels)


def test_plotter_names_in_another_order_are_a_bad_row(read):
    content = "x:1,y:2\nx:3,y:4\ny:6,x:5\nx:7,y:8\n"
    with pytest.raises(pg.FileFormatError, match="line 3"):
        read(content)
    assert read(content, bad_rows="skip").values.tolist() == [[1, 2], [3, 4], [7, 8]]


def test_units_are_no_header_where_the_last_column_is_empty(read):
    table = read("x;y;Label\ng;g;\n1,5;2;\n3;4;\n")
    assert (table.columns, table.values.tolist()) == (["x", "y"], [[1.5, 2], [3, 4]])


@pytest.mark.parametrize("units", [",-,-,-", ",--,,--", "text,-,-,-", ",\u2013,g,\u2014"])
def test_dashes_under_the_header_are_units(read, units):
    table = read(f"label,x,y,z\n{units}\nsit,1,2,3\njog,4,5,6\n", "label")
    assert (table.values.tolist(), list(table.labels)) == ([[1, 2, 3], [4, 5, 6]], ["sit", "jog"])
    assert table.notes == ["took line 2 for the units of the columns"]


@pytest.mark.parametrize(("first", "second"), [("sit", "sit"), ("10:00:01", "10:00:02")])
def test_dashes_beside_a_label_or_a_time_are_missing_readings(read, first, second):
    with pytest.raises(pg.FileFormatError, match="line 2, column 2"):
        read(f"at,x,y\n{first},-,-\n{second},1,2\n{second},3,4\n", ignore="at")


def test_only_a_column_that_stays_empty_is_left_out(read):
    content = "x,gps,y\n" + "1.5,,2\n" * 600
    table = read(content)
    assert (table.columns, table.notes) == (["x", "y"], ["left out as empty: 'gps'"])
    with pytest.raises(pg.FileFormatError, match="line 2, column 2"):
        read(content + "1.5,7,2\n")
    assert read(content + "1.5,7,2\n", bad_rows="fill").values[0].tolist() == [1.5, 7, 2]


@pytest.mark.parametrize(
    ("after", "line", "starts"),
    [
        ([20, 40, 60], "", [0, 20, 40]),
        ([20, 40], ",,", [0, 20, 40]),
        ([25, 35], "", [0, 25, 35]),
        ([30, 60], "", [0, 30]),
        ([3, 6, 9, 12], "", [0, 3, 6, 9, 12]),
        ([6, 53, 60], "", [0, 6, 53]),
        ([10, 14, 20, 27, 37, 45], "", [0, 10, 14, 20, 27, 37, 45]),
        ([4, 8, 12, 20, 28, 36, 44, 52], "", [0, 4, 8, 12, 20, 28, 36, 44, 52]),
        ([30], "", [0]),
        ([2, 60], "", [0]),
        ([2, 5], "", [0]),
        ([0, 60], "", [0]),
        ([15, 22, 30, 45, 60], "", [0, 15, 30, 45]),
        (range(61), "", [0]),
        (range(61), "---", [0]),
        ([*range(61), 20, 40, 60], "", [0, 20, 40]),
        ([7], "-,-,-", [0, 7]),
        ([0, 7], "-,-,-,2", [0, 7]),
        ([7], "=== next ===", [0, 7]),
        ([7], "aX,aY,aZ", [0, 7]),
        ([20, 40, 60], "# remark", [0]),
    ],
)
def test_dividers_are_told_from_strays(read, after, line, starts):
    lines = list(LINES)
    for index in sorted(after, reverse=True):
        lines.insert(index, line)
    table = read(text(["aX,aY,aZ", *lines]))
    np.testing.assert_array_equal(table.values, VALUES)
    assert table.starts == starts
    assert any(f"{len(starts)} recordings" in note for note in table.notes) == (len(starts) > 1)


@pytest.mark.parametrize(
    "form",
    [
        "{},{},{}",
        "{} {} {}",
        "x:{},y:{},z:{}",
        "x: {} y: {} z: {}",
        "10:00:00.100 -> {},{},{};",
        "[10:00:00.100] {},{},{}",
    ],
)
def test_wherever_a_capture_is_cut_no_wrong_number_is_read(read, form):
    whole, ends = [form.format(*line.split(",")) for line in LINES[:8]], [1.25, 2.75, 3.25]
    line = form.format(*ends)
    for cut in range(1, len(line)):
        table = read(text([line[cut:], *whole]) + line[:cut], cut_ends=True)
        assert [row for row in table.values.tolist() if row != ends] == VALUES[:8].tolist()
        assert table.starts == [0]


def test_cut_ends_are_noted_and_dropped_only_when_asked(read):
    content = text(["7,0.98", *LINES]) + "0.41,-0."
    first, last = read(content, cut_ends=True).notes
    assert re.search("first line.*'7,0.98'", first)
    assert re.search("last line.*'0.41,-0.'", last)
    with pytest.raises(pg.FileFormatError, match="line 1"):
        read(content)
    with pytest.raises(pg.FileFormatError, match="line 61"):
        read(text([*LINES, "0.41,-0.", *LINES]), cut_ends=True)


@pytest.mark.parametrize(
    ("content", "label", "rows"),
    [
        ("\n".join(LINES), None, 60),
        ("0,5,1\n10,6,1\n20,7,22\n30,8,22\n40,9,22\n50,9,2", None, 6),
        ("0,1.25\n0.1,1.5\n0.15,1.25\n0.2,1.75\n0.25,1.25\n0.3,1.5", None, 6),
        ("1.5,walk\n" * 5 + "1.5,sit", 1, 6),
        ("1.5,walk\n" * 5 + "1.5,wa", 1, 5),
        (text([*LINES, "0.41,-0.", "", ""]), None, 60),
        ("lk,1.5\n" + "walk,1.5\n" * 5, 0, 5),
        (text(["7,0.98", "aX,aY,aZ", *LINES]), None, 60),
        ("5,6\n" + "1,2,3\n" * 5 + "1,2,3", None, 5),
    ],
)
def test_a_whole_end_is_kept_and_a_cut_one_is_not(read, content, label, rows):
    assert len(read(content, label, cut_ends=True).values) == rows


@pytest.mark.parametrize(
    "bad", ["nan,nan,a", "5", "5,6,a,7,8,a", "Battery low", ",,a", "ovf,\0,a", "#N/A,?,a"]
)
def test_a_bad_row_is_refused_skipped_or_filled(read, bad):
    content = f"x,y,kind\n1,2,a\n3,4,a\n{bad}\n7,8,b\n"
    with pytest.raises(pg.FileFormatError, match=r"line 4.*bad_rows='skip'"):
        read(content, "kind")
    table = read(content, "kind", bad_rows="skip")
    assert (table.values.tolist(), table.starts) == ([[1, 2], [3, 4], [7, 8]], [0, 2])
    assert (table.labels.tolist(), table.notes) == (list("aab"), ["skipped 1 bad row of 4"])
    table = read(content, "kind", bad_rows="fill")
    assert (table.values.tolist(), table.starts) == ([[1, 2], [3, 4], [3, 4], [7, 8]], [0])
    assert table.labels.tolist() == list("aaab")
    assert table.notes[0].startswith("filled 1 bad row of 4")


def test_filling_stays_within_a_recording(read):
    table = read("1,2\n3,nan\n---\n5,nan\n7,8\n---\n9,nan\n---\n1,1\n", bad_rows="fill")
    assert table.values.tolist() == [[1, 2], [3, 2], [5, 8], [7, 8], [1, 1]]
    assert table.starts == [0, 2, 4]


@pytest.mark.parametrize("bad_rows", ["skip", "fill"])
def test_a_missing_label_is_never_invented(read, bad_rows):
    table = read("y,x\n1,0.5\nNaN,1.5\n,2.5\n2,3.5\n", "y", bad_rows=bad_rows)
    np.testing.assert_array_equal(table.labels, np.array([1, 2], np.int64), strict=True)
    assert (table.values.tolist(), table.starts) == ([[0.5], [3.5]], [0, 1])


@pytest.mark.parametrize("bad_rows", ["skip", "fill"])
@pytest.mark.parametrize(
    ("content", "advice"),
    [
        ("1,walk\n2,walk\n3,4\n", "label=1"),
        ("x;y\n1,5;2\n3;4.5\n", "decimal"),
        ("a,b,c\n1.5,2\n2.5,3\n", "one name"),
    ],
)
def test_mending_does_not_hide_a_missing_option(read, bad_rows, content, advice):
    with pytest.raises(pg.FileFormatError, match=advice):
        read(content, bad_rows=bad_rows)


def outcomes(read, content, options):
    """The tables that a user gets by following each piece of advice, as far as it goes."""
    try:
        return [read(content, **options)]
    except pg.FileFormatError as error:
        advice = re.findall(r" (\w+)=('[^']+'|\w+)", str(error))
    tried = [{name: ast.literal_eval(value)} for name, value in advice if name not in options]
    return [table for more in tried for table in outcomes(read, content, options | more)]


@pytest.mark.parametrize(
    ("lines", "possible"),
    [
        ([*LINES[:9], "1.00,ovf,2.00", *LINES[9:]], True),
        ([*LINES[:9], "1.00,NaN,2.00", *LINES[9:]], True),
        ([*LINES[:9], "1.00,2.00 3.00,2.00", *LINES[9:]], True),
        ([*LINES[:9], "Battery low", *LINES[9:]], True),
        (["7,0.98", *LINES, "0.41,-"], True),
        (["a,b,c", "forward,sideways,upward", *LINES], True),
        ([f"{line},faceUp" for line in LINES], True),
        ([f"{line},NaN" for line in LINES], True),
        ([f"{line} g" for line in LINES], False),
        ([f"acc={line}" for line in LINES], False),
        ([f"[{line}]" for line in LINES], False),
        ([f"I (120) imu: {line}" for line in LINES], False),
        ([f"10:00:00 {line}" for line in LINES], False),
        ([f"walk {line}" for line in LINES], False),
        ([f"DATA{line}" for line in LINES], False),
    ],
)
def test_following_advice_loses_no_channel_and_no_good_row(read, lines, possible):
    tables = outcomes(read, text(lines), {})
    assert bool(tables) == possible
    for table in tables:
        rows = iter(table.values.tolist())
        assert all(good in rows for good in VALUES.tolist())  # in their order
        assert 60 <= len(table.values) <= 62


def test_the_reference_logs_give_what_is_expected_of_them():
    folder = shared("logs")
    for name, expected in json.loads((folder / "expected.json").read_text()).items():
        if name.endswith(".wav") or "input_shape" in expected:
            continue
        table = pg.data.read_table(folder / name, cut_ends=True, **expected.get("options", {}))
        assert list(table.values.shape) == expected["shape"], name
        assert table.values.reshape(-1, table.values.shape[-1])[0].tolist() == expected["first_row"]
        assert table.columns == expected.get("columns", table.columns)
        assert table.labels is None or table.labels.tolist() == expected["labels"]
        lengths = np.diff([*table.starts, len(table.values)]).tolist()
        assert lengths == expected.get("segments", [len(table.values)])
    assert pg.data.read_table(folder / "gestures_blank_lines/punch.csv").starts == [0, 4, 7, 11, 15]


def test_a_row_of_plain_zeros_at_either_end_is_whole(read):
    table = read("\n".join(["0,0,0", *LINES, "0,0,0"]), cut_ends=True)
    np.testing.assert_array_equal(table.values, np.pad(VALUES, [(1, 1), (0, 0)]))
