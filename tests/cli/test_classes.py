from pathlib import Path

import numpy as np
import pytest

import packgrad as pg

FILES = "up.csv down.csv"
TUNE = "train model.safetensors --epochs 4 --batch-size 4 -o tuned"


def with_outputs(count, end=""):
    text = (
        Path("m.toml")
        .read_text()
        .replace("out_features = 2 },", f"out_features = {count} }},{end}")
    )
    Path("m.toml").write_text(text)


def predicted(user, command):
    return [row["class"] for row in user.json(f"predict {command}")["predictions"]]


@pytest.fixture
def left(trained):
    trained.write("left.csv", trained.signal(3) * [-1, 1] + [0, -2])
    return trained


@pytest.mark.parametrize("end", ["", '"Sigmoid"'])
@pytest.mark.slow
def test_one_output_tells_two_named_classes_apart(user, end):
    with_outputs(1, end)
    assert "binary_cross_entropy" in user.refused(f"train m.toml {FILES}")
    user.json(f"train m.toml {FILES} --loss binary_cross_entropy --batch-size 4 --epochs 4")
    scores = user.json(f"eval model.safetensors {FILES}")
    assert (scores["classes"], scores["confusion"]) == (["down", "up"], [[10, 0], [0, 10]])
    row = user.json("predict model.safetensors down.csv")["predictions"][0]
    chance = row["outputs"][0] if end else 1 / (1 + np.exp(-row["outputs"][0]))
    assert (row["class"], row["probability"]) == ("down", pytest.approx(1 - chance))


def test_a_description_chooses_the_class_of_one_output(user):
    with_outputs(1)
    Path("m.toml").write_text('classes = ["down"]\n' + Path("m.toml").read_text())
    result = user.json(f"train m.toml {FILES} --loss binary_cross_entropy --epochs 4")
    assert result["classes"] == ["up", "down"]
    assert set(predicted(user, "model.safetensors up.csv")) == {"up"}


def test_each_label_column_gets_an_output(user):
    Path("m.toml").write_text('input_shape = [2]\nlayers = [{ type = "Linear", args = [2, 2] }]')
    x = np.random.default_rng(0).choice([-1, 1], (60, 2))
    user.write("t.csv", [(a, b, int(a > 0), b > 0) for a, b in x], "a,b,wet,hot")
    train = "train m.toml t.csv --label wet --label hot --loss binary_cross_entropy --lr 0.3"
    assert user.json(f"{train} --epochs 5")["classes"] == ["wet", "hot"]
    assert user.json("eval model.safetensors t.csv --label hot --label wet")["accuracy"] == 1
    rows = user.json("predict model.safetensors t.csv")["predictions"]
    assert [row["labels"] for row in rows] == [
        ["wet"] * (a > 0) + ["hot"] * (b > 0) for a, b in x.tolist()
    ]
    user.write("t.csv", [(0, 0, 1, 0), (0, 0, 2, 0)], "a,b,wet,hot")
    assert "row 1 of the data has '2'" in user.refused(train)


@pytest.mark.parametrize(("option", "weights"), [("up=3", [1, 3]), ("balanced", [0.75, 1.5])])
@pytest.mark.slow
def test_the_training_options_do_what_the_library_would(user, option, weights):
    user.write("up.csv", user.signal(3, 50))
    options = f"--class-weight {option} --label-smoothing 0.1 --warmup 2 --lr-factor :-1=0.5"
    user.json(f"train m.toml {FILES} --epochs 3 {options}")
    signals = user.signal(-2)[:80], user.signal(3, 50)[:40]
    x = np.concatenate([pg.data.windows(signal, 10, 10) for signal in signals])
    model = pg.load("m.toml")
    model.standardize(x.mean((0, 2), np.float64), x.std((0, 2), np.float64))
    model[0].set_lr_factor(0.5)
    optimizer = pg.SGD(pg.schedules.Warmup(0.01, 2), momentum=0.9)
    trainer = pg.Trainer(model, optimizer, class_weight=weights, label_smoothing=0.1)
    trainer.fit(x, np.arange(12) // 8, epochs=3, batch_size=16)
    assert np.array_equal(pg.load("model.safetensors").predict(x), model.predict(x))


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ("--class-weight left=2", "'down', 'up'"),
        ("--class-weight 1,2", "CLASS=W"),
        ("--lr-factor 1=0.5", "with parameters"),
        ("--lr-factor 0:9=0.5", "0:4"),
        ("--replay-format sym:4", "needs --replay"),
    ],
)
def test_a_wrong_training_option_is_named(user, options, named):
    assert named in user.refused(f"train m.toml {FILES} {options}")


@pytest.mark.slow
def test_new_classes_can_be_more(left):
    assert left.json(f"{TUNE} {FILES} left.csv --new-classes")["classes"] == ["down", "left", "up"]
    assert left.json(f"eval tuned {FILES} left.csv")["accuracy"] > 0.9


def test_added_classes_follow_the_old_ones(left):
    assert left.json(f"{TUNE} {FILES} left.csv --add-classes")["classes"] == ["down", "up", "left"]
    assert left.json(f"eval tuned {FILES} left.csv")["accuracy"] > 0.9
    left.json(f"{TUNE} left.csv --add-classes")
    assert "DATA has no 'down', 'up'" in left.err


@pytest.mark.parametrize("spares", ["", "--spare-classes 1"])
@pytest.mark.slow
def test_a_store_teaches_a_class_and_keeps_the_others(left, spares):
    options = f"--freeze -1 --replay 4 --replay-format sym:4 {spares}"
    factory = left.json(f"{TUNE} {FILES} {options}")
    assert factory["memory"]["ram"] == left.json(f"plan model.safetensors {options}")["ram"]
    assert factory["memory"]["ram"] == left.json("export tuned out")["ram"]
    assert factory["memory"]["ram"] == left.json("plan tuned")["ram"]
    assert factory["memory"]["ram"] > left.json("plan tuned --replay 0")["ram"]
    assert "packgrad_rehearse" in Path("out/packgrad_model.h").read_text()
    assert set(predicted(left, "tuned left.csv")) <= {"down", "up"}
    taught = left.json("teach tuned left.csv -o taught")
    assert (taught["classes"], taught["stored"]) == (["down", "up", "left"], [4, 4, 4])
    assert left.json(f"eval taught {FILES} left.csv")["accuracy"] > 0.9
    assert "no replay store" in left.refused("teach model.safetensors left.csv -o other")


def test_further_training_keeps_a_store_while_it_fits(left):
    left.json(f"{TUNE} {FILES} --freeze -1 --replay 4")
    for options, counts in (("", [4, 4]), ("--unfreeze", [0, 4])):
        left.json(f"train tuned up.csv --epochs 1 -o next {options}")
        assert pg.Trainer.load("next").replay.counts == counts
    assert "frozen front has changed" in left.err


def test_teaching_renews_most_of_a_full_share_and_needs_every_known_class(left):
    left.json(f"{TUNE} {FILES} --freeze -1 --replay 4 --replay-format float32")
    Path("up.csv").write_text(Path("left.csv").read_text())
    left.json("teach tuned up.csv -o taught --steps 1")
    old, new = (
        pg.Trainer.load(n).snapshot().tensors["replay.examples"] for n in ("tuned", "taught")
    )
    assert (old.data != new.data).any(axis=1).tolist() == [False] * 5 + [True] * 3
    left.json(f"{TUNE} up.csv --freeze -1 --replay 4")
    assert "rehearsing will be refused" in left.err
    assert "no example of the class(es) 'down'" in left.refused("teach tuned left.csv -o refused")
    assert not Path("refused").exists()


def test_search_refuses_what_it_cannot_use(user):
    assert "no option of a search" in user.refused(
        f"search m.toml {FILES} --budget 9KiB --replay 2"
    )
