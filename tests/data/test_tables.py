import csv
import io
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import packgrad as pg
from packgrad.core.errors import ArgumentError
from packgrad.data.source import MAX_COLUMNS, MAX_ROW_CHARACTERS
from support.needs import shared


@pytest.mark.parametrize(
    "text",
    [
        "a,b\n1.5,-2\n3,4.25",
        "a;b\r1,5;-2\r3;4,25\r",
        "a\tb\r\n1,5\t-2\r\n3\t4,25\r\n\x1a",
        'a,b\n"1,5",-2\n3,"4,25"\n',
        ' "a" , "b" \n 1.5 , "-2" \n3,\t4.25\n',
        "sep=|\na|b\n1.5|-2\n3|4.25\n",
        "a,b,\n1.5,-2,\n3,4.25,,,\n",
        ",a,b\n,1.5,-2\n,3,4.25\n",
        "Run 3;;\n;;\na;b;\n1,5;-2;\n;;\n\n3;4,25;\n",
        "Left wrist, by night, outside\nRate,100\na,b\n1.5,-2\n3,4.25\n",
        "# made, today\na,b\n1.5,-2\n# pause\n// again\n3,4.25\n",
        "# a,b\n1.5,-2\n3,4.25\n",
        "\ufeffa,b\n1.5,-2\n\ufeffa,b\n3,4.25\n",
        "a,b\n+15E-1,\u22122\n3.,\u00a04.25\n",
    ],
)
def test_every_spelling_gives_the_same_table(read, text):
    table = read(text)
    assert table.values.tolist() == [[1.5, -2], [3, 4.25]]
    assert (table.columns, table.labels, table.label_name) == (["a", "b"], None, None)


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_encodings_are_recognized(read, encoding):
    table = read("°C,Café\r\n1.5,€\r\n".encode(encoding), "CAFÉ")
    assert (table.columns, table.label_name, table.labels.tolist()) == (["°C"], "Café", ["€"])


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1.5\n2\n", [[1.5], [2]]),
        ('x\n"1,5"\n2\n', [[1.5], [2]]),
        ("x,y\n1,5\n2,5\n", [[1, 5], [2, 5]]),
        ("1,2,3\n4,5,6\n", [[1, 2, 3], [4, 5, 6]]),
        ("A title\n1.234,2.345\n", [[1.234, 2.345]]),
        ("1,234;2\n" * 600 + "0,5;2\n", [[1.234, 2]] * 600 + [[0.5, 2]]),
        ("1.234,5;1 234 567\n", [[1234.5, 1234567]]),
        ('"1,234.5",1\'234\n', [[1234.5, 1234]]),
        ("1700000000.123,1700000000123\n", [[1700000000.123, 1700000000123]]),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_numbers_keep_their_values(read, text, values):
    assert read(text).values.tolist() == values


@pytest.mark.parametrize(
    ("content", "option", "value", "first_row"),
    [
        ("1,5\n2,5\n", "delimiter", ",", [1, 5]),
        ("x\n1,5\n2\n", "decimal", ",", [1.5]),
        ("1.234;5\n", "decimal", ",", [1234, 5]),
        ("1.234\t5\n", "decimal", ".", [1.234, 5]),
        ('"1,234",5\n', "decimal", ",", [1.234, 5]),
        ('"1,234",0.5\n', "decimal", ".", [1234, 0.5]),
        ("12 345\n", "delimiter", " ", [12, 345]),
        ("1|2\n", "delimiter", "|", [1, 2]),
        ("0,1,2\n0.5,0.25,1.5\n", "header", True, [0.5, 0.25, 1.5]),
        ("400,410,420\n0.5,0.25,1.5\n", "header", False, [400, 410, 420]),
        ("time,1,2\n0.5,0.25,1.5\n", "header", True, [0.5, 0.25, 1.5]),
        ("a,b\nwidth,height\n1.5,2\n", "header", 2, [1.5, 2]),
        ("ą,Ź\n1.5,2\n".encode("cp1250"), "encoding", "cp1250", [1.5, 2]),
    ],
)
def test_an_ambiguity_names_the_option_that_settles_it(read, content, option, value, first_row):
    with pytest.raises(pg.FileFormatError, match=f"{option}="):
        read(content)
    assert read(content, **{option: value}).values[0].tolist() == first_row


@pytest.mark.parametrize(
    "cell", ["", "nan", "-inf", "1_000", "\u0661", "\uff11", "1e999", "1.2.3", "#N/A", "0x1", "1.O"]
)
@pytest.mark.parametrize("line", [1, 3])
@pytest.mark.parametrize("column", [1, 2])
def test_a_bad_value_is_located_even_in_the_first_row(read, cell, line, column):
    rows = [["0.5", "1.5"] for _ in range(4)]
    rows[line - 1][column - 1] = cell
    with pytest.raises(pg.FileFormatError, match=rf"log\.csv, line {line}, column {column}:"):
        read("\n".join(map(",".join, rows)))


@pytest.mark.parametrize(
    ("content", "place"),
    [
        ("1.O\n2.5\n3.5\n", "line 1, column 1"),
        ("nan,nan\n2.5,1\n", "line 1, column 1"),
        (".25\n2.5,1\n3.5,1\n", "line 1, column 2"),
        ("a,b\nerror,error\n2.5,1\n", "line 2, column 1"),
        ("a,b\n1.5,2\n3.", "line 3, column 2"),
        ("a,b\n1.5,2\n3,4,5\n", "line 3, column 3"),
        ("a,b,c\n1.5,2\n", "line 2, column 3"),
        ("a;b\n1,5;2\n3;4.5\n", "line 3, column 2"),
        ('a,b\n1.5,2\n3,"4\n5,6\n', "line 3, column 2"),
        ('a,b\n1.5,2\n3,"4"5\n', "line 3"),
        ('"a\r\nb",c\r\r1.5,2\n3,x\r\n', "line 5, column 2"),
        ("a,b\n1.5,2\n3,4\0\0\0", "line 3"),
        ("é,b\n1.5,2\n".encode() + b"\xe9,1\n", "line 3"),
        ("a,b\n1.5,2\n".encode("utf-16")[:-1], "line 2"),
        (b"PK\x03\x04\x14\0", "ZIP"),
        (b"\xe9,b\n1.5,2\n\x81,1\n", "line 1.*encoding="),
        (b"\xff\xfe", "found none"),
        ("", "found none"),
        ("a,b\n", "found none"),
    ],
)
def test_damage_is_located(read, content, place):
    with pytest.raises(pg.FileFormatError, match=place):
        read(content)


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["1", "-2", str(2**62 + 1)], [1, -2, 2**62 + 1]),
        (["1", "1.0", "2.5"], [1.0, 1.0, 2.5]),
        (["1", "2,5"], [1.0, 2.5]),
        (["007", "7"], ["007", "7"]),
        (["1", str(2**64)], ["1", str(2**64)]),
        (["walk", "1", "none", "#2", '"a;\nb"'], ["walk", "1", "none", "#2", "a;\nb"]),
    ],
)
def test_labels_get_a_type_that_loses_nothing(read, cells, labels):
    table = read("y;x\n" + "".join(f"{cell};1\n" for cell in cells), 0)
    np.testing.assert_array_equal(table.labels, np.array(labels), strict=True)


@pytest.mark.parametrize("cell", ["", "NaN", "x" * 257])
def test_a_missing_or_endless_label_is_refused(read, cell):
    with pytest.raises(pg.FileFormatError, match="line 3, column 1"):
        read(f"y,x\n1,0.5\n{cell},0.5\n", "y")


@pytest.mark.parametrize("ignore", [0, -3, "TIME", ["time"], lambda name: "Ti" in name])
def test_ignored_columns_may_hold_anything(read, ignore):
    table = read("Time,x,y\n2024-01-02 10:00,1.5,a\n,2.5,b\n", -1, ignore=ignore)
    assert (table.columns, table.values.tolist()) == (["x"], [[1.5], [2.5]])


def test_a_label_name_identifies_a_header_of_numbers(read):
    assert read("kind,400,410\na,1,2\n", "kind").columns == ["400", "410"]


def test_an_ignored_last_column_may_be_empty_but_not_cut_off(read):
    text = "x,y,note\n1.5,2,\n3,4,ok\n5,6,\n"
    assert read(text, ignore="note").values.tolist() == [[1.5, 2], [3, 4], [5, 6]]
    with pytest.raises(pg.FileFormatError, match="line 5, column 3"):
        read(text + "7,8", ignore="note")


@pytest.mark.parametrize(
    ("text", "label"),
    [("1,walk\n2,walk\n", "walk"), ("0,1\n2,3\n", "0"), ("oops,walk\n1,run\n2,walk\n", 1)],
)
def test_a_row_of_data_is_not_taken_for_the_header(read, text, label):
    with pytest.raises(pg.FileFormatError, match="line 1"):
        read(text, label)


def test_data_equal_to_a_header_of_numbers_are_kept(read):
    assert read("0,1,2\n3,4,5\n0,1,2\n", header=True).values.tolist() == [[3, 4, 5], [0, 1, 2]]


def test_duplicate_names_matter_only_when_asked_for(read):
    text = "x,x,y\n1,2,3\n"
    assert read(text, "y").columns == ["x", "x"]
    with pytest.raises(pg.FileFormatError, match="label=0 or label=1"):
        read(text, "x")


@pytest.mark.parametrize("options", [{"label": "z"}, {"label": 2}, {"ignore": [0, 1]}])
def test_columns_must_exist(read, options):
    with pytest.raises(pg.FileFormatError, match="line 1"):
        read("x,y\n1,2\n", **options)


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("label", True),
        ("ignore", 1.5),
        ("delimiter", ";;"),
        ("decimal", ";"),
        ("header", 0),
        ("encoding", "hex"),
    ],
)
def test_bad_options_are_refused(read, option, value):
    with pytest.raises(ArgumentError, match=option):
        read("x,y\n1,2\n", **{option: value})


def test_limits_are_enforced(read):
    with pytest.raises(pg.FileFormatError, match="4,000,000 characters"):
        read("1" * (MAX_ROW_CHARACTERS + 1))
    with pytest.raises(pg.FileFormatError, match="100,000 columns"):
        read("1," * (MAX_COLUMNS + 1))


def test_memory_follows_the_values_and_not_the_text(read):
    content = b"0.12345678901234567,0.12345678901234567,walk\n" * 20_000
    tracemalloc.start()
    table = read(content, 2, encoding="utf-8")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * (table.values.nbytes + table.labels.nbytes)


@given(
    st.lists(st.tuples(*[st.floats(allow_nan=False, allow_infinity=False)] * 2), min_size=1),
    st.sampled_from(",;\t"),
    st.sampled_from(".,"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.booleans(),
)
def test_what_csv_writes_comes_back(read, rows, delimiter, decimal, quoting, header):
    text = io.StringIO()
    cells = [[f"{x:.17e}".replace(".", decimal) for x in row] + ['a,"b";c'] for row in rows]
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting)
    writer.writerows([["x", "y", "z"]] * header + cells)
    table = read(text.getvalue(), 2)
    np.testing.assert_array_equal(table.values, rows)
    assert table.labels.tolist() == ['a,"b";c'] * len(rows)


@given(
    st.text('01,;\t\n\r." a#-', max_size=30),
    st.sampled_from([None, 0, "a"]),
    st.sampled_from([None, True, False, 2]),
)
def test_any_text_gives_a_table_or_a_clear_error(read, text, label, header):
    try:
        values = read(text, label, header=header).values
    except pg.FileFormatError as error:
        message = str(error)
        assert "log.csv" in message
    else:
        assert values.size
        assert np.isfinite(values).all()


@pytest.mark.parametrize(
    "name",
    ["arduino_flex", "arduino_punch", "alpha.960aa3145db6", "phyphox_accelerometer"],
)
def test_real_logs_agree_with_numpy(name):
    path = shared(f"data/csv/{name}.csv")
    table = pg.data.read_table(path)
    np.testing.assert_array_equal(table.values, np.loadtxt(path, delimiter=",", skiprows=1))
    assert table.columns == path.read_text().splitlines()[0].replace('"', "").split(",")


def test_a_real_labelled_file_agrees_with_numpy():
    path = shared("data/csv/GunPoint_TRAIN.tsv")
    table, expected = pg.data.read_table(path, 0), np.loadtxt(path)
    np.testing.assert_array_equal(table.values, expected[:, 1:])
    np.testing.assert_array_equal(table.labels, expected[:, 0].astype(np.int64), strict=True)
    assert table.columns is None


def test_a_title_may_equal_a_label(read):
    assert read("walk\ny,x\nwalk,1.5\nwalk,2.5\n", "y").labels.tolist() == ["walk", "walk"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be", "utf-32-le", "cp1252"])
@pytest.mark.parametrize("name", ["µT", "m/s²", "½", "é", "±", "€", "Ü"])
def test_short_names_are_not_taken_for_another_encoding(read, name, encoding):
    assert read(f"{name}\n1.5\n".encode(encoding)).columns == [name]


@pytest.mark.parametrize(
    ("encoding", "label"), [("utf-8", "€"), ("cp1252", "é"), ("utf-16-le", "😀")]
)
@pytest.mark.parametrize("before", [2**15 - 1, 2**16 - 1, 2**16, 2**17 + 5])
def test_one_late_character_is_read_wherever_it_lies(read, encoding, label, before):
    rows = ("1.5," + "a" * 95 + "\n") * (before // 100 - 1)
    text = f"{rows}2.5,".ljust(before) + f"{label}\n"
    assert read(text.encode(encoding), 1).labels[-1] == label


def test_several_labels_come_in_the_order_asked_for(read):
    table = read("p;x;q\n1,5;7;2\n2,5;8;3\n", ["Q", 0])
    assert table.labels.tolist() == [[2, 1.5], [3, 2.5]]
    assert (table.values.tolist(), table.columns) == ([[7], [8]], ["x"])
    with pytest.raises(pg.FileFormatError, match="one column twice"):
        read("p,x\n1,7\n", ["p", 0])
