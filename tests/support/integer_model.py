"""Integer arithmetic in plain NumPy: exact int64 sums, and float32 for everything else."""

from typing import NamedTuple

import numpy as np

import packgrad as pg
from support.geometries import NORMS, along, padding_of

f = np.float32


class Codes(NamedTuple):
    q: np.ndarray
    s: np.float32

    def decoded(self):
        return self.q.astype(f) * self.s


def nearest(x):
    x = np.asarray(x, np.float64)
    return (np.sign(x) * np.floor(np.abs(x) + 0.5)).astype(np.int64)


def _scale_for(values, bits):
    return np.abs(values).max() / f(2 ** (bits - 1) - 1) or f(1)


def requantized(raw, bits):
    scale, reach = _scale_for(raw.decoded(), bits), 2 ** (bits - 1)
    return Codes(nearest(raw.q.astype(f) * (raw.s / scale)).clip(-reach, reach - 1), scale)


def staged(tensor):
    format = tensor.format
    if not format.quantized or format.group:
        scale = _scale_for(tensor.numpy(), 12)
        return Codes(nearest(tensor.numpy() / scale), scale)
    if not format.packed:
        return Codes(tensor.data.astype(np.int64), tensor.scale[0])
    stream = np.unpackbits(tensor.data, count=tensor.size * format.bits, bitorder="little")
    places = 2 ** np.arange(format.bits)
    places[-1] *= 1 if format.has_zero_point else -1
    q = stream.reshape(*tensor.shape, -1) @ places + tensor.zero_point[0]
    too_wide = format.has_zero_point and not -2048 <= q.min() <= q.max() <= 2047
    codes = Codes(q, tensor.scale[0])
    return requantized(codes, 12) if too_wide else codes


def delivered(raw, format):
    """The decoded values of a raw result in `format`."""
    format = pg.Format(format)
    if not isinstance(raw, Codes):
        return pg.quantize(raw, format).numpy()
    if format.quantized and not format.packed:
        return requantized(raw, format.bits).decoded()
    return pg.quantize(raw.decoded(), format).numpy()


def _taps(args, length, windows=None):
    """[window, tap] -> input position, where `length` stands for any padding."""
    transposed = windows is not None
    before, after = (args["padding"],) * 2 if transposed else padding_of(args, length)
    offsets = np.arange(args["kernel_size"]) * args.get("dilation", 1)
    windows = windows or (before + length + after - offsets[-1] - 1) // args["stride"] + 1
    at = np.arange(windows)[:, None] * args["stride"] + offsets - before
    return np.where((at >= 0) & (at < length), at, length)


def _flat_taps(args, sizes, windows=None):
    """`_taps` over any number of axes, with windows, taps and positions in row-major order."""
    at, inside = np.zeros((1, 1), int), np.ones((1, 1), bool)
    for axis, size in enumerate(sizes):
        taps = _taps(along(args, axis), size, windows and windows[axis])
        at = np.kron(at * size, np.ones_like(taps)) + np.tile(taps, at.shape)
        inside = np.kron(inside, taps < size)
    return np.where(inside, at, np.prod(sizes))


def _gather(x, taps, fill=0):
    return np.pad(x, [(0, 0), (0, 1)], constant_values=fill)[:, taps]


def _scatter(values, taps, length):
    sums = np.zeros((len(values), length + 1), values.dtype)
    np.add.at(sums, (slice(None), taps), values)
    return sums[:, :-1]


def _convolution(x, w, d, taps, groups):
    x, length = _gather(x, taps), x.shape[1]
    arrays = (x, w.reshape(*w.shape[:2], -1), d)
    x, gw, gd = (array.reshape(groups, -1, *array.shape[1:]) for array in arrays)
    dx = np.einsum("gop,goik->gipk", gd, gw).reshape(-1, *taps.shape)
    y, dw = np.einsum("gipk,goik->gop", x, gw), np.einsum("gop,gipk->goik", gd, x)
    return y.reshape(d.shape), _scatter(dx, taps, length), dw.reshape(w.shape)


def _transposed_sizes(case):
    layer = getattr(pg.layers, case.name)(**case.args)
    return layer.output_shape(case.shape)[1:]


def _seed(bias, scale):
    return 0 if bias is None else nearest(bias.decoded() / scale)


def _product(case, x, d, weight, bias=None):
    groups, seed = case.args.get("groups", 1), _seed(bias, x.s * weight.s)
    if case.name == "Linear":
        rows, d_rows = (codes.q.reshape(-1, codes.q.shape[-1]) for codes in (x, d))
        y, dx, dw, db = x.q @ weight.q.T + seed, d.q @ weight.q, d_rows.T @ rows, d_rows.sum(0)
    else:
        if "Transpose" not in case.name:
            taps = _flat_taps(case.args, case.shape[1:])
            y, dx, dw = _convolution(x.q, weight.q, d.q, taps, groups)
        else:
            taps = _flat_taps(case.args, _transposed_sizes(case), windows=case.shape[1:])
            dx, y, dw = _convolution(d.q, weight.q, x.q, taps, groups)
        y, db = y + np.reshape(seed, (-1, 1)), d.q.sum(1)
    return {
        "y": Codes(y, x.s * weight.s),
        "dx": Codes(dx, d.s * weight.s),
        "weight_grad": Codes(dw, d.s * x.s),
        "bias_grad": Codes(db, d.s),
    }


def _max_pool(case, x, d):
    taps = _flat_taps(case.args, case.shape[1:])
    windows = _gather(x.q, taps, fill=-(2**40))
    wins = windows.argmax(2)[..., None] == np.arange(taps.shape[1])
    dx = _scatter(d.q[..., None] * wins, taps, x.q.shape[1])
    return {"y": Codes(windows.max(2), x.s), "dx": Codes(dx, d.s)}


def _avg_pool(case, x, d):
    taps = _flat_taps(case.args, case.shape[1:])
    size = f(taps.shape[1])
    dx = _scatter(d.q[..., None], taps, x.q.shape[1])
    return {"y": Codes(_gather(x.q, taps).sum(2), x.s / size), "dx": Codes(dx, d.s / size)}


def _adaptive_windows(case):
    """[window, position] -> whether it lies inside."""
    members = np.ones((1, 1), bool)
    for axis, length in enumerate(case.shape[1:]):
        count = along(case.args, axis)["output_size"]
        window, at = np.arange(count)[:, None], np.arange(length)
        inside = (at >= window * length // count) & (at < -(-(window + 1) * length // count))
        members = np.kron(members, inside)
    return members


def _adaptive_max_pool(case, x, d):
    windows = np.where(_adaptive_windows(case), x.q[:, None], -(2**40))
    wins = windows.argmax(2)[..., None] == np.arange(x.q.shape[1])
    return {"y": Codes(windows.max(2), x.s), "dx": Codes((d.q[..., None] * wins).sum(1), d.s)}


def _adaptive_pool(case, x, d):
    members = _adaptive_windows(case)
    sizes = members.sum(1)

    def shares(totals):
        return np.sign(totals) * ((np.abs(totals) + sizes // 2) // sizes)

    dx = Codes(shares(d.q) @ members, d.s)
    if sizes.max() > 32:
        dx = (d.decoded() / sizes.astype(f)) @ members.astype(f)
    return {"y": Codes(shares(x.q @ members.T), x.s), "dx": dx}


def _norm(case, x, d, weight=None, bias=None):
    shape = x.q.shape
    if case.name == "LayerNorm":
        features = case.args["normalized_shape"]
        blocks, shared = (-1, np.prod(features)), tuple(range(len(shape) - len(features)))
    else:
        features = (shape[0], *[1] * (len(shape) - 1))
        blocks, shared = (case.args["num_groups"], -1), tuple(range(1, len(shape)))
    weight = Codes(weight.q.reshape(features), weight.s) if weight else Codes(np.int64(1), f(1))
    bias = bias and Codes(bias.q.reshape(features), bias.s)

    def mean(values):
        return values.mean(1, keepdims=True)

    centred = x.decoded().reshape(blocks) - x.s * mean(x.q.reshape(blocks)).astype(f)
    r = 1 / np.sqrt(mean(centred * centred) + f(case.args.get("eps", 1e-5)))
    n, g = centred * r, (d.decoded() * weight.decoded()).reshape(blocks)
    gain = f(2047) / np.abs(n).max()
    scale = f(1) / gain * weight.s
    return {
        "y": Codes(nearest(n * gain).reshape(shape) * weight.q + _seed(bias, scale), scale),
        "dx": (r * (g - mean(g) - n * mean(g * n))).reshape(shape),
        "weight_grad": (d.decoded() * n.reshape(shape)).sum(shared),
        "bias_grad": d.decoded().sum(shared),
    }


def raw_results(case, layer, x, dy):
    """The output and gradients of a product, pool or norm, before they are delivered."""
    pools = {"MaxPool": _max_pool, "AvgPool": _avg_pool, "AdaptiveAvgPool": _adaptive_pool}
    pools["AdaptiveMaxPool"] = _adaptive_max_pool
    rule = _norm if case.name in NORMS else pools.get(case.name[:-2], _product)
    x, d = (Codes(codes.q[0], codes.s) for codes in map(staged, (x, dy)))
    if case.name.endswith("2d"):
        x, d = (Codes(codes.q.reshape(len(codes.q), -1), codes.s) for codes in (x, d))
    parameters = {name: staged(p.value) for name, p in layer.parameters().items()}
    results = rule(case, x, d, **parameters)
    return {key: results[key] for key in ("y", "dx", *(f"{name}_grad" for name in parameters))}
