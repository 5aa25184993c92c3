"""Keras's GRU and LSTM, in one direction or both."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from packgrad.importing.graph import Constant, UnsupportedError
from packgrad.importing.keras.call import Call
from packgrad.importing.keras.entries import Entry, kind_of
from packgrad.importing.keras.file import Array


def _direction(call: Call, cell: str, config: dict[str, Any]) -> dict[str, Constant | None]:
    units, gates = config["units"], GATES[cell]

    def take(*leading: int) -> Array:
        by_gate = call.take(*leading, len(gates) * units).reshape(*leading, len(gates), units)
        return by_gate[..., gates, :].reshape(*leading, -1)

    weights = {"weight_ih": take(call.x.shape[-1]).T, "weight_hh": take(units).T}
    if config.get("use_bias", True) and cell == "GRU":
        weights["bias_ih"], weights["bias_hh"] = take(2)
    elif config.get("use_bias", True):
        weights["bias_ih"] = take()
    return {"bias_ih": None, "bias_hh": None} | {k: Constant(w) for k, w in weights.items()}


def _recur(call: Call, cell: str, configs: list[dict[str, Any]]) -> None:
    call.spatial_axes(1)
    directions = [_direction(call, cell, config) for config in configs]
    last_only = not configs[0].get("return_sequences")
    call.add("recurrent", cell=cell.lower(), directions=directions, last_only=last_only)


def _bidirectional(call: Call) -> None:
    layers = directions_of(call.config)
    if len({(kind_of(layer), layer["config"]["units"]) for layer in layers}) > 1:
        raise UnsupportedError("with directions that differ")
    _recur(call, kind_of(layers[0]), [layer["config"] for layer in layers])


def directions_of(config: dict[str, Any]) -> list[Entry]:
    """Both as layers that go forwards."""
    forward = config["layer"]
    if not (backward := config.get("backward_layer")):
        return [forward, forward]
    turned = {"go_backwards": not backward["config"].get("go_backwards")}
    return [forward, backward | {"config": backward["config"] | turned}]


#: For each of PyTorch's gates, its place among Keras's.
GATES = {"GRU": [1, 0, 2], "LSTM": [0, 1, 2, 3]}
READERS: dict[str, Callable[[Call], None]] = {
    **dict.fromkeys(GATES, lambda call: _recur(call, call.kind, [call.config])),
    "Bidirectional": _bidirectional,
}
