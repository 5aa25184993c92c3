"""Keeps trainers that run at the same moment off each other's state."""

from __future__ import annotations

from collections.abc import Callable, Generator
from typing import Any, TypeVar

from packgrad.core.errors import StateError

_Result = TypeVar("_Result")

# A lock must be released, and Ctrl-C can skip any line that would do so. A claim holds only while
# its generator runs, which the interpreter itself keeps track of. The earlier of two claims wins.
_claims: dict[Any, tuple[int, frozenset[int]]] = {}


def alone(trainer: object, parameters: frozenset[int], action: Callable[[], _Result]) -> _Result:
    """Runs `action`, unless `trainer` is running, or another that writes one of `parameters`.

    `parameters` holds the `id` of each.
    """

    def claimed() -> Generator[_Result | StopIteration, None, None]:
        _claims[claim] = id(trainer), parameters
        for other, (owner, written) in _claims.copy().items():
            if other is claim:
                break
            if not other.gi_running:
                _claims.pop(other, None)
            elif owner == id(trainer):
                raise StateError("this trainer is already running; give each thread its own")
            elif not parameters.isdisjoint(written):
                raise StateError(
                    "another trainer is already running on this model, or on layers that it "
                    "shares; let them take turns, or give each its own model.copy()"
                )
        outcome: _Result | StopIteration
        try:
            outcome = action()
        except StopIteration as error:  # A generator would turn it into a RuntimeError.
            outcome = error
        yield outcome

    claim = claimed()
    try:
        (outcome,) = claim
    finally:
        _claims.pop(claim, None)
    if isinstance(outcome, StopIteration):
        raise outcome
    return outcome
