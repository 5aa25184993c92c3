"""Models to and from PyTorch, which is imported when it is first needed."""

from importlib import import_module
from typing import TYPE_CHECKING

from packgrad.pytorch import conversions  # noqa: F401 (registers them)

if TYPE_CHECKING:
    from packgrad.pytorch.exporting import to_torch
    from packgrad.pytorch.importing import from_torch

__all__ = ["from_torch", "to_torch"]

# The layers' own hooks need only the conversions, so the rest waits until it is used.
_LATE_NAMES = {"from_torch": "importing", "to_torch": "exporting"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in _LATE_NAMES:
            return getattr(import_module(f"{__name__}.{_LATE_NAMES[name]}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
