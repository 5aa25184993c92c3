"""The arguments that make a layer again, for saving, converting and printing it."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Callable
from enum import Enum
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from packgrad.core import Format
from packgrad.core.errors import CapabilityError
from packgrad.registry.parameter import Parameter

_PLACEMENTS = {"device": "cpu", "dtype": "float32"}


def constructor_of(kind: type[Any]) -> inspect.Signature:
    """The signature of a class's `__init__`, without `self`."""
    signature = inspect.signature(kind.__init__)
    return signature.replace(parameters=list(signature.parameters.values())[1:])


def without_placement(constructor: Callable[..., None], kwargs: dict[str, Any]) -> dict[str, Any]:
    """`kwargs` less PyTorch's `device` and `dtype`, unless the constructor has its own."""
    kept = dict(kwargs)
    for name, allowed in _PLACEMENTS.items():
        if name in kept and name not in inspect.signature(constructor).parameters:
            value = kept.pop(name)
            text = str(getattr(value, "__name__", value)).removeprefix("torch.")
            if value is not None and text.removesuffix(":0") != allowed:
                raise CapabilityError(f"only {name}={allowed!r} is supported, but got {value!r}")
    return kept


def accepting_placement(constructor: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(constructor)
    def construct(self: object, /, *args: Any, **kwargs: Any) -> None:
        constructor(self, *args, **without_placement(constructor, kwargs))

    return construct


def definition_of(kind: type) -> str:
    """Where a class is defined, which stays the same when that code runs again."""
    return f"{kind.__module__}.{kind.__qualname__}"


#: A layer's attributes that are not its constructor's work.
_STORED_APART = ("constructor_call", "notes", "taught_classes")


class Call(NamedTuple):
    """A call of a layer's constructor."""

    kind: type
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def replacing(self, **changes: Any) -> Call:
        """The same call with other values for these arguments."""
        args = list(self.args)
        for index, slot in enumerate(constructor_of(self.kind).parameters.values()):
            if index < len(args) and slot.kind < slot.VAR_POSITIONAL and slot.name in changes:
                args[index] = changes.pop(slot.name)
        return Call(self.kind, tuple(args), self.kwargs | changes)

    def updated_from(self, layer: object) -> Call:
        """The call in which each attribute that has changed since takes its namesake's place."""
        fresh, changes = self.kind(*self.args, **self.kwargs), {}
        for name in differences(layer, fresh):
            if name in constructor_of(self.kind).parameters and name in vars(layer):
                old, new = getattr(fresh, name, None), vars(layer)[name]
                is_slot = isinstance(old, Parameter) or isinstance(new, Parameter)
                changes[name] = new is not None if is_slot else new  # a slot such as `bias`
        return self.replacing(**changes)

    def __repr__(self) -> str:
        given = [*map(repr, self.args), *(f"{k}={v!r}" for k, v in self.kwargs.items())]
        return f"{self.kind.__name__}({', '.join(given)})"


def differences(layer: object, other: object) -> list[str]:
    """The public attributes that set two layers up differently. Parameters' values do not count."""
    ours, theirs = _attributes(layer), _attributes(other)
    return [name for name in ours | theirs if ours.get(name) != theirs.get(name)]


def _attributes(layer: object) -> dict[str, object]:
    return {
        key: _outline(value)
        for key, value in vars(layer).items()
        if key[:1] != "_" and key not in _STORED_APART
    }


def _outline(value: Any) -> object:
    """What two attributes have in common if they set a layer up in the same way."""
    if isinstance(value, Parameter):
        return Parameter, value.shape, value.statistic
    if isinstance(getattr(value, "constructor_call", None), Call):  # a layer
        return definition_of(type(value)), _attributes(value)
    if isinstance(value, list | tuple):
        return [_outline(item) for item in value]
    if isinstance(value, dict):
        return {key: _outline(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return {repr(item) for item in value}
    if isinstance(value, np.ndarray | np.generic) and value.dtype != object:
        return repr(value.item()) if value.ndim == 0 else (value.shape, value.tobytes())
    if isinstance(value, Number | str | bytes | Enum | Format):
        return repr(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [_outline(getattr(value, entry.name, None)) for entry in dataclasses.fields(value)]
    # Such as a kernel, of which each layer may have its own.
    return type(value), getattr(value, "__name__", None)
