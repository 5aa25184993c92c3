"""The formats' rules in plain NumPy, sharing no code with packgrad, to test it against.

It always rounds half away from zero, and leaves out values near the ends of float32's range.
"""

import re
from typing import NamedTuple

import numpy as np

F = np.float32
STAGED = "sym_int32:12"


class Spec(NamedTuple):
    kind: str
    bits: int
    group: int | None

    @property
    def lowest(self):
        return 0 if self.kind == "asym" else -(2 ** (self.bits - 1))

    @property
    def highest(self):
        return self.lowest + 2**self.bits - 1

    def runs(self, size):
        """The slices that share a scale."""
        length = self.group or size
        return [slice(start, start + length) for start in range(0, size, length)]


class Stored(NamedTuple):
    """A flat tensor. The `codes` of float32 are its values."""

    format: str
    codes: np.ndarray
    scales: tuple = (F(1),)
    zeros: tuple = (0,)


def parse(format):
    kind, bits, group = re.fullmatch(r"(\w+):?(\d*)/?(\d*)", str(format)).groups()
    return Spec(kind, int(bits or 32), int(group) if group else None)


def half_away(x):
    wide = np.asarray(x, np.float64)  # where adding a half to a float32 is exact enough
    return (np.sign(wide) * np.floor(np.abs(wide) + 0.5)).astype(np.int64)


def pack(codes, bits):
    fields = (np.asarray(codes, np.int64)[:, None] >> np.arange(bits)) & 1
    return np.packbits(fields.astype(np.uint8).ravel(), bitorder="little")


def unpack(stream, size, format):
    spec = parse(format)
    fields = np.unpackbits(stream, bitorder="little")[: size * spec.bits].reshape(size, spec.bits)
    codes = fields.astype(np.int64) @ (1 << np.arange(spec.bits))
    return np.where(codes > spec.highest, codes - 2**spec.bits, codes)


def fresh(size, format):
    return encode(np.zeros(size, F), format)


def _encode_run(x, spec):
    if spec.kind == "asym":
        low, high = x.min(), x.max()
        scale = (high - low) / F(spec.highest) if high != low else (abs(low) or F(1))
        zero = int(half_away(low / scale))
    else:
        scale, zero = np.abs(x).max() / F(spec.highest) or F(1), 0
    return np.clip(half_away(x / scale - F(zero)), spec.lowest, spec.highest), scale, zero


def _joined(format, runs):
    codes, scales, zeros = zip(*runs, strict=True)
    return Stored(format, np.concatenate(codes), scales, zeros)


def encode(values, format):
    x, spec = np.asarray(values, F).ravel(), parse(format)
    if spec.kind == "float32":
        return Stored(format, x)
    return _joined(format, [_encode_run(x[run], spec) for run in spec.runs(x.size)])


def decode(stored):
    size = stored.codes.size
    group = np.arange(size) // (parse(stored.format).group or size)
    zeros, scales = np.array(stored.zeros).astype(F), np.array(stored.scales, F)
    return (stored.codes.astype(F) + zeros[group]) * scales[group]


def requantize(codes, scale, format):
    spec, codes = parse(format), codes.astype(F)
    new_scale = np.abs(codes * scale).max() / F(spec.highest) or F(1)
    codes = np.clip(half_away(codes * (scale / new_scale)), spec.lowest, spec.highest)
    return Stored(format, codes, (new_scale,))


def convert(stored, format):
    source, target = parse(stored.format), parse(format)
    if target.kind == "sym_int32" and source.kind != "float32" and not source.group:
        codes = stored.codes + stored.zeros[0]
        fits = target.lowest <= codes.min() and codes.max() <= target.highest
        if source.kind != "sym_int32" and fits:
            return Stored(format, codes, stored.scales)
        return requantize(codes, stored.scales[0], format)
    return stored if source == target else encode(decode(stored), format)


def stage(stored, arithmetic):
    """An operand as a kernel gets it."""
    spec = parse(stored.format)
    if arithmetic == "float32":
        return Stored("float32", decode(stored))
    if spec.kind in ("sym", "sym_int32") and not spec.group:
        return stored._replace(format=f"sym_int32:{spec.bits}")
    return convert(stored, STAGED)


def deliver(raw, target, mode):
    """The target after it has taken a raw result."""
    if mode == "write":
        return convert(raw, target.format)
    total, spec = decode(target) + decode(raw), parse(target.format)
    if mode == "dynamic" or spec.kind == "float32":
        return encode(total, target.format)
    runs = []
    for run, scale in zip(spec.runs(total.size), target.scales, strict=True):
        codes = half_away(np.clip(total[run] / scale, -(2.0**40), 2.0**40))
        fits = spec.lowest <= codes.min() and codes.max() <= spec.highest
        keeps = fits and target.codes[run].any()
        runs.append((codes, scale, 0) if keeps else _encode_run(total[run], spec))
    return _joined(target.format, runs)


def data_of(stored):
    """What `Tensor.data` should hold, flat."""
    spec = parse(stored.format)
    return pack(stored.codes, spec.bits) if spec.kind in ("sym", "asym") else stored.codes


def assert_stores(tensor, stored):
    """`tensor` has exactly the data, scales, zero points and values of `stored`."""
    assert str(tensor.format) == stored.format
    np.testing.assert_array_equal(tensor.scale, np.array(stored.scales, F), "scales")
    np.testing.assert_array_equal(tensor.zero_point, stored.zeros, "zero points")
    np.testing.assert_array_equal(tensor.data.ravel(), data_of(stored), "data")
    np.testing.assert_array_equal(tensor.numpy().ravel(), decode(stored), "values")
