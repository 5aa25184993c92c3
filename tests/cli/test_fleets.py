"""`packgrad inspect` and `packgrad merge`."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import packgrad as pg
from support.fleets import lessons, model, taught, teachable
from support.loaded_firmware import OK, Firmware

BLOBS = Path(__file__).parents[1] / "export" / "data"


def lessons_in(report):
    return [row["lessons"] for row in report["classes"]]


def test_checkpoints_merge_and_names_stay_text(user):
    start = taught(teachable(), lessons([0], 2))
    start.model.classes = ["[red]a", "b\x1b[2J", "c\nd", "e", "f"]
    start.save("start.safetensors")
    taught(start, lessons([1], 3)).save("ann.safetensors")
    taught(start, lessons([3], 4)).save("bob.safetensors")
    report = user.json("merge ann.safetensors bob.safetensors --start start.safetensors")
    assert lessons_in(report) == pytest.approx([2, 3, 0, 4, 0])
    assert [row["known"] for row in report["classes"]] == [True] * 4 + [False]
    assert pg.Teachable.load("merged.safetensors").untaught == [4]
    assert user.run("inspect merged.safetensors") == 0
    assert all(name in user.out for name in ("[red]a", r"b\x1b[2J", r"c\nd", "samples: 9"))

    teachable(seed=1).save("other.safetensors")
    assert "other.safetensors are not from one" in user.refused(
        "merge ann.safetensors other.safetensors"
    )
    assert "overwrite" in user.refused("merge ann.safetensors bob.safetensors -o ann.safetensors")
    assert "no blob" in user.refused("merge ann.safetensors up.csv")
    with pytest.raises(pg.PackgradError, match="twice"):
        pg.fleets.merge_files(["ann.safetensors", "./ann.safetensors"])
    model().save("plain.safetensors")
    assert user.json("inspect plain.safetensors")["learner"] is None


@pytest.mark.parametrize(
    ("name", "version"), [("version1", 1), ("version1.version2", 2), ("version3", 3)]
)
def test_a_blob_tells_whether_it_is_whole(user, name, version):
    blob = (BLOBS / f"{name}.blob").read_bytes()
    flipped = blob[:-9] + bytes([blob[-9] ^ 1]) + blob[-8:]
    for content in (blob, blob[:-1], blob[:30], blob + b"\xff", flipped):
        Path("device.blob").write_bytes(content)
        report = user.json("inspect device.blob")
        assert (report["version"], report["bytes"]) == (version, len(content))
        assert report["whole"] is (content is blob)
    assert "expected the checkpoint that was exported" in user.refused("merge device.blob")


def test_a_log_tells_its_lessons(user):
    Path("log").write_bytes((Path(__file__).parents[1] / "data" / "version1.lessons").read_bytes())
    report = user.json("inspect log")
    assert (report["file"], report["lessons"], sorted(lessons_in(report))) == ("log", 4, [1, 1, 2])
    assert "teach it instead" in user.refused("merge log")


@pytest.mark.slow
def test_blobs_of_firmware_merge_over_two_rounds(user, tmp_path):
    one = teachable()
    one.save("0.safetensors")
    for turn in range(2):
        exported = f"{turn}.safetensors"
        firmware = Firmware(pg.Teachable.load(exported), tmp_path / str(turn))
        for name, classes in (("ann", [0, 3]), ("bob", [0, 1, 2])):
            firmware.c.packgrad_reset()
            x, y = lessons(classes, 6, turn + len(classes))
            for sample, label in zip(x, y.tolist(), strict=True):
                assert firmware.c.packgrad_teach(sample.ctypes, label) == OK
            Path(f"{name}.blob").write_bytes(firmware.blob())
            one.teach(x, y)
        user.json(f"merge {exported} ann.blob bob.blob -o {turn + 1}.safetensors")
    x = lessons(range(4), 5, 9)[0]
    assert_allclose(pg.Teachable.load("2.safetensors").score(x), one.score(x), rtol=1e-4)

    report = user.json("inspect ann.blob --model 1.safetensors")
    assert (report["samples"], report["samples_since_export"]) == (42, 12)
    # A lesson of the new class may lie so far out that it counts less.
    assert np.round(lessons_in(report)).tolist() == [18, 6, 6, 12, 0]
    assert "started from other values" in user.refused("merge 0.safetensors ann.blob")
