"""An export replaces an earlier one whole, and touches nothing else."""

import errno
import os

import pytest

import packgrad as pg
from packgrad import layers as L
from packgrad.core import CFunction, numpy_kernel
from packgrad.export.folder import write_files
from packgrad.registry import Layer
from support.firmware import run_on_host
from support.loaded_firmware import small_trainer

OLD = {
    "a_model.c": "old",
    "a_model.h": "old",
    "a_runtime/tables.h": '#include "mine_k.c.h"',
    "a_runtime/mine_k.c.h": '#include "helper.h"\n#include "../main.c"',
    "a_runtime/helper.h": "",
    "a_runtime/kernels/pool.h": "",
    "a_runtime/funnel.c": "",
    "a_runtime/portable_conv.c": '#include "sums.h"',
    "a_runtime/sums.h": "",
}
OTHERS = dict.fromkeys(["main.c", "a_runtime/kernels/notes.h", "b_runtime/funnel.c"], "theirs")
NEW = dict.fromkeys(["a_model.h", "a_model.c", "a_runtime/tables.h", "example/m4/start.c"], "new")


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_text("latin-1") for path in files}


@pytest.fixture
def folder(tmp_path):
    write_files(tmp_path, OLD | OTHERS, "a")
    return tmp_path


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "full"), KeyboardInterrupt()], ids=repr)
def test_a_failure_at_any_rename_changes_nothing(error, folder, monkeypatch):
    replace, paths, failures = os.replace, set(folder.rglob("*")), 0

    def failing(source, target):
        # What a kill at this moment would leave must not compile, unless it is whole.
        now = {name: text for name, text in contents(folder).items() if ".tmp" not in name}
        assert "a_model.c" not in now or now in (OLD | OTHERS, NEW | OTHERS)
        if next(calls) == failures:
            raise error
        replace(source, target)

    monkeypatch.setattr(os, "replace", failing)
    while True:
        calls = iter(range(1000))
        try:
            write_files(folder, NEW, "a")
            break
        except type(error):
            failures += 1
        assert (contents(folder), set(folder.rglob("*"))) == (OLD | OTHERS, paths)
    assert (failures, contents(folder)) == (len(OLD) + len(NEW), NEW | OTHERS)


def test_a_folder_in_a_files_place_changes_nothing(folder):
    (folder / "example/m4/start.c").mkdir(parents=True)
    with pytest.raises(OSError, match=r"start\.c"):
        write_files(folder, NEW, "a")
    assert contents(folder) == OLD | OTHERS


def test_a_full_disk_leaves_no_new_folder(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="full"):
        pg.export_c(small_trainer(), tmp_path / "new/firmware")
    assert not any(tmp_path.iterdir())


def plugin(root, name, header, factor):
    """A layer that multiplies by a constant from a header beside its source."""
    source = root / name / "csrc/scale.c"
    source.parent.mkdir(parents=True)
    source.with_name(header).write_text(f"#ifndef FACTOR\n#define FACTOR {factor}\n#endif\n")
    source.write_text(
        f'#include "kernel.h"\n#include "{header}"\nstatic int {name}(pg_call *call) {{\n'
        "    for (int i = 0; i < 2; i++) call->out[i] = FACTOR * call->operands[0].values[i];\n"
        "    return PG_OK;\n}\n"
    )

    @numpy_kernel
    def multiply(x, *, out):
        out[...] = factor * x

    class Scale(Layer):
        def forward(self, tape, x, y):
            tape.write(multiply, [x], y)

    multiply.c_counterpart = CFunction(name, source)
    return Scale()


def export_with_plugins(root, header, factors):
    layers = [plugin(root, f"scale_{i}", header, factor) for i, factor in enumerate(factors)]
    model = pg.Sequential(*layers, L.Linear(2, 2), input_shape=2)
    pg.export_c(pg.Trainer(model, pg.SGD(0.1)), root / "c")


@pytest.mark.parametrize(
    ("header", "factors"), [("util.h", [2, 3]), ("codec.h", [2]), ("rules.h", [2])]
)
def test_headers_that_would_replace_each_other_are_refused(header, factors, tmp_path):
    with pytest.raises(pg.CapabilityError, match=f"{header}.*rename"):
        export_with_plugins(tmp_path, header, factors)


@pytest.mark.slow
def test_plugins_may_share_a_header_and_the_name_of_a_source(tmp_path):
    export_with_plugins(tmp_path, "util.h", [2, 2])
    assert "passed" in run_on_host(tmp_path / "c", tmp_path / "c/example/main.c")
    pg.export_c(small_trainer(), tmp_path / "c")
    pg.export_c(small_trainer(), tmp_path / "fresh")
    assert contents(tmp_path / "c").keys() - {"main"} == contents(tmp_path / "fresh").keys()
