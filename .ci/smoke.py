"""Checks an installed wheel: one top-level name, the files that plugins need, and the demo."""

import json
import shutil
import subprocess
import sys
import sysconfig
from importlib import metadata, resources
from pathlib import Path

import packgrad as pg

assert Path(pg.__file__).is_relative_to(sys.prefix), f"imported from {pg.__file__}"
top_level = metadata.distribution("packgrad").read_text("top_level.txt")
assert top_level.split() == ["packgrad"], top_level
for shipped in ("py.typed", "core/kernel.pxd", "core/kernel.pyi"):
    assert resources.files("packgrad").joinpath(shipped).is_file(), shipped
assert all(pg.registry.get(name) is getattr(pg.layers, name) for name in pg.layers.__all__)

# The portable C ships with the package.
model = pg.Sequential(pg.layers.Linear(4, 2), pg.layers.GELU(), input_shape=(4,))
pg.export_c(pg.Trainer(model, pg.AdamW()), "firmware")
assert Path("firmware/example/cortex_m4/memory.ld").is_file()
if sys.platform != "win32":
    compile_and_run = "cc *.c example/main.c -lm && ./a.out"
    subprocess.run(compile_and_run, shell=True, cwd="firmware", check=True)

command = [shutil.which("packgrad", path=sysconfig.get_path("scripts")), "demo", "--json"]
demo = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
print(f"demo: {demo['before']:.1%} before, {demo['after']:.1%} after")
assert demo["after"] >= max(0.92, demo["before"] + 0.05)
