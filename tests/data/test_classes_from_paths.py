from pathlib import Path

import pytest

import packgrad as pg
from packgrad import layers as L


@pytest.fixture(autouse=True)
def _empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(names):
    for path in map(Path, names.split()):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("x,y\n1,2\n3,5\n")
    return names.split()


def model(outputs):
    return pg.Sequential(L.Flatten(), L.Linear(4, outputs), input_shape=(2, 2))


def cross(pattern, first, second):
    return " ".join(pattern.format(a, b) for a in first.split() for b in second.split())


@pytest.mark.parametrize("knows_outputs", [True, False])
@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (cross("{}/sub_{}.csv", "jog sit", "1 2"), "jog jog sit sit"),
        (cross("{}/{}.csv", "jog sit", "1 2"), "jog jog sit sit"),
        (cross("{}/take{}.csv", "0 1", "1 2"), "0 0 1 1"),
        (cross("{0}/output_{0}_{1}.txt", "ring wing", "a b"), "ring ring wing wing"),
        (cross("{}/{}_nohash_0.csv", "no yes", "0a7c 1b88"), "no no yes yes"),
        (cross("{0}/{0}_{1}_3.csv", "0 1", "ann bob"), "0 0 1 1"),
        (cross("{}_{}/sub_1.csv", "jog sit", "1 12"), "jog jog sit sit"),
        (cross("{}/session{}/Accelerometer.csv", "jog sit", "1 2"), "jog jog sit sit"),
        (cross("{}_0{}_26Hz.csv", "jog sit", "1 2"), "jog jog sit sit"),
        (cross("{}{}.csv", "jog sit", "1 2"), "jog jog sit sit"),
        (cross("logs/walk_{}-{}.csv", "up down", "1 2"), "walk_up walk_up walk_down walk_down"),
        ("idle.csv jog_1.csv jog_2.csv", "idle jog jog"),
        ("jog_01.csv sit_01.csv", "jog sit"),
        # In all the rest, the name up to the first dot is right.
        (cross("subject{}/{}.csv", "1 2", "jog sit"), "jog sit jog sit"),
        (cross("2024-01-0{}/{}.csv", "1 2", "jog sit"), "jog sit jog sit"),
        (cross("{}/{}.a1b2.csv", "training testing", "jog sit"), "jog sit jog sit"),
        ("monday/jog.csv tuesday/sit.csv", "jog sit"),
        ("logs/gesture1.csv logs/gesture2.csv", "gesture1 gesture2"),
        ("walk_1.csv run_2.csv", "walk_1 run_2"),
        ("walk_fast.csv walk_slow.csv sit_down.csv", "walk_fast walk_slow sit_down"),
        ("s1.csv s2.csv", "s1 s2"),
        ("0.csv 1.csv", "0 1"),
    ],
)
def test_the_class_that_is_plainly_meant(names, expected, knows_outputs):
    labels = expected.split()
    data = pg.data.load(write(names), model(len(set(labels))) if knows_outputs else (2, 2))
    assert data.labels.tolist() == labels
    assert [str(data.classes[index]) for index in data.y] == labels
    if labels != [Path(name).name.partition(".")[0] for name in names.split()]:
        assert any("class_from=" in note for note in data.notes)


@pytest.mark.parametrize(
    ("names", "first", "second"),
    [
        (cross("{}/{}.csv", "jog sit", "ann bob"), ("folder", "jog sit"), ("name", "ann bob")),
        (cross("{}/{}_01.csv", "0 1", "ann bob"), ("folder", "0 1"), ("prefix", "ann bob")),
        (cross("{}_{}_1.csv", "ann bob", "jog sit"), ("word", "ann bob"), ("last-word", "jog sit")),
        (cross("0{}_{}.csv", "1 2", "jog sit"), ("word", "01 02"), ("last-word", "jog sit")),
    ],
)
def test_an_ambiguity_is_refused_with_the_ways_out(names, first, second):
    with pytest.raises(pg.PackgradError, match="more than one way") as caught:
        pg.data.load(write(names), model(2))
    for way, classes in (first, second):
        assert f"class_from={way!r}" in str(caught.value)
        assert {*pg.data.load(".", model(2), class_from=way).labels} == {*classes.split()}


def test_the_number_of_outputs_settles_what_names_do_not():
    files = write(cross("{}_{}.csv", "0 1 2", "ann_0 ann_1 bob_0 bob_1"))
    assert pg.data.load(files, model(3)).y.tolist() == [0] * 4 + [1] * 4 + [2] * 4
    with pytest.raises(pg.PackgradError, match="class_from='word'"):
        pg.data.load(files, (2, 2))
    files = write(cross("{}/{}.csv", "jog sit", "ann bob eve"))
    assert pg.data.load(files, model(2)).classes == ["jog", "sit"]
    assert pg.data.load(files, model(3)).classes == ["ann", "bob", "eve"]


def test_more_data_is_labelled_like_the_first():
    first = pg.data.load(write(cross("{}/{}.csv", "jog sit", "1 2")), (2, 2))
    assert pg.data.load(write("sit/jog.csv"), (2, 2), like=first).y.tolist() == [1]
    assert pg.data.load(write("new/sit.csv"), (2, 2), like=first).y.tolist() == [1]
    unknown = pg.data.load(write("hop/ann.csv"), (2, 2), like=first)
    with pytest.raises(pg.PackgradError, match=r"ann\.csv has the class 'hop'"):
        _ = unknown.y


@pytest.mark.parametrize("paths", ["d", "d/*", ["d/*/*", "d/README.md"]])
def test_what_lies_beside_the_recordings_is_passed_over(paths):
    write("d/README.md d/LICENSE d/testing_list.txt d/_background_noise_/hum.csv d/.git/x.csv")
    write("d/no/readme.txt d/no/._1.csv d/no/1.csv d/no/2.csv d/train/1.csv d/train/2.csv")
    data = pg.data.load(paths, model(2))
    assert data.labels.tolist() == ["no", "no", "train", "train"]
    assert "README.md" in data.notes[0] and "_background_noise_" in data.notes[0]


def test_a_folder_with_parts_gives_one_of_them():
    write(cross("d/{}/{}/1.csv", "Train test", "jog sit"))
    for split, part in ((None, "Train"), ("test", "test")):
        files = pg.data.load("d", (2, 2), split=split).files
        assert [Path(file).parts[1:3] for file in files] == [(part, "jog"), (part, "sit")]
    assert "folder for testing" in pg.data.load("d/*", (2, 2)).notes[0]
    with pytest.raises(pg.PackgradError, match="no folder 'val'"):
        pg.data.load("d", (2, 2), split="val")


def test_a_folder_without_recordings_is_refused():
    write("d/song.mp3")
    with pytest.raises(pg.PackgradError, match=r"song\.mp3"):
        pg.data.load("d", (2, 2))


def test_counters_that_happen_to_match_the_outputs_do_not_beat_folders():
    write(cross("d/{}/{}.csv", "jog run sit", "imu1 imu2"))
    with pytest.raises(pg.PackgradError, match=r"class_from='folder'.*class_from='name'"):
        pg.data.load("d", model(2))
    assert pg.data.load("d", model(3)).classes == ["jog", "run", "sit"]


def test_a_deeper_file_does_not_make_the_whole_folder_a_class():
    write("imu/jog/sub_1.csv imu/jog/old/sub_2.csv imu/sit/sub_1.csv")
    assert pg.data.load("imu", model(2)).labels.tolist() == ["old", "jog", "sit"]


@pytest.mark.parametrize("names", ["walk walk_fast", "normal not_normal"])
def test_a_known_class_may_hold_the_name_of_another(names):
    named = model(2)
    named.classes = names.split()
    assert pg.data.load(write(cross("{}_{}.csv", names, "1 2")), named).y.tolist() == [0, 0, 1, 1]
