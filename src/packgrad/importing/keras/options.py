"""What a layer's description asks for that packgrad refuses, or leaves out of training."""

from __future__ import annotations

from collections.abc import Iterator

from packgrad.importing.keras import activations
from packgrad.importing.keras.entries import Entry, kind_of
from packgrad.importing.keras.layers import FOR_TRAINING, READERS
from packgrad.importing.keras.recurrent import GATES, directions_of

#: The one value that an option may have, in whichever layer has it.
_ONLY = {
    "go_backwards": False,
    "interpolation": "nearest",
    "merge_mode": "concat",
    "noise_shape": None,
    "recurrent_activation": "sigmoid",
    "renorm": False,
    "reset_after": True,
    "return_state": False,
    "rms_scaling": False,
    "stateful": False,
    "threshold": 0,
    "time_major": False,
}
_FLOATS = ("float16", "float32", "float64", "bfloat16", "mixed_float16", "mixed_bfloat16")


def lacking_in(entry: Entry) -> Iterator[str]:
    """All that can be told without the shape of the layer's input."""
    kind, config = kind_of(entry), entry["config"]
    if kind not in READERS:
        yield kind
        return
    only = _ONLY | ({"activation": "tanh"} if kind in GATES else {})
    if kind == "GRU":  # files from before this option have the other kind
        config = {"reset_after": False} | config
    for name, value in only.items():
        if config.get(name, value) != value:
            yield f"{kind} with {name}={config[name]!r}"
    policy = config.get("dtype") or "float32"
    if isinstance(policy, dict):
        policy = policy["config"].get("name") or policy["class_name"]
    if policy not in _FLOATS and kind != "InputLayer":
        yield f"{kind} with dtype={policy!r}"
    activation = config.get("activation") or "linear"
    if isinstance(activation, dict) and isinstance(activation["config"], dict):
        is_activation = kind_of(activation) in activations.READERS
        yield from lacking_in(activation) if is_activation else [kind_of(activation)]
    elif isinstance(activation, dict):
        yield f"the custom activation {activation['config']}"
    elif activation not in activations.ACTIVATIONS and kind not in GATES:
        yield f"the activation {activation}"
    for layer in directions_of(config) if kind == "Bidirectional" else ():
        yield from lacking_in(layer) if kind_of(layer) in GATES else [kind_of(layer)]


def left_out_of(entry: Entry) -> Iterator[str]:
    """The noise that Keras would add in training, and packgrad does not."""
    kind, config = kind_of(entry), entry["config"]
    if kind in FOR_TRAINING:
        yield kind
    yield from (f"{kind}'s {name}" for name in ("dropout", "recurrent_dropout") if config.get(name))
    for layer in directions_of(config) if kind == "Bidirectional" else ():
        yield from left_out_of(layer)
