from pathlib import Path

import pytest

import packgrad as pg

TRAIN = "train m.toml all.csv --epochs 1"


@pytest.fixture
def rows(user):
    """Readings a and b, a column that is no channel, and the label."""
    rows = [(*row, 7, label) for label in (1, 2) for row in user.signal(3 * label, 55)]
    user.write("all.csv", rows, "a,b,Battery,Kind")
    return rows


def outputs(user, data):
    return [row["outputs"] for row in user.json(f"predict model.safetensors {data}")["predictions"]]


@pytest.mark.parametrize("options", ["--label kind --ignore battery", "--label -1 --ignore 2"])
def test_columns_are_remembered_by_name(user, rows, options):
    user.json(f"{TRAIN} {options}")
    scores = user.json(f"eval model.safetensors all.csv {options}")
    expected = outputs(user, f"all.csv {options}")
    user.write("moved.csv", [row[::-1] for row in rows], "kind,battery,b,a")
    user.write("bare.csv", rows, "")
    for name in ("all.csv", "moved.csv", "bare.csv"):
        assert user.json(f"eval model.safetensors {name}") == scores
        assert outputs(user, name) == expected
        assert "as in training, reading with --label" in user.err


def test_new_recordings_need_no_labels(user, rows):
    user.json(f"{TRAIN} --label kind --ignore battery")
    expected = outputs(user, "all.csv")[:5]
    user.write("without.csv", [row[:2] for row in rows[:50]])
    user.write("empty.csv", [(*row[:3], "") for row in rows[:50]], "a,b,battery,kind")
    assert outputs(user, "without.csv") == outputs(user, "empty.csv") == expected
    assert "expected a label" in user.refused("eval model.safetensors empty.csv")


def test_a_channel_in_the_labels_place_is_no_label(user, rows):
    user.write("all.csv", [(a, b, label) for a, b, _, label in rows], "")
    user.json(f"{TRAIN} --label 2")
    user.write("timed.csv", [(i, *row[:2]) for i, row in enumerate(rows[:50])], "")
    assert outputs(user, "timed.csv") == outputs(user, "all.csv")[:5]


def test_another_label_takes_the_remembered_ones_place(user, rows):
    user.json(f"{TRAIN} --label kind --ignore battery")
    user.write("other.csv", [(a, b, 3 - y, y) for a, b, _, y in rows], "a,b,battery,kind")
    confusion = user.json("eval model.safetensors other.csv")["confusion"]
    swapped = user.json("eval model.safetensors other.csv --label battery")["confusion"]
    assert swapped == confusion[::-1]


@pytest.mark.parametrize("command", ["train", "search --budget 9KiB"])
def test_keep_and_dialect_are_remembered(user, rows, command):
    lines = ["time|b|date", *(f"{a}|{b}|{label}" for a, b, _, label in rows)]
    Path("all.csv").write_text("\n".join(lines))
    options = "--label date --keep time --delimiter |"
    user.json(f"{command} m.toml all.csv --epochs 1 {options}")
    user.json("train model.safetensors all.csv --epochs 1 -o tuned.safetensors")
    for model in ("model", "tuned"):
        evaluate = f"eval {model}.safetensors all.csv"
        assert user.json(evaluate) == user.json(f"{evaluate} {options}")


def test_a_record_without_a_column_mapping_opens(user, rows):
    options = "--label kind --ignore battery"
    user.json(f"{TRAIN} {options}")
    expected = outputs(user, "all.csv")
    record = {"channels": ["a", "b"], "settings": {}, "losses": [], "validation_losses": []}
    trainer = pg.Trainer.load("model.safetensors")
    trainer.record = record
    trainer.save("model.safetensors")
    assert pg.load("model.safetensors").facts.column_mapping is None
    assert outputs(user, f"all.csv {options}") == expected


def test_a_code_page_is_remembered_but_not_forced_on_unicode(user, rows):
    text = "\n".join(
        ["a,b,kind", *(f"{a},{b},{'běh' if y == 1 else 'klid'}" for a, b, _, y in rows)]
    )
    Path("all.csv").write_text(text, "cp1250")
    Path("unicode.csv").write_text(text, "utf-8")
    user.json(f"{TRAIN} --label kind --encoding cp1250")
    scores = user.json("eval model.safetensors all.csv")
    assert scores["classes"] == ["běh", "klid"]
    assert user.json("eval model.safetensors unicode.csv") == scores
