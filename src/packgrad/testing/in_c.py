"""Compares the C that a layer brings with its kernels in Python."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from packgrad.core import CFunction, Kernel
from packgrad.export import export_c
from packgrad.model.graphs import inference_graph
from packgrad.testing.specimen import MismatchError, expect_near
from packgrad.training.trainer import Trainer

_FLAGS = ["-std=c99", "-ffp-contract=off", "-DPACKGRAD_PROBES"]
_SECONDS = 300


def expect_c_to_match(
    trainer: Trainer, x: NDArray[np.float32], targets: NDArray[np.float32], tolerance: float
) -> None:
    """Built-in kernels alone are not compiled. The layer under test is the model's second."""
    ops = [*trainer.plan.graph.ops, *inference_graph(trainer.model, None, 1).ops]
    kernels = [op.kernel for op in ops if op.kernel is not None]
    own = [(k.name, k.c_counterpart) for k in kernels if isinstance(k.c_counterpart, CFunction)]
    for name, function in own:
        if not Path(function.source).is_file():
            raise MismatchError(
                f"the C file of kernel {name}, {function.source}, is missing; a package must list "
                "it as package data"
            )
    if not own:
        return
    compiler = shlex.split(os.environ.get("CC", "")) or ["cc"]
    if obstacle := _obstacle(kernels, compiler[0]):
        warnings.warn(f"check_layer did not compare the layer's C: {obstacle}", stacklevel=4)
        return
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary, "export")
        export_c(trainer, folder, samples=(x, targets))
        sources = ["packgrad_model.c", "example/main.c"]
        built = _run([*compiler, *_FLAGS, *sources, "-lm", "-o", "check"], folder)
        if built.returncode:
            raise MismatchError(f"its C does not compile:\n{built.stdout}")
        ran = _run([str(folder / "check")], folder)
        if ran.returncode < 0:
            raise MismatchError(f"its C was stopped by signal {-ran.returncode}")
        probes = {path.stem: np.load(path) for path in folder.glob("*.npy")}
    # In the order of execution, so that the first to differ is the cause.
    for name, expected in trainer.trace(x[:1], targets[:1]).items():
        if name in probes:
            label = {"1.fwd": "y", "0.agrad": "dx"}.get(name, name.removeprefix("1."))
            got = probes[name].reshape(expected.shape)
            expect_near({label: got, "x": x}, {label: expected, "x": x}, tolerance, "in C")
    if ran.returncode:
        raise MismatchError(f"its exported training step fails the self-check:\n{ran.stdout}")


def _obstacle(kernels: list[Kernel], compiler: str) -> str | None:
    if lacking := sorted({kernel.name for kernel in kernels if kernel.c_counterpart is None}):
        return f"it cannot be exported without a `c_counterpart` for {', '.join(lacking)}"
    return None if shutil.which(compiler) else f"there is no compiler named {compiler}"


def _run(command: list[str], folder: Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command,
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        timeout=_SECONDS,
        check=False,
    )
