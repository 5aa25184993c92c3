"""Writes the folder of C, and reads a firmware's blob back into the trainer."""

from __future__ import annotations

import math
import os
import re
from dataclasses import replace
from pathlib import Path

from numpy.typing import ArrayLike

from packgrad.core.errors import ArgumentError
from packgrad.export import c_text
from packgrad.export.fingerprints import fingerprints
from packgrad.export.folder import write_files
from packgrad.export.kernels import PORTABLE
from packgrad.export.layout import Layout
from packgrad.export.readings import Readings
from packgrad.export.self_check import self_check
from packgrad.export.tapes import Tables
from packgrad.graph.graph import Graph
from packgrad.graph.memory import device_plan, ram_of
from packgrad.graph.plan import Plan
from packgrad.graph.targets import DEVICE
from packgrad.training.graphs import inference_graph
from packgrad.training.heads import free_output, freed_precisions
from packgrad.training.losses import LOSSES
from packgrad.training.state import Snapshot
from packgrad.training.trainer import Trainer

_HERE = Path(__file__).parent
_LIBRARY = _HERE / "library"
_PREFIX = re.compile(r"(?!pg(_|$))[a-z][a-z0-9_]{0,39}", re.ASCII | re.IGNORECASE)
# Offsets in the tables have 32 bits.
_MOST_BYTES = 2**31 - 1


def export_c(
    trainer: Trainer,
    folder: str | os.PathLike[str],
    *,
    prefix: str = "packgrad",
    samples: tuple[ArrayLike, ArrayLike | None] | None = None,
    input: str = "float32",
    interleaved: bool = False,
) -> None:
    """Writes the trainer's plan at `micro_batch=1`, from its present state on, as C99.

    `prefix` replaces "packgrad" in the names of files, functions and macros. The self-check in the
    sub-folder "example" takes one step on the first few `samples`, `(x, y)`, or on random ones.
    `input` is the type of a sample's readings in C: "float32", "int16", "int8" or "uint8", which
    are worth their own value, or "codes" on an int8 model's input grid, as TensorFlow Lite takes
    them. If they are `interleaved`, the first axis of the model's input comes last.
    If it fails, the folder is left as it was.
    """
    if not isinstance(folder, str | os.PathLike):
        raise ArgumentError(f"folder must be a path, but got {folder!r}")
    write_files(Path(folder), exported_files(trainer, prefix, samples, input, interleaved), prefix)


def exported_files(
    trainer: Trainer,
    prefix: str,
    samples: tuple[ArrayLike, ArrayLike | None] | None = None,
    input: str = "float32",
    interleaved: bool = False,
) -> dict[str, str]:
    """The text of every file of an export, by its path within the folder."""
    if not isinstance(prefix, str) or not _PREFIX.fullmatch(prefix):
        raise ArgumentError(
            "prefix must be a letter and up to 39 more letters, digits or underscores, and not "
            f"'pg', which the runtime uses; got {prefix!r}"
        )
    twin, snapshot, layout = _on_device(trainer)
    twin._check_balanced()
    if twin.replay is not None:
        twin._fresh_store()
    loss = LOSSES[twin.loss]
    readings = Readings(twin.model, input, interleaved)
    plan = device_plan(twin.plan.recorded, twin.budget)
    if max(plan.graph.stored_bytes + plan.arena_bytes, layout.blob_bytes) > _MOST_BYTES:
        raise ArgumentError(f"an exported model can take at most {_MOST_BYTES:,} bytes")
    graphs, room = _graphs_for_samples(twin, plan.graph), plan.arena_bytes
    distinct = list({id(graph): graph for graph in graphs.values()}.values())
    if readings.staged:
        plan, *planned = readings.plans([plan.recorded, *distinct], room)
    else:
        planned = [Plan(graph, DEVICE, room) for graph in distinct]
    others = {name: p for name, graph in graphs.items() for p in planned if p.recorded is graph}
    if rehearsal := plan.graph.companions.get("rehearsal"):
        # It shares the training's update.
        rehearsal = replace(rehearsal, update=(), mean_factor=None)
        others["rehearsal"] = Plan(_folding_as(plan.graph, rehearsal), DEVICE, room)
    tables = Tables(plan, others, layout)
    ram = ram_of(plan)
    if twin.budget is not None and ram > twin.budget:
        raise ArgumentError(
            f"staging these readings takes the RAM to {ram:,} bytes; raise the budget to that"
        )
    constants = {
        "PG_SEED": twin.seed,
        "PG_EXPORTED_SAMPLES": snapshot.samples + snapshot.pending,
        "PG_MEAN_SIZE": loss.mean_size(twin.model.output_shape),
        "PG_STAGES_SAMPLE": int(readings.staged),
        "PG_WHOLE_READINGS": int(readings.whole),
        "PG_ONLINE": int(twin.online),
        "PG_NEEDS_CLASSES": int(loss.needs_classes),
        "PG_NEEDS_TARGETS": int(loss.needs_targets),
        "PG_BINARY": int(loss.is_binary),
    }

    def renamed(text: str) -> str:
        spellings = {"packgrad": prefix, "PACKGRAD": prefix.upper()}
        return re.sub("(packgrad|PACKGRAD)(?=_)", lambda match: spellings[match[0]], text)

    def fixed(path: Path) -> str:
        return renamed(path.read_text(encoding="utf-8"))

    runtime = {name: fixed(source) for name, source in tables.kernels.files().items()}
    runtime |= {f.name: fixed(f) for f in PORTABLE.glob("runtime/*.h") if f.stem != "model"}
    runtime["tables.h"] = tables.source(snapshot, readings.constants(), constants, prefix)

    header = fixed(PORTABLE / "runtime/model.h").replace(
        "/* SIZES */", _sizes(twin, plan, readings, layout, prefix)
    )
    header = header.replace("const float *x", f"const {readings.c_type} *x")
    files = {
        f"{prefix}_model.h": header,
        f"{prefix}_model.c": fixed(PORTABLE / "runtime/model.c"),
    }
    files |= {f"{prefix}_runtime/{name}": text for name, text in runtime.items()}
    example = (path for path in (_HERE / "example").rglob("*") if path.is_file())
    files |= {path.relative_to(_HERE).as_posix(): fixed(path) for path in example}
    library = (path for path in _LIBRARY.rglob("*") if path.is_file())
    files |= {renamed(path.relative_to(_LIBRARY).as_posix()): fixed(path) for path in library}
    files["example/self_check.h"] = self_check(twin, samples, readings)
    return files


def import_c(trainer: Trainer, blob: bytes | str | os.PathLike[str]) -> None:
    """Loads what exported firmware has saved, as bytes or a file, into the trainer it came from.

    Weights, gradients, optimizer state and counters are all replaced, or none if that fails.
    """
    _, snapshot, layout = _on_device(trainer)
    if isinstance(blob, bytes | bytearray | memoryview):
        name, content = "the blob", bytes(blob)
    elif isinstance(blob, str | os.PathLike):
        with open(blob, "rb") as file:
            name, content = os.fspath(blob), file.read(layout.blob_bytes + 1)
    else:
        raise ArgumentError(f"blob must be bytes or a path, but got {type(blob).__name__}")
    trainer.restore(layout.read_blob(content, name, snapshot))


def _on_device(trainer: Trainer) -> tuple[Trainer, Snapshot, Layout]:
    """An independent trainer in the same state that holds one sample at a time."""
    if not isinstance(trainer, Trainer):
        raise ArgumentError(f"expected a pg.Trainer, but got {type(trainer).__name__}")
    snapshot, twin = trainer.snapshot(), trainer.copy_with(1, trainer.budget)
    return twin, snapshot, Layout(twin.plan.graph, fingerprints(twin, snapshot))


def _graphs_for_samples(trainer: Trainer, training: Graph) -> dict[str, Graph]:
    """By tape, all but training that takes a sample. A "first" serves until the firmware learns."""
    model, loss = trainer.model, LOSSES[trainer.loss]
    freed = model
    if freed_precisions(model.layers):
        free_output((freed := model.copy()).layers)
    graphs = {}
    for name, with_loss in {
        "inference": None,
        **({} if loss.needs_targets else {"scoring": loss}),
    }.items():
        graphs[name] = graphs[f"first_{name}"] = _folding_as(
            training, inference_graph(freed, with_loss, 1)
        )
        if freed is not model:
            graphs[f"first_{name}"] = _folding_as(training, inference_graph(model, with_loss, 1))
    if front := training.companions.get("remembering"):
        graphs["remembering"] = _folding_as(training, front)
    return graphs


def _folding_as(training: Graph, inference: Graph) -> Graph:
    """`inference` with only the folds of `training`, so that both read the same flash."""
    names = {each.fold.y.name for each in training.folded}
    return replace(inference, folds=[fold for fold in inference.folds if fold.y.name in names])


def _sizes(trainer: Trainer, plan: Plan, readings: Readings, layout: Layout, prefix: str) -> str:
    model = trainer.model
    macros: dict[str, object] = {
        "INPUT_SIZE": f"{math.prod(model.input_shape)} {c_text.comment(str(model.input_shape))}",
        **readings.macros(),
        "INPUT_IN_ARENA": int(bool(plan.staged and plan.staged.in_arena)),
        "OUTPUT_SIZE": f"{math.prod(model.output_shape)} {c_text.comment('and of a target')}",
        "ONLINE": int(trainer.online),
        "REPLAY_PER_CLASS": trainer.replay.per_class if trainer.replay else 0,
        "SCORES": int(not LOSSES[trainer.loss].needs_targets),
        "RAM_BYTES": max(trainer.memory.ram, ram_of(plan)),
        "BLOB_BYTES": layout.blob_bytes,
    }
    if model.classes is not None:
        macros["CLASS_NAMES"] = f"{{{', '.join(c_text.string(str(c)) for c in model.classes)}}}"
    lines = [f"#define {prefix.upper()}_{name} {value}" for name, value in macros.items()]
    return "\n".join([*lines, f"typedef {readings.c_type} {prefix}_reading;"])
