"""What would help if training does not fit its RAM budget."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from packgrad.core.errors import BudgetError, PackgradError
from packgrad.graph.graph import Graph
from packgrad.learning.budget import check_fits
from packgrad.model.sequential import Sequential
from packgrad.registry.layer import named_parameters, trained_keys, walk
from packgrad.support.wording import worded
from packgrad.training.setup import Setup

_CHANGES_SHOWN = 4


def skeleton(model: Sequential) -> Sequential:
    """A copy without values: it can be planned and changed at no cost, but not run."""
    parameters = named_parameters(model.layers).values()
    memo: dict[int, Any] = {id(parameter.held_value): None for parameter in parameters}
    return copy.deepcopy(model, memo)


Changes = Mapping[str, Callable[[Setup], object]]


def check_budget(graph: Graph, budget: int, setup: Setup) -> None:
    """Raises `BudgetError` unless the firmware for `graph`, which is that of `setup`, can fit."""
    try:
        check_fits(graph, budget, "training")
    except BudgetError as error:
        bare = replace(setup, model=skeleton(setup.model))
        gentle = _gentle_changes(bare)
        candidates = {**gentle, **_other_changes(bare.model)}
        error.advise = partial(_advice, bare, candidates, gentle, budget, error.least or 0)
        raise


def _advice(bare: Setup, candidates: Changes, gentle: Changes, budget: int, least: int) -> str:
    message = ""
    rams = {name: _ram_after(bare, {name: apply}) for name, apply in candidates.items()}
    # One that fits and leaves the same parameters training comes first, however much others save.
    ranks = ((not (ram <= budget and name in gentle), ram, name) for name, ram in rams.items())
    helpful = [f"{name} -> {ram:,}" for _, ram, name in sorted(ranks) if ram < least]
    if changes := "; ".join(helpful[:_CHANGES_SHOWN]):
        message += f" What would help most, each on its own: {changes}."
    if all(rams[name] > budget for name in gentle):
        message += _advice_together(bare, gentle, budget)
    return message


def _advice_together(setup: Setup, changes: Changes, budget: int) -> str:
    """Names changes that fit the budget together, and of which none can be left out."""
    if len(changes) < 2 or (ram := _ram_after(setup, changes)) > budget:
        return ""
    for spared in reversed(list(changes)):
        fewer = {name: apply for name, apply in changes.items() if name != spared}
        if len(fewer) > 1 and (more := _ram_after(setup, fewer)) <= budget:
            changes, ram = fewer, more
    return f" These fit together: {' and '.join(changes)} -> {ram:,}."


def _ram_after(setup: Setup, changes: Changes) -> float:
    """The least RAM; infinite if a layer does not support a change, or nothing would train."""
    changed = replace(setup, model=setup.model.copy())
    try:
        for apply in changes.values():
            apply(changed)
        return changed.least_ram() if trained_keys(changed.model.layers) else math.inf
    except PackgradError:
        return math.inf


def _gentle_changes(setup: Setup) -> Changes:
    """Those that seldom cost accuracy, the safest first."""

    def go_online(setup: Setup) -> None:
        setup.online, setup.micro_batch = True, 1

    def pack(field: str, setup: Setup) -> None:
        setup.model.set_precision(**{field: "sym:8"})

    changes: dict[str, Callable[[Setup], object]] = {}
    if not setup.online:
        changes[worded("online=True", "--online")] = go_online
    precisions = [layer.precision for _, layer in walk(setup.model.layers)]
    # An int8 model's wires and weights have to keep their grids.
    has_grids = any(precision.wires.grid for precision in precisions)
    for field in ("grad_wires",) if has_grids else ("wires", "weights"):
        name = worded(f"set_precision({field}='sym:8')", f"--precision {field}=sym:8")
        changes[name] = partial(pack, field)
    return changes


def _other_changes(model: Sequential) -> Changes:
    def pack(format: str, setup: Setup) -> None:
        setup.model.set_precision(weights=format, grads=format)
        setup.optimizer = setup.optimizer.with_state(format)

    def packed(format: str) -> str:
        options = f"--weights {format} --grads {format} --state {format}"
        return worded(f"weights, grads and state {format!r}", options)

    saved = worded("set_precision(saved='sym:4/64')", "--saved sym:4/64")
    trained = trained_keys(model.layers)
    last = int(trained[-1].partition(".")[0]) if trained else 0
    return {
        **{packed(format): partial(pack, format) for format in ("sym:8/64", "sym:4/64")},
        saved: lambda s: s.model.set_precision(saved="sym:4/64"),
        worded("freeze('weight')", "--bias-only"): lambda setup: setup.model.freeze("weight"),
        worded(f"model[:{last}].freeze()", f"--freeze {last}"): lambda s: s.model[:last].freeze(),
    }
