"""Events as a part of firmware. Their state lies at the end of what the stream keeps."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from packgrad.core.errors import CapabilityError
from packgrad.learning.learner import Learner
from packgrad.learning.parts import C_PARTS, Part
from packgrad.model.sequential import Sequential
from packgrad.streaming.trigger import Trigger, trigger_for


class Events(Part):
    source = C_PARTS / "events.h"

    def __init__(self, trigger: Trigger) -> None:
        self.trigger = trigger

    @property
    def nbytes(self) -> int:
        """Those of a `pg_pending`."""
        classes = len(self.trigger.classes)
        return 4 * (self.trigger.average * classes + 2 + -(-classes // 4))

    def macros(self, model: Sequential) -> Mapping[str, int | float | str]:
        trigger = self.trigger
        return {
            "PACKGRAD_EVENT_THRESHOLD": float(np.float32(trigger.threshold)),
            "PACKGRAD_EVENT_AVERAGE": trigger.average,
            "PACKGRAD_EVENT_PAUSE": trigger.pause,
            "PG_EVENT_OUTPUTS": int(trigger.outputs),
            "PACKGRAD_EVENT_CLASSES": len(trigger.classes),
            "PACKGRAD_EVENT_INDICES": f"{{{', '.join(map(str, trigger.indices))}}}",
            "PG_EVENT_FEATURES": trigger.features,
            "PG_EVENT_BYTES": self.nbytes,
        }


def event_parts(learner: Learner, hops_in_window: float) -> list[Events]:
    """None for a model that can make no events, unless it was given a rule for them."""
    loss = getattr(learner, "loss", "cross_entropy")
    try:
        return [Events(trigger_for(learner.model, hops_in_window, loss, learner))]
    except CapabilityError:
        if learner.model.facts.events:
            raise
        return []
