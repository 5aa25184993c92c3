"""The random generators that a module's forward can reach, kept as they were."""

from __future__ import annotations

import functools
import pickle
import random
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from packgrad.core.errors import CapabilityError

_State = tuple[Callable[[], Any], Callable[[Any], Any]]
#: Their code draws from no generator of its own, so the search does not enter it.
_LIBRARIES = ("builtins", "numpy", "packgrad", "torch")
#: How many references from a submodule the search follows.
_DEPTH = 6


def drawing(source: str) -> CapabilityError:
    return CapabilityError(
        f"its forward draws random numbers from {source}; use nn.Dropout, or call eval() if only "
        "training draws them"
    )


@contextmanager
def no_draws(module: torch.nn.Module) -> Iterator[None]:
    """Refuses a draw from any generator that is found, and puts each one back."""
    states: list[tuple[str, _State]] = [
        ("PyTorch's generator", (lambda: torch.get_rng_state().numpy(), _set_torch_state)),
        ("Python's `random`", (random.getstate, random.setstate)),
        ("`numpy.random`", (lambda: np.random.get_state(legacy=False), np.random.set_state)),
    ]
    for found in _reachable(module):
        if state := _state(found):
            states.append((f"a {type(found).__name__} object", state))
    before = [get() for _, (get, _) in states]
    try:
        yield
        for (source, (get, _)), old in zip(states, before, strict=True):
            if pickle.dumps(get()) != pickle.dumps(old):
                raise drawing(source)
    finally:
        for (_, (_, put)), old in zip(states, before, strict=True):
            put(old)


def _set_torch_state(state: Any, generator: torch.Generator = torch.default_generator) -> None:
    generator.set_state(torch.from_numpy(state))


def _state(value: Any) -> _State | None:
    """What reads the state of a generator, and what writes it."""
    kind = type(value)
    if issubclass(kind, np.random.Generator):
        bits = value.bit_generator
        return lambda: bits.state, functools.partial(setattr, bits, "state")
    if issubclass(kind, np.random.RandomState):
        return lambda: value.get_state(legacy=False), value.set_state
    if issubclass(kind, random.Random) and not issubclass(kind, random.SystemRandom):
        return value.getstate, value.setstate
    if issubclass(kind, torch.Generator):
        return lambda: value.get_state().numpy(), lambda state: _set_torch_state(state, value)
    return None


def _reachable(module: torch.nn.Module) -> Iterable[Any]:
    seen: dict[int, Any] = {}
    level: list[Any] = list(module.modules())
    for _ in range(_DEPTH):
        new = {id(value): value for value in level if id(value) not in seen}
        seen |= new
        level = [part for value in new.values() for part in _parts(value)]
    return seen.values()


def _parts(value: Any) -> Iterable[Any]:
    kind = type(value)
    if issubclass(kind, dict):
        return dict.values(value)
    if kind in (list, tuple):
        return list(value)
    if kind is MethodType:
        return value.__self__, value.__func__
    if kind in (staticmethod, classmethod):
        return (value.__func__,)
    if kind is functools.partial:
        return value.func, value.args, value.keywords
    if kind is FunctionType:
        return _used_by(value) if _is_users(value) else ()
    if issubclass(kind, type):
        return (*vars(value).values(), *value.__bases__) if _is_users(value) else ()
    if issubclass(kind, torch.nn.Module) or (_is_users(kind) and hasattr(value, "__dict__")):
        return kind, *vars(value).values()
    return (value.__self__,) if kind is type(len) or kind is type(np.random.rand) else ()


def _is_users(definition: Any) -> bool:
    return str(definition.__module__).partition(".")[0] not in _LIBRARIES


def _used_by(function: FunctionType) -> Iterator[Any]:
    names = set(_names(function.__code__))
    for name in names & function.__globals__.keys():
        yield (value := function.__globals__[name])
        if type(value) is ModuleType:
            yield from (vars(value)[inner] for inner in names & vars(value).keys())
    yield from (function.__defaults__, function.__kwdefaults__)
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # a variable that is not assigned yet
            continue


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
