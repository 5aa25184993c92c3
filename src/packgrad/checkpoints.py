"""Models and trainers in safetensors files."""

from packgrad.training.checkpoints.loading import load

__all__ = ["load"]
