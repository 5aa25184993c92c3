"""Keras's activations, as an option of a layer and as layers."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from packgrad.importing.keras.call import Call


def activate(call: Call) -> None:
    activation = call.config.get("activation") or "linear"
    if isinstance(activation, dict):
        inner = Call(activation, [], [call.x], call.version, call.nodes)
        call.x = inner.output(READERS[inner.kind])
    else:
        ACTIVATIONS[activation](call)


def _hard_sigmoid(call: Call) -> None:
    if call.version >= 3:
        call.add("hardsigmoid")
    else:
        call.affine(0.2, 0.5)
        call.add("clamp", low=0.0, high=1.0)


def _selu(call: Call) -> None:
    call.add("elu", alpha=1.6732632423543772)
    call.affine(1.0507009873554805)


def _relu(call: Call) -> None:
    slope, most = call.config.get("negative_slope"), call.config.get("max_value")
    if slope:
        call.add("leaky_relu", negative_slope=slope)
        if most is not None:
            call.add("clamp", low=float(np.finfo(np.float32).min), high=most)
    elif most in (None, 6):
        call.add("relu6" if most else "relu")
    else:
        call.add("clamp", low=0.0, high=most)


def _leaky_relu(call: Call) -> None:
    slope = call.config.get("negative_slope", call.config.get("alpha", 0.3))  # alpha in Keras 2
    call.add("leaky_relu", negative_slope=slope)


def _softmax(call: Call) -> None:
    call.add("softmax", axis=call.one_axis())


ACTIVATIONS: dict[str, Callable[[Call], None]] = {
    **{op: partial(Call.add, op=op) for op in ("mish", "relu", "relu6", "sigmoid", "silu", "tanh")},
    **{op: partial(Call.add, op=op, axis=-1) for op in ("softmax", "log_softmax")},
    "elu": partial(Call.add, op="elu", alpha=1.0),
    "gelu": partial(Call.add, op="gelu", approximate="none"),
    "hard_sigmoid": _hard_sigmoid,
    "hard_silu": partial(Call.add, op="hardswish"),
    "hard_swish": partial(Call.add, op="hardswish"),
    "hard_tanh": partial(Call.add, op="clamp", low=-1.0, high=1.0),
    "leaky_relu": partial(Call.add, op="leaky_relu", negative_slope=0.2),
    "linear": lambda call: None,
    "selu": _selu,
    "swish": partial(Call.add, op="silu"),
}
READERS: dict[str, Callable[[Call], None]] = {
    "Activation": activate,
    "ELU": lambda call: call.add("elu", alpha=call.config.get("alpha", 1.0)),
    "LeakyReLU": _leaky_relu,
    "ReLU": _relu,
    "Softmax": _softmax,
}
