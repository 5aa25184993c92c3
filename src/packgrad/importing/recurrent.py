"""The neutral operator "recurrent"."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from packgrad import layers as L
from packgrad.core import Format
from packgrad.core.errors import ShapeError
from packgrad.importing.chain import Chain
from packgrad.importing.graph import Constant, UnsupportedError
from packgrad.layers.recurrent import Recurrent
from packgrad.registry import Layer

Direction = Mapping[str, Constant | None]


def recurrent(
    chain: Chain,
    grid: Format | None,
    cell: str,
    directions: Sequence[Direction],
    last_only: bool = False,
    cell_clip: float | None = None,
) -> None:
    """A "gru" or an "lstm" on [1, steps, features], whose second direction runs in reverse.

    A direction has weight_ih, weight_hh, bias_ih and bias_hh, with the gates in PyTorch's order.
    `last_only` gives the output of each direction's last step, as [1, features].
    """
    constants = [one for direction in directions for one in direction.values() if one]
    if chain.grid or grid or any(one.array.dtype.kind != "f" for one in constants):
        raise UnsupportedError("in int8")
    if len(chain.shape) != 3 or chain.shape[0] != 1:
        raise UnsupportedError("on anything but one sequence")
    if (weight := directions[0].get("weight_hh")) is None or weight.array.ndim != 2:
        raise ShapeError("its recurrent weight must be a matrix")
    _, steps, inputs = chain.shape
    if (size := weight.array.shape[1]) > len(weight.array):
        raise ShapeError(f"its recurrent weight has shape {weight.array.shape}")
    bias, both = any(d.get("bias_ih") or d.get("bias_hh") for d in directions), len(directions) == 2
    layer: Recurrent
    if cell == "gru":
        layer = L.GRU(inputs, size, bias=bias, bidirectional=both)
    else:
        # A cell grows by less than 1 in a step, so a short sequence never reaches the bound.
        clip = None if cell_clip is None or cell_clip >= steps else cell_clip
        layer = L.LSTM(inputs, size, bias=bias, bidirectional=both, cell_clip=clip)
    _load(layer, directions)
    chain.apply(layer, None)
    if last_only:
        chain.apply(_ends(size) if both else L.Select(1, -1), None)


def _load(layer: Layer, directions: Sequence[Direction]) -> None:
    """A bias that the source lacks stays zero, so that a step changes what the source's would."""
    for name, parameter in layer.parameters().items():
        given = directions[name.endswith("_reverse")].get(name.partition("_l0")[0])
        parameter.value = given.array if given else np.zeros(parameter.shape, np.float32)
        parameter.trainable = given is not None


def _ends(size: int) -> Layer:
    forward = [L.Select(1, -1), L.Slice(1, 0, size)]
    return L.Concat(forward, [L.Select(1, 0), L.Slice(1, size, 2 * size)])
