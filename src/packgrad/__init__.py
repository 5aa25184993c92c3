"""Train and fine-tune small neural networks in kilobytes of RAM."""

from packgrad import core, data, layers, registry, schedules, testing
from packgrad._version import __version__
from packgrad.core import Format, Tensor, quantize
from packgrad.core.errors import (
    BudgetError,
    CapabilityError,
    FileFormatError,
    NonFiniteError,
    PackgradError,
    ShapeError,
)
from packgrad.model import Sequential
from packgrad.optimizers import SGD, AdamW
from packgrad.pytorch import to_torch
from packgrad.trainer import Trainer

__all__ = [
    "SGD",
    "AdamW",
    "BudgetError",
    "CapabilityError",
    "FileFormatError",
    "Format",
    "NonFiniteError",
    "PackgradError",
    "Sequential",
    "ShapeError",
    "Tensor",
    "Trainer",
    "__version__",
    "core",
    "data",
    "layers",
    "quantize",
    "registry",
    "schedules",
    "testing",
    "to_torch",
]
