"""Builds exported C, for this machine or an emulated Cortex-M4, and trains it beside Python."""

import copy
import os
import subprocess
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

import packgrad as pg
from packgrad.export import c_text
from packgrad.model.losses import LOSSES
from support.needs import ROOT, program

STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wvla", "-Werror", "-ffp-contract=off"]
# Undefined behaviour ends in SIGILL and not in a report, which compiles a quarter faster.
SANITIZED = [
    "-fsanitize=address,undefined,float-cast-overflow",
    "-fsanitize-undefined-trap-on-error",
]
CORTEX_M4 = ["-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16", "-O2"]
STEP = -1


def run(*command, cwd=None):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, (
        f"{command[0]}: {result.returncode} {result.stdout}{result.stderr}"
    )
    return result.stdout


def compile_for_host(folder, *arguments):
    """Compiles the export in `folder`, with the command in PACKGRAD_TEST_CC if that is set."""
    compiler, *flags = os.environ.get("PACKGRAD_TEST_CC", "cc").split()
    run(program(compiler), *flags, *STRICT, f"-I{folder}", *folder.glob("*.c"), *arguments, "-lm")


def run_on_host(folder, *sources):
    """Runs the export in `folder` with `sources`, under the sanitizers."""
    compile_for_host(folder, *SANITIZED, *sources, "-o", folder / "main")
    return run(folder / "main", cwd=folder)


def library_for_cortex_m4(folder):
    library = folder / "library.o"
    run(program("arm-none-eabi-gcc"), *STRICT, *CORTEX_M4, "-c", *folder.glob("*.c"), "-o", library)
    return library


def run_on_cortex_m4(folder, *sources, ram_bytes=1 << 20):
    """Leaves "library.o" in the folder."""
    board, emulator = folder / "example/cortex_m4", program("qemu-system-arm")
    linking = ["--specs=rdimon.specs", "-nostartfiles", f"-T{board / 'memory.ld'}"]
    linking += [f"-Wl,--defsym=ram_bytes={ram_bytes}", "-lm", "-o", folder / "main.elf"]
    sources = [library_for_cortex_m4(folder), board / "startup.c", *sources]
    run(program("arm-none-eabi-gcc"), *STRICT, *CORTEX_M4, f"-I{folder}", *sources, *linking)
    options = ["-M", "mps2-an386", "-display", "none", "-serial", "null", "-monitor", "none"]
    semihosting = ["-semihosting-config", "enable=on,target=native"]
    return run(emulator, *options, *semihosting, "-kernel", "main.elf", cwd=folder)


def sizes_of(library):
    """The bytes of its code and constants, of its `.data`, and of its `.bss`."""
    return tuple(map(int, run(program("arm-none-eabi-size"), library).splitlines()[1].split()[:3]))


def sizes_on_cortex_m4(folder):
    return sizes_of(library_for_cortex_m4(folder))


@dataclass
class Outcome:
    losses: np.ndarray
    inputs: np.ndarray
    predictions: np.ndarray
    #: A trainer in the state that training ended in.
    trainer: pg.Trainer
    stack: int = 0


@dataclass
class Job:
    """`order` lists rows of `x` and `y` to run backward, and STEP where a step is due.

    An online trainer learns from each row, and passes over STEP.
    """

    x: np.ndarray
    y: np.ndarray
    order: list
    test_x: np.ndarray
    lr: float = 2**-7

    def in_python(self, trainer):
        losses = []
        take = partial(trainer.learn, lr=self.lr) if trainer.online else trainer.backward
        for row in self.order:
            if row != STEP:
                y = self.y[row : row + 1] if LOSSES[trainer.loss].needs_targets else None
                losses.append(take(self.x[row : row + 1], y))
            elif not trainer.online:
                trainer.step(self.lr)
        return Outcome(np.array(losses), self.test_x, trainer.model.predict(self.test_x), trainer)

    def in_c(self, trainer, folder, runner=run_on_host, **options):
        """Exports `trainer`, trains in C, and loads the blob back into it."""
        pg.export_c(trainer, folder)
        lines = [f"#define LEARNING_RATE {c_text.single(self.lr)}"]
        lines.append(f"static const short order[] = {{{', '.join(map(str, [*self.order, 0]))}}};")
        for name in ("x", "y", "test_x"):
            values = map(c_text.single, getattr(self, name).astype(np.float32).ravel())
            lines.append(f"static const float {name}[] = {{{', '.join(values)}}};")
        (folder / "job.h").write_text("\n".join(lines) + "\n")
        runner(folder, ROOT / "tests/export/driver.c", **options)
        pg.import_c(trainer, folder / "blob")
        losses, outputs = (np.fromfile(folder / n, np.float32) for n in ("losses", "predictions"))
        predictions = outputs.reshape(-1, *trainer.model.output_shape)
        stack = int(np.fromfile(folder / "stack", np.int32)[0])
        return Outcome(losses, self.test_x, predictions, trainer, stack)


def random_job(model, classes=False, steps=3):
    """Steps of two samples each, and one more sample whose gradients are left pending."""
    rng = np.random.default_rng(0)
    count = 2 * steps + 1
    x = rng.standard_normal((count, *model.input_shape), np.float32)
    y = rng.standard_normal((count, *model.output_shape), np.float32)
    if classes:
        y = (y == y.max(axis=1, keepdims=True)).astype(np.float32)
    order = [row for step in range(steps) for row in (2 * step, 2 * step + 1, STEP)]
    return Job(x, y, [*order, count - 1], x[:2])


def nearest_in_python(outcome, job, trainer, tries=24):
    """Python's outcome that is nearest, among those for samples that differ in their last bit.

    The order of a float sum can flip one code of a wire, and online updates then spread that.
    """

    def distance(other):
        ours, theirs = (each.trainer.model.state_dict() for each in (outcome, other))
        return sum(np.abs(ours[key] - theirs[key]).sum() for key in ours)

    signs = np.random.default_rng(0).integers(-1, 2, (tries, *job.x.shape)).astype(np.float32)
    samples = [job.x, *(job.x * (1 + np.float32(2**-23) * signs))]
    return min((replace(job, x=x).in_python(copy.deepcopy(trainer)) for x in samples), key=distance)


def state_bytes(trainer):
    """Every stored byte and counter."""
    snapshot = trainer.snapshot()
    tensors = {
        # Adding 0 makes -0.0, which equals 0.0, the same bytes too.
        name: ((t.data + 0).tobytes(), t.scale.tobytes(), t.zero_point.tobytes())
        for name, t in snapshot.tensors.items()
    }
    return tensors, snapshot.steps, snapshot.samples, snapshot.pending


def assert_close(got, expected, start, quantized):
    """Within the tolerances of a change in the order of float sums. `start` is the first state."""
    loss, gradient, update = (5e-3, 5e-3, 3e-2) if quantized else (1e-5, 1e-5, 1e-4)

    def joined(tensors):
        return np.concatenate([np.asarray(tensor).ravel() for tensor in tensors.values()])

    def error(a, b):
        return np.linalg.norm(joined(a) - joined(b))

    np.testing.assert_allclose(got.losses, expected.losses, rtol=loss)
    weights = expected.trainer.model.state_dict()
    assert error(weights, start) > 0
    assert error(got.trainer.model.state_dict(), weights) <= update * error(weights, start)
    if not expected.trainer.online:
        grads = expected.trainer.grads()
        assert error(got.trainer.grads(), grads) <= gradient * np.linalg.norm(joined(grads))
    outputs = got.trainer.model.predict(expected.inputs)
    assert np.linalg.norm(got.predictions - outputs) <= loss * np.linalg.norm(outputs)
