"""What one core can do at best, in the instruction set that packgrad uses."""

from __future__ import annotations

import ctypes
import subprocess
import tempfile
from pathlib import Path

import packgrad as pg
from bench.contenders import best_times

FLAGS = {"avx2": ["-DLANES=8", "-mavx2", "-mfma"], "avx512": ["-DLANES=16", "-mavx512f"]}
FLAGS["avx512vnni"] = FLAGS["avx512"]


def peak_multiply_adds() -> float:
    """Per second, measured with a loop that the system's C compiler builds."""
    with tempfile.TemporaryDirectory() as folder:
        library, source = Path(folder, "peak.so"), Path(__file__).with_suffix(".c")
        flags = ["-O3", "-ffp-contract=fast", *FLAGS.get(pg.core.isa, ["-DLANES=4"])]
        subprocess.run(["cc", *flags, "-shared", "-fPIC", source, "-o", library], check=True)
        loop = ctypes.CDLL(str(library)).multiply_adds
    loop.restype = ctypes.c_long

    def run() -> int:
        return int(loop(ctypes.c_long(2_000_000), (ctypes.c_float * 2)(0.5, 1)))

    return run() / best_times({"peak": run}, 20)["peak"]
