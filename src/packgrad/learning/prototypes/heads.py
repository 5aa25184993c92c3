"""The layers that learn from lessons, by the kernels of portable/kernels/prototypes.h."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from packgrad.core import Tensor, execute_op, quantize
from packgrad.core.checks import Shape, flag, real_number, whole_number
from packgrad.core.counterparts import BuiltIn
from packgrad.core.errors import CapabilityError, ShapeError
from packgrad.core.kernel import Kernel
from packgrad.learning.fleet import Fleet
from packgrad.learning.prototypes import merging
from packgrad.learning.prototypes.constants import FIRST_LESSONS
from packgrad.registry import Layer, Parameter, Tape, Wire

#: As in the C file.
_LESSON_WORDS = 5
#: A covariance of more would not fit any device.
MOST_FEATURES = 256


class HeadKernel(Kernel):
    """A function of the C file, with `work` floats of scratch."""

    def __init__(
        self,
        function: str,
        operands: Sequence[int],
        result: int,
        struct: str | None = None,
        fields: Mapping[str, object] | None = None,
        work: int = 0,
    ) -> None:
        super().__init__(operands, result)
        self._work = 4 * work
        self.c_counterpart = BuiltIn("prototypes", function, struct, fields or {}, self.work_bytes)

    def work_bytes(self, rows: int, integer: bool) -> int:
        return self._work


class Head(Layer):
    """Beside its forward pass it records a score and a lesson. It has no backward pass."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.features = whole_number("features", features)

    def score(self, tape: Tape, x: Wire) -> Wire:
        raise NotImplementedError

    def teach(self, tape: Tape, x: Wire, target: Wire | None) -> Wire:
        """Returns a wire that ends in the sample's score before the lesson."""
        raise NotImplementedError

    def are_possible(self, tensors: Mapping[str, Tensor]) -> bool:
        """Whether lessons can lead to these values of its parameters."""
        raise NotImplementedError

    def merge(self, fleet: Fleet) -> None:
        """Takes the values that the lessons of all these heads lead to."""
        raise NotImplementedError

    def backward(self, tape: Tape, x: Wire, y: Wire, dy: Wire, dx: Wire | None) -> None:
        raise CapabilityError("it learns from lessons and passes no gradient; call teach")

    def _check(self, shape: Shape) -> None:
        if math.prod(shape) != self.features:
            raise ShapeError(f"it takes {self.features} features")


class Prototypes(Head):
    """Each class is the mean that the factory found, and the mean of that and its lessons.

    The output is minus half the squared distance to the nearer one. Unless `labelled`, the classes
    are clusters. A lesson beyond the squared distance `reach` counts less.
    """

    def __init__(
        self, features: int, classes: int, learns_covariance: bool, labelled: bool, reach: float
    ) -> None:
        super().__init__(whole_number("features", features, 1, MOST_FEATURES))
        self.classes, self.reach = whole_number("classes", classes), real_number("reach", reach)
        self.learns_covariance = flag("learns_covariance", learns_covariance)
        self.labelled = flag("labelled", labelled)
        triangle = features * (features + 1) // 2
        self.centre, self.whitening = _zeros(features), _zeros(triangle)
        self.factory, self.known = _zeros(classes, features), _zeros(classes)
        self.means, self.counts = _zeros(classes, features), _zeros(classes)
        self.factor = _zeros(triangle * learns_covariance + 1)
        self.offsets = _zeros(2 * classes + 1)

    def output_shape(self, shape: Shape) -> Shape:
        self._check(shape)
        return (self.classes,)

    def forward(self, tape: Tape, x: Wire, y: Wire) -> None:
        white = tape.wire("whitened", self.features)
        self._write(tape, "pg_whiten", [x, self.centre, self.whitening], white)
        self._write(tape, "pg_closeness", self._measuring(tape), y)

    def score(self, tape: Tape, x: Wire) -> Wire:
        score = tape.wire("score", 1)
        self._write(tape, "pg_prototype_score", self._measuring(tape), score)
        return score

    def teach(self, tape: Tape, x: Wire, target: Wire | None) -> Wire:
        lesson = tape.wire("lesson", self.features + _LESSON_WORDS)
        given: list[Wire | Parameter] = [self.known, self.counts, *([target] if target else [])]
        self._write(tape, "pg_study", [*self._measuring(tape), *given], lesson)
        self._write(tape, "pg_move_mean", [lesson, self.means], self.means, 0)
        self._write(tape, "pg_count_lesson", [lesson, self.counts], self.counts, 0)
        if self.learns_covariance:
            self._write(tape, "pg_widen_covariance", [lesson, self.factor], self.factor, 2)
        self._write(tape, "pg_refresh_offsets", self._sources(), self.offsets)
        return lesson

    def refresh(self) -> None:
        """After its values were set, and not taught."""
        kernel = self._kernel("pg_refresh_offsets", self._sources(), self.offsets, 1)
        execute_op(kernel, [source.value for source in self._sources()], self.offsets.value)

    def are_possible(self, tensors: Mapping[str, Tensor]) -> bool:
        factor, trust = tensors["factor"].data, tensors["offsets"].data[-1]
        rows = np.arange(self.features * self.learns_covariance)
        counts = tensors["counts"].data, factor[-1:], 0.5 + factor[rows * (rows + 3) // 2]
        return all((each >= 0).all() for each in counts) and 0 <= trust <= self.learns_covariance

    def merge(self, fleet: Fleet) -> None:
        pooled = merging.prototypes(fleet, self.labelled, self.reach)
        for name, values in pooled.items():
            self.parameters()[name].value = values
        self.refresh()

    def _measuring(self, tape: Tape) -> list[Wire | Parameter]:
        white = tape.wire("whitened", self.features)
        return [white, self.factory, self.means, self.factor, self.offsets]

    def _sources(self) -> list[Parameter]:
        return [self.factory, self.means, self.factor, self.known, self.counts]

    def _write(
        self,
        tape: Tape,
        function: str,
        operands: Sequence[Wire | Parameter],
        target: Wire | Parameter,
        vectors: int = 1,
    ) -> None:
        tape.write(self._kernel(function, operands, target, vectors), operands, target)

    def _kernel(
        self,
        function: str,
        operands: Sequence[Wire | Parameter],
        target: Wire | Parameter,
        vectors: int,
    ) -> Kernel:
        """`vectors` of features are its scratch."""
        *sizes, result = (math.prod(each.shape) for each in (*operands, target))
        names = "features", "classes", "learns_covariance", "labelled", "reach"
        fields = {name: getattr(self, name) for name in names}
        return HeadKernel(function, sizes, result, "pg_prototypes", fields, vectors * self.features)


class Baseline(Head):
    """The mean and the spread of each feature, learned from nothing. Its output is the score."""

    def __init__(self, features: int) -> None:
        super().__init__(features)
        self.moments = _zeros(2 * features + 1)

    def output_shape(self, shape: Shape) -> Shape:
        self._check(shape)
        return (1,)

    def forward(self, tape: Tape, x: Wire, y: Wire) -> None:
        self._write(tape, "pg_baseline_score", x, y)

    def score(self, tape: Tape, x: Wire) -> Wire:
        self.forward(tape, x, score := tape.wire("score", 1))
        return score

    def teach(self, tape: Tape, x: Wire, target: Wire | None) -> Wire:
        self._write(tape, "pg_study_baseline", x, lesson := tape.wire("lesson", 1))
        self._write(tape, "pg_learn_baseline", x, self.moments)
        return lesson

    def are_possible(self, tensors: Mapping[str, Tensor]) -> bool:
        squares, count = np.split(tensors["moments"].data[self.features :], [-1])
        return count[0] in range(FIRST_LESSONS) or bool(
            count[0] >= FIRST_LESSONS and squares.min() >= 0
        )

    def merge(self, fleet: Fleet) -> None:
        self.moments.value, kept = merging.baseline(fleet)
        moments = self.moments.value
        kernel = HeadKernel("pg_learn_baseline", [self.features, moments.size], moments.size)
        for lesson in kept:
            execute_op(kernel, [quantize(lesson, "float32"), moments.copy()], moments)

    def _write(self, tape: Tape, function: str, x: Wire, target: Wire | Parameter) -> None:
        kernel = HeadKernel(function, [x.size, *self.moments.shape], math.prod(target.shape))
        tape.write(kernel, [x, self.moments], target)


def _zeros(*shape: int) -> Parameter:
    return Parameter(shape, lambda _, size: np.zeros(size), statistic=True)
