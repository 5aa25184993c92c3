"""Fitting a training plan into a RAM budget, and saying what would help if it does not fit."""

from __future__ import annotations

import copy
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial
from typing import Any

from packgrad.core.checks import whole_number
from packgrad.core.errors import ArgumentError, BudgetError, PackgradError
from packgrad.graph.graph import Graph
from packgrad.graph.planning.memory import device_plan, ram_of
from packgrad.graph.planning.plan import Plan
from packgrad.learning.replay.store import Replay
from packgrad.model.graphs import inference_graph
from packgrad.model.losses import Loss
from packgrad.model.sequential import Sequential
from packgrad.registry.layer import named_parameters, trained_keys, walk
from packgrad.registry.parameter import held_value
from packgrad.support.wording import worded
from packgrad.training.fitting import UsualBatch, check_one_at_a_time
from packgrad.training.graphs import training_graph
from packgrad.training.optimizers import Optimizer
from packgrad.training.statistics import USUAL_GROUP, use_batch_statistics

_UNITS = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9}
_UNITS |= {"kib": 2**10, "mib": 2**20, "gib": 2**30}
_ITEMS_SHOWN = _CHANGES_SHOWN = 4


def parse_budget(budget: int | str | None) -> int | None:
    """Bytes, from a number or from text such as "48KiB". A KB is 1,000 bytes and a KiB 1,024."""
    if isinstance(budget, str):
        match = re.fullmatch(r"\s*(\d{1,18}(?:\.\d{1,9})?)\s*([a-zA-Z]*)\s*", budget, re.ASCII)
        if match is None or match[2].lower() not in _UNITS:
            raise ArgumentError(
                f"cannot read the budget {budget!r}; give bytes, or a number with one of B, KB, "
                "KiB, MB, MiB, GB, GiB, such as '48KiB'"
            )
        budget = int(Decimal(match[1]) * _UNITS[match[2].lower()])
    elif isinstance(budget, float) and budget.is_integer():
        budget = int(budget)
    return None if budget is None else whole_number("budget", budget, 0, 2**63)


def skeleton(model: Sequential) -> Sequential:
    """A copy without values: it can be planned and changed at no cost, but not run."""
    parameters = named_parameters(model.layers).values()
    memo: dict[int, Any] = {id(held_value(parameter)): None for parameter in parameters}
    return copy.deepcopy(model, memo)


@dataclass
class Setup:
    """All that decides how much memory training takes."""

    model: Sequential
    optimizer: Optimizer
    loss: Loss
    micro_batch: int
    online: bool = False
    replay: Replay | None = None

    def graph(self, first_step: Callable[[str], int] = lambda key: 0) -> Graph:
        """That of training, with the companions "scoring", or "remembering" and "rehearsal".

        If the samples of its micro-batch act on each other, the companion "single" is the graph for
        one alone, and so the device's.
        """
        if self.online:
            check_one_at_a_time("micro_batch", self.micro_batch)
        if self.online or not use_batch_statistics(self.model.layers):
            return self._graph(int(self.micro_batch), first_step)
        single = self._graph(1, first_step)
        samples = USUAL_GROUP if isinstance(self.micro_batch, UsualBatch) else self.micro_batch
        if samples == 1:
            return single
        # Rehearsing goes as on a device: one example of each class stands for no data set.
        companions = {**single.companions, "single": single}
        return replace(self._graph(samples, first_step), companions=companions)

    def least_ram(self) -> int:
        return ram_of(device_plan(self.graph(), 0))

    def _graph(self, samples: int, first_step: Callable[[str], int]) -> Graph:
        model, loss = self.model, self.loss
        settings = (model, loss, self.optimizer, samples, first_step, self.online)
        graph = training_graph(*settings)
        if not loss.needs_targets:
            scoring = inference_graph(model, loss, 1)
            return replace(graph, companions={"scoring": scoring})
        if self.replay is None:
            return graph
        front, entry = self.replay._front(model)
        store = self.replay._slots(model.output_shape[0], entry.stored.size)
        companions = {"remembering": front, "rehearsal": training_graph(*settings, entry)}
        return replace(graph, stored={**graph.stored, **store}, companions=companions)


Changes = Mapping[str, Callable[[Setup], object]]


def check_budget(graph: Graph, budget: int, setup: Setup) -> None:
    """Raises `BudgetError` unless the firmware for `graph`, which is that of `setup`, can fit."""
    if ram_of(device_plan(graph, None)) <= budget:
        return
    plan = device_plan(graph, 0)
    if (least := ram_of(plan)) <= budget:
        return
    message = f"training needs at least {least:,} bytes of RAM, but the budget is {budget:,}."
    items = ", ".join(f"{name} ({nbytes:,})" for nbytes, name in _largest_items(plan))
    message += f" Its largest items: {items}."
    bare = replace(setup, model=skeleton(setup.model))
    gentle = _gentle_changes(bare)
    candidates = {**gentle, **_other_changes(bare.model)}
    error = BudgetError(message, least=least)
    error._advice = partial(_advice, bare, candidates, gentle, budget, least)
    raise error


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


def _largest_items(plan: Plan) -> list[tuple[int, str]]:
    written = plan.graph.written()
    items = [(slot.nbytes, name) for name, slot in plan.graph.stored.items() if slot in written]
    items += [(buffer.nbytes, buffer.name) for buffer in plan.needed]
    return sorted(items, key=lambda item: -item[0])[:_ITEMS_SHOWN]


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
