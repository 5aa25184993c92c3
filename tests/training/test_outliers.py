"""`clip` is PyTorch's, an outlier does little harm with it, and a failed batch leaves no mark."""

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from packgrad import workloads
from support import firmware
from support.needs import shared
from support.trainers import labelled, small_model, weight_bytes

OPTIMIZERS = {"SGD": {"momentum": 0.9, "weight_decay": 0.1}, "AdamW": {"eps": 1e-2}}


def normed_model():
    body = (L.Conv1d(2, 4, 3, bias=False), L.BatchNorm1d(4), L.ReLU(), L.Flatten())
    return pg.Sequential(*body, L.Linear(40, 3), input_shape=(2, 12))


def with_reading(x, value):
    x = x.copy()
    x[-1, 0, 5] = value
    return x


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize("clip", [0.05, 100])
@pytest.mark.parametrize("grads", ["float32", "sym:8", "sym:4/16", "asym:5/8"])
@pytest.mark.parametrize("loss", ["cross_entropy", "mse"])
def test_steps_are_those_of_torch(name, clip, grads, loss):
    torch = pytest.importorskip("torch")
    model = small_model().set_precision(grads=grads)
    trainer = pg.Trainer(model, getattr(pg, name)(0.05, **OPTIMIZERS[name], clip=clip), loss)
    twins = {key: torch.tensor(value) for key, value in model.state_dict().items()}
    optimizer = getattr(torch.optim, name)(twins.values(), 0.05, **OPTIMIZERS[name])
    for seed in range(3):
        trainer.backward(*labelled(5, seed=seed))
        for key, gradient in trainer.grads().items():
            twins[key].grad = torch.tensor(gradient.numpy()) / (15 if loss == "mse" else 5)
        assert (torch.nn.utils.clip_grad_norm_(twins.values(), clip) > clip) == (clip < 1)
        optimizer.step()
        trainer.step()
        for key, values in model.state_dict().items():
            np.testing.assert_allclose(values, twins[key], 1e-5, 1e-6, err_msg=key)


@pytest.mark.parametrize("reading", [1e4, 1e19, 1e30, 3e38])
def test_the_norm_of_a_huge_gradient_does_not_overflow(reading):
    model = pg.Sequential(L.Linear(50, 2, bias=False), input_shape=50)
    model[0].weight.value = np.zeros((2, 50))
    trainer = pg.Trainer(model, pg.SGD(1, clip=1))
    trainer.fit(np.full((1, 50), reading), [0])
    np.testing.assert_allclose(model.state_dict()["0.weight"], [[0.1] * 50, [-0.1] * 50], 1e-4)


def test_no_float_copy_of_a_packed_gradient_is_made():
    model = workloads.mlp().set_precision(grads="sym:4/64")
    plain = pg.Trainer(model, pg.SGD(0.1, clip=None)).memory
    clipped = pg.Trainer(model, pg.SGD(0.1, clip=1), budget=plain.ram + 16).memory
    assert clipped.ram - plain.ram <= 16
    assert clipped.host - plain.host <= 128


@pytest.mark.parametrize("clip", [0, -1, float("nan"), float("inf"), "1", True])
def test_a_bad_clip_is_refused(clip):
    with pytest.raises(pg.PackgradError, match="clip must be"):
        pg.AdamW(clip=clip)


@pytest.mark.parametrize("clip", ["auto", None, 0.5])
def test_a_checkpoint_names_clip_unless_it_is_the_default(clip, tmp_path):
    trainer = pg.Trainer(normed_model(), pg.SGD(0.1, clip=clip))
    trainer.save(tmp_path / "file")
    assert pg.Trainer.load(tmp_path / "file").optimizer.clip == clip
    assert (b"clip" in (tmp_path / "file").read_bytes()) == (clip != "auto")
    assert ("clip" in repr(trainer.optimizer)) == (clip != "auto")


def test_without_clip_a_step_that_would_end_all_training_is_refused():
    model = pg.Sequential(L.Linear(4, 8), L.ReLU(), L.Linear(8, 3), input_shape=4)
    trainer, before = pg.Trainer(model, pg.SGD(0.01, 0.9, clip=None)), weight_bytes(model)
    with pytest.raises(pg.NonFiniteError):
        trainer.fit(np.full((3, 4), 1e30), [0, 1, 2])
    assert weight_bytes(model) == before
    assert trainer.fit(*labelled(20, (4,))).loss[0] < 2


def test_clip_leaves_the_statistics_of_ordinary_samples_alone():
    models = normed_model(), normed_model()
    for model, clip in zip(models, (None, 100), strict=True):
        pg.Trainer(model, pg.SGD(0.1, clip=clip), micro_batch=4).fit(*labelled())
    assert weight_bytes(models[0]) == weight_bytes(models[1])


@pytest.mark.parametrize("reading", [1e4, 1e19, 1e30])
@pytest.mark.parametrize("micro_batch", [1, 2, 4])
def test_an_outlier_barely_moves_the_running_statistics(reading, micro_batch):
    model, (x, y) = normed_model(), labelled(micro_batch)
    pg.Trainer(model, pg.SGD(0.1, clip=1), micro_batch=micro_batch).fit(with_reading(x, reading), y)
    np.testing.assert_allclose(model[1].running_mean.value.numpy(), 0, atol=0.05)
    np.testing.assert_allclose(model[1].running_var.value.numpy(), 1, atol=0.1)


def test_an_outlier_is_brought_within_a_deviation_in_every_channel():
    model = pg.Sequential(L.BatchNorm1d(3), input_shape=3)
    x = np.array([[1000, 8, 1], [0, 0, 0]])
    pg.Trainer(model, pg.SGD(0, clip=1), micro_batch=2).fit(x, [0, 1])
    np.testing.assert_allclose(model[0].running_mean.value.numpy(), [0.05] * 3, atol=1e-5)


@pytest.mark.parametrize("grad_wires", ["float32", "sym:16/8"])
def test_an_outlier_sends_no_gradient_back_and_the_others_still_cancel(grad_wires):
    model = pg.Sequential(L.Conv1d(2, 4, 3), L.BatchNorm1d(4), input_shape=(2, 12))
    trainer = pg.Trainer(model.set_precision(grad_wires=grad_wires), pg.SGD(0, clip=1), "mse", 6)
    trainer.backward(with_reading(labelled(6)[0], 1e30), np.resize([0, 1, 3], (6, 4, 10)))
    bias, weight = (np.abs(trainer.grads()[key].numpy()).max() for key in ("0.bias", "0.weight"))
    assert bias < 1e-3 * weight and weight < 1e3


def test_a_rare_feature_is_no_outlier():
    models = [pg.Sequential(L.BatchNorm1d(3), input_shape=3) for _ in range(2)]
    x, y = labelled(32, (3,))
    x[:, 0] = 50 * (np.arange(32) == 5)
    for model, clip in zip(models, (None, 100), strict=True):
        pg.Trainer(model, pg.SGD(0.1, clip=clip)).fit(x, y)
    assert weight_bytes(models[0]) == weight_bytes(models[1])


def test_the_running_statistics_follow_a_lasting_change():
    model = pg.Sequential(L.BatchNorm1d(2), L.Flatten(), L.Linear(24, 3), input_shape=(2, 12))
    x, y = labelled(1200)
    pg.Trainer(model, pg.SGD(0, clip=1), micro_batch=4).fit(5 * x + 1000, y)
    np.testing.assert_allclose(model[0].running_mean.value.numpy(), 1000, atol=1)
    np.testing.assert_allclose(model[0].running_var.value.numpy(), 25, rtol=0.2)


@pytest.mark.slow
@pytest.mark.parametrize("normed", [False, True])
def test_an_outlier_costs_at_most_two_points_on_uci_har(normed):
    data = np.load(shared("data/uci_har.npz"))
    x, y = data["x_train"][::2], data["y_train"][::2]
    test = data["x_test"][::3], data["y_test"][::3]
    layers = list(workloads.har())
    layers[1:1] = [L.BatchNorm1d(16)] * normed
    model = pg.Sequential(*layers, input_shape=(9, 128))
    model.standardize(x.mean(axis=(0, 2)), x.std(axis=(0, 2)))
    pg.Trainer(model, pg.AdamW(pg.schedules.Cosine(3e-3, 4)), micro_batch=16).fit(x, y, epochs=4)

    def accuracy_after(samples, labels):
        trainer = pg.Trainer(model.copy(), pg.SGD(0.01, 0.9, clip=1), micro_batch=16)
        trainer.fit(samples, labels, batch_size=len(samples))
        return trainer.evaluate(*test).accuracy

    for rows in (slice(1), slice(0, 3200, 200)):
        usual = accuracy_after(x[rows], y[rows])
        assert usual > 0.8
        for reading in (1e4, 1e15, 1e30):
            assert accuracy_after(with_reading(x[rows], reading), y[rows]) >= usual - 0.02


class Interrupt(pg.callbacks.Callback):
    def on_samples(self, fit, count):
        raise KeyboardInterrupt


@pytest.mark.parametrize("replans", [False, True])
@pytest.mark.parametrize("failure", ["backward", "step", "interrupt"])
def test_a_failed_batch_leaves_the_running_statistics_as_they_were(failure, replans):
    model, (x, y) = normed_model(), labelled(6)
    trainer = pg.Trainer(model, pg.SGD(0.1, clip=None), micro_batch=2)
    trainer.fit(x, y)
    model[1].running_mean.value = np.arange(4)
    before = weight_bytes(model)
    trainer.backward(x, y)
    assert weight_bytes(model) != before
    if replans:
        model[4].bias.value = model[4].bias.value.numpy()
    actions = {
        "backward": lambda: trainer.backward(with_reading(x, 1e30), y),
        "step": lambda: trainer.step(3e38),
        "interrupt": lambda: trainer.fit(x, y, callbacks=[Interrupt()]),
    }
    with pytest.raises((pg.NonFiniteError, KeyboardInterrupt)):
        actions[failure]()
    assert weight_bytes(model) == before


def test_a_device_needs_no_backup_of_statistics_that_it_never_changes():
    trainer = pg.Trainer(normed_model(), pg.SGD(0.1))
    memory, tensors = trainer.memory, trainer.snapshot().tensors
    assert memory.optimizer == 0
    assert sum(tensor.nbytes for tensor in tensors.values()) == memory.weights + memory.grads


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "grads", "reading"), [("SGD", "float32", 1e30), ("AdamW", "sym:8/16", 1e4)]
)
@pytest.mark.parametrize("make", [normed_model, small_model])
def test_exported_c_clips_as_python_does(name, grads, reading, make, tmp_path):
    model = make().set_precision(grads=grads)
    trainer = pg.Trainer(model, getattr(pg, name)(0.05, **OPTIMIZERS[name], clip=0.5))
    job, start = firmware.random_job(model, classes=True), model.state_dict()
    job.x[3, 0, 5] = reading if make is normed_model else 1e4
    expected = job.in_python(trainer.copy_with(1, None))
    firmware.assert_close(job.in_c(trainer, tmp_path), expected, start, grads != "float32")


FAILING_BATCHES = """
#include <string.h>
#include "packgrad_model.h"

int main(void) {
    float x[24], y[4] = {0, 0, 0, 1}, before[4], after[4];
    for (int i = 0; i < 24; i++) x[i] = (float)(i % 5);
    if (packgrad_predict(x, before)) return 1;
    if (packgrad_backward(x, y, NULL) || packgrad_backward(x, y, NULL)) return 2;
    if (packgrad_predict(x, after) || !memcmp(before, after, sizeof after)) return 3;
    if (packgrad_step(3e38f) != PACKGRAD_DIVERGED) return 4;
    return packgrad_predict(x, after) || memcmp(before, after, sizeof after);
}
"""


@pytest.mark.slow
def test_a_failed_batch_in_c_teaches_no_class(tmp_path):
    trainer = pg.Trainer(normed_model().add_classes("d"), pg.SGD(0.1))
    assert trainer.memory.optimizer == 4 * 4  # the backup of which classes were taught
    pg.export_c(trainer, tmp_path / "export")
    (tmp_path / "main.c").write_text(FAILING_BATCHES)
    firmware.run_on_host(tmp_path / "export", tmp_path / "main.c")
