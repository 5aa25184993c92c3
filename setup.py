"""Puts the three top-level source folders into the package, and compiles the core."""

import os
import re
import shutil
import sys
import sysconfig
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

PACKAGE = Path("src/packgrad")
FOLDERS = {"core": "pyx", "registry": "registry", "layers": "layers"}
HEADERS = sorted(Path("pyx").rglob("*.h"))
GENERATED = Path("build/cython")
COMPILED = (".so", ".pyd")
# Free-threaded Python cannot load modules of the stable ABI.
STABLE_ABI = os.environ.get("PACKGRAD_STABLE_ABI") != "0" and not sysconfig.get_config_var(
    "Py_GIL_DISABLED"
)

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


def link_or_copy(folder: Path, place: Path) -> None:
    """Cython, mypy and editors find modules by path, so they need to see a plain src layout."""
    if not place.is_symlink():
        try:
            place.symlink_to(Path("..", "..", folder), target_is_directory=True)
        except OSError:  # Windows asks for a privilege, and an earlier copy is in the way
            refresh_copy(folder, place)


def refresh_copy(folder: Path, copy: Path) -> None:
    """Makes the sources in `copy` those of `folder`, unless that would undo someone's edit."""
    stamp = copy / ".copied"
    copied_at = stamp.stat().st_mtime if stamp.exists() else 0
    made = shutil.ignore_patterns(stamp.name, "*.pyc", *(f"*{suffix}" for suffix in COMPILED))
    sources = [path for path in copy.rglob("*") if path.is_file() and not made(copy, [path.name])]
    for path in sources:
        original = folder / path.relative_to(copy)
        same = original.is_file() and original.read_bytes() == path.read_bytes()
        if path.stat().st_mtime > copied_at and not same:
            sys.exit(
                f"{path} is a copy, but was edited; make the change in {original}, and delete it"
            )
    for path in sources:
        path.unlink()
    shutil.copytree(folder, copy, ignore=made, dirs_exist_ok=True)
    stamp.touch()


def hosted_parameters() -> str:
    """For Cython, the structs that the functions of hosted.h take, and a union of them.

    Only names and types are read here. The layout is the C compiler's, from the same headers.
    """
    source = re.sub(r"(?s)/\*.*?\*/", "", "".join(path.read_text("utf-8") for path in HEADERS))
    sizes = dict(re.findall(r"#define (\w+) (\d+)\s", source))
    source = re.sub(r"\[(\w+)\]", lambda size: f"[{sizes.get(size[1], size[1])}]", source)
    bodies = {name: body for body, name in re.findall(r"struct {([^{}]*)} (\w+);", source)}
    takes = dict(re.findall(r"(\w+)\(\s*pg_call \*call,\s+const (\w+) \*", source))
    members = sorted({takes[function] for function in re.findall(r"\bF\((pg_\w+)\)", source)})

    def with_inner(name: str) -> list[str]:
        inner = re.findall(r"\bpg_\w+", bodies[name])
        return [*(struct for field in inner for struct in with_inner(field)), name]

    lines = ["from libc.stdint cimport *", 'cdef extern from "hosted.h":']
    # Cython fills such a pointer from bytes, and C converts it to a table of any type.
    lines.append('    ctypedef const char *table "const void *"')
    for name in dict.fromkeys(struct for member in members for struct in with_inner(member)):
        lines.append(f"    ctypedef struct {name}:")
        fields = re.sub(r"const \w+ \*", "table ", bodies[name]).replace("*", "").split(";")[:-1]
        lines += [f"        {' '.join(field.split())}" for field in fields]
    # Each member has its struct's name, so that a `BuiltIn` converts to it.
    lines += ["ctypedef union Parameters:", *(f"    {name} {name}" for name in members)]
    return "\n".join([*lines, ""])


def write_if_changed(path: Path, text: str) -> None:
    """A newer file would make Cython translate its readers again."""
    if not path.exists() or path.read_text() != text:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


class BuildCore(build_ext):
    def build_extensions(self) -> None:
        if self.compiler.compiler_type == "msvc":
            self.use_clang_cl()
        else:
            # Without it the loader binds the oldest, slower versions of its functions.
            self.compiler.add_library("m")
            self.drop_pythons_run_path()
        super().build_extensions()

    def use_clang_cl(self) -> None:
        """Visual Studio gives the headers and the linker, but its compiler has no vector types."""
        if not self.compiler.initialized:
            self.compiler.initialize()
        beside_cl = Path(self.compiler.cc).parents
        folders = [
            os.environ.get("PATH", ""),
            Path(os.environ.get("PROGRAMFILES", ""), "LLVM/bin"),
            *(tools / "Llvm/x64/bin" for tools in beside_cl if tools.name == "Tools"),
        ]
        self.compiler.cc = shutil.which("clang-cl", path=os.pathsep.join(map(str, folders)))
        if self.compiler.cc is None:
            sys.exit(
                "packgrad needs Clang 19 or later on Windows, but clang-cl was not found; add "
                "'C++ Clang tools for Windows' in the Visual Studio Installer, or install a wheel"
            )
        for extension in self.extensions:
            extension.extra_compile_args = [f"/clang:{flag}" for flag in FLAGS]

    def drop_pythons_run_path(self) -> None:
        """The core needs no library from there, and a wheel would search it on every machine."""
        pythons = (sysconfig.get_config_var("LDSHARED") or "").split()
        run_paths = [flag for flag in pythons if flag.startswith(("-Wl,-rpath,", "-Wl,-rpath="))]
        linker = self.compiler.linker_so
        self.compiler.linker_so = [flag for flag in linker if flag not in run_paths]

    def run(self) -> None:
        super().run()
        # A module left by a build for another ABI would be imported in place of the new one.
        current = {Path(self.get_ext_filename(extension.name)) for extension in self.extensions}
        for root in [self.build_lib, PACKAGE.parent] if self.inplace else [self.build_lib]:
            for path in list(Path(root, "packgrad/core").rglob("*")):
                if path.suffix in COMPILED and path.relative_to(root) not in current:
                    path.unlink()


for name, folder in FOLDERS.items():
    link_or_copy(Path(folder), PACKAGE / name)
write_if_changed(GENERATED / "hosted_parameters.pxi", hosted_parameters())

COMPILING = {
    "include_dirs": ["pyx"],
    "depends": [path.as_posix() for path in HEADERS],
    "extra_compile_args": FLAGS,
    "py_limited_api": STABLE_ABI,
    "define_macros": [("Py_LIMITED_API", "0x030B0000")] if STABLE_ABI else [],
}
core = (PACKAGE / "core").as_posix()
instruction_sets = sorted(path.as_posix() for path in Path("pyx/vector").glob("*.c"))
# The slowest to compile comes first, so that the others are compiled meanwhile.
modules = [
    Extension("packgrad.core.simd", [f"{core}/simd.pyx", *instruction_sets], **COMPILING),
    Extension("*", [f"{core}/**/*.pyx"], **COMPILING),
]
setup(
    ext_modules=cythonize(
        modules,
        build_dir=str(GENERATED),
        include_path=[".", str(GENERATED)],
        compiler_directives=DIRECTIVES,
    ),
    cmdclass={"build_ext": BuildCore},
    options={
        "build_ext": {"parallel": os.cpu_count()},
        "bdist_wheel": {"py_limited_api": "cp311"} if STABLE_ABI else {},
    },
)
