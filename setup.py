"""Links the three top-level source folders into the package, and compiles the core."""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

PACKAGE = Path("src/packgrad")
FOLDERS = {"core": "pyx", "registry": "registry", "layers": "layers"}

# Contraction would make results depend on the instruction set. The last two flags change no
# value: they let loops with a square root or a comparison be vectorized.
FLAGS = [
    f"-O{os.environ.get('PACKGRAD_OPTIMIZE', '3')}",  # sanitizers compile far faster at 1
    "-g0",
    "-falign-loops=64",
    "-ffp-contract=off",
    "-fno-strict-aliasing",
    "-fno-math-errno",
    "-fno-trapping-math",
]
DIRECTIVES = {"language_level": 3, "auto_pickle": False, "cdivision": True, "binding": False}

# Cython, mypy and editors find modules by path, so they need to see a plain src layout.
for name, folder in FOLDERS.items():
    if not (PACKAGE / name).is_symlink():
        (PACKAGE / name).symlink_to(Path("..", "..", folder), target_is_directory=True)

COMPILING = {
    "include_dirs": ["pyx"],
    "depends": sorted(map(str, Path("pyx").rglob("*.h"))),
    "libraries": ["m"],  # or the loader binds the oldest, slower versions of its functions
    "extra_compile_args": FLAGS,
}
instruction_sets = sorted(str(source) for source in Path("pyx/vector").glob("*.c"))
# The slowest to compile comes first, so that the others are compiled meanwhile.
modules = [
    Extension("packgrad.core.simd", [f"{PACKAGE}/core/simd.pyx", *instruction_sets], **COMPILING),
    Extension("*", [f"{PACKAGE}/core/**/*.pyx"], **COMPILING),
]
setup(
    ext_modules=cythonize(modules, build_dir="build/cython", compiler_directives=DIRECTIVES),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
