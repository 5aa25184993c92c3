"""A model's facts, and the tensors in which plans, snapshots and blobs hold the numbers."""

from __future__ import annotations

from collections.abc import Sequence

from packgrad.core import Tensor, checks, quantize
from packgrad.model.facts import DataFacts
from packgrad.model.scaling import Constant, Scaling
from packgrad.model.threshold import Threshold, value_in
from packgrad.registry import Layer, revisions

STANDARDIZATION = ("input.mean", "input.std")
TARGET_STANDARDIZATION = ("target.mean", "target.std")
THRESHOLD = "threshold"


class FactStore:
    """One model's own. Restoring a snapshot or a blob fills its tensors, so they have the say."""

    def __init__(self) -> None:
        self._facts = DataFacts()
        #: Both scalings, under the names of their slots. A change gives it new tensors.
        self.scalings: dict[str, Tensor] = {}
        #: None until the model is given a threshold, or a place for one.
        self.threshold: Threshold | None = None

    def scaling(self, names: Sequence[str]) -> Scaling:
        return tuple(Constant.of(self.scalings[n].data) for n in names if n in self.scalings)

    def tensors(self, layers: Sequence[Layer]) -> dict[str, Tensor]:
        if self.threshold is None:
            return dict(self.scalings)
        self.threshold.follow(layers)
        return self.scalings | {THRESHOLD: self.threshold.tensor}

    def read(self, layers: Sequence[Layer]) -> DataFacts:
        facts = self._facts
        held = {
            "input_scaling": self.scaling(STANDARDIZATION),
            "target_scaling": self.scaling(TARGET_STANDARDIZATION),
            "threshold": value_in(self.tensors(layers).get(THRESHOLD)),
        }
        if any(getattr(facts, name) != value for name, value in held.items()):
            facts = self._facts = facts.replace(**held)
        return facts

    @property
    def classes(self) -> tuple[object, ...] | None:
        """As `read` gives them, but quickly enough for every step."""
        return self._facts.classes

    def write(self, facts: DataFacts, layers: Sequence[Layer]) -> None:
        before = self.read(layers)
        if facts.threshold != before.threshold:
            self.set_threshold(facts.threshold, layers)
        self._facts = facts
        for names, old, new in (
            (STANDARDIZATION, before.input_scaling, facts.input_scaling),
            (TARGET_STANDARDIZATION, before.target_scaling, facts.target_scaling),
        ):
            if new != old:
                kept = {name: tensor for name, tensor in self.scalings.items() if name not in names}
                tensors = (quantize(values.numpy(), "float32") for values in new)
                scalings = kept | dict(zip(names, tensors, strict=False))
                # Blobs list tensors in this order, whichever scaling was set first.
                self.scalings = dict(sorted(scalings.items()))
                revisions.advance()

    def set_threshold(self, value: float | None, layers: Sequence[Layer]) -> None:
        """Even None makes a place for one, which a device can fill."""
        value = None if value is None else checks.real_number("threshold", value)
        self.threshold = self.threshold or Threshold()
        self.threshold.set(value, layers)
