"""The built-in layers, with the names, arguments and weight layouts of `torch.nn`."""

from packgrad.layers.adaptive_pool import AdaptiveAvgPool1d
from packgrad.layers.conv import Conv1d, ConvTranspose1d
from packgrad.layers.dropout import Dropout
from packgrad.layers.flatten import Flatten
from packgrad.layers.linear import Linear
from packgrad.layers.norm import GroupNorm, LayerNorm
from packgrad.layers.pool import AvgPool1d, MaxPool1d
from packgrad.layers.quantization import Quantization
from packgrad.layers.rectifiers import ReLU
from packgrad.layers.softmax import Softmax

__all__ = [
    "AdaptiveAvgPool1d",
    "AvgPool1d",
    "Conv1d",
    "ConvTranspose1d",
    "Dropout",
    "Flatten",
    "GroupNorm",
    "LayerNorm",
    "Linear",
    "MaxPool1d",
    "Quantization",
    "ReLU",
    "Softmax",
]
