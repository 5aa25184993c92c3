"""Planning configurations without training them, and choosing those that are worth a trial."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from packgrad.core.errors import ArgumentError, BudgetError, CapabilityError
from packgrad.graph.passes import rewritten
from packgrad.graph.planning.memory import device_plan, ram_of, state_bytes
from packgrad.model.losses import Loss
from packgrad.model.sequential import Sequential
from packgrad.registry.layer import named_parameters, trained_keys
from packgrad.searching import presets
from packgrad.searching.configuration import Configuration, training_layers
from packgrad.searching.presets import Preset
from packgrad.searching.results import Row
from packgrad.training.budget import skeleton
from packgrad.training.optimizers import Optimizer
from packgrad.training.setup import Setup

MOST_CANDIDATES = 16
_DEPTHS_PLANNED, _DEPTHS_TRIED, _WINDOWS_TRIED = 8, 3, 5

_Item = TypeVar("_Item")


class Planner:
    """A plan takes time, so it makes one only if the stored bytes fit and the answer is needed."""

    def __init__(
        self,
        model: Sequential,
        optimizer: Optimizer,
        loss: Loss,
        budget: int | None,
        batch_size: int,
    ) -> None:
        self._model, self._optimizer = skeleton(model), optimizer
        self._loss, self._budget, self._batch_size = loss, budget, batch_size
        self._most = math.inf if budget is None else budget
        self._training = training_layers(model)
        #: The least RAM of each configuration that has been planned.
        self._planned: dict[Configuration, int] = {}
        if not self._training:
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
        depths = _evenly([0, *self._training[1:]], _DEPTHS_PLANNED)
        whole = [self._series(presets.WHOLE, freeze=depth) for depth in depths]
        biases = [self._series(presets.BIASES, freeze=depth, bias_only=True) for depth in depths]
        ways = _evenly([way for way in whole if any(self._fitting(way))], _DEPTHS_TRIED)
        ways += itertools.islice((way for way in biases if any(self._fitting(way))), 1)
        if not ways:
            if least := self._smallest([*whole, *biases]):
                raise self._too_small(*least)
            return self.given([Configuration()])
        first, *others = map(self._fitting, ways)
        # A window is for a model too large to train whole.
        windows = [] if ways[0] is whole[0] else self._windows()
        # Every way to freeze gets a turn before any gets another. The first gets two at a time.
        chosen = _in_turns([first, first, *(iter([window]) for window in windows), *others])
        return self.given(itertools.islice(chosen, MOST_CANDIDATES))

    def least_for_all(self) -> int | None:
        """The least budget in which the search can train all that the model has not frozen."""
        least = self._smallest([self._series(presets.WHOLE)])
        return least[0] if least else None

    def _series(
        self, kinds: Iterable[Sequence[Preset]], **freezing: Any
    ) -> list[list[Configuration]]:
        """One way to freeze: for each series, its configurations from the most precise on."""
        setting = self._model, self._optimizer, self._batch_size
        return [presets.configurations(each, *setting, **freezing) for each in kinds]

    def _fitting(self, way: list[list[Configuration]]) -> Iterator[Configuration]:
        return _in_turns([self._descent(series) for series in way])

    def _descent(self, series: list[Configuration]) -> Iterator[Configuration]:
        """The most precise that fits, then the last, then each that saves bytes on the way down."""
        most = self._most
        offered: set[Configuration] = set()
        for configuration in series:
            if (ram := self._least_ram(configuration, most)) is None:
                continue
            most = ram - 1
            if configuration not in offered:
                yield configuration
            if not offered and self._least_ram(series[-1], most) is not None:
                yield series[-1]
            offered |= {configuration, series[-1]}

    def _windows(self) -> list[Configuration]:
        """The longest window that fits, from each of several layers on."""
        layers = _without_thin(self._model, self._training[:-1])

        def window(start: int, length: int) -> Configuration | None:
            freezing = {"freeze": layers[start], "window": layers[start : start + length]}
            return next(self._fitting(self._series(presets.WINDOW, **freezing)), None)

        def longest(start: int) -> Configuration | None:
            lengths = range(2, len(layers) - start + 1)
            longer = bisect.bisect(lengths, False, key=lambda length: not window(start, length))
            return window(start, 1 + longer)

        # Early layers have few weights and large wires, and late ones the reverse. So a window
        # holds the most layers soon after the first place where one fits at all.
        fitting = (start for start in range(len(layers)) if window(start, 1))
        starts = _evenly(list(itertools.islice(fitting, 2 * _WINDOWS_TRIED - 1)), _WINDOWS_TRIED)
        return [found for start in starts if (found := longest(start))]

    def _smallest(self, ways: list[list[list[Configuration]]]) -> tuple[int, Configuration] | None:
        least = None
        # The last are the smallest as a rule, and spare the others their plans.
        for configuration in reversed([c for way in ways for series in way for c in series]):
            if ram := self._least_ram(configuration, least[0] if least else math.inf):
                least = ram, configuration
        return least

    def _least_ram(self, configuration: Configuration, most: float) -> int | None:
        """None if it is more than `most`, or if the model cannot train that way."""
        if configuration not in self._planned:
            try:
                graph = self._setup(configuration).graph()
                if state_bytes(rewritten(graph)) > most:
                    return None
                self._planned[configuration] = ram_of(device_plan(graph, 0))
            except CapabilityError:
                return None
        return ram if (ram := self._planned[configuration]) <= most else None

    def _setup(self, configuration: Configuration) -> Setup:
        model = self._model.copy()
        optimizer = configuration.apply(model, self._optimizer)
        if not trained_keys(model.layers):
            raise CapabilityError("it leaves nothing to train")
        return Setup(model, optimizer, self._loss, micro_batch=1, online=configuration.online)

    def _candidate(self, configuration: Configuration) -> Row:
        try:
            setup = self._setup(configuration)
            plan = device_plan(setup.graph(), self._budget)
        except CapabilityError as error:
            return Row(configuration, None, None, "", failure=str(error))
        ram, total = ram_of(plan), plan.graph.stored_bytes + plan.arena_bytes
        refusal = None if ram <= self._most else f"over the budget of {self._budget:,} bytes"
        return Row(configuration, ram, total, _frozen(setup.model, configuration), failure=refusal)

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


def _in_turns(sources: Sequence[Iterator[_Item]]) -> Iterator[_Item]:
    """One item from each in turn. None is asked before its item is needed."""
    while sources:
        left = []
        for source in sources:
            for item in itertools.islice(source, 1):
                left.append(source)
                yield item
        sources = left


def _without_thin(model: Sequential, numbers: list[int]) -> list[int]:
    """Leaves out each layer with under half the parameters of both its neighbours.

    Such a layer, as a depthwise convolution is, would keep its whole input to learn little.
    """
    sizes = [
        sum(math.prod(p.shape) for p in named_parameters([model[n]]).values()) for n in numbers
    ]
    around = zip(numbers, [0, *sizes], sizes, [*sizes[1:], 0], strict=False)
    return [number for number, before, size, after in around if 2 * size >= min(before, after)]


def _frozen(model: Sequential, configuration: Configuration) -> str:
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
        if configuration.window is not None:
            whole = sorted({index(key) for key in trained if not key.endswith(".bias")})
            rest = [f"weights but those of {', '.join(map(str, whole))}"]
    return ", ".join(parts + rest) or "nothing"
