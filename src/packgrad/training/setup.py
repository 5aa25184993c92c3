"""All that decides how a model trains by gradients, and so how much memory that takes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from packgrad.graph.graph import Graph
from packgrad.graph.planning.memory import device_plan, ram_of
from packgrad.learning.parts import Part, with_parts
from packgrad.learning.threshold import Scoring
from packgrad.model.graphs import inference_graph
from packgrad.model.heads import freed_precisions
from packgrad.model.losses import Loss
from packgrad.model.sequential import Sequential
from packgrad.training.fitting import UsualBatch, check_one_at_a_time
from packgrad.training.graphs import training_graph
from packgrad.training.optimizers import Optimizer
from packgrad.training.statistics import USUAL_GROUP, use_batch_statistics


@dataclass
class Setup:
    model: Sequential
    optimizer: Optimizer
    loss: Loss
    micro_batch: int
    online: bool = False
    #: The ways of learning that were asked for beside gradients.
    extras: Sequence[Part] = ()

    @property
    def parts(self) -> list[Part]:
        return [*([] if self.loss.needs_targets else [Scoring()]), *self.extras]

    def graph(self, first_step: Callable[[str], int] = lambda key: 0) -> Graph:
        """That of training, with the graphs of the parts as its companions.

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
        # The parts go as on a device: what they feed in stands for no data set.
        companions = {**single.companions, "single": single}
        return replace(self._graph(samples, first_step), companions=companions)

    def least_ram(self) -> int:
        return ram_of(device_plan(self.graph(), 0))

    def _graph(self, samples: int, first_step: Callable[[str], int]) -> Graph:
        settings = (self.model, self.loss, self.optimizer, samples, first_step, self.online)
        graph = with_parts(self.model, partial(training_graph, *settings), self.parts)
        if not freed_precisions(self.model.layers):
            return graph
        # Until it learns, firmware predicts onto the output's grid, with scratch of its own.
        inference = inference_graph(self.model, None, 1)
        return replace(graph, companions={"inference": inference, **graph.companions})
