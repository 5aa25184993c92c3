"""A record's formats, arithmetic and roundings, as a layer's precision and back.

A record makes more choices than a precision has fields. Where the two differ, the layer gets a
note such as `{"odts.grads": "sym:16 for sym_int32:16"}`: for as long as the layer has the first,
a file gets the second.
"""

from __future__ import annotations

from packgrad.core import Format
from packgrad.core.formats import KINDS
from packgrad.registry import Layer, Precision

#: By precision field, `rounding_key` of one, or `PADDING_MODE`.
Settings = dict[str, str]

PADDING_MODE = "padding_mode"
PADDING_MODES = ("valid", "same", "explicit")
GRADIENTS = ("grads", "bias_grads")
GRADIENT_ARITHMETICS = ("weight_grad_arithmetic", "bias_grad_arithmetic")
_PASSES = ("wires", "grad_wires", "arithmetic", "dx_arithmetic", *GRADIENT_ARITHMETICS)
_FIELDS = ("weights", "bias", *GRADIENTS, *_PASSES)
_PREFIX, _STANDS_FOR = "odts.", " for "


def rounding_key(field: str) -> str:
    return f"{field}.rounding"


def note(layer: Layer, name: str) -> str:
    """What `add_note` has kept, or "" without such a note."""
    return str(vars(layer).get("notes", {}).get(_PREFIX + name, ""))


def add_note(layer: Layer, name: str, text: str) -> None:
    vars(layer).setdefault("notes", {})[_PREFIX + name] = text


def precision_for(settings: Settings) -> Precision:
    """The precision nearest to `settings`, in which a field is given only if it has to be."""
    wanted = {name: settings[name] for name in _FIELDS if name in settings}
    for name in GRADIENTS:
        if (format := Format(wanted.get(name, "float32"))).kind == "sym_int32":
            wanted[name] = f"sym:{min(format.bits, KINDS['sym'].widths[-1])}"
    if "weights" in wanted:  # A norm has one arithmetic for its whole backward pass.
        wanted = dict.fromkeys(GRADIENT_ARITHMETICS, wanted["dx_arithmetic"]) | wanted
    for name, users in (("rounding", _PASSES), ("grad_rounding", GRADIENTS)):
        # Float work rounds nothing, so what it says counts last.
        ranked = sorted(users, key=lambda user: settings.get(user) == "float32")
        if keys := [key for key in map(rounding_key, ranked) if key in settings]:
            wanted[name] = settings[keys[0]]
    precision = Precision()
    for name in (*_FIELDS, "rounding", "grad_rounding"):  # leaders before their followers
        if name in wanted and getattr(precision, name) != wanted[name]:
            precision = Precision(**precision.given, **{name: wanted[name]})
    return precision


def _own_settings(layer: Layer) -> Settings:
    precision, settings = layer.precision, {}
    for name in _FIELDS:
        settings[name] = str(getattr(precision, name))
        rounding = precision.grad_rounding if name in GRADIENTS else precision.rounding
        settings[rounding_key(name)] = rounding
    padding = vars(layer).get("padding", "valid")
    if not isinstance(padding, str):
        padding = "explicit" if any(padding) else "valid"
    return settings | {PADDING_MODE: padding}


def remember(layer: Layer, settings: Settings) -> None:
    """Notes each of a record's settings that the layer does not have itself."""
    own = _own_settings(layer)
    for name, value in settings.items():
        if value != own[name]:
            add_note(layer, name, own[name] + _STANDS_FOR + value)


def settings_of(layer: Layer) -> Settings:
    """What the record of `layer` says."""
    settings = _own_settings(layer)
    for name, value in settings.items():
        stand_in, _, original = note(layer, name).partition(_STANDS_FOR)
        if value == stand_in:
            settings[name] = original
    return settings
