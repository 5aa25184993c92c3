"""The built-in layers, with the names, arguments and weight layouts of `torch.nn`."""

from packgrad.layers.adaptive_pool import AdaptiveAvgPool1d, AdaptiveAvgPool2d
from packgrad.layers.batch_norm import BatchNorm1d, BatchNorm2d
from packgrad.layers.conv import Conv1d, Conv2d, ConvTranspose1d
from packgrad.layers.curves import (
    ELU,
    GELU,
    Hardsigmoid,
    Hardswish,
    Hardtanh,
    Mish,
    Sigmoid,
    SiLU,
    Tanh,
)
from packgrad.layers.dropout import Dropout
from packgrad.layers.flatten import Flatten
from packgrad.layers.linear import Linear
from packgrad.layers.moves import Pad, Permute, Reshape
from packgrad.layers.norm import GroupNorm, LayerNorm
from packgrad.layers.pool import AvgPool1d, AvgPool2d, MaxPool1d, MaxPool2d
from packgrad.layers.quantization import Quantization
from packgrad.layers.rectifiers import LeakyReLU, ReLU, ReLU6
from packgrad.layers.recurrent import GRU, LSTM
from packgrad.layers.residual import Residual
from packgrad.layers.softmax import LogSoftmax, Softmax

__all__ = [
    "ELU",
    "GELU",
    "GRU",
    "LSTM",
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AvgPool1d",
    "AvgPool2d",
    "BatchNorm1d",
    "BatchNorm2d",
    "Conv1d",
    "Conv2d",
    "ConvTranspose1d",
    "Dropout",
    "Flatten",
    "GroupNorm",
    "Hardsigmoid",
    "Hardswish",
    "Hardtanh",
    "LayerNorm",
    "LeakyReLU",
    "Linear",
    "LogSoftmax",
    "MaxPool1d",
    "MaxPool2d",
    "Mish",
    "Pad",
    "Permute",
    "Quantization",
    "ReLU",
    "ReLU6",
    "Reshape",
    "Residual",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Tanh",
]
