"""Layers, optimizers and schedules as JSON: a name, and the arguments that make them again."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import re
import reprlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from packgrad import schedules
from packgrad.core import Format
from packgrad.core.errors import ArgumentError, FileFormatError, PluginError, UnknownLayerError
from packgrad.files.checkpoints.container import Document, field
from packgrad.registry import Layer, discovery
from packgrad.registry.arguments import Call, definition_of, differences
from packgrad.support.limits import check_limit
from packgrad.training.optimizers import SGD, AdamW

#: The dataclasses that a file can name.
_SETTINGS: dict[str, type] = {
    kind.__name__: kind
    for kind in (SGD, AdamW, *(getattr(schedules, name) for name in schedules.__all__))
}
_DTYPE = re.compile(r"\|b1|[<>|][iu][1248]|[<>]f[248]")


def encode(value: Any) -> Any:
    """`value` as JSON. What JSON lacks becomes an object whose only key names the type."""
    kind = type(value)
    if value is None or kind in (bool, int, str, np.str_):
        return value
    if kind is float:
        return value if math.isfinite(value) else {"float": str(value)}
    if kind is list:
        return [encode(item) for item in value]
    if isinstance(value, tuple) and not hasattr(value, "_fields"):
        return {"tuple": [encode(item) for item in value]}
    if kind is dict:
        return {"dict": [[encode(key), encode(item)] for key, item in value.items()]}
    if (kind is np.ndarray or isinstance(value, np.generic)) and _DTYPE.fullmatch(value.dtype.str):
        shape = list(value.shape) if kind is np.ndarray else None
        return {"numpy": [value.dtype.str, shape, value.tobytes().hex()]}
    if kind is Format:
        return {"format": str(value)}
    if isinstance(value, Layer):
        return {"layer": _recipe_of(value)}
    if kind in (SGD, AdamW):
        return {kind.__name__: _encode_named(kind.__name__, value.arguments())}
    if kind in _SETTINGS.values():
        arguments = {entry.name: getattr(value, entry.name) for entry in dataclasses.fields(value)}
        return {kind.__name__: _encode_named(kind.__name__, arguments)}
    what = getattr(value, "__qualname__", f"an object of type {kind.__qualname__}")
    raise ArgumentError(
        f"{what} cannot be stored; a file holds numbers, text, lists, tuples, dicts, arrays, "
        "formats, layers, pg.SGD, pg.AdamW and the schedules of pg.schedules"
    )


def _encode_named(owner: str, values: dict[Any, Any]) -> Document:
    encoded = {}
    for name, value in values.items():
        try:
            encoded[name] = encode(value)
        except ArgumentError as error:
            raise ArgumentError(f"{owner}, argument {name}: {error}") from None
    return encoded


class Decoder:
    """Undoes `encode`, and counts the layers that it makes."""

    def __init__(self) -> None:
        self._layers = 0

    def decode(self, value: Any, depth: int = 0) -> Any:
        if isinstance(value, list):
            return [self.decode(item, depth) for item in value]
        if not isinstance(value, dict):
            return value
        match list(value.items()):
            case [("float", "inf" | "-inf" | "nan" as text)]:
                return float(text)
            case [("tuple", list(items))]:
                return tuple(self.decode(items, depth))
            case [("dict", list(pairs))]:
                return dict(self.decode(pairs, depth))
            case [("numpy", [str(dtype), shape, str(digits)])] if _DTYPE.fullmatch(dtype):
                array = np.frombuffer(bytearray.fromhex(digits), dtype)
                return array.reshape(())[()] if shape is None else array.reshape(shape)
            case [("format", text)]:
                return Format(text)
            case [("layer", recipe)]:
                return self.layer(recipe, depth)
            case [(name, dict(arguments))] if name in _SETTINGS:
                return _SETTINGS[name](**self._named(arguments, depth))
        raise FileFormatError(f"it holds a value of no known type: {reprlib.repr(value)}")

    def layer(self, recipe: Document, depth: int = 0) -> Layer:
        self._layers += 1
        check_limit("layers", self._layers)
        check_limit("levels of layers", depth + 1)
        name = field(recipe, "name", str)
        try:
            kind = discovery.get(name[:200])
        except UnknownLayerError as error:
            raise FileFormatError(
                f"it needs the layer {name!r}, which is not installed; install the plugin that "
                f"it came from, {field(recipe, 'from', str)!r}, or give its class to "
                "pg.registry.register"
            ) from error
        args = self.decode(field(recipe, "args", list), depth + 1)
        kwargs = self._named(field(recipe, "kwargs", dict), depth + 1)
        try:
            return kind(*args, **kwargs)
        except Exception as error:
            raise FileFormatError(f"{name} refuses its arguments: {error}") from error

    def _named(self, values: Document, depth: int) -> dict[str, Any]:
        return {name: self.decode(value, depth) for name, value in values.items()}


def _recipe_of(layer: Layer) -> Document:
    """A recipe that makes the layer as it is now, which is tried to be sure."""
    name = _registered_name(type(layer))

    def attempt(call: Call) -> tuple[Document, list[str]]:
        recipe = {
            "name": name,
            "from": discovery.origin(name),
            "args": list(_encode_named(name, dict(enumerate(call.args))).values()),
            "kwargs": _encode_named(name, call.kwargs),
        }
        return recipe, differences(layer, Decoder().layer(recipe))

    recipe, changed = attempt(layer.constructor_call)
    lost = changed
    if changed:
        with contextlib.suppress(ArgumentError, FileFormatError):
            recipe, lost = attempt(layer.constructor_call.updated_from(layer))
    if lost:
        raise ArgumentError(
            f"{name} differs in {', '.join(changed)} from a new one with its arguments, and a "
            "file would lose that; make a layer with the values that you want"
        )
    return recipe


def _registered_name(kind: type[Layer]) -> str:
    def candidates() -> Iterator[str]:
        yield kind.__name__  # usually right, and then no other plugin is imported
        yield from discovery.names()

    for name in candidates():
        with contextlib.suppress(UnknownLayerError, PluginError):
            # A layer that was made before its class was defined again is saved as the new one.
            if definition_of(discovery.get(name)) == definition_of(kind):
                return name
    raise UnknownLayerError(
        f"the layer class {definition_of(kind)} is not registered, so no file can name it; give it "
        f"to pg.registry.register, or list it in the entry-point group {discovery.GROUP} of an "
        "installed package"
    )
