"""The model files of OnDeviceTraining, a C framework for microcontrollers."""

from packgrad.odts.loading import load
from packgrad.odts.saving import save

__all__ = ["load", "save"]
