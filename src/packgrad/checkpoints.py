"""Models and trainers in safetensors files."""

import os

from packgrad.files.checkpoints import loading
from packgrad.model.sequential import Sequential

__all__ = ["load"]


def load(path: str | os.PathLike[str]) -> Sequential:
    """The model in a file that `model.save` or `trainer.save` wrote."""
    with loading.opened(path) as (document, arrays):
        return loading.read_model(document, arrays, Sequential)
