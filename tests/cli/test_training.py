import re
from pathlib import Path

import numpy as np
import pytest

import packgrad as pg
from packgrad.files.opening import open_model
from support.needs import ROOT, shared

TRAIN = "train m.toml up.csv down.csv"


def test_train_does_what_the_library_would(user):
    user.json(f"{TRAIN} --epochs 3 --batch-size 5 --seed 2 --lr 0.05 --schedule cosine")
    x = np.concatenate([pg.data.windows(user.signal(level)[:80], 10, 10) for level in (-2, 3)])
    model = open_model("m.toml", seed=2).model
    model.standardize(x.mean((0, 2), np.float64), x.std((0, 2), np.float64))
    optimizer = pg.SGD(pg.schedules.Cosine(0.05, 3), momentum=0.9)
    pg.Trainer(model, optimizer, seed=2).fit(x, np.arange(16) // 8, epochs=3, batch_size=5)
    saved = pg.load("model.safetensors")
    assert saved.classes == ["down", "up"]
    assert np.array_equal(saved.predict(x), model.predict(x))


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_clip_reaches_the_checkpoint_and_must_stay_to_resume(user, optimizer):
    command = f"{TRAIN} --epochs 1 --optimizer {optimizer}"
    user.json(f"{command} --clip 0.5")
    assert pg.Trainer.load("model.safetensors").optimizer.clip == 0.5
    assert "the optimizer changed" in user.refused(f"{command} --resume --json")
    assert "clip must be" in user.refused(f"{command} --clip 0")


def test_eval_and_predict_take_raw_files_in_any_order(trained):
    assert trained.json("eval model.safetensors up.csv")["confusion"] == [[0, 0], [0, 10]]
    assert trained.run("predict model.safetensors up.csv down.csv") == 0
    lines = [line.split("\t")[:3] for line in trained.out.splitlines()[1:]]
    assert lines == [[f"{c}.csv", str(row), c] for c in ("up", "down") for row in range(0, 100, 10)]
    assert trained.err == ""


def test_a_constant_channel_is_only_shifted(user):
    for name, level in (("up", 3), ("down", -2)):
        user.write(f"{name}.csv", [(a, 9.81) for a, _ in user.signal(level)])
    user.json(f"{TRAIN} --epochs 1")
    mean, std = pg.load("model.safetensors").standardization
    assert (mean[1], std[1]) == (np.float32(9.81), 1)


def test_a_pretrained_model_keeps_its_classes_and_scaling(trained):
    trained.write("up.2.csv", trained.signal(9))
    trained.write("left.csv", trained.signal(0))
    trained.json("train model.safetensors up.2.csv --epochs 1 -o tuned")
    before, after = pg.load("model.safetensors"), pg.load("tuned")
    assert after.classes == before.classes
    assert np.array_equal(after.standardization, before.standardization)
    other = "train model.safetensors up.csv left.csv --epochs 1 -o tuned"
    assert "left.csv has the class 'left'" in trained.refused(other)
    assert trained.json(f"{other} --new-classes")["classes"] == ["left", "up"]


def test_resuming_after_an_interruption_gives_the_same_bytes(user, monkeypatch):
    command = f"{TRAIN} --epochs 4 --weights sym:8 --optimizer adamw --schedule cosine --stride 4"
    unbroken = user.json(f"{command} -o whole")
    fit = pg.Trainer.fit

    def interrupted(trainer, *args, **kwargs):
        history = fit(trainer, *args, **kwargs)
        if trainer.epoch == 3:
            raise KeyboardInterrupt
        return history

    with monkeypatch.context() as patch:
        patch.setattr(pg.Trainer, "fit", interrupted)
        assert user.run(f"{command} -o broken") == 130
    assert pg.Trainer.load("broken").epoch == 2
    assert user.json(f"{command} -o broken --resume")["loss"] == unbroken["loss"]
    assert Path("broken").read_bytes() == Path("whole").read_bytes()


def test_resuming_goes_on_rather_than_starting_again(trained, monkeypatch):
    epochs, fit = [], pg.Trainer.fit
    monkeypatch.setattr(
        pg.Trainer, "fit", lambda t, *a, **k: epochs.append(t.epoch) or fit(t, *a, **k)
    )
    trained.json("train m.toml down.csv up.csv --epochs 6 --batch-size 4 --resume")
    assert epochs == [4, 5]


@pytest.mark.parametrize(
    ("change", "named"),
    [("--stride 5", "the data"), ("--lr 0.1", "the optimizer"), ("--bias-only", "the model")],
)
def test_resuming_refuses_a_changed_run(trained, change, named):
    assert named in trained.refused(f"{TRAIN} --batch-size 4 --resume {change}")


def test_mse_fits_numbers(user):
    Path("m.toml").write_text('input_shape = [2]\n[[layers]]\ntype = "Linear"\nargs = [2, 1]')
    user.write("line.csv", [(a, b, 2 * a + 1) for a, b in user.signal(0)], "a,b,y")
    user.json("train m.toml line.csv --label y --loss mse --batch-size 4 --epochs 8")
    assert user.json("eval model.safetensors line.csv --label y")["loss"] < 1e-3
    first = user.json("predict model.safetensors line.csv --label y")["predictions"][0]
    assert first["outputs"] == pytest.approx([2 * user.signal(0)[0, 0] + 1], abs=0.05)


def test_search_saves_a_model_within_the_budget(user):
    budget = user.json("plan m.toml")["ram"] * 3 // 4
    result = user.json(f"search m.toml up.csv down.csv --budget {budget} --epochs 3 --batch-size 4")
    assert pg.Trainer.load("model.safetensors").memory.ram <= budget
    assert result["rows"][result["best"]]["score"] == 1
    assert user.json("eval model.safetensors down.csv up.csv")["accuracy"] > 0.9


def test_the_gestures_page_works_on_the_real_files(user):
    for name in ("arduino_flex.csv", "arduino_punch.csv"):
        Path(name).symlink_to(shared(f"data/csv/{name}"))
    page = (ROOT / "docs/gestures.md").read_text()
    Path("gestures.toml").write_text(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])
    commands = re.findall(r"^packgrad (.*)", page, re.MULTILINE)
    results = {command.split()[0]: user.json(command) for command in commands}
    assert results["train"]["memory"]["ram"] <= 32 * 1024
    assert results["train"]["samples"] == {"training": 28, "validation": 7}
    assert results["train"]["validation"]["confusion"] == [[3, 0], [0, 4]]
    assert results["eval"]["accuracy"] > 0.9
    assert len(results["predict"]["predictions"]) == 20
    assert results["search"]["memory"]["ram"] <= 15 * 1024
    assert user.json("eval small.safetensors arduino_flex.csv arduino_punch.csv")["accuracy"] > 0.9


def test_online_reaches_the_plan_the_checkpoint_and_the_export(user):
    assert user.json("plan m.toml --online")["grads"] == 0
    user.json(f"{TRAIN} --epochs 2 --online")
    trainer = pg.Trainer.load("model.safetensors")
    assert trainer.online and trainer.snapshot().steps == 32 and not trainer.optimizer.momentum
    assert "--online changed" in user.refused(f"{TRAIN} --momentum 0 --resume --json")
    assert "must be 1" in user.refused(f"{TRAIN} --online --batch-size 16 --json")
    assert "must be 1" in user.refused("plan m.toml --online --micro-batch 2")
    for source in ("model.safetensors", "model.safetensors --new-trainer --online"):
        user.json(f"export {source} out")
        assert "PACKGRAD_ONLINE 1" in Path("out/packgrad_model.h").read_text()
