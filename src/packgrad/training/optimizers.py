"""The optimizers: settings, and the ops that update one parameter. State belongs to a trainer."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from packgrad.core import Format, Kernel
from packgrad.core.checks import real_number
from packgrad.core.errors import ArgumentError
from packgrad.core.formats import movable
from packgrad.core.kernels import clipping, updates
from packgrad.core.kernels.elementwise import identity
from packgrad.core.op import Blend, Op, check_delivery
from packgrad.graph.passes.updating import OnlineUpdate, wire_for
from packgrad.graph.slots import Slot, Stored, Wire, stream_of

LearningRate = float | Callable[[int], float]

# A step is refused if it would go past this. No finite float32 overflows when ten times as much is
# added, which covers what storing the state can add by rounding.
DIVERGED = 1e30
# SGD's step grows with the gradient. Weights past this are finite, but the product of two is not,
# so every later batch would fail and nothing could bring them back.
RUNAWAY = 1e20


class Update(NamedTuple):
    state: Sequence[Stored]
    #: Ops that write nothing, and fail if the writes would.
    checks: Sequence[Op]
    writes: Sequence[Op]


class Optimizer:
    """The base of `SGD` and `AdamW`. Of the settings, only `lr` can change later."""

    lr: LearningRate
    state: str | Format
    rounding: str
    #: The most that the norm of a step's mean gradient may be, over all parameters. Online, it
    #: bounds the gradient of each parameter by itself.
    clip: float | None = None

    def lr_at(self, epoch: int) -> float:
        """The learning rate after this many epochs."""
        return real_number("lr", self.lr(epoch)) if callable(self.lr) else self.lr

    def with_state(self, state: str | Format) -> Self:
        """The same settings with another format for the state."""
        other = copy.copy(self)
        vars(other)["state"] = state
        other._settle()
        return other

    def record(self, parameter: Stored, gradient: Slot, first_step: int) -> Update:
        """The update of `parameter`, which began to train after `first_step` steps."""
        raise NotImplementedError

    def record_online(
        self, parameter: Stored, gradient: Op, mean_factor: float, first_step: int
    ) -> OnlineUpdate:
        """The update from one sample, whose gradient that op computes. It waits whole in float."""
        mean = wire_for(gradient.target, "mean")
        blend = Blend(mean_factor, clip=self.clip)
        update = self.record(parameter, mean, first_step)
        before = [replace(gradient, target=mean, mode="write", blend=blend)]
        return OnlineUpdate(update.state, before, [*update.checks, *update.writes])

    def record_clipping(self, gradients: Sequence[Stored]) -> tuple[list[Op], Wire | None]:
        """The ops that find the mean factor which applies `clip`, and the wire that gets it."""
        if self.clip is None or not gradients:
            return [], None
        wire = partial(Wire, layer="input", per_sample=False, opaque=True)
        ops: list[Op] = []
        so_far: tuple[Wire, ...] = ()
        for gradient in gradients:
            total = wire(f"squares up to {gradient.name}", (clipping.SUM_SIZE,))
            kernel = clipping.SumSquares(gradient.size, continues=bool(so_far))
            ops.append(Op(kernel, (gradient, *so_far), total, owner=f"the norm of {gradient.name}"))
            so_far = (total,)
        factor = wire("clipped mean factor", (1,))
        ops.append(Op(clipping.ClippedMeanFactor(self.clip), so_far, factor, owner="clipping"))
        return ops, factor

    def _arguments(self) -> dict[str, object]:
        """Without a `clip` that is unset. Files store these, and older ones do not name it."""
        values = {entry.name: getattr(self, entry.name) for entry in fields(self)}  # type: ignore[arg-type]
        return {name: value for name, value in values.items() if value is not None}

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self._arguments().items())
        return f"{type(self).__qualname__}({arguments})"

    def __setattr__(self, name: str, value: object) -> None:
        if name == "lr":
            value = value if callable(value) else real_number("lr", value)
        elif name in vars(self):
            raise AttributeError(f"{name} is part of the plan; make a new optimizer to change it")
        super().__setattr__(name, value)

    def _settle(self, **checked: object) -> None:
        state = movable(self.state)
        check_delivery(state, "write", self.rounding)
        clip = None if self.clip is None else real_number("clip", self.clip, least=1e-30)
        vars(self).update(checked, state=state, clip=clip)

    def _state(self, parameter: Stored, name: str) -> Stored:
        key = f"{parameter.name}.{name}"
        return Stored(key, parameter.shape, Format(self.state), parameter.layer, role="optimizer")

    def _write(self, kernel: Kernel, operands: Sequence[Slot], target: Stored) -> Op:
        summed = isinstance(operands[0], Stored) and operands[0].role == "grads"
        return Op(
            kernel,
            tuple(operands),
            target,
            rounding=self.rounding,
            owner=f"the update of {target.name}",
            stream=stream_of(target.name),
            steady=target.role != "optimizer",
            summed_operand=0 if summed else None,
            lr_factor=target.lr_factor,
        )


@dataclass(repr=False)
class SGD(Optimizer):
    """Stochastic gradient descent as in PyTorch, with its momentum stored in `state`.

    `rounding` applies to packed weights and state. "half_away" loses every update that is smaller
    than half a step of the grid. `clip` bounds the gradient's norm, as `clip_grad_norm_` does.
    """

    lr: LearningRate
    momentum: float = 0
    weight_decay: float = 0
    state: str | Format = "float32"
    rounding: str = "stochastic"
    clip: float | None = None

    def __post_init__(self) -> None:
        self._settle(
            momentum=real_number("momentum", self.momentum),
            weight_decay=real_number("weight_decay", self.weight_decay),
        )

    def record(self, parameter: Stored, gradient: Slot, first_step: int) -> Update:
        momentum = float(np.float32(self.momentum))
        state = [self._state(parameter, "momentum")] if momentum else []

        def op(kernel: Callable[[float, float, bool], Kernel], target: Stored, has_p: bool) -> Op:
            operands = [gradient, *state, *[parameter] * has_p]
            return self._write(kernel(momentum, self.weight_decay, has_p), operands, target)

        # Unless it decays, the parameter need not be read: checking the step alone is enough.
        decays = self.weight_decay != 0
        # The result is at most this many times the largest operand. Half is left for rounding.
        growth = 2 + momentum + self.weight_decay
        check = op(updates.SgdWeights, parameter, decays)
        checks = [replace(check, limit=RUNAWAY, harmless=RUNAWAY / growth / 2)]
        if not state:
            return Update(state, checks, [op(updates.SgdWeights, parameter, True)])
        descent = self._write(updates.Descend(), [parameter, *state], parameter)
        return Update(state, checks, [op(updates.SgdVelocity, state[0], decays), descent])

    def record_online(
        self, parameter: Stored, gradient: Op, mean_factor: float, first_step: int
    ) -> OnlineUpdate:
        """The gradient goes block by block into the parameter, or else into its momentum."""

        def blended(op: Op, target: Stored, blend: Blend, noise: str = "") -> Op:
            return replace(
                op,
                target=target,
                mode="dynamic",
                rounding=self.rounding,
                owner=f"the update of {target.name}",
                stream=stream_of(target.name + noise),
                steady=target is parameter,
                blend=blend,
                lr_factor=target.lr_factor,
            )

        momentum, decay = float(np.float32(self.momentum)), self.weight_decay
        if not momentum:
            descent = Blend(-mean_factor, decay=decay, descends=True, clip=self.clip)
            return OnlineUpdate([], [], [blended(gradient, parameter, descent)])
        velocity = self._state(parameter, "momentum")
        before = [blended(gradient, velocity, Blend(mean_factor, momentum, clip=self.clip))]
        if decay:
            before.append(
                blended(Op(identity, (parameter,), velocity), velocity, Blend(decay), "+")
            )
        step = blended(Op(identity, (velocity,), parameter), parameter, Blend(-1, descends=True))
        return OnlineUpdate([velocity], before, [step])


@dataclass(repr=False)
class AdamW(Optimizer):
    """AdamW as in PyTorch, with both moments stored in `state`.

    Packed state holds the second moment's square root, never rounded below one step of its grid,
    and a step is then at most three times `lr`. `clip` is as in `SGD`.
    """

    lr: LearningRate = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.01
    state: str | Format = "float32"
    rounding: str = "stochastic"
    clip: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.betas, tuple | list) or len(self.betas) != 2:
            raise ArgumentError(f"betas must be two numbers, but got {self.betas!r}")
        self._settle(
            betas=tuple(real_number("a beta", beta, most=1 - 1e-9) for beta in self.betas),
            # At 0, an element whose gradient has always been 0 would become 0 / 0.
            eps=real_number("eps", self.eps, least=2e-38),
            weight_decay=real_number("weight_decay", self.weight_decay),
        )

    def record(self, parameter: Stored, gradient: Slot, first_step: int) -> Update:
        packed = Format(self.state).quantized
        settings = (*self.betas, self.eps, self.weight_decay, packed, first_step)
        m, v = self._state(parameter, "first_moment"), self._state(parameter, "second_moment")
        weights = self._write(updates.AdamWeights(settings), [gradient, parameter, m, v], parameter)
        first = self._write(updates.AdamFirstMoment(settings), [gradient, m], m)
        second = self._write(updates.AdamSecondMoment(settings), [gradient, v], v)
        checks = [replace(op, limit=DIVERGED) for op in (weights, second)]
        # The parameter goes first: it takes the new moments as computed, not as stored.
        return Update([m, v], checks, [weights, first, replace(second, never_zero=packed)])
