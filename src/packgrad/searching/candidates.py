"""Planning configurations without training them, and choosing those that are worth a trial."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

from packgrad.core.errors import ArgumentError, BudgetError, CapabilityError
from packgrad.graph.memory import device_plan, ram_of
from packgrad.registry.layer import named_parameters, trained_keys
from packgrad.searching.configuration import Configuration
from packgrad.searching.results import Row
from packgrad.training.budget import Setup, skeleton
from packgrad.training.losses import Loss
from packgrad.training.model import Sequential
from packgrad.training.optimizers import Optimizer

MOST_CANDIDATES = 14
_DEPTHS_PLANNED, _DEPTHS_TRIED = 8, 4
#: Stands for the format that the model or the optimizer has already.
_AS_IS = 32

_Item = TypeVar("_Item")


class Widths(NamedTuple):
    weights: int = _AS_IS
    grads: int = _AS_IS
    state: int = _AS_IS
    saved: int = _AS_IS


# From the most precise to the least. Weights lose their bits last, since they have no float copy.
_LADDER = (
    Widths(),
    Widths(saved=8),
    Widths(state=8, saved=8),
    Widths(grads=8, state=8),
    Widths(grads=8, state=8, saved=8),
    Widths(8, 8, 8),
    Widths(8, 8, 8, 8),
    Widths(8, 8, 8, 4),
    Widths(8, 8, 4, 4),
    Widths(8, 4, 4, 4),
    Widths(4, 4, 4),
    Widths(4, 4, 4, 4),
)
_BIAS_LADDER = (Widths(), Widths(saved=8), Widths(saved=4), Widths(grads=8, state=8, saved=4))


class _Option(NamedTuple):
    configuration: Configuration
    widths: Widths
    least_ram: int

    def dominates(self, other: _Option) -> bool:
        as_precise = all(a >= b for a, b in zip(self.widths, other.widths, strict=True))
        return self is not other and as_precise and self.least_ram <= other.least_ram


class Planner:
    def __init__(
        self, model: Sequential, optimizer: Optimizer, loss: Loss, budget: int | None
    ) -> None:
        self._model, self._optimizer = skeleton(model), optimizer
        self._loss, self._budget = loss, budget
        self._most = math.inf if budget is None else budget
        if not trained_keys(model.layers):
            raise ArgumentError("the model has no parameter that trains; unfreeze some to search")

    def given(self, configurations: Iterable[Configuration]) -> list[Row]:
        """An unscored row for each configuration. At least one of them can train."""
        candidates = [self._candidate(configuration) for configuration in configurations]
        if all(candidate.failure for candidate in candidates):
            if planned := [(c.ram, c.configuration) for c in candidates if c.ram is not None]:
                raise self._too_small(*min(planned, key=lambda pair: pair[0]))
            raise CapabilityError(f"no configuration can train; the first: {candidates[0].failure}")
        return candidates

    def automatic(self) -> list[Row]:
        """A varied few that fit, starting with one that trains as much of the model as can be."""
        depths = self._depths()
        whole = [self._options(_LADDER, depth, bias_only=False) for depth in depths]
        biases = [self._options(_BIAS_LADDER, depth, bias_only=True) for depth in depths]
        groups = _evenly(self._fitting(whole), _DEPTHS_TRIED) + self._fitting(biases)[:1]
        if not groups:
            if not (options := list(itertools.chain(*whole, *biases))):
                return self.given([Configuration()])
            smallest = min(options, key=lambda option: option.least_ram)
            raise self._too_small(smallest.least_ram, smallest.configuration)
        # Every way to freeze gets a turn before any gets another.
        turns = itertools.zip_longest(*map(_extremes_first, groups))
        chosen = [option.configuration for turn in turns for option in turn if option]
        return self.given(chosen[:MOST_CANDIDATES])

    def _depths(self) -> list[int]:
        """Numbers of layers to freeze that each leave something else to train."""
        starts = [index for index, layer in enumerate(self._model) if trained_keys([layer])]
        return _evenly([0, *starts[1:]], _DEPTHS_PLANNED)

    def _options(self, ladder: Sequence[Widths], depth: int, bias_only: bool) -> list[_Option]:
        # Frozen weights stay in flash, so packing them would lose accuracy and save no RAM.
        some_frozen = depth > 0 or any(
            parameter.frozen for parameter in named_parameters(self._model.layers).values()
        )
        options = []
        for widths in ladder:
            configuration = Configuration(
                freeze=depth,
                bias_only=bias_only,
                keep_frozen_weights=some_frozen and widths.weights != _AS_IS,
                lr=None,
                **{k: f"sym:{bits}/64" for k, bits in widths._asdict().items() if bits != _AS_IS},
            )
            # A layer may not support it, or nothing may be left to train.
            with contextlib.suppress(CapabilityError):
                least_ram = self._setup(configuration).least_ram()
                options.append(_Option(configuration, widths, least_ram))
        return [one for one in options if not any(other.dominates(one) for other in options)]

    def _fitting(self, groups: list[list[_Option]]) -> list[list[_Option]]:
        kept = ([option for option in group if option.least_ram <= self._most] for group in groups)
        return [group for group in kept if group]

    def _setup(self, configuration: Configuration) -> Setup:
        model = self._model.copy()
        optimizer = configuration.apply(model, self._optimizer)
        if not trained_keys(model.layers):
            raise CapabilityError("it leaves nothing to train")
        return Setup(model, optimizer, self._loss, micro_batch=1)

    def _candidate(self, configuration: Configuration) -> Row:
        try:
            setup = self._setup(configuration)
            plan = device_plan(setup.graph(), self._budget)
        except CapabilityError as error:
            return Row(configuration, None, None, "", failure=str(error))
        ram, total = ram_of(plan), plan.graph.stored_bytes + plan.arena_bytes
        refusal = None if ram <= self._most else f"over the budget of {self._budget:,} bytes"
        return Row(configuration, ram, total, _frozen(setup.model), failure=refusal)

    def _too_small(self, least: int, configuration: Configuration) -> BudgetError:
        return BudgetError(
            f"nothing fits the budget of {self._budget:,} bytes; the least that would do is "
            f"{least:,} bytes, with {configuration}",
            least=least,
        )


def _evenly(items: list[_Item], most: int) -> list[_Item]:
    """At most that many items, evenly spaced, with the first and the last."""
    if len(items) <= most:
        return items
    return [items[index * (len(items) - 1) // (most - 1)] for index in range(most)]


def _extremes_first(group: list[_Option]) -> list[_Option]:
    """The most precise option, then the smallest, then the rest."""
    smallest = min(group, key=lambda option: option.least_ram)
    return list(dict.fromkeys([group[0], smallest, *group]))


def _frozen(model: Sequential) -> str:
    """What does not train, such as "layers 0-5, all but biases"."""
    keys = [key for key, p in named_parameters(model.layers).items() if not p.statistic]
    trained = trained_keys(model.layers)

    def index(key: str) -> int:
        return int(key.partition(".")[0])

    first, parts = index(trained[0]), []
    if index(keys[0]) < first:
        parts.append("layer 0" if first == 1 else f"layers 0-{first - 1}")
    rest = [key for key in keys if index(key) >= first and key not in trained]
    if rest and not any(key.endswith(".bias") for key in rest):
        rest = ["all but biases"] if all(key.endswith(".bias") for key in trained) else rest
    return ", ".join(parts + rest) or "nothing"
