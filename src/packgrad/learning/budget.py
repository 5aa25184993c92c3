"""A RAM budget, and whether a graph can be planned within it."""

from __future__ import annotations

import re
from decimal import Decimal

from packgrad.core.checks import whole_number
from packgrad.core.errors import ArgumentError, BudgetError
from packgrad.graph.graph import Graph
from packgrad.graph.planning.memory import device_plan, ram_of
from packgrad.graph.planning.plan import Plan

_UNITS = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9}
_UNITS |= {"kib": 2**10, "mib": 2**20, "gib": 2**30}
_ITEMS_SHOWN = 4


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


def check_fits(graph: Graph, budget: int, subject: str) -> None:
    """Raises `BudgetError` unless the firmware for `graph` can fit."""
    if ram_of(device_plan(graph, None)) <= budget:
        return
    plan = device_plan(graph, 0)
    if (least := ram_of(plan)) > budget:
        items = ", ".join(f"{name} ({nbytes:,})" for nbytes, name in _largest_items(plan))
        raise BudgetError(
            f"{subject} needs at least {least:,} bytes of RAM, but the budget is {budget:,}. "
            f"Its largest items: {items}.",
            least=least,
        )


def _largest_items(plan: Plan) -> list[tuple[int, str]]:
    written = plan.graph.written()
    items = [(slot.nbytes, name) for name, slot in plan.graph.stored.items() if slot in written]
    items += [(buffer.nbytes, buffer.name) for buffer in plan.needed]
    return sorted(items, key=lambda item: -item[0])[:_ITEMS_SHOWN]
