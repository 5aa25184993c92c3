"""Int8 arithmetic in plain Python integers and NumPy, with TensorFlow Lite's signed codes."""

import math
from typing import NamedTuple

import numpy as np

from packgrad.core.formats import fixed_grid


def half_away(x):
    x = np.asarray(x, np.float64)
    return (np.sign(x) * np.floor(np.abs(x) + 0.5)).astype(np.int64)


class Grid(NamedTuple):
    scale: float
    zero: int

    @property
    def format(self):
        return fixed_grid(self.scale, self.zero)

    @property
    def s(self):
        return float(np.float32(self.scale))

    def encode(self, x):
        steps = np.clip(np.float32(x), -1000 * self.scale, 1000 * self.scale) / np.float32(
            self.scale
        )
        return np.clip(half_away(steps) + self.zero, -128, 127)

    def decode(self, codes):
        return (codes - self.zero).astype(np.float32) * np.float32(self.scale)

    def land(self, steps):
        return np.clip(steps + self.zero, -128, 127).astype(np.int64)


def split(ratio):
    fraction, exponent = math.frexp(ratio)
    mantissa = math.floor(fraction * 2**31 + 0.5)
    return (mantissa // 2, exponent + 1) if mantissa == 2**31 else (mantissa, exponent)


def divide(sums, count):
    return np.sign(sums) * ((np.abs(sums) + count // 2) // count)


def rescale(sums, mantissa, exponent):
    sums = np.asarray(sums, np.int64).astype(object)  # which cannot wrap
    high = (sums * 2 ** max(exponent, 0) * mantissa + 2**30) >> 31
    return divide(high, 2 ** max(-exponent, 0))


def finish_rows(sums, scales, x, y):
    """`sums` has a row for each of the weight's scales on its second axis."""
    rows = [rescale(sums[:, i], *split(x.s * float(s) / y.s)) for i, s in enumerate(scales)]
    return y.land(np.stack(rows, axis=1))


def windows(codes, kernel, stride, padding, dilation, fill):
    """[samples, channels, height, width, kernel height, kernel width]"""
    padded = np.pad(codes, [(0, 0), (0, 0), *((p, p) for p in padding)], constant_values=fill)
    spans = [d * (k - 1) + 1 for k, d in zip(kernel, dilation, strict=True)]
    view = np.lib.stride_tricks.sliding_window_view(padded, spans, axis=(2, 3))
    return view[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]


def conv_sums(steps, weight, stride, padding, dilation, groups):
    under = windows(steps, weight.shape[2:], stride, padding, dilation, 0)
    pairs = zip(np.split(under, groups, axis=1), np.split(weight, groups), strict=True)
    return np.concatenate([np.einsum("nchwij,ocij->nohw", a, b) for a, b in pairs], axis=1)


def add(a_codes, a, b_codes, b, y):
    common = 2 * max(a.s, b.s)
    total = rescale((a_codes - a.zero) * 2**20, *split(a.s / common))
    total += rescale((b_codes - b.zero) * 2**20, *split(b.s / common))
    return y.land(rescale(total, *split(common / (2**20 * y.s))))


def mean(codes, x, y):
    count, (mantissa, exponent) = codes[0, 0].size, split(x.s / y.s)
    shift = min(count.bit_length() - 1, 31 + exponent)
    sums = (codes - x.zero).sum(axis=(2, 3), keepdims=True)
    return y.land(rescale(sums, mantissa * 2**shift // count, exponent - shift))
