"""Models to and from PyTorch, which is imported when it is first needed."""

from packgrad.pytorch.exporting import to_torch

__all__ = ["to_torch"]
