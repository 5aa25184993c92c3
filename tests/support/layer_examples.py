"""Examples of every built-in layer: its name, to pairs of a factory and an input shape."""

from packgrad import layers as L

LAYER_EXAMPLES = {
    "AdaptiveAvgPool1d": [
        (lambda: L.AdaptiveAvgPool1d(1), (3, 9)),
        (lambda: L.AdaptiveAvgPool1d(4), (2, 11)),
    ],
    "AvgPool1d": [
        (lambda: L.AvgPool1d(2), (3, 9)),
        (lambda: L.AvgPool1d(3, stride=2, padding=1), (2, 10)),
    ],
    "Conv1d": [
        (lambda: L.Conv1d(3, 5, 4, padding="same"), (3, 11)),
        (lambda: L.Conv1d(4, 6, 3, stride=2, dilation=2, groups=2, bias=False), (4, 13)),
    ],
    "ConvTranspose1d": [
        (lambda: L.ConvTranspose1d(3, 2, 3), (3, 7)),
        (lambda: L.ConvTranspose1d(4, 6, 3, 2, padding=1, output_padding=1, groups=2), (4, 5)),
    ],
    "Dropout": [(lambda: L.Dropout(0.3), (3, 13))],
    "Flatten": [(L.Flatten, (3, 5))],
    "GroupNorm": [
        (lambda: L.GroupNorm(2, 6), (6, 5)),
        (lambda: L.GroupNorm(1, 3, affine=False), (3, 7)),
    ],
    "LayerNorm": [
        (lambda: L.LayerNorm(9), (3, 9)),
        (lambda: L.LayerNorm((3, 5), bias=False), (3, 5)),
    ],
    "Linear": [
        (lambda: L.Linear(13, 5), (13,)),
        (lambda: L.Linear(7, 9, bias=False), (3, 7)),
    ],
    "MaxPool1d": [
        (lambda: L.MaxPool1d(2), (3, 9)),
        (lambda: L.MaxPool1d(3, stride=2, padding=1, dilation=2), (2, 14)),
    ],
    "Quantization": [(L.Quantization, (3, 5))],
    "ReLU": [(L.ReLU, (3, 13))],
    "Softmax": [(L.Softmax, (7,)), (L.Softmax, (3, 5))],
}
