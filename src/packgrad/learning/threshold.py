"""Anomaly scores, and the threshold that a device renews from those of normal samples."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from packgrad.core import Format, Tensor
from packgrad.core.errors import StateError
from packgrad.graph.slots import Stored
from packgrad.learning.fleet import Fleet
from packgrad.learning.parts import C_PARTS, Needs, Part, Recorder
from packgrad.model.fact_store import THRESHOLD
from packgrad.model.graphs import inference_graph
from packgrad.model.losses import LOSSES
from packgrad.model.sequential import Sequential
from packgrad.model.threshold import value_in
from packgrad.support.alerts import warn
from packgrad.support.wording import worded

#: The words of the histogram in which a device counts normal scores.
_HISTOGRAM_SIZE = 68
_COUNTS = "threshold.counts", (_HISTOGRAM_SIZE,), Format("sym_int32:31")


class Scoring(Part):
    """A sample's score is its reconstruction loss."""

    source = C_PARTS / "threshold.h"

    def needs(self, model: Sequential, record: Recorder) -> Needs:
        stored = (
            Stored(THRESHOLD, (1,), layer="input", role="optimizer", changes=True),
            Stored(*_COUNTS, layer="input", role="optimizer", changes=True),
        )
        return Needs(stored, {"scoring": inference_graph(model, LOSSES["reconstruction"], 1)})

    def merged(self, model: Sequential, fleet: Fleet) -> dict[str, Tensor]:
        """The highest threshold, since the mean of the weights suits each device less than its own.

        The scores that were noted are those of other weights, and are dropped.
        """
        states = [*fleet.members, *filter(None, [fleet.start])]
        thresholds = (state.tensors[THRESHOLD] for state in states)
        highest = max(thresholds, key=lambda own: (value_in(own) is not None, value_in(own)))
        return {THRESHOLD: highest, _COUNTS[0]: Tensor.zeros(*_COUNTS[1:])}

    def summary(self, model: Sequential, tensors: Mapping[str, Tensor]) -> dict[str, Any]:
        return {"threshold": value_in(tensors[THRESHOLD])}

    def check_export(self, model: Sequential, prefix: str) -> None:
        """Firmware without one raises no alarm."""
        if model.threshold is not None:
            return
        if (kept := model.fact_store.threshold) and kept.is_outdated:
            remedy = worded("call Trainer.calibrate", "give these options to 'packgrad train'")
            raise StateError(
                f"the anomaly threshold was found for another precision; {remedy} first"
            )
        warn(f"the model has no threshold, so nothing is an anomaly until {prefix}_renew_threshold")

    def macros(self, model: Sequential) -> dict[str, int | float]:
        return {"PACKGRAD_SCORES": 1}
