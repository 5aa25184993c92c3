"""A BatchNorm goes into the weights before it: in a plan if frozen, or for good on request."""

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from packgrad import parity, workloads
from packgrad.export.fingerprints import fingerprints
from packgrad.graph import passes
from packgrad.graph.passes.folding import fold_constants
from packgrad.registry.layer import trained_keys, walk
from support.firmware import assert_close, random_job, run
from support.needs import program
from support.norms import with_statistics

X, Y = np.random.default_rng(0).standard_normal((6, 2, 8), np.float32), np.arange(6) % 3


def small(bias=True, affine=True, frozen=6):
    layers = [L.Conv1d(2, 4, 3, bias=bias), L.BatchNorm1d(4, 0.1, affine=affine), L.ReLU()]
    layers += [L.Flatten(), L.Linear(24, 5, bias), L.BatchNorm1d(5, affine=affine), L.Linear(5, 3)]
    model = with_statistics(pg.Sequential(*layers, input_shape=(2, 8)))
    model[:frozen].freeze()
    return model


def trainer_of(model):
    return pg.Trainer(model, pg.SGD(0.1), micro_batch=2)


def folded(model):
    return [each.fold.y.layer for each in trainer_of(model).plan.graph.folded]


def by_torch(model, x=X):
    torch = pytest.importorskip("torch")
    return pg.to_torch(model).eval()(torch.tensor(x)).detach().numpy()


def assert_same(got, expected):
    np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("affine", [True, False])
def test_folding_changes_no_prediction(bias, affine, tmp_path):
    model = small(bias, affine)
    assert folded(model) == ["1", "5"]
    assert_same(model.predict(X), by_torch(model))
    pg.fold_batch_norm(model).save(tmp_path / "model.safetensors")
    shorter = pg.load(tmp_path / "model.safetensors")
    assert len(shorter) == 5
    assert trained_keys(shorter) == ["4.weight", "4.bias"]
    assert_same(shorter.predict(X), by_torch(model))


@pytest.mark.parametrize(
    ("change", "left"),
    [
        (lambda model: model[5].unfreeze(), ["1"]),
        (lambda model: model[4].unfreeze("bias"), ["1"]),
        (lambda model: model[0].unfreeze("bias"), []),  # backward reads the weight of layer 4
        (lambda model: model[0].set_precision(weights="sym:8"), ["5"]),
        (lambda model: model[0].set_precision(wires="sym:8"), ["5"]),
        (lambda model: model[1].set_precision(wires="sym:8"), ["5"]),
        (lambda model: model[0].set_precision(arithmetic="sym_int32"), ["5"]),
    ],
)
def test_a_plan_folds_only_what_is_frozen_and_in_float(change, left):
    change(model := small())
    assert folded(model) == left


def test_batch_statistics_are_not_folded_even_with_nothing_to_train():
    model = small(affine=False)
    model[1].unfreeze()
    assert folded(model) == ["5"]


def test_what_rows_of_weights_cannot_take_in_stays():
    layers = [L.Linear(8, 2), L.BatchNorm1d(2), L.ConvTranspose1d(2, 2, 3), L.BatchNorm1d(2)]
    layers += [L.Conv1d(2, 2, 1), L.Residual(L.BatchNorm1d(2)), L.Flatten()]
    model = with_statistics(pg.Sequential(*layers, input_shape=(2, 8))).freeze()
    assert folded(model) == []
    assert repr(pg.fold_batch_norm(model)) == repr(model)


def test_folded_weights_are_never_stale():
    model = small()
    trainer, first = trainer_of(model), model.state_dict()
    snapshot = trainer.snapshot()

    def train_elsewhere():
        trainer_of(model.unfreeze()).fit(X, Y, batch_size=6)
        model[:6].freeze()

    for change in (
        lambda: with_statistics(model, 1),
        lambda: trainer.restore(snapshot),
        train_elsewhere,
        lambda: model.load_state_dict(first),
        lambda: pg.core.execute_op(pg.core.identity, [np.ones(4)], model[1].running_var.value),
    ):
        before = model.predict(X)
        change()
        logits = by_torch(model)
        assert np.abs(logits - before).max() > 1e-3
        assert_same(model.predict(X), logits)
        losses = np.log(np.exp(logits).sum(axis=1)) - logits[range(6), Y]
        assert_same(trainer.backward(X, Y), losses.mean())
        trainer.step(0)


def test_a_device_holds_the_folded_weights_alone_and_stored_data_stays(monkeypatch):
    def facts(trainer):
        snapshot = trainer.snapshot()
        return fingerprints(trainer, snapshot), sorted(snapshot.tensors)

    trainer = trainer_of(small(bias=False))
    memory, stored = trainer.memory, facts(trainer)
    assert memory.flash == 4 * (4 * 2 * 3 + 4 + 5 * 24 + 5)
    monkeypatch.setattr(passes, "PASSES", [p for p in passes.PASSES if p is not fold_constants])
    plain = trainer_of(small(bias=False))
    assert not plain.plan.graph.folded
    assert facts(plain) == stored
    assert memory.ram <= plain.memory.ram


@pytest.mark.parametrize("make", [workloads.ds_cnn, workloads.resnet8])
def test_a_model_without_its_norms_trains_whole(make):
    model = with_statistics(make())
    x = np.random.default_rng(0).standard_normal((2, *model.input_shape), np.float32)
    shorter = pg.fold_batch_norm(model)
    assert not any(isinstance(layer, L.BatchNorm2d) for _, layer in walk(shorter))
    assert trained_keys(shorter) == list(shorter.state_dict())
    assert_same(shorter.predict(x), by_torch(model, x))


def test_a_norm_that_divides_by_zero_is_refused():
    model = small()
    model[1].running_var.value = np.full(4, -0.5)
    with pytest.raises(pg.NonFiniteError, match=r"layer 1 \(BatchNorm1d\)"):
        pg.fold_batch_norm(model)


@pytest.mark.slow
@pytest.mark.parametrize("biases", [[], ["0.bias"], ["4.bias"]])
def test_exported_c_learns_the_same(biases, tmp_path):
    device, host = (pg.Trainer(small().unfreeze("6.bias", *biases), pg.SGD(0.1)) for _ in range(2))
    start, job = host.model.state_dict(), random_job(host.model, classes=True)
    assert_close(job.in_c(device, tmp_path), job.in_python(host), start, quantized=False)


@pytest.mark.slow
def test_the_probes_of_folded_firmware_match_pythons(tmp_path):
    trainer, build, cmake = pg.Trainer(small(), pg.SGD(0.1)), tmp_path / "build", program("cmake")
    pg.export_c(trainer, tmp_path / "c", samples=(X, Y))
    run(cmake, "-S", tmp_path / "c/example", "-B", build, "-DPROBES=ON")
    run(cmake, "--build", build)
    assert "self-check passed" in run(build / "self_check", cwd=tmp_path)
    device = {path.stem: np.load(path) for path in tmp_path.glob("*.npy")}
    report = parity.compare(device, trainer.trace(X[:1], Y[:1]))
    assert report.ok
    assert [row.name for row in report.rows if row.status == "elided"] == ["0.fwd", "4.fwd"]
