"""The table of all Keras's layers that are read, with dense layers, norms and reshapes."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from packgrad.core.checks import checked_shape, real_number
from packgrad.core.errors import FileFormatError
from packgrad.importing.graph import Constant
from packgrad.importing.keras import activations, merging, recurrent, windows
from packgrad.importing.keras.activations import activate
from packgrad.importing.keras.call import Call


def _dense(call: Call) -> None:
    units = call.config["units"]
    weight = Constant(call.take(call.x.shape[-1], units).T)
    call.add("dense", weight=weight, bias=call.take_if("use_bias", units))
    activate(call)


def _batch_norm(call: Call) -> None:
    channels = call.x.shape[axis := call.one_axis()]
    call.add(
        "batch_norm",
        channel_axis=axis,
        weight=call.take_if("scale", channels),
        bias=call.take_if("center", channels),
        mean=Constant(call.take(channels)),
        variance=Constant(call.take(channels)),
        eps=real_number("epsilon", call.config.get("epsilon", 1e-3)),
        momentum=1 - call.config.get("momentum", 0.99),  # Keras names the share that is kept
    )


def _layer_norm(call: Call) -> None:
    shape = [call.x.shape[axis] for axis in call.axes()]
    weight, bias = call.take_if("scale", *shape), call.take_if("center", *shape)
    eps = call.config.get("epsilon", 1e-3)
    call.add("layer_norm", axes=call.axes(), weight=weight, bias=bias, eps=eps)


def _normalization(call: Call) -> None:
    kept = [call.x.shape[axis] for axis in call.axes()]
    if call.config.get("mean") is None:
        statistics = [call.take(*kept), call.take(*kept)]
        call.take()  # the count of samples
    else:
        statistics = [np.array(call.config[key], np.float32) for key in ("mean", "variance")]
    shape = [size if axis in call.axes() else 1 for axis, size in enumerate(call.x.shape)]
    mean, variance = (np.broadcast_to(part, kept).reshape(shape) for part in statistics)
    if not (variance >= 0).all():
        raise FileFormatError("it has a negative variance")
    deviation = np.maximum(np.sqrt(variance), 1e-7)
    if call.config.get("invert"):
        call.affine(deviation, mean)
    else:  # in one step, a small deviation would magnify the rounding of the mean
        call.affine(shift=-mean)
        call.affine(1 / deviation)


def _flatten(call: Call) -> None:
    if call.channel_axis == 1:  # Keras flattens with the channels last
        call.add("transpose", order=[0, *range(2, len(call.x.shape)), 1])
    call.add("reshape", shape=(1, math.prod(call.x.shape)))


def _reshape(call: Call) -> None:
    target = call.config["target_shape"]
    rest = math.prod(call.x.shape) // math.prod(int(size) for size in target if size != -1)
    shape = checked_shape("target_shape", [rest if size == -1 else size for size in target])
    call.add("reshape", shape=(1, *shape))


#: These change nothing in a prediction.
FOR_TRAINING = ("ActivityRegularization", "AlphaDropout", "GaussianDropout", "GaussianNoise")
READERS: dict[str, Callable[[Call], None]] = {
    **activations.READERS,
    **merging.READERS,
    **recurrent.READERS,
    **windows.READERS,
    **dict.fromkeys(("Identity", "InputLayer", *FOR_TRAINING), lambda call: None),
    "BatchNormalization": _batch_norm,
    "Dense": _dense,
    "Dropout": lambda call: call.add("dropout", p=call.config["rate"]),
    "Flatten": _flatten,
    "LayerNormalization": _layer_norm,
    "Normalization": _normalization,
    "Permute": lambda call: call.add("transpose", order=[0, *call.config["dims"]]),
    "Rescaling": lambda call: call.affine(call.config["scale"], call.config.get("offset", 0)),
    "Reshape": _reshape,
}
