"""Models from other tools. A reader makes a neutral graph of a file, and that becomes layers."""

from packgrad.importing.keras import from_keras
from packgrad.importing.tflite import from_tflite

__all__ = ["from_keras", "from_tflite"]
