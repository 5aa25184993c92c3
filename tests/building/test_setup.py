"""setup.py, run on a project that has packgrad's layout and only two tiny modules."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from support.needs import ROOT, program

pytest.importorskip("Cython")
pytest.importorskip("setuptools")
pytestmark = pytest.mark.slow

FILES = {
    "README.md": "",
    "src/packgrad/__init__.py": "",
    "src/packgrad/support/__init__.py": "",
    "src/packgrad/support/version.py": "__version__ = '1.0'",
    "registry/__init__.py": "",
    "layers/__init__.py": "",
    "layers/dense.py": "size = 1",
    "pyx/__init__.py": "",
    "pyx/simd.pxd": "cdef int lanes",
    "pyx/simd.pyx": "lanes = 4",
    "pyx/loop.pyx": "from packgrad.core.simd cimport lanes\nanswer = lanes",
}
WITHOUT_LINKS = """
import os
def refuse(*arguments, **options):
    raise OSError(22, "A required privilege is not held by the client")
os.symlink = refuse
"""
# Visual Studio is a folder of scripts that note their arguments.
WITH_VISUAL_STUDIO = """
import os, setuptools
from distutils.compilers.C import msvc
msvc.get_platform = msvc.get_host_platform = lambda: "win-amd64"
msvc._get_vc_env = lambda platform: {"path": os.path.abspath("VC/Tools/MSVC/14/bin")}
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PACKGRAD_OPTIMIZE", "0")
    monkeypatch.setenv("PYTHONPATH", "src")
    monkeypatch.delenv("PACKGRAD_STABLE_ABI", raising=False)
    for name in ("setup.py", "pyproject.toml", "MANIFEST.in", "LICENSE"):
        shutil.copy(ROOT / name, name)
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    return tmp_path


def python(code, *arguments, fails=False):
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
    assert bool(done.returncode) == fails, done.stderr
    return done.stderr if fails else done.stdout.strip()


def setup(command, before="", fails=False):
    code = f"{before}\nimport runpy; runpy.run_path('setup.py')"
    return python(code, *command.split(), fails=fails)


def test_without_links_the_sdist_gives_a_whole_wheel_for_the_stable_abi(project, monkeypatch):
    backend = f"{WITHOUT_LINKS}\nfrom setuptools import build_meta\nbuild_meta."
    python(backend + "build_sdist('dist')")
    shutil.unpack_archive("dist/packgrad-1.0.tar.gz")
    monkeypatch.chdir("packgrad-1.0")
    assert not os.path.exists("src/packgrad/core")
    python(backend + "build_wheel('../dist')")

    (wheel,) = project.glob("dist/packgrad-1.0-cp311-abi3-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall("installed")
    monkeypatch.setenv("PYTHONPATH", "installed")
    imports = "from packgrad.core import loop; from packgrad.layers import dense"
    assert python(f"{imports}; print(loop.answer, dense.size)") == "4 1"
    assert os.path.isfile("installed/packgrad/core/simd.pxd")


def test_a_copy_follows_its_folder_and_an_edit_to_it_is_never_lost(project):
    setup("build_ext -i", WITHOUT_LINKS)
    (project / "layers/dense.py").rename("layers/linear.py")
    (project / "pyx/simd.pyx").write_text("lanes = 8\n")
    setup("build_ext -i", WITHOUT_LINKS)
    copy = project / "src/packgrad/layers"
    assert sorted(path.name for path in copy.glob("*.py")) == ["__init__.py", "linear.py"]
    assert python("from packgrad.core.loop import answer; print(answer)") == "8"

    (copy / "linear.py").write_text("size = 2")
    assert "make the change in layers/linear.py" in setup("egg_info", WITHOUT_LINKS, fails=True)
    assert (copy / "linear.py").read_text() == "size = 2"


def test_a_build_leaves_no_module_for_another_abi(project, monkeypatch):
    def modules():
        places = ("pyx/*.so", "build/lib*/packgrad/core/*.so")
        return [path.name for place in places for path in project.glob(place)]

    monkeypatch.setenv("PACKGRAD_STABLE_ABI", "0")
    setup("build_ext -i")
    assert [".cpython-" in name for name in modules()] == [True] * 4
    monkeypatch.delenv("PACKGRAD_STABLE_ABI")
    setup("build_ext -i")
    assert [".abi3" in name for name in modules()] == [True] * 4


def test_the_modules_do_not_get_pythons_run_path(project):
    linker = "import sysconfig; sysconfig.get_config_vars()['LDSHARED'] += ' -Wl,-rpath,/python'"
    setup("build_ext -i", linker)
    command = [program("readelf"), "--dynamic", *project.glob("pyx/*.so")]
    entries = subprocess.check_output(command, text=True)
    assert "(SYMTAB)" in entries
    assert "PATH)" not in entries


def test_on_windows_clang_compiles_or_the_build_asks_for_it(project, monkeypatch):
    def install(tool):
        path = project / "VC/Tools" / tool
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f'#!/bin/sh\necho {path.name} "$@" >>"{project}/calls"\n')
        path.chmod(0o755)

    monkeypatch.setenv("PATH", str(project))
    install("MSVC/14/bin/cl.exe")
    install("MSVC/14/bin/link.exe")
    command = "build_ext --compiler=msvc"
    assert "clang-cl was not found" in setup(command, WITH_VISUAL_STUDIO, fails=True)

    install("Llvm/x64/bin/clang-cl")
    setup(command, WITH_VISUAL_STUDIO)
    calls = sorted(line.split() for line in (project / "calls").read_text().splitlines())
    assert [call[0] for call in calls] == ["clang-cl"] * 2 + ["link.exe"] * 2
    assert "/clang:-ffp-contract=off" in calls[0]
    assert "m.lib" not in calls[-1]
