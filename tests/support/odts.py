"""ODTS files built by hand, with nothing of packgrad's."""

import struct

import numpy as np

FLOAT = b"\x01"
VALID, SAME, EXPLICIT = range(3)


def u32(*numbers):
    return struct.pack(f"<{len(numbers)}I", *numbers)


def f32(number):
    return struct.pack("<f", number)


def int32(bits=12, scale=1.0, rounding=0):
    return struct.pack("<BfBB", 2, scale, rounding, bits)


def sym(bits, scale=1.0, rounding=0):
    return struct.pack("<BfBB", 3, scale, bits, rounding)


def asym(bits, scale=1.0, zero=0, rounding=0):
    return struct.pack("<BfBBi", 4, scale, bits, rounding, zero)


def tensor(values, quant=FLOAT, order=None):
    values = np.asarray(values)
    if quant[0] in (3, 4):
        bits = quant[5]
        stream = sum(int(code) % 2**bits << i * bits for i, code in enumerate(values.flat))
        data = stream.to_bytes(-(-values.size * bits // 8), "little")
    else:
        data = values.astype("<f4" if quant == FLOAT else "<i4").tobytes()
    return u32(values.ndim, *values.shape, *(order or range(values.ndim))) + quant + data


def param(values, quant=FLOAT, grad=FLOAT, version=2):
    """`grad=None` freezes it."""
    flag = bytes([grad is not None]) if version == 3 else b""
    return flag + tensor(values, quant) + (tensor(np.zeros_like(values), grad) if grad else b"")


def window(size, mode=VALID, stride=1, dilation=1, padding=0):
    return struct.pack("<IBIII", size, mode, stride, dilation, padding)


def tail(*maths, wire=FLOAT, back=FLOAT):
    """Each math is (is integer, is stochastic)."""
    return b"".join(map(bytes, maths)) + wire + back


TAIL2, TAIL4 = tail((0, 0), (0, 0)), tail(*[(0, 0)] * 4)


def record(tag, *parts):
    return bytes([tag]) + b"".join(parts)


def file(*records, version=2):
    return b"ODTS" + u32(version, len(records)) + b"".join(records)
