"""The products of portable/kernels/integer_products.h, and the scratch that they take."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from packgrad.core.counterparts import BuiltIn

Scratch = Callable[[int, bool], int]


def with_integer_twin(function: BuiltIn) -> BuiltIn:
    """A convolution's or a Linear layer's function, and the one that does its work on codes."""
    name = function.name.replace("pg_", "pg_integer_")
    work = _SCRATCH[function.family](function.name, **function.parameters)
    twin = BuiltIn("integer_products", name, function.struct, function.parameters, work)
    return function._replace(on_codes=twin)


def _lines(depth: int, columns: int) -> Scratch:
    return lambda rows, integer: 2 * depth * min(columns, 2)


def _lines_after_sums(terms: int, columns: int, count: int, summed_rows: int) -> Scratch:
    """For `count` sums over `summed_rows`, which wait if a block ends within these rows.

    Each row adds so many `terms`.
    """
    return lambda rows, integer: (
        8 * count * bool(rows % summed_rows)
        + _lines(min(rows, summed_rows) * terms, columns)(rows, integer)
    )


def _conv(name: str, height: Any, width: Any, group_inputs: int, group_outputs: int) -> Scratch:
    taps, size, out = (height[key] * width[key] for key in ("kernel", "size", "out"))
    return {
        "pg_conv_forward": _lines(group_inputs * taps, out),
        "pg_conv_weight_grad": _lines(out, group_inputs * taps),
        "pg_conv_input_grad": _lines_after_sums(taps, size, group_inputs * size, group_outputs),
    }[name]


def _linear(name: str, vectors: int, inputs: int, outputs: int) -> Scratch:
    return {
        "pg_linear_forward": _lines(inputs, vectors),
        "pg_linear_weight_grad": _lines(vectors, inputs),
        "pg_linear_input_grad": _lines_after_sums(1, inputs, vectors * inputs, outputs),
    }[name]


_SCRATCH: dict[str, Callable[..., Scratch]] = {"conv": _conv, "linear": _linear}
