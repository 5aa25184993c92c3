"""Losses, class weights, metrics and the options of everyday training, against their peers."""

import copy
import dataclasses
import pickle
import warnings

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from support.field import FIELD_TRAINERS, autoencoder, clusters, net
from support.firmware import random_job, state_bytes

X, Y = clusters(13)
RNG = np.random.default_rng(1)
MANY, NUMBERS = RNG.integers(2, size=(13, 3)).astype(np.float32), 2 * RNG.normal(size=(13, 3))
SOFT = RNG.dirichlet(np.ones(3), 13)
WEIGHTS = [0.5, 2, 3]


def peer(function, y, **options):
    return function, y, options


CASES = {
    "weights": ({"class_weight": WEIGHTS}, peer("cross_entropy", Y, weight=WEIGHTS)),
    "named weights": ({"class_weight": {1: 2}}, peer("cross_entropy", Y, weight=[1, 2, 1])),
    "soft weights": ({"class_weight": WEIGHTS}, peer("cross_entropy", SOFT, weight=WEIGHTS)),
    "smoothing": ({"label_smoothing": 0.2}, peer("cross_entropy", Y, label_smoothing=0.2)),
    "both": (
        {"class_weight": WEIGHTS, "label_smoothing": 0.2},
        peer("cross_entropy", Y, weight=WEIGHTS, label_smoothing=0.2),
    ),
    "binary": ({"loss": "binary_cross_entropy"}, peer("binary_cross_entropy_with_logits", MANY)),
    "binary weights": (
        {"loss": "binary_cross_entropy", "class_weight": WEIGHTS},
        peer("binary_cross_entropy_with_logits", MANY, pos_weight=WEIGHTS),
    ),
    "huber": ({"loss": "huber"}, peer("huber_loss", NUMBERS)),
}
ENDINGS = {"cross_entropy": L.Softmax, "binary_cross_entropy": L.Sigmoid, "huber": L.Flatten}


def assert_same_weights(model, module):
    for key, value in module.state_dict().items():
        np.testing.assert_allclose(model.state_dict()[key], value, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(("ends", "micro_batch"), [(False, 1), (True, 4)])
@pytest.mark.parametrize("case", CASES)
def test_losses_and_steps_are_pytorchs(case, ends, micro_batch):
    torch = pytest.importorskip("torch")
    options, (function, y, theirs) = CASES[case]
    theirs = {k: torch.tensor(v).float() if "weight" in k else v for k, v in theirs.items()}
    model = net(*[ENDINGS[options.get("loss", "cross_entropy")]()] * ends)
    module = pg.to_torch(net())
    trainer = pg.Trainer(model, pg.SGD(0.1, 0.9), micro_batch=micro_batch, **options)
    optimizer = torch.optim.SGD(module.parameters(), 0.1, 0.9)
    target = torch.tensor(y) if y.ndim == 1 else torch.tensor(y).float()
    for rows in (slice(0, 5), slice(5, 13)):
        optimizer.zero_grad()
        outputs = module(torch.tensor(X[rows]))
        loss = getattr(torch.nn.functional, function)(outputs, target[rows], **theirs)
        loss.backward()
        optimizer.step()
        assert trainer.evaluate(X[rows], y[rows]).loss == pytest.approx(loss.item(), rel=1e-5)
        assert trainer.backward(X[rows], y[rows]) == pytest.approx(loss.item(), rel=1e-5)
        trainer.step()
    assert_same_weights(model, module)


@pytest.mark.parametrize("online", [False, True])
def test_a_step_on_one_sample_keeps_its_weight(online):
    weighted, plain = net(), net()
    optimizer = pg.SGD(0.1, clip=None)
    pg.Trainer(weighted, optimizer, online=online, class_weight=WEIGHTS).learn(X[2:3], Y[2:3])
    pg.Trainer(plain, pg.SGD(0.3, clip=None)).learn(X[2:3], Y[2:3])
    np.testing.assert_allclose(weighted.predict(X), plain.predict(X), atol=1e-5)


def test_balanced_weights_are_scikit_learns(tmp_path):
    utilities = pytest.importorskip("sklearn.utils.class_weight")
    for loss, outputs, y in (
        ("cross_entropy", 3, Y * (X[:, 0, 0] > 0)),
        ("binary_cross_entropy", 1, Y // 2),
    ):
        y[:3] = np.arange(3) % max(outputs, 2)
        weights = utilities.compute_class_weight("balanced", classes=np.unique(y), y=y)
        trainers = [
            pg.Trainer(net(outputs=outputs), pg.SGD(0.1), loss, class_weight=given)
            for given in ("balanced", weights)
        ]
        with pytest.raises(pg.PackgradError, match="has seen no labels"):
            trainers[0].backward(X, y)
        with pytest.raises(pg.PackgradError, match="has seen no labels"):
            pg.export_c(trainers[0], tmp_path)
        for trainer in trainers:
            trainer.fit(X, y, batch_size=5)
        assert state_bytes(trainers[0]) == state_bytes(trainers[1])


def test_huge_logits_give_a_finite_binary_loss():
    model = pg.Sequential(L.Linear(1, 1), L.Sigmoid(), input_shape=1)
    model.load_state_dict({"0.weight": [[1]], "0.bias": [0]})
    trainer = pg.Trainer(model, pg.SGD(0), "binary_cross_entropy")
    assert trainer.backward([[500], [-300], [400]], [0, 1, 1]) == pytest.approx(800 / 3)
    assert trainer.grads()["0.weight"].numpy().item() == 800


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pg.Trainer(net(), pg.SGD(1), class_weight=[1, 2]), "each of 3 classes"),
        (lambda: pg.Trainer(net(), pg.SGD(1), class_weight=[1, -2, 1]), "not negative"),
        (lambda: pg.Trainer(net(), pg.SGD(1), class_weight={"a": 1}), "must be among"),
        (lambda: pg.Trainer(net(), pg.SGD(1), "mse", label_smoothing=0.1), "loss for classes"),
        (lambda: pg.Trainer(net(L.Softmax()), pg.SGD(1), "binary_cross_entropy"), "Softmax"),
        (lambda: pg.Trainer(net(L.Hardsigmoid()), pg.SGD(1), "binary_cross_entropy"), "Hardsig"),
        (lambda: pg.Trainer(net(), pg.SGD(1), "reconstruction"), "must give shape"),
        (lambda: pg.Trainer(net().standardize_targets(1, 2), pg.SGD(1)), "fits no numbers"),
        (lambda: FIELD_TRAINERS["binary"]().fit(X, 2 * MANY), "not from 0 to 1"),
        (lambda: pg.Trainer(autoencoder(), pg.SGD(1), "reconstruction").fit(X, X), "takes no y"),
        (lambda: pg.Trainer(net(), pg.SGD(1)).score(X), "needs loss='reconstruction'"),
        (lambda: pg.Trainer(net(), pg.SGD(1)).fit(iter([(X, Y)]), epochs=2), "one epoch only"),
        (lambda: pg.Trainer(net(), pg.SGD(1)).fit([(X, Y), (X, Y + 1)]), "in batch 1"),
        (lambda: net().set_lr_factor(0), "freeze"),
    ],
)
def test_misuse_is_refused_by_name(make, message):
    with pytest.raises(pg.PackgradError, match=message):
        make()


def test_standardized_targets_train_as_scaled_ones_and_come_back_in_their_units():
    mean, std = np.array([800, -5, 0.1]), np.array([40, 1, 0.01])
    own, scaled = net().standardize_targets(mean, std), net()
    pg.Trainer(own, pg.SGD(0.05), "mse").fit(X, NUMBERS * std + mean, 3)
    pg.Trainer(scaled, pg.SGD(0.05), "mse").fit(X, NUMBERS, 3)
    rebuilt = pg.Sequential(*own, input_shape=own.input_shape)
    for model in (own, rebuilt, own[0:], pg.fold_batch_norm(own)):
        np.testing.assert_allclose((model.predict(X) - mean) / std, scaled.predict(X), atol=1e-4)
    np.testing.assert_allclose(
        (pg.to_int8(own, X).predict(X) - mean) / std, scaled.predict(X), atol=0.1
    )
    with pytest.warns(UserWarning, match="standardized targets"):
        pg.Sequential(*own, L.ReLU(), input_shape=own.input_shape)
    torch = pytest.importorskip("torch")
    outputs = pg.to_torch(own)(torch.tensor(X)).detach()
    np.testing.assert_allclose(outputs, own.predict(X), rtol=1e-5)


def test_metrics_are_scikit_learns():
    metrics = pytest.importorskip("sklearn.metrics")
    model, y = net().standardize_targets(800, 2), (NUMBERS + 800).astype(np.float32)
    got, outputs = pg.Trainer(model, pg.SGD(0), "huber").evaluate(X, y), model.predict(X)
    theirs = (metrics.mean_squared_error, metrics.mean_absolute_error, metrics.r2_score)
    assert (got.rmse**2, got.mae, got.r2) == pytest.approx([f(y, outputs) for f in theirs], 1e-5)
    assert got.accuracy is None and "guessing the mean" in got.caveat

    for model, y in ((net(L.Sigmoid()), MANY), (net(L.Sigmoid(), outputs=1, seed=3), MANY[:, 0])):
        got = pg.Trainer(model, pg.SGD(0), "binary_cross_entropy").evaluate(X, y)
        outputs = model.predict(X).reshape(y.shape)
        macro = metrics.precision_recall_fscore_support(
            y, outputs > 0.5, average="macro", zero_division=0
        )
        assert (got.precision, got.recall, got.f1) == pytest.approx(macro[:3])
        assert got.accuracy == pytest.approx(metrics.accuracy_score(y, outputs > 0.5))
    assert got.auc == pytest.approx(metrics.roc_auc_score(y, outputs))

    trainer = pg.Trainer(autoencoder(), pg.SGD(0), "reconstruction")
    x, y = np.concatenate([X, X[:4]]), np.arange(17) % 2  # with ties
    assert trainer.evaluate(x, y).auc == pytest.approx(metrics.roc_auc_score(y, trainer.score(x)))


def test_reconstruction_is_mse_on_the_standardized_input_and_flags_what_is_new(tmp_path):
    x, y = clusters(240, 4)
    normal = x[y < 3]
    target = ((normal - [[1], [-1]]) / [[2], [0.5]]).reshape(len(normal), -1).astype(np.float32)
    trainer, twin = (
        pg.Trainer(autoencoder(), pg.AdamW(0.03), name) for name in ("reconstruction", "mse")
    )
    history = trainer.fit(normal, epochs=20, validation=normal[:9])
    assert history.loss == twin.fit(normal, target, 20).loss
    errors = ((trainer.model.predict(normal) - target) ** 2).mean(axis=1)
    np.testing.assert_allclose(trainer.score(normal), errors, rtol=1e-5)
    assert trainer.model.threshold is None
    assert trainer.calibrate(normal, 0.9) == pytest.approx(np.quantile(errors, 0.9))
    result = trainer.evaluate(x, y == 3)
    assert result.auc == 1 and result.confusion.tolist() == [[162, 18], [0, 60]]
    trainer.save(tmp_path / "t")
    assert pg.load(tmp_path / "t").threshold == trainer.model.threshold
    assert state_bytes(pg.Trainer.load(tmp_path / "t")) == state_bytes(trainer)


def test_a_run_that_only_guesses_says_so():
    x, y = clusters(96)
    with pytest.warns(UserWarning, match="no better than always guessing the mean"):
        pg.Trainer(net(outputs=1), pg.AdamW(), "mse").fit(x, 800 + y, 10)
    with pytest.warns(UserWarning, match="commonest class"):
        pg.Trainer(net(), pg.SGD(0)).fit(0 * x, y, 10, validation=(0 * x, y))
    with warnings.catch_warnings(action="error"):
        model = net(outputs=1).standardize_targets(801, 0.8)
        pg.Trainer(model, pg.AdamW(0.01), "mse").fit(x, 800 + y, 10)
        pg.Trainer(net(), pg.SGD(0.1)).fit(x, y, 10)


@pytest.mark.parametrize(("loss", "outputs"), [("cross_entropy", 2), ("binary_cross_entropy", 1)])
def test_smoothed_labels_are_judged_against_a_smoothed_guess(loss, outputs):
    y = np.arange(80) % 10 == 0
    x = 4.0 * y[:, None] - 1

    def fit(inputs, lr):
        model = pg.Sequential(L.Linear(1, outputs), input_shape=1)
        trainer = pg.Trainer(model, pg.SGD(lr), loss, label_smoothing=0.3)
        trainer.fit(inputs, y, 10, 8)
        return trainer.evaluate(inputs, y).accuracy

    with warnings.catch_warnings(action="error"):
        assert fit(x, 0.3) == 1
    with pytest.warns(UserWarning, match="no better than"):
        fit(0 * x, 0.3)


def test_labelled_batches_are_refused_by_an_autoencoder():
    with pytest.raises(pg.PackgradError, match="each batch must be x alone"):
        pg.Trainer(autoencoder(), pg.SGD(0.1), "reconstruction").fit([[X, Y]])


@pytest.mark.parametrize("name", ["SGD", "AdamW"])
def test_warm_up_factors_and_a_data_loader_are_pytorchs(name):
    torch = pytest.importorskip("torch")
    model, schedulers = net(), torch.optim.lr_scheduler
    model[:2].set_lr_factor(0.1)
    module = pg.to_torch(model)
    data = torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(Y))
    loader = torch.utils.data.DataLoader(data, batch_size=5)
    schedule = pg.schedules.Warmup(pg.schedules.Exponential(0.02, 0.5), 2)
    pg.Trainer(model, getattr(pg, name)(schedule, weight_decay=0.1)).fit(loader, epochs=4)

    groups = [{"params": module[0].parameters(), "lr": 0.002}, {"params": module[4].parameters()}]
    optimizer = getattr(torch.optim, name)(groups, 0.02, weight_decay=0.1)
    parts = [schedulers.LinearLR(optimizer, 1 / 3, 1, 2), schedulers.ExponentialLR(optimizer, 0.5)]
    scheduler = schedulers.SequentialLR(optimizer, parts, [2])
    for _ in range(4):
        for x, y in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(module(x), y).backward()
            optimizer.step()
        scheduler.step()
    assert_same_weights(model, module)


def test_a_factor_applies_online_too():
    guarded = FIELD_TRAINERS["factors online"]()
    optimizer = dataclasses.replace(guarded.optimizer, clip=None)
    online = pg.Trainer(guarded.model, optimizer, online=True)
    batched = pg.Trainer(online.model.copy(), online.optimizer)
    for trainer in (online, batched):
        trainer.fit([(X[i : i + 1], Y[i : i + 1]) for i in range(5)])
    np.testing.assert_allclose(online.model.predict(X), batched.model.predict(X), atol=1e-5)


@pytest.mark.parametrize("name", FIELD_TRAINERS)
def test_every_option_resumes_byte_for_byte(name, tmp_path):
    trainer = FIELD_TRAINERS[name]()
    trainer.optimizer.lr = pg.schedules.Warmup(pg.schedules.Cosine(0.1, 5), 2)
    job = random_job(trainer.model, classes=True, steps=1)
    job.in_python(trainer)
    trainer.save(tmp_path / "t")
    others = (
        pg.Trainer.load(tmp_path / "t"),
        pickle.loads(pickle.dumps(trainer)),
        copy.deepcopy(trainer),
    )
    for each in (trainer, *others):
        each.fit(job.x, job.y)
    assert all(state_bytes(other) == state_bytes(trainer) for other in others)


def test_a_loose_state_dict_loads_what_fits():
    model, state = net(), net(seed=1).state_dict()
    bias = model.state_dict()["4.bias"]
    state["other"] = state.pop("4.bias")
    assert model.load_state_dict(state, strict=False) == (["4.bias"], ["other"])
    assert np.array_equal(model.state_dict()["0.weight"], state["0.weight"])
    assert np.array_equal(model.state_dict()["4.bias"], bias)
    with pytest.raises(pg.ShapeError, match="has shape"):
        model.load_state_dict({"4.bias": [1]}, strict=False)


def test_notebooks_get_tables_in_which_names_stay_text():
    model = net()
    model.classes = ["<script>alert(1)</script>", "a&b", "$x$"]
    trainer = pg.Trainer(model, pg.SGD(0.1))
    found = pg.search(
        model,
        pg.SGD(0.1),
        X,
        Y,
        epochs=1,
        seeds=1,
        configurations=[pg.Configuration()],
        progress=False,
    )
    shown = [each._repr_html_() for each in (model, trainer.memory, trainer.evaluate(X, Y), found)]
    words = (
        "&lt;script&gt;alert(1)&lt;/script&gt;, a&amp;b",
        f"{trainer.memory.ram:,}",
        "accuracy",
        "best",
    )
    for html, word in zip(shown, words, strict=True):
        assert "<table>" in html and word in html and "<script" not in html
