"""Keras's layers that join branches."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from packgrad.importing.graph import Value
from packgrad.importing.keras.call import Call
from packgrad.support.limits import check_limit


def _operands(call: Call) -> list[Value]:
    check_limit("operands of one operator", 1 + len(call.others))
    operands, call.others = [call.x, *call.others], []
    return operands


def _merge(op: str, call: Call) -> None:
    operands, aligned = _operands(call), []
    rank = max(len(operand.shape) for operand in operands)
    for operand in operands:
        call.x = operand
        if missing := rank - len(operand.shape):
            call.add("reshape", shape=(1,) * missing + operand.shape)
        aligned.append(call.x)
    call.x = aligned[0]
    for operand in aligned[1:]:
        call.put(op, [call.x, operand], np.broadcast_shapes(call.x.shape, operand.shape), {})


def _subtract(call: Call) -> None:
    first, call.x = _operands(call)
    call.affine(-1)
    call.others = [first]
    _merge("add", call)


def _average(call: Call) -> None:
    count = 1 + len(call.others)
    _merge("add", call)
    call.affine(1 / count)


def _concatenate(call: Call) -> None:
    axis, operands = call.one_axis(), _operands(call)
    shape = list(call.x.shape)
    shape[axis] = sum(operand.shape[axis] for operand in operands)
    if len(operands) > 1:
        call.put("concatenate", operands, tuple(shape), {"axis": axis})


READERS: dict[str, Callable[[Call], None]] = {
    "Add": partial(_merge, "add"),
    "Average": _average,
    "Concatenate": _concatenate,
    "Multiply": partial(_merge, "multiply"),
    "Subtract": _subtract,
}
