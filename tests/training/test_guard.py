"""With no option given, single samples and wild readings do no harm, and batches are untouched."""

import runpy
from contextlib import suppress

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from packgrad import workloads
from support import firmware
from support.needs import ROOT, shared
from support.trainers import labelled, small_model, weight_bytes

STEPS = runpy.run_path(str(ROOT / "tools/safe_steps.py"))
LOSSES = ["cross_entropy", "binary_cross_entropy", "mse", "huber", "reconstruction"]


def flat(model):
    return np.concatenate([values.ravel() for values in model.state_dict().values()])


def steep_linear(outputs=3):
    """With inputs near 30, a step at a rate of 0.01 moves its outputs by hundreds."""
    model = pg.Sequential(L.Linear(50, outputs), input_shape=50)
    model[0].weight.value = model[0].weight.value.numpy() / 30
    return model, 30 * np.random.default_rng(0).standard_normal((40, 50), np.float32)


@pytest.mark.parametrize(("momentum", "lasting"), [(0, 1), (0.9, 5.5)])
def test_a_step_on_one_sample_removes_a_share_of_its_squared_error(momentum, lasting):
    model, x = steep_linear()
    scores, start = model.predict(x[:1])[0].astype(float), flat(model)
    error = np.exp(scores) / np.exp(scores).sum() - [0, 1, 0]
    gradient = np.r_[np.outer(error, x[0]).ravel(), error]
    pg.Trainer(model, pg.SGD(0.01, momentum)).learn(x[:1], [1])
    rate = 0.2 * (error @ error) / (gradient @ gradient) / lasting
    np.testing.assert_allclose(start - flat(model), rate * gradient, 1e-3, 1e-8)


@pytest.mark.parametrize("online", [False, True])
def test_a_regression_moves_a_tenth_of_the_way_to_its_target(online):
    model, x = steep_linear(1)
    model[0].freeze("bias")
    before = model.predict(x[:1])
    pg.Trainer(model, pg.SGD(0.01), "mse", online=online).learn(x[:1], before + 0.5)
    np.testing.assert_allclose(model.predict(x[:1]) - before, 0.05, 1e-3)


@pytest.mark.parametrize("online", [False, True])
@pytest.mark.parametrize("loss", ["cross_entropy", "binary_cross_entropy"])
def test_a_class_weight_still_lengthens_a_careful_step(loss, online):
    moves = []
    for weight in (1, 3):
        model, x = steep_linear(2 if loss == "cross_entropy" else 1)
        start = flat(model.freeze("bias"))
        options = {"online": online, "class_weight": [1, weight]}
        y = [1] if loss == "cross_entropy" else [[1.0]]
        pg.Trainer(model, pg.SGD(0.01), loss, **options).learn(x[:1], y)
        moves.append(np.linalg.norm(flat(model) - start))
    assert moves[1] == pytest.approx(3 * moves[0], rel=1e-3)


@pytest.mark.parametrize("first", [L.Conv1d(2, 4, 3), L.ConvTranspose1d(2, 4, 3), L.Linear(40, 40)])
def test_an_online_step_bounds_what_it_only_estimates(first):
    model = pg.Sequential(first, L.AdaptiveAvgPool1d(1), L.Flatten(), input_shape=(2, 40))
    x = 100 + np.random.default_rng(0).standard_normal((1, 2, 40))
    before = model.freeze("bias").predict(x)
    pg.Trainer(model, pg.SGD(0.1), "mse", online=True).learn(x, before + 0.5)
    assert 0.05 < np.mean(model.predict(x) - before) / 0.5 < 0.25


def test_a_rate_of_zero_leaves_nothing_in_the_momentum():
    model, x = steep_linear()
    trainer, before = pg.Trainer(model, pg.SGD(0.01, 0.9)), weight_bytes(model)
    trainer.learn(1e4 * x[:3], [0, 1, 2], lr=0)
    assert weight_bytes(model) == before
    assert not trainer.snapshot().tensors["0.weight.momentum"].numpy().any()


def task(loss, count, seed=0, scale=1.0):
    """A model, and samples that lie near a plane, with targets that it can learn."""
    rng = np.random.default_rng(seed)
    causes = rng.standard_normal((count, 3))
    x = causes @ np.random.default_rng(9).standard_normal((3, 12)) / 2
    x += 0.1 * rng.standard_normal(x.shape)
    targets = {"cross_entropy": causes.argmax(axis=1), "binary_cross_entropy": 1.0 * (causes > 0)}
    y = None if loss == "reconstruction" else targets.get(loss, scale * causes)
    layers = L.Linear(12, 16), L.ReLU(), L.Linear(16, 12 if y is None else 3)
    return pg.Sequential(*layers, input_shape=12), x, y


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("name", "settings"), [("SGD", (0.01, 0.9)), ("AdamW", (0.01,))])
def test_ordinary_batches_give_the_bytes_of_unguarded_steps(loss, name, settings):
    results = []
    for clip in ("auto", None):
        model, x, y = task(loss, 320, scale=1 if name == "SGD" else 800)
        pg.Trainer(model, getattr(pg, name)(*settings, clip=clip), loss).fit(x, y, 3, 16)
        results.append(weight_bytes(model))
    assert results[0] == results[1]


def points(trainer, x, y):
    """Accuracy, the share of the variance that is explained, or that of alarms that are not."""
    if y is None:
        return 100 * np.mean(trainer.score(x) <= trainer.model.threshold)
    outputs = trainer.model.predict(x)
    if trainer.loss in ("mse", "huber"):
        return 100 * (1 - np.mean((outputs - y) ** 2) / y.var())
    return 100 * np.mean(outputs.argmax(axis=1) == y if y.ndim == 1 else (outputs > 0) == y)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("way", ["learn", "online", "batch", "AdamW", "AdamW batch"])
def test_any_single_reading_costs_at_most_two_points(loss, way):
    (model, x, y), (_, *test) = task(loss, 320), task(loss, 500, seed=1)
    factory = pg.Trainer(model, pg.AdamW(0.02), loss)
    factory.fit(x, y, 12)
    if y is None:
        factory.calibrate(test[0])
    optimizer = pg.AdamW() if "AdamW" in way else pg.SGD(0.01, 0.9 * (way != "online"))
    trainer = pg.Trainer(model, optimizer, loss, online=way == "online")
    start, size = trainer.snapshot(), 16 if "batch" in way else 1

    def after(reading, step):
        trainer.restore(start)
        samples = x[: 12 * size].copy()
        samples[step * size, 5] = reading
        with suppress(pg.NonFiniteError):
            trainer.fit(samples, None if y is None else y[: len(samples)], 1, size, shuffle=False)
        return points(trainer, *test)

    usual = after(x[0, 5], 0)
    assert usual > 85
    for reading in (30, -1000, 32767, 1e30):
        assert min(after(reading, 0), after(reading, 6)) >= usual - 2, reading


def test_a_rate_far_too_high_for_unscaled_targets_still_trains():
    model, x, y = task("mse", 640, scale=50)
    trainer = pg.Trainer(model, pg.SGD(0.01, 0.9), "mse")
    trainer.fit(x, y + 800, 100, 16)
    assert points(trainer, x, y + 800) > 80


@pytest.mark.filterwarnings("ignore:the model does no better")
def test_the_rate_that_a_fit_has_earned_goes_on_in_a_fit_but_not_in_learn():
    model, x = steep_linear()
    y = np.arange(len(x)) % 3
    trainer = pg.Trainer(model, pg.SGD(0.01))
    trainer.fit(np.repeat(x, 3, axis=0), np.tile([0, 1, 2], len(x)), 3, 1)
    start, weights, moves = trainer.snapshot(), flat(model), []
    for take in (trainer.fit, trainer.learn, pg.Trainer(model, pg.SGD(0.01)).learn):
        trainer.restore(start)
        take(x[:1], y[:1])
        moves.append(np.linalg.norm(flat(model) - weights))
    assert moves[0] > 2 * moves[1] == 2 * moves[2]


def sure_of_its_classes():
    """A model whose right class leads by about 25, samples and their classes."""
    rng, y = np.random.default_rng(0), np.arange(300) % 5
    model = pg.Sequential(L.Linear(5, 5), input_shape=5)
    model.load_state_dict({"0.weight": np.eye(5), "0.bias": np.zeros(5)})
    return model, 25 * np.eye(5)[y] + rng.standard_normal((300, 5)), y


@pytest.mark.parametrize("online", [False, True])
def test_a_sure_model_soon_learns_other_names_for_its_classes(online):
    model, x, y = sure_of_its_classes()
    trainer = pg.Trainer(model, pg.SGD(0.01, 0.9 * (not online)), online=online)
    trainer.learn(x[:80], (y[:80] + 1) % 5)
    assert points(trainer, x[80:], (y[80:] + 1) % 5) == 100


def test_after_one_right_answer_a_run_of_wrong_labels_gets_only_careful_steps():
    model, x, y = sure_of_its_classes()
    trainer = pg.Trainer(model, pg.SGD(0.01, 0.9))
    trainer.learn(x[:1], y[:1])
    trainer.learn(x[:80], (y[:80] + 1) % 5)
    assert points(trainer, x[80:], y[80:]) == 100


def test_the_guard_is_saved_in_the_middle_of_a_batch(tmp_path):
    model, x, y = task("mse", 64)
    trainer = pg.Trainer(model, pg.SGD(0.01, 0.9), "mse")
    trainer.learn(x[:20], y[:20])
    trainer.backward(x[:8] * np.c_[[1000, *[1] * 7]], y[:8])
    trainer.save(tmp_path / "file")
    both = trainer, pg.Trainer.load(tmp_path / "file")
    for each in both:
        each.step()
        each.learn(x, y)
    assert firmware.state_bytes(both[0]) == firmware.state_bytes(both[1])


def test_a_checkpoint_that_stored_no_clip_is_guarded():
    assert pg.Trainer.load(ROOT / "tests/export/data/version1.safetensors").optimizer.clip == "auto"


@pytest.mark.parametrize(("clip", "rate"), [("auto", 0.05), (None, 0.005)])
def test_the_header_gives_a_rate_although_the_schedule_has_ended(clip, rate, tmp_path):
    trainer = pg.Trainer(small_model(), pg.SGD(pg.schedules.Cosine(0.05, 2), clip=clip))
    trainer.fit(*labelled(), epochs=2)
    pg.export_c(trainer, tmp_path)
    header = (tmp_path / "packgrad_model.h").read_text()
    literal = header.partition("#define PACKGRAD_LEARNING_RATE ")[2].split()[0].rstrip("f")
    assert (float.fromhex if "x" in literal else float)(literal) == pytest.approx(rate)
    assert "PACKGRAD_LEARNING_RATE" in next(tmp_path.rglob("*.ino")).read_text()


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["cross_entropy", "mse"])
@pytest.mark.parametrize(
    ("optimizer", "way"),
    [(pg.SGD(1, 0.9), "batches"), (pg.AdamW(), "single"), (pg.SGD(1), "online")],
)
def test_exported_c_is_as_careful_as_python(loss, optimizer, way, tmp_path):
    model = small_model()
    trainer = pg.Trainer(model, optimizer, loss, online=way == "online")
    job, start = firmware.random_job(model, classes=True, steps=12), model.state_dict()
    job.x *= 5
    job.x[[3, 20], 0, 5] = 32767
    if way == "single":
        job.order = [turn for row in range(24) for turn in (row, firmware.STEP)] + [24]
    expected = job.in_python(trainer.copy_with(1, None))
    got = job.in_c(trainer, tmp_path)
    firmware.assert_close(got, expected, start, quantized=True)
    assert got.trainer.snapshot().guard == pytest.approx(expected.trainer.snapshot().guard, 1e-2)


@pytest.fixture(scope="module")
def har():
    data = dict(np.load(shared("data/uci_har.npz")))
    return STEPS["trained"](data, seed=0), data


@pytest.mark.slow
def test_a_trained_har_gains_from_every_stream_and_its_narrow_weights_live(har):
    model, data = har
    for name in ("SGD with momentum", "online"):
        for stream, gains in STEPS["changes"](STEPS["trainers"](model)[name], data, 3).items():
            assert np.mean(gains) > 0 and min(gains) >= -5, (name, stream)
    narrow = model.copy().set_precision(weights="sym:4/64")
    assert STEPS["after_many_steps"](narrow, data, 40_000) >= 80


@pytest.mark.slow
def test_single_samples_train_har_from_scratch_as_well_as_unguarded():
    data, scores = np.load(shared("data/uci_har.npz")), []
    x, y = data["x_train"], data["y_train"]
    for clip in ("auto", None):
        model = workloads.har().standardize(x.mean((0, 2)), x.std((0, 2)))
        optimizer = pg.SGD(pg.schedules.Cosine(0.01, 3), clip=clip)
        pg.Trainer(model, optimizer, online=True).fit(x, y, 3)
        scores.append(STEPS["percent"](model, data["x_test"], data["y_test"]))
    assert scores[0] >= scores[1] - 1


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mlperf_kws_int8", "micro_speech_int8"])
@pytest.mark.parametrize("online", [False, True])
def test_an_imported_model_keeps_its_own_answers(name, online):
    model = pg.from_tflite(shared(f"models/{name}.tflite"))
    x = np.load(shared(f"models/{name}.npz"))["x"][np.arange(24) % 4]
    x += 0.2 * x.std() * np.random.default_rng(0).standard_normal(x.shape, np.float32)
    answers = model.predict(x).argmax(axis=1)
    pg.Trainer(model, pg.SGD(0.01, 0.9 * (not online)), online=online).learn(x, answers)
    assert np.mean(model.predict(x).argmax(axis=1) == answers) >= 0.9
