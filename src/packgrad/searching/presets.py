"""The steps by which a search trades precision for bytes."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from packgrad.model.int8.conversion import DECIDED_FIELDS
from packgrad.model.sequential import Sequential
from packgrad.registry.layer import named_parameters, walk
from packgrad.searching.configuration import Configuration
from packgrad.training.optimizers import SGD, Optimizer


class Rung(NamedTuple):
    """Bits of each kind of tensor. None keeps the format that the model or the optimizer has."""

    weights: int | None = None
    grads: int | None = None
    state: int | None = None
    saved: int | None = None
    #: The input, the wires and their gradients.
    wires: int | None = None
    momentum: bool = True
    online: bool = False


def _online(weights: int | None = None, saved: int | None = None, wires: int | None = None) -> Rung:
    return Rung(weights, None, weights and 8, saved, wires, momentum=False, online=True)


# Each goes from the most precise to the least. Weights lose their bits last, since they have no
# float copy.
_BATCHED = (
    Rung(),
    Rung(saved=8),
    Rung(state=8, saved=8),
    Rung(grads=8, state=8),
    Rung(grads=8, state=8, saved=8),
    Rung(8, 8, 8),
    Rung(8, 8, 8, 8),
    Rung(8, 8, 8, 4),
    Rung(8, 8, 8, 4, 8),
    Rung(8, 8, 8, 4, 8, momentum=False),
    Rung(4, 4, 4),
    Rung(4, 4, 4, 4),
    Rung(4, 4, 4, 4, 8),
)
_ONLINE = (
    _online(),
    _online(8),
    _online(8, 8),
    _online(8, wires=8),
    _online(8, 4, 8),
    _online(6, 4, 8),
    _online(4, 4, 8),
)

#: For each way to freeze, its ladders.
WHOLE = (_BATCHED, _ONLINE)
BIASES = (
    (Rung(), Rung(saved=8), Rung(saved=4), Rung(grads=8, state=8, saved=4)),
    (_online(), _online(saved=4, wires=8)),
)
WINDOW = ((_online(8), _online(8, wires=8), _online(8, 4, 8)),)


def configurations(
    rungs: Iterable[Rung], model: Sequential, optimizer: Optimizer, batch_size: int, **freezing: Any
) -> list[Configuration]:
    """What the rungs mean for this model and optimizer, without repeats."""
    # Frozen weights stay in flash, so packing them would lose accuracy and save no RAM.
    parameters = named_parameters(model.layers).values()
    some_frozen = any(freezing.values()) or any(parameter.frozen for parameter in parameters)
    # Int8 arithmetic depends on the formats and grids that the model came with.
    has_grids = any(layer.precision.wires.grid for _, layer in walk(model.layers))
    found = []
    for rung in rungs:
        fields = _formats(rung) | _steps(rung, optimizer, batch_size)
        if has_grids:
            fields = {name: value for name, value in fields.items() if name not in DECIDED_FIELDS}
        if isinstance(optimizer, SGD) and not fields.get("momentum", optimizer.momentum):
            fields.pop("state", None)
        keeps = some_frozen and "weights" in fields
        found.append(Configuration(keep_frozen_weights=keeps, **fields, **freezing))
    return list(dict.fromkeys(found))


def _formats(rung: Rung) -> dict[str, Any]:
    widths = {name: getattr(rung, name) for name in ("weights", "grads", "state", "saved")}
    widths |= dict.fromkeys(("inputs", "wires", "grad_wires"), rung.wires)
    formats = {name: f"sym:{bits}/64" for name, bits in widths.items() if bits}
    # Biases are few, and without gradients or momentum each costs only its own four bytes.
    return formats | ({"bias": "float32"} if rung.online and rung.weights else {})


def _steps(rung: Rung, optimizer: Optimizer, batch_size: int) -> dict[str, Any]:
    """How it steps, at a rate that moves the weights about as far in an epoch as `optimizer`."""
    steps: dict[str, Any] = {"online": rung.online}
    factor = 1 / batch_size if rung.online else 1.0
    if not isinstance(optimizer, SGD):
        # AdamW divides by the gradient's size, which already grows as the batch shrinks.
        factor = math.sqrt(factor)
    elif not rung.momentum and 0 < optimizer.momentum < 1:
        steps["momentum"] = 0
        factor /= 1 - optimizer.momentum
    return steps | ({} if factor == 1 else {"lr_factor": float(f"{factor:.4g}")})
