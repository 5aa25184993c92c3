"""What a model knows about its data is in every file that holds the model."""

from pathlib import Path

import numpy as np
import pytest

import packgrad as pg
from packgrad.cli import main
from packgrad.files.checkpoints import container
from packgrad.model.facts import Column, ColumnMapping

KEPT = Path(__file__).parent / "data"
TABLE = "width;battery;depth;kind\n13.5;80;2.5;bad\n9.5;20;5.5;good\n"
WAYS = {
    "model": lambda source, target: pg.load(source).save(target),
    "trainer": lambda source, target: pg.Trainer.load(source).save(target),
    "int8": lambda source, target: pg.to_int8(pg.load(source), [[9, 2], [14, 6]]).save(target),
}


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_what_train_stored_in_version_2_survives_saving_again(way, tmp_path):
    way(KEPT / "table_v2.safetensors", tmp_path / "again")
    facts = pg.load(tmp_path / "again").facts
    assert (facts.classes, facts.negative_class) == (("good",), "bad")
    assert facts.columns == ("width", "depth")
    assert facts.column_mapping == ColumnMapping(
        4, (Column(3, "kind"),), (Column(1, "battery"),), (), (("delimiter", ";"),)
    )


@pytest.mark.parametrize("way", ["model", "trainer"])
def test_predict_says_the_same_of_a_file_that_was_saved_again(way, tmp_path, capsys):
    (tmp_path / "parts.csv").write_text(TABLE)
    WAYS[way](KEPT / "table_v2.safetensors", tmp_path / "again")
    printed = []
    for path in (KEPT / "table_v2.safetensors", tmp_path / "again"):
        assert main(["predict", str(path), str(tmp_path / "parts.csv")]) == 0
        printed.append(capsys.readouterr().out)
    assert printed[0] == printed[1] and "\tbad\t" in printed[0]


def test_the_record_of_a_run_survives_saving_again(tmp_path):
    WAYS["trainer"](KEPT / "table_v2.safetensors", tmp_path / "again")
    with container.opened(KEPT / "table_v2.safetensors") as (document, _):
        run = {key: document["record"][key] for key in ("settings", "losses", "validation_losses")}
    assert pg.Trainer.load(tmp_path / "again").record == run and len(run["losses"]) == 3


@pytest.mark.parametrize(
    "data",
    [[], {"columns": "ab"}, {"negative_class": []}, {"sample_rate": -1.0}, {"column_mapping": {}}],
    ids=str,
)
def test_facts_of_the_wrong_kind_are_refused(data, tmp_path):
    with container.opened(KEPT / "model_v3.safetensors") as (document, arrays):
        document["model"]["data"] = data
        (tmp_path / "bad").write_bytes(container.pack(document, arrays))
    with pytest.raises(pg.FileFormatError, match=r"must be|expected an object"):
        pg.load(tmp_path / "bad")


def test_a_file_of_version_3_opens_whole():
    model = pg.load(KEPT / "model_v3.safetensors")
    assert model.facts == model.facts.replace(
        classes=["heat", "wear"],
        normal_labels=["idle"],
        threshold=0.5,
        channel_axis=1,
        columns=["a", "b"],
        column_mapping=ColumnMapping(4, (Column(3, None),), (), ("b",), (("header", 2),)),
        class_from="folder",
        interleaved=False,
        sample_rate=50,
    )
    # Its one Linear takes the first and the last reading.
    x = np.arange(6).reshape(1, 3, 2)
    scaled = ((x - [1, 2]) / [2, 4]).ravel()[[0, -1]]
    np.testing.assert_allclose(model.predict(x)[0], scaled * [10, 20] + [100, 200])


def test_a_hop_is_saved(tmp_path):
    model = pg.load(KEPT / "model_v3.safetensors")
    model.facts = model.facts.replace(hop=3)
    model.save(tmp_path / "saved")
    assert pg.load(tmp_path / "saved").facts.hop == 3
