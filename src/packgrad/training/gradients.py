"""Steps along the gradient, as a part: what firmware and its blobs need to know of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from packgrad.core import Tensor
from packgrad.learning.fleet import Fleet
from packgrad.learning.parts import C_PARTS, Part
from packgrad.model.sequential import Sequential
from packgrad.support.digests import plain
from packgrad.training.averaging import averaged
from packgrad.training.setup import Setup


class Gradients(Part):
    """Its graph is the learner's own, so it adds none."""

    source = C_PARTS / "gradients.h"

    def __init__(self, setup: Setup, epoch: Callable[[], int]) -> None:
        self._setup, self._epoch = setup, epoch

    def merged(self, model: Sequential, fleet: Fleet) -> dict[str, Tensor]:
        return averaged(self._setup, fleet)

    def macros(self, model: Sequential) -> dict[str, int | float]:
        loss = self._setup.loss
        return {
            "PACKGRAD_ONLINE": int(self._setup.online),
            "PACKGRAD_LEARNING_RATE": float(self._setup.optimizer.rate_for_samples(self._epoch())),
            "PG_MEAN_SIZE": loss.mean_size(model.output_shape),
            "PG_NEEDS_CLASSES": int(loss.needs_classes),
            "PG_NEEDS_TARGETS": int(loss.needs_targets),
            "PG_BINARY": int(loss.is_binary),
        }

    def meaning(self, first_steps: Mapping[str, int]) -> dict[str, object]:
        """How the optimizer's state weighs past gradients. AdamW's goes by their number too."""
        optimizer = self._setup.optimizer
        if betas := getattr(optimizer, "betas", None):
            averaging: object = [plain(betas), dict(first_steps)]
        else:
            averaging = plain(getattr(optimizer, "momentum", 0))
        online = {"online": True} if self._setup.online else {}
        return {"loss": self._setup.loss.name, "optimizer": averaging, **online}
