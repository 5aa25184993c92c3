"""The account is exact and small, and holds only what backward needs."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from packgrad.workloads import MODELS, har

HAR_PARAMETERS = 10_214
rng = np.random.default_rng(0)


def har_trainer(format="float32", saved=None, frozen=0):
    model = har().standardize(0, 1).set_precision(weights=format, grads=format, saved=saved)
    model[:frozen].freeze()
    return pg.Trainer(model, pg.SGD(0.01, 0.9, state=format))


@pytest.mark.parametrize(
    ("settings", "most"),
    [
        ((), 160 * 1024),
        (("sym:8/64", "sym:8"), 64 * 1024),
        (("sym:4/64", "sym:4/64"), 36_000),
        (("sym:8/64", None, 10), 32 * 1024),
    ],
)
def test_har_meets_its_memory_targets(settings, most):
    assert har_trainer(*settings).memory.total <= most


def test_the_account_is_the_firmwares_whatever_the_host_holds():
    one, many = (pg.Trainer(har(), pg.SGD(0.1), micro_batch=n).memory for n in (1, 16))
    assert (many.ram, many.activations, many.scratch) == (one.ram, one.activations, one.scratch)
    assert many.host - one.host >= 15 * 4 * 9 * 128
    assert one.host > one.total


def test_the_firmware_reserves_no_scratch_of_the_hosts_vector_kernels():
    model = MODELS["resnet8"]()
    model[:-1].freeze()
    assert pg.Trainer(model, pg.SGD(0.1)).memory.scratch <= 1024  # a panel of patches


def test_stored_bytes_count_codes_scales_and_zero_points():
    model = pg.Sequential(L.Linear(100, 10), L.Linear(10, 3, bias=False), input_shape=(100,))
    model.set_precision(weights="asym:3/64", bias="float32", grads="sym:5")
    model[0].freeze("weight")
    memory = pg.Trainer(model, pg.AdamW(state="sym:4/16")).memory
    assert memory.flash == 375 + 16 * 8
    assert memory.weights == memory.flash + 40 + (12 + 8)
    assert memory.grads == (7 + 4) + (19 + 4)
    assert memory.optimizer == 2 * ((5 + 4) + (15 + 2 * 4))
    parts = (memory.weights, memory.grads, memory.optimizer, memory.activations, memory.scratch)
    assert memory.total == sum(parts) == memory.ram + memory.flash
    assert memory.activations >= 4 * (100 + 3)  # the sample and its label


def kept_for_backward(layer, shape):
    """The bytes that wait at the loss, beyond what they would without this layer's backward."""

    def at_loss(first_trains):
        first = L.GroupNorm(1, shape[0]).freeze("weight")
        model = pg.Sequential(first, layer, L.AdaptiveAvgPool1d(1), input_shape=shape)
        first.bias.trainable = first_trains
        buffers = pg.Trainer(model, pg.SGD(0.1), "mse").memory._buffers
        turn = next(buffer.first for buffer in buffers if buffer.name == "loss")
        waiting = [b for b in buffers if b.first < turn < b.last and b.layer in ("0", "1")]
        return sum(buffer.nbytes for buffer in waiting)

    return at_loss(True), at_loss(False)


@pytest.mark.parametrize(
    ("layer", "nbytes"),
    [
        (L.ReLU(), 4 * 256 // 8),
        (L.MaxPool1d(2), 4 * 128 // 8),
        (L.MaxPool1d(8), 4 * 32 * 3 // 8),
        (L.Dropout(), 0),
        (L.AvgPool1d(2), 0),
        (L.Conv1d(4, 4, 3).freeze(), 0),
        (L.Linear(256, 9).freeze(), 0),
    ],
    ids=repr,
)
def test_a_layer_keeps_only_what_its_backward_needs_and_nothing_below_the_cut(layer, nbytes):
    assert kept_for_backward(layer, (4, 256)) == (nbytes, 0)


@pytest.mark.parametrize(
    ("saved", "nbytes"),
    [(None, 4096), ("sym:8", 1028), ("asym:2", 264), ("sym:4/64", 576), ("asym:11/8", 2432)],
)
def test_saved_packs_what_is_kept(saved, nbytes):
    layer = L.Conv1d(4, 4, 3).set_precision(saved=saved)
    assert kept_for_backward(layer, (4, 256)) == (nbytes, nbytes)


@pytest.mark.parametrize("saved", ["sym:8", "asym:3", "sym:4/16"])
def test_backward_reads_the_packed_input_and_forward_the_exact_one(saved):
    x, dy = rng.standard_normal((1, 50), np.float32), rng.standard_normal((1, 3), np.float32)
    layer = L.Linear(50, 3)
    exact = pg.testing.run_layer(layer, x, dy)
    packed = pg.testing.run_layer(layer.set_precision(saved=saved), x, dy)
    assert np.array_equal(packed["y"], exact["y"])
    assert np.array_equal(packed["weight_grad"], dy.T * pg.quantize(x, saved).numpy())


def test_bias_only_tuning_saves_activations_and_gives_the_same_bias_gradients():
    x, y = rng.standard_normal((4, 9, 128)), np.arange(4)
    full, biases = har_trainer(), har_trainer()
    biases.model.freeze("weight")
    assert biases.memory.activations < 0.6 * full.memory.activations
    full.backward(x, y)
    biases.backward(x, y)
    assert list(biases.grads()) == ["0.bias", "3.bias", "6.bias", "10.bias"]
    for key, gradient in biases.grads().items():
        assert np.array_equal(gradient, full.grads()[key])


def test_elementwise_layers_work_in_place():
    model = pg.Sequential(*(L.ReLU() for _ in range(5)), input_shape=(1000,))
    assert pg.Trainer(model, pg.SGD(0.1), "mse").memory.activations == 2 * 4000 + 4


def test_the_report_has_a_row_per_layer_and_names_the_peak():
    memory = har_trainer().memory
    report = str(memory)
    assert "6 Conv1d" in report
    assert f"{memory.total:,}" in report
    assert memory.peak in report
    assert "in layer 8 (AvgPool1d)" in memory.peak  # all is saved, and its input still alive
    assert sum(layer.grads for layer in memory.layers) == 4 * HAR_PARAMETERS


def test_the_plot_draws_every_buffer(tmp_path):
    pytest.importorskip("matplotlib").use("Agg")
    memory = har_trainer().memory
    boxes = memory.plot(tmp_path / "arena.png").axes[0].patches
    assert max(box.get_y() + box.get_height() for box in boxes) == (
        memory.activations + memory.scratch
    )
    assert (tmp_path / "arena.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16])
def test_a_memory_map_is_never_copied_whole(dtype, tmp_path):
    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", dtype, (2000, 2000))
    y = np.arange(len(x)) % 2
    model = pg.Sequential(L.Linear(2000, 2), input_shape=(2000,))
    trainer = pg.Trainer(model, pg.SGD(0.1))
    tracemalloc.start()
    try:
        trainer.fit(x, y, batch_size=len(x))
        trainer.evaluate(x, y)
        model.predict(x)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4 * x.size / 4


PEAK_SCRIPT = """
import ctypes, re, sys
from pathlib import Path
import numpy as np, packgrad as pg

def status(field):
    return 1024 * int(re.search(field + r":\\s+(\\d+)", Path("/proc/self/status").read_text())[1])

def reset_peak():
    Path("/proc/self/clear_refs").write_text("5")
    return status("VmRSS")

def train(size, steps):
    trainer = pg.Trainer(models[size], pg.SGD(0.01, 0.9, state=format), "mse")
    trainer.fit(x[:steps, :size], x[:steps, :size], batch_size=1)
    return trainer

format = sys.argv[1]
x = np.random.default_rng(0).standard_normal((1000, 4096), np.float32)
models = {
    size: pg.Sequential(pg.layers.Linear(size, size), input_shape=(size,)).set_precision(
        weights=format, grads=format
    )
    for size in (4096, 128)
}
before = reset_peak()
trainer = train(4096, 2)
grown = status("VmHWM") - before
small, rows = train(128, 1000), x[:, :128].copy()
if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
    trim(0)  # or a small leak hides in memory that was freed earlier
peaks = [reset_peak()]
for _ in range(15):
    small.fit(rows, rows, batch_size=1)
    peaks.append(status("VmHWM"))
# A leak grows in every round. Python's allocator takes a fresh page in an odd one, as it settles.
print(grown, trainer.memory.host, int(np.median(np.diff(peaks))))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak from /proc")
@pytest.mark.parametrize("format", ["sym:4", "sym:4/64"])
def test_the_process_grows_by_the_account_and_further_steps_add_nothing(format):
    command = [sys.executable, "-c", PEAK_SCRIPT, format]
    grown, total, further = map(int, subprocess.check_output(command).split())
    assert total < 0.45 * 4 * 4096**2  # well below one float copy
    assert total / 2 < grown <= total + 6 * 2**20
    assert further == 0
