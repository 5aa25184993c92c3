"""Models and trainers in safetensors files."""

from packgrad.checkpoints.loading import load

__all__ = ["load"]
