"""One choice of formats and of what to freeze."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any

from packgrad.core import Format, checks
from packgrad.core.errors import ArgumentError
from packgrad.registry import Layer, Precision
from packgrad.registry.layer import named_parameters, walk
from packgrad.registry.precision import FIELDS, parse_fields
from packgrad.training.model import Sequential
from packgrad.training.optimizers import LearningRate, Optimizer


@dataclass(frozen=True, init=False, repr=False)
class Configuration:
    """Changes to a model and its optimizer. What is not given stays as it is.

    `precision` holds fields of `set_precision`, and `state` is the format of the optimizer's state.
    `freeze` counts layers from the input, and `bias_only` freezes all but the biases. With
    `keep_frozen_weights`, a layer in which nothing trains keeps the format of its parameters.
    """

    _precision: tuple[tuple[str, str], ...]
    state: str | None
    freeze: int
    bias_only: bool
    keep_frozen_weights: bool
    lr: LearningRate | None

    def __init__(
        self,
        *,
        state: str | Format | None = None,
        freeze: int = 0,
        bias_only: bool = False,
        keep_frozen_weights: bool = False,
        lr: LearningRate | None = None,
        **precision: str | Format | None,
    ) -> None:
        given = parse_fields(precision)
        vars(self).update(
            _precision=tuple((name, str(given[name])) for name in FIELDS if name in given),
            state=None if state is None else str(Format(state)),
            freeze=checks.whole_number("freeze", freeze, least=0),
            bias_only=checks.flag("bias_only", bias_only),
            keep_frozen_weights=checks.flag("keep_frozen_weights", keep_frozen_weights),
            lr=lr if lr is None or callable(lr) else checks.real_number("lr", lr),
        )

    @property
    def precision(self) -> dict[str, str]:
        return dict(self._precision)

    def apply(self, model: Sequential, optimizer: Optimizer) -> Optimizer:
        """Changes `model`, and returns a new optimizer to go with it. Nothing is unfrozen.

        A layer that cannot store its gradients in the format given keeps the one that it has.
        """
        if self.freeze > len(model):
            raise ArgumentError(f"cannot freeze {self.freeze} layers of a model of {len(model)}")
        optimizer = self._optimizer_from(optimizer)
        for parameter in named_parameters(model.layers[: self.freeze]).values():
            parameter.trainable = False
        for _, layer in walk(model.layers):
            for name, parameter in layer.parameters().items():
                if self.bias_only and name != "bias" and parameter.trainable:
                    parameter.trainable = False
            fields = {name: value for name, value in self._precision if self._sets(name, layer)}
            layer.precision = Precision(**(layer.precision.given | fields))
        return optimizer

    def to_dict(self) -> dict[str, Any]:
        """The arguments that were given. A schedule becomes its `repr`."""
        given = self._arguments()
        return given | ({"lr": repr(self.lr)} if callable(self.lr) else {})

    def __repr__(self) -> str:
        return f"Configuration({', '.join(f'{k}={v!r}' for k, v in self._arguments().items())})"

    def _arguments(self) -> dict[str, Any]:
        names = ("state", "freeze", "bias_only", "keep_frozen_weights")
        given = self.precision | {name: value for name in names if (value := getattr(self, name))}
        return given | ({} if self.lr is None else {"lr": self.lr})

    def _optimizer_from(self, optimizer: Optimizer) -> Optimizer:
        changed = copy.copy(optimizer) if self.state is None else optimizer.with_state(self.state)
        if self.lr is not None:
            changed.lr = self.lr
        return changed

    def _sets(self, field: str, layer: Layer) -> bool:
        parameters = layer.parameters().values()
        if FIELDS[field].of_parameters and not parameters:
            return False
        if field in ("grads", "bias_grads"):
            return Format(self.precision[field]).kind in layer.capabilities.grad_storage
        if field in ("weights", "bias") and self.keep_frozen_weights:
            return any(parameter.trainable for parameter in parameters)
        return True
