"""Bad input gets a clear error, and training goes on as if the call had not been made."""

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from support.trainers import grad_bytes, labelled, normal, small_model, small_trainer, weight_bytes

X, Y = labelled()
ONE_HOT = np.eye(3)[Y]


def spoiled(array, value, dtype=None):
    array = array.astype(dtype or array.dtype)
    array.reshape(len(array), -1)[17, -1] = value
    return array


def assert_same_training_state(trainer, twin, x=X, y=Y):
    assert (weight_bytes(trainer.model), trainer.epoch) == (weight_bytes(twin.model), twin.epoch)
    assert grad_bytes(trainer) == grad_bytes(twin)
    # Momentum and the noise counters show in what comes next.
    for each in (trainer, twin):
        each.fit(x, y, batch_size=4)
    assert weight_bytes(trainer.model) == weight_bytes(twin.model)


@pytest.fixture(params=[False, True], ids=["float", "packed"])
def trainer(request):
    """A trainer under way, which must end the test in the state of an untouched twin."""
    trainer, twin = small_trainer(request.param), small_trainer(request.param)
    for each in (trainer, twin):
        each.fit(X, Y, batch_size=4)
    yield trainer
    assert_same_training_state(trainer, twin)


BAD_DATA = {
    "wrong shape": (X[:, :, :5], Y, pg.ShapeError, r"\(samples, 2, 12\).*\(20, 2, 5\)"),
    "channels last": (X.swapaxes(1, 2), Y, pg.ShapeError, "channels come first"),
    "no sample axis": (X[0], Y[:1], pg.ShapeError, r"x\[None\]"),
    "scalar": (1.0, Y, pg.ShapeError, "x must have shape"),
    "ragged": ([[1, 2], [3]], Y, pg.ShapeError, "rectangular"),
    "text": (X.astype(str), Y, ValueError, "real numbers"),
    "complex": (X + 1j, Y, ValueError, "real numbers"),
    "no labels": (X, None, ValueError, "y must"),
    "wrong targets": (X, np.eye(4)[Y], pg.ShapeError, r"\(20, 3\).*\(20, 4\)"),
    "unequal lengths": (X, Y[:-1], pg.ShapeError, "20 samples.*19"),
    "empty": (X[:0], Y[:0], pg.ShapeError, "empty"),
    "label too high": (X, spoiled(Y, 3), ValueError, "sample 17 has label 3.*0 to 2"),
    "negative label": (X, spoiled(Y, -1), ValueError, "sample 17 has label -1"),
    "fractional label": (X, spoiled(Y, 0.5, float), ValueError, "sample 17 has label 0.5"),
    "huge label": (X, spoiled(Y, 2**63, np.uint64), ValueError, "sample 17 has label"),
    "not one-hot": (X, spoiled(ONE_HOT, 2), ValueError, "sample 17 of y"),
    "nan": (spoiled(X, np.nan), Y, pg.NonFiniteError, "sample 17 of x holds nan"),
    "infinity": (spoiled(X, -np.inf), Y, pg.NonFiniteError, "sample 17 of x holds -inf"),
    "past float32": (spoiled(X, 1e300, float), Y, pg.NonFiniteError, "sample 17 of x holds 1e"),
    "masked": (np.ma.masked_greater(X, 1), Y, ValueError, "x has masked values"),
    "nan label": (X, spoiled(Y, np.nan, float), pg.NonFiniteError, "sample 17 of y"),
    "nan target": (X, spoiled(ONE_HOT, np.nan), pg.NonFiniteError, "sample 17 of y"),
}


@pytest.mark.parametrize("case", BAD_DATA)
def test_bad_data_is_refused_at_every_entry(trainer, case):
    x, y, error, message = BAD_DATA[case]
    calls = [trainer.fit, trainer.backward, trainer.evaluate, trainer.trace]
    calls.append(lambda x, y: trainer.fit(X, Y, validation=(x, y)))
    if x is not X:
        calls.append(lambda x, y: trainer.model.predict(x))
    for call in calls:
        with pytest.raises(error, match=message) as caught:
            call(x, y)
        assert isinstance(caught.value, pg.PackgradError)


@pytest.mark.parametrize(
    "option",
    [{"epochs": -1}, {"epochs": 1.5}, {"batch_size": 0}, {"shuffle": "no"}, {"validation": X}],
)
def test_a_bad_option_of_fit_is_named(trainer, option):
    with pytest.raises(pg.PackgradError, match=next(iter(option))):
        trainer.fit(X, Y, **option)


def test_a_step_needs_samples_and_a_finite_rate(trainer):
    with pytest.raises(pg.PackgradError, match="call backward first"):
        trainer.step()
    with pytest.raises(pg.PackgradError, match="lr"):
        trainer.step(np.nan)


def test_a_step_that_would_overflow_changes_nothing(trainer):
    trainer.backward(X, Y)
    with pytest.raises(pg.NonFiniteError, match="learning rate"):
        trainer.step(3e38)


def test_a_sample_that_overflows_is_named_and_its_batch_dropped(trainer):
    x = X.copy()
    x[17, :, :3] = 3.4e38 * np.sign(trainer.model[0].weight.value.numpy()[0])
    trainer.backward(X, Y)
    with pytest.raises(pg.NonFiniteError, match="sample 17"):
        trainer.backward(x, Y)


@pytest.mark.parametrize("format", ["float32", "sym:8", "sym:8/8", "asym:8/8"])
@pytest.mark.parametrize("micro_batch", [1, 3])
@pytest.mark.parametrize("lr", [2, 1e4, 1e12])
def test_a_diverging_run_stops_at_its_last_whole_step(format, micro_batch, lr):
    def make():
        model = pg.Sequential(L.Linear(5, 8), L.Linear(8, 3), input_shape=5)
        model.set_precision(weights=format, grads=format)
        return pg.Trainer(model, pg.SGD(lr, 0.9, state=format, clip=None), "mse", micro_batch)

    x, y = normal(4, 5), normal(4, 3, seed=1)
    trainer, twin = make(), make()
    with pytest.raises(pg.NonFiniteError, match="lower the learning rate"):
        trainer.fit(x, y, epochs=1000)
    assert np.isfinite(twin.fit(x, y, epochs=trainer.epoch).loss).all()
    assert all(np.isfinite(values).all() for values in trainer.model.state_dict().values())
    assert weight_bytes(trainer.model) == weight_bytes(twin.model)
    for each in (trainer, twin):
        each.model.load_state_dict(make().model.state_dict())
        each.optimizer.lr = 1e-30
    assert_same_training_state(trainer, twin, x, y)


def test_layers_that_do_not_fit_together_are_named():
    with pytest.raises(pg.ShapeError, match=r"layer 6 \(Linear\).*\(3,\).*4 features"):
        small_model(L.Linear(4, 2))
    with pytest.raises(pg.ShapeError, match="one score per class"):
        pg.Trainer(small_model()[:2], pg.SGD(0.1))


def test_a_size_that_cannot_be_allocated_is_refused(trainer):
    with pytest.raises(pg.BudgetError, match="elements"):
        L.Linear(10**6, 10**6)
    wide = pg.Sequential(trainer.model[0], input_shape=(2, 2**20))
    with pytest.raises(pg.BudgetError, match="cannot allocate"):
        pg.Trainer(wide, pg.SGD(0.1), "mse", micro_batch=2**30)


def test_predictions_that_cannot_be_allocated_are_refused():
    model = pg.Sequential(L.AdaptiveAvgPool1d(2**30), input_shape=(1, 1))
    with pytest.raises(pg.BudgetError, match="cannot allocate"):
        model.predict(np.zeros((2**20, 1, 1), np.float32))


@pytest.mark.parametrize(
    "settings", [{"betas": (0.9, np.float32(1))}, {"eps": np.float16(0)}, {"lr": np.float16("inf")}]
)
def test_numpy_scalars_meet_the_same_bounds_as_floats(settings):
    with pytest.raises(pg.PackgradError, match="must be from"):
        pg.AdamW(**settings)


def test_very_many_classes_are_scored_without_a_confusion_matrix():
    model = pg.Sequential(pg.layers.Linear(1, 100_000), input_shape=1)
    x = np.array([[1.0], [-1.0]])
    labels = model.predict(x).argmax(axis=1) - [0, 1]
    result = pg.Trainer(model, pg.SGD(0.1)).evaluate(x, labels)
    assert (result.accuracy, result.confusion) == (0.5, None)
