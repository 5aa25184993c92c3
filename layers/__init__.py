"""The built-in layers, with the names, arguments and weight layouts of `torch.nn`."""

from packgrad.layers.adaptive_pool import AdaptiveAvgPool1d
from packgrad.layers.conv import Conv1d
from packgrad.layers.flatten import Flatten
from packgrad.layers.linear import Linear
from packgrad.layers.norm import LayerNorm
from packgrad.layers.pool import AvgPool1d, MaxPool1d
from packgrad.layers.rectifiers import ReLU
from packgrad.layers.softmax import Softmax

__all__ = [
    "AdaptiveAvgPool1d",
    "AvgPool1d",
    "Conv1d",
    "Flatten",
    "LayerNorm",
    "Linear",
    "MaxPool1d",
    "ReLU",
    "Softmax",
]
