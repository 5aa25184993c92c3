"""Each command's work is one call in Python, with the same result."""

from pathlib import Path

import numpy as np
import pytest

import packgrad as pg

FILES = ["up.csv", "down.csv"]


def saved(model):
    model.save("copy")
    return Path("copy").read_bytes()


def test_python_writes_the_checkpoint_of_train(trained):
    data = pg.data.prepare(FILES, pg.load("m.toml"), pretrained=False)
    trainer = pg.Trainer(data.model, pg.SGD(0.01, momentum=0.9))
    run = pg.workflows.train(trainer, data, Path("own"), epochs=4, batch_size=4)
    assert Path("own").read_bytes() == Path("model.safetensors").read_bytes()
    assert len(run.losses) == 4 and run.scores.result.accuracy == 1


def test_prepare_scales_by_the_training_part_and_changes_no_argument(user):
    model, files = pg.load("m.toml"), list(FILES)
    before = saved(model)
    data = pg.data.prepare(files, model, pretrained=False, spare_classes=1, stride=5)
    assert (saved(model), files) == (before, FILES)
    assert data.model.classes == ["down", "up", "spare 1"]
    parts = [user.signal(level) for level in (-2, 3)]
    x = np.concatenate([pg.data.windows(part[:75], 10, 5) for part in parts])
    held_out = np.concatenate([pg.data.windows(part[75:], 10, 5) for part in parts])
    assert np.array_equal(data.training[0], x) and np.array_equal(data.validation[0], held_out)
    np.testing.assert_allclose(data.model.standardization[0], x.mean((0, 2)), rtol=1e-5)


def test_python_reads_scores_and_predicts_as_the_commands_do(trained):
    trained.write("up.2.csv", trained.signal(3)[:, ::-1], "b,a")
    model = pg.load("model.safetensors")
    before, data = saved(model), pg.data.load(["up.2.csv", "down.csv"], model)
    printed = trained.json("eval model.safetensors up.2.csv down.csv")
    assert printed["accuracy"] == 1
    assert pg.workflows.evaluate(model, data).to_dict().items() <= printed.items()
    assert pg.workflows.predict(model, data)["class"] == ["up"] * 10 + ["down"] * 10
    assert saved(model) == before


def test_python_writes_the_checkpoint_of_teach(user):
    user.json("train m.toml up.csv down.csv --epochs 1 --freeze -1 --replay 3")
    user.write("left.csv", user.signal(9))
    user.json("teach model.safetensors left.csv --steps 5 -o taught")
    trainer = pg.Trainer.load("model.safetensors")
    assert pg.workflows.teach(trainer, "left.csv", steps=5).samples == 10
    assert saved(trainer) == Path("taught").read_bytes()


def test_one_output_stands_for_its_own_class_in_python_too(user):
    model = pg.Sequential(pg.layers.Flatten(), pg.layers.Linear(20, 1), input_shape=(2, 10))
    model.classes = ["down"]
    data = pg.data.load(FILES, model, loss="binary_cross_entropy")
    assert data.y.tolist() == [0] * 10 + [1] * 10


def test_load_opens_an_odts_file_and_says_what_it_lacks(user):
    model, x = pg.load("m.toml", seed=3), np.ones((1, 2, 10))
    pg.odts.save(model, "m.odts")
    assert np.array_equal(pg.load(Path("m.odts"), (2, 10)).predict(x), model.predict(x))
    with pytest.raises(pg.PackgradError, match="input_shape="):
        pg.load("m.odts")


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"validation": 1.5}, "share below 1"),
        ({"normal": "up"}, "loss='reconstruction'"),
        ({"standardize_targets": True}, "loss='mse'"),
        ({"new_classes": True, "add_classes": True}, "not both"),
    ],
)
def test_prepare_refuses_in_the_words_of_python(user, options, named):
    with pytest.raises(pg.PackgradError, match=named):
        pg.data.prepare(FILES, pg.load("m.toml"), pretrained=False, **options)


def test_train_refuses_the_model_that_was_not_prepared(user):
    model = pg.load("m.toml")
    data = pg.data.prepare(FILES, model, pretrained=False)
    with pytest.raises(pg.PackgradError, match=r"data\.model"):
        pg.workflows.train(pg.Trainer(model, pg.SGD(0.01)), data, "own")
