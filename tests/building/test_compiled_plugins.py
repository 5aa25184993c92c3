"""The example plugin works with the core, whether or not it is built with the limited API."""

import os
import shutil
import subprocess
import sys

import pytest

from support.needs import ROOT

pytest.importorskip("Cython")
pytest.importorskip("setuptools")
pytestmark = pytest.mark.slow

# A wrong count of references ends in a crash, so this has a process of its own.
USE = """
import gc, sys, weakref
import numpy as np
import packgrad as pg
from packgrad_activations._kernels import SoftsignGrad
from packgrad_activations.softsign import Softsign

class Derived(SoftsignGrad):
    pass

def references_after(count, cls):
    for _ in range(count):
        cls()
        in_a_cycle = cls()
        in_a_cycle.c_counterpart = in_a_cycle
        del in_a_cycle
    gc.collect()
    return sys.getrefcount(cls)

assert references_after(1, SoftsignGrad) == references_after(100, SoftsignGrad)
assert references_after(1, Derived) == references_after(100, Derived)
Derived.instance = Derived()
derived = weakref.ref(Derived)
del Derived
gc.collect()
assert derived() is None

y = pg.Sequential(Softsign(), input_shape=(2,)).predict(np.float32([[1, -3]]))
assert y.tolist() == [[0.5, -0.75]]
"""


@pytest.mark.parametrize("flags", ["", "-DPy_LIMITED_API=0x030B0000"], ids=["full", "limited"])
def test_its_kernels_run_and_keep_their_classes_alive(flags, tmp_path):
    plugin = shutil.copytree(
        ROOT / "examples/plugin", tmp_path / "plugin", ignore=shutil.ignore_patterns("build")
    )
    build = [sys.executable, "setup.py", "-q", "build_ext", "--inplace"]
    subprocess.run(build, cwd=plugin, env=os.environ | {"CFLAGS": f"-O0 {flags}"}, check=True)
    subprocess.run([sys.executable, "-c", USE], cwd=plugin / "src", check=True)
