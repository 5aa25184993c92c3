"""An arena that shows any use of bytes that the plan has given up."""

import itertools

import numpy as np

import packgrad as pg
from packgrad.core import numpy_kernel
from packgrad.core.op import Op
from packgrad.core.schedule import Step, schedule
from packgrad.core.tensor import location_of
from packgrad.graph.planning.binding import Binding

GUARD, GUARD_BYTE, POISON = 4096, 0xA5, 0xFF  # 0xFF makes every float a NaN


class PoisonedBinding(Binding):
    """Lies between guard bytes, and before every op overwrites all that is not alive."""

    def __init__(self, plan, tensors):
        super().__init__(plan, tensors)
        steps = [(self._poisoner(time), step) for time, step in enumerate(self.ops + self.update)]
        self.ops = list(itertools.chain(*steps[: len(plan.graph.ops)]))
        self.update = list(itertools.chain(*steps[len(plan.graph.ops) :]))

    def allocate(self, plan):
        self.block = np.full(plan.arena_bytes + 2 * GUARD, GUARD_BYTE, np.uint8)
        self.arena = self.block[GUARD:-GUARD]
        PoisonedBinding.latest = self
        return {buffer: self.arena[buffer.offset : buffer.end] for buffer in plan.buffers}

    def _poisoner(self, time):
        inputs = {self.plan.wires[wire] for wire in self.plan.graph.inputs.values()}
        alive = [b for b in self.plan.buffers if (b.first < time or b in inputs) and time <= b.last]

        @numpy_kernel
        def poison(*, out):
            start = 0
            for buffer in sorted(alive, key=lambda b: b.offset):
                self.arena[start : buffer.offset] = POISON
                start = buffer.end
            self.arena[start:] = POISON

        op = Op(poison, (), pg.Tensor.zeros(1))
        return Step(op, schedule(op, 1, 0), (), location_of(op.target), {})
