"""Normalization of each channel over a micro-batch, or by running statistics."""

import warnings
from functools import partial
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from packgrad.core.checks import Shape, flag, one_of, real_number, whole_number
from packgrad.core.errors import CapabilityError, ShapeError
from packgrad.core.kernels import batch_norm
from packgrad.core.kernels.norm import NormForward
from packgrad.layers._common import constant, only, present
from packgrad.layers.norm import Layout, Norm
from packgrad.registry import Tape, Wire

_WAYS_OUT = "raise micro_batch, or use statistics='running' (freezing the layer does that too)"

Floats = NDArray[np.float64]


def _gain_and_shift(
    eps: float, has_weight: bool, mean: Floats, variance: Floats, *affine: Floats
) -> tuple[Floats, Floats]:
    gain = (affine[0] if has_weight else 1) / np.sqrt(variance + eps)
    return gain, sum(affine[has_weight:]) - mean * gain


class BatchNorm(Norm):
    """In either arithmetic it computes in float. Inference always uses the running statistics.

    With `statistics="batch"`, training normalizes over the micro-batch and updates the running
    statistics. With "running", or once the whole layer is frozen, it uses them and leaves them be.
    """

    channels_on = 0
    #: How many axes a sample may have.
    ranks: ClassVar[tuple[int, ...]]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        statistics: str = "batch",
    ) -> None:
        self.num_features = whole_number("num_features", num_features)
        super().__init__(num_features, eps, flag("affine", affine), bias=True)
        only("track_running_stats", track_running_stats, True)
        if momentum is None:
            raise CapabilityError("momentum=None, a cumulative average, is not supported")
        self.momentum = real_number("momentum", momentum, most=1)
        self.statistics = statistics
        self.running_mean = constant(num_features, 0, statistic=True)
        self.running_var = constant(num_features, 1, statistic=True)

    @property
    def statistics(self) -> str:
        """As it was set: "batch" or "running"."""
        return self._statistics

    @statistics.setter
    def statistics(self, statistics: str) -> None:
        self._statistics = one_of("statistics", statistics, ("batch", "running"))
        if statistics != self._call.kwargs.get("statistics", "batch"):
            self._call = self._call.replacing(statistics=statistics)

    @property
    def uses_batch_statistics(self) -> bool:
        """Whether training does."""
        deciding = present(self.weight, self.bias) or [self.running_mean]
        return self.statistics == "batch" and not all(part.frozen for part in deciding)

    def output_shape(self, shape: Shape) -> Shape:
        if len(shape) not in self.ranks or shape[0] != self.num_features:
            ranks = " or ".join(map(str, self.ranks))
            raise ShapeError(f"it takes {ranks} axes, with {self.num_features} channels first")
        return shape

    def layout(self, x: Wire) -> Layout:
        length = x.size // self.num_features
        return Layout(self.num_features, length, length, self.num_features)

    def stats(self, tape: Tape, layout: Layout) -> Wire:
        return tape.wire("stats", 2 * self.num_features, shared=True, opaque=True)

    def forward(self, tape: Tape, x: Wire, y: Wire) -> None:
        layout = self.layout(x)
        stats, running = self.stats(tape, layout), [self.running_mean, self.running_var]
        sizes = (self.num_features, layout.length, self.eps)
        if tape.training and self.uses_batch_statistics:
            self._check_samples(tape.samples, layout.length)
            measure = batch_norm.BatchStats(*sizes, tape.clipped)
            tape.write(measure, [*running, x], stats, arithmetic="float32")
            learnt = stats
            if tape.clipped:
                learnt = tape.wire("tempered stats", stats.size, shared=True, opaque=True)
                temper = batch_norm.TemperedStats(*sizes)
                tape.write(temper, [*running, stats], learnt, arithmetic="float32")
            for statistic in running:
                of_variance = statistic is self.running_var
                update = batch_norm.RunningUpdate(*sizes, self.momentum, of_variance)
                tape.write(update, [statistic, learnt], statistic, arithmetic="float32")
        else:
            tape.write(batch_norm.RunningStats(*sizes), running, stats, arithmetic="float32")
        self._keep(tape, x, arithmetic="float32")
        kernel = NormForward(layout, self.weight is not None, self.bias is not None)
        tape.write(kernel, [x, *present(self.weight, self.bias), stats], y, arithmetic="float32")
        if not (tape.training and self.uses_batch_statistics):
            gain_and_shift = partial(_gain_and_shift, self.eps, self.weight is not None)
            parameters = [*running, *present(self.weight, self.bias)]
            tape.note_affine(x, y, parameters, gain_and_shift, not self.uses_batch_statistics)

    def backward(self, tape: Tape, x: Wire, y: Wire, dy: Wire, dx: Wire | None) -> None:
        layout = self.layout(x)
        kept = self._recall(tape, x)
        sums = self.accumulate_gradients(tape, x, dy, arithmetic="float32")
        if dx is None:
            return
        stats, weight = kept.stats, present(self.weight)
        sizes = (self.num_features, layout.length, bool(weight))
        if self.uses_batch_statistics:
            operands = [dy, kept.values, stats, sums["bias"], sums["weight"]]
            kernel = batch_norm.BatchInputGrad(*sizes, kept.normalized)
            tape.write(kernel, [*operands, *weight], dx, arithmetic="float32")
        else:
            tape.write(
                batch_norm.RunningInputGrad(*sizes), [dy, stats, *weight], dx, arithmetic="float32"
            )

    def _centring(self) -> tuple[bool, bool]:
        return self.uses_batch_statistics, True

    def _check_samples(self, samples: int, length: int) -> None:
        if samples * length == 1:
            raise CapabilityError(
                f"batch statistics need more than one value per channel; {_WAYS_OUT}"
            )
        if samples == 1:
            warnings.warn(
                f"{type(self).__name__} takes its batch statistics from a single sample at "
                f"micro_batch=1; {_WAYS_OUT}",
                stacklevel=1,
            )


class BatchNorm1d(BatchNorm):
    """Batch normalization of [channels] or [channels, length]."""

    torch_counterpart = "torch.nn.BatchNorm1d"
    ranks = (1, 2)


class BatchNorm2d(BatchNorm):
    """Batch normalization of [channels, height, width]."""

    torch_counterpart = "torch.nn.BatchNorm2d"
    ranks = (3,)
