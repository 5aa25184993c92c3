"""Models to and from PyTorch, which is imported when it is first needed."""

from packgrad.pytorch import conversions  # noqa: F401 (registers them)
from packgrad.pytorch.exporting import to_torch
from packgrad.pytorch.importing import from_torch

__all__ = ["from_torch", "to_torch"]
