"""Reads a TensorFlow Lite file into the neutral graph."""

from __future__ import annotations

import os
import struct

from packgrad.core.checks import one_of
from packgrad.core.errors import ArgumentError, FileFormatError, PackgradError
from packgrad.importing.audio import FRONTS, taking_sound
from packgrad.importing.building import to_model
from packgrad.importing.graph import Graph, Node, UnsupportedError, Value, blaming_the_file
from packgrad.importing.operators import PASSING
from packgrad.importing.tflite.c_arrays import array_in
from packgrad.importing.tflite.file import File, Operator
from packgrad.importing.tflite.operators import READERS
from packgrad.importing.tflite.variables import VARIABLE_OPERATORS, Variables
from packgrad.importing.variables import over_a_window
from packgrad.layers.shipped_fronts import Front
from packgrad.model.sequential import Sequential
from packgrad.support.extras import require
from packgrad.support.limits import check_limit
from packgrad.support.wording import prefixed

MAGIC, MAGIC_OFFSET = b"TFL3", 4
#: On integers, these work out a RESHAPE's shape for any batch size. The file has it for one sample.
_SHAPE_ARITHMETIC = ("CONCATENATION", "GATHER", "PACK", "REDUCE_PROD", "SHAPE", "STRIDED_SLICE")
_SEVERAL_OUTPUTS = ("SPLIT", "SPLIT_V")


def from_tflite(path: str | os.PathLike[str], audio: str | None = None) -> Sequential:
    """The model in a `.tflite` file, or in C source that holds such a file as an array.

    It takes and gives real values in the file's own layout, and all its parameters can train.
    A streaming file gives a model that takes a whole window, with the file's hop in its `facts`.
    `audio` names the features that it was trained on: "microwakeword", "micro_speech" or
    "mlperf_kws". The model then computes those itself, from [1, samples] of 16-bit sound.
    """
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"expected the path of a file, but got {type(path).__name__}")
    if audio is not None:
        one_of("audio", audio, FRONTS)
    require("tflite", "tflite")
    with prefixed(os.fspath(path)), blaming_the_file():
        graph = _read_graph(_model_bytes(path))
        model = to_model(taking_sound(graph, audio) if audio else graph, usual_axis=lambda _: -1)
    if audio:
        model.facts = model.facts.replace(sample_rate=Front.sample_rate)
    return model


def _model_bytes(path: str | os.PathLike[str]) -> bytes:
    with open(path, "rb") as file:
        check_limit("bytes in the file", size := os.fstat(file.fileno()).st_size)
        data = file.read(size)
    if data.startswith(MAGIC, MAGIC_OFFSET):
        return data
    if (array := array_in(data, MAGIC, MAGIC_OFFSET)) is None:
        raise FileFormatError("it is neither a TensorFlow Lite file nor a C array of one")
    return array


def _read_graph(data: bytes) -> Graph:
    try:
        return over_a_window(_graph_of(File(data)))
    except PackgradError:
        raise
    except (struct.error, IndexError, TypeError, ValueError, OverflowError) as error:
        # The flatbuffers package checks no offset before it follows it.
        raise FileFormatError(f"it is damaged or cut short ({error})") from None


def _graph_of(file: File) -> Graph:
    nodes, lacking, variables = [], [], Variables()
    for operator in file.operators:
        if operator.name in _SHAPE_ARITHMETIC and file.type_of(operator.outputs[0]) == "INT32":
            continue
        if operator.name == "DEQUANTIZE" and file.is_constant(operator.inputs[0]):
            file.aliases[operator.outputs[0]] = operator.inputs[0]
        elif operator.name not in (*READERS, *VARIABLE_OPERATORS):
            lacking.append(operator.name)
        else:
            try:
                if operator.name in VARIABLE_OPERATORS:
                    nodes += variables.follow(operator)
                elif operator.name in _SEVERAL_OUTPUTS:
                    nodes += [node for part in operator.by_output() for node in _nodes_of(part)]
                else:
                    nodes += _nodes_of(operator)
            except UnsupportedError as error:
                lacking.append(f"{operator.name} {error}")
    ends = []
    for name, indices in (("input", file.inputs), ("output", file.outputs)):
        try:
            if len(indices) != 1:
                raise UnsupportedError(f"of {len(indices)} tensors")
            ends.append(file.value(indices[0]))
        except UnsupportedError as error:
            lacking.append(f"an {name} {error}")
            ends.append(Value(()))
    return Graph(ends[0], ends[1], nodes, lacking, variables.carried_over())


def _nodes_of(operator: Operator) -> list[Node]:
    file = operator.file
    if not operator.inputs or len(operator.outputs) != 1:
        raise FileFormatError(f"{operator.name} has the wrong number of inputs or outputs")
    steps = list(READERS[operator.name](operator))
    reads = [step.reads or (None if index else 0,) for index, step in enumerate(steps)]
    operands = {at: operator.inputs[at] for places in reads for at in places if at is not None}
    values: dict[int | None, Value] = {at: file.value(index) for at, index in operands.items()}
    result, types = file.value(operator.outputs[0]), [*operands.values(), *operator.outputs]
    # Unsigned codes can stand for signed ones only where nothing is computed from them.
    if any(step.op not in PASSING for step in steps) and "UINT8" in map(file.type_of, types):
        raise UnsupportedError("on UINT8 tensors")
    nodes = []
    for step, places in zip(steps, reads, strict=True):
        inputs = [values[at] for at in places]
        grid = inputs[0].grid if step.op in PASSING else result.grid
        values[None] = result if step is steps[-1] else Value(step.shape or result.shape, grid)
        nodes.append(Node(step.op, inputs, values[None], step.attributes, operator.name))
    return nodes
