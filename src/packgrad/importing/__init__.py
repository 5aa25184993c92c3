"""Models from other tools. A reader makes a neutral graph of a file, and that becomes layers."""

from packgrad.importing.keras import from_keras
from packgrad.importing.onnx import from_onnx
from packgrad.importing.tflite import from_tflite

__all__ = ["from_keras", "from_onnx", "from_tflite"]
