"""Models and trainers in safetensors files."""

import os

from packgrad.files.checkpoints.container import opened
from packgrad.files.checkpoints.models import read_model
from packgrad.model.sequential import Sequential

__all__ = ["load"]


def load(path: str | os.PathLike[str]) -> Sequential:
    """The model in a file that `model.save` or `trainer.save` wrote."""
    with opened(path) as (document, arrays):
        return read_model(document, arrays)
