"""Keeps a trainer's state whole, whatever fails and whatever else runs at the same moment."""

from __future__ import annotations

from collections.abc import Callable, Generator
from typing import Any, TypeVar

from packgrad.core.errors import StateError

_Result = TypeVar("_Result")

# A lock must be released, and Ctrl-C can skip any line that would do so. A claim holds only while
# its generator runs, which the interpreter itself keeps track of. The earlier of two claims wins.
_claims: dict[Any, tuple[int, frozenset[int]]] = {}


class StateLock:
    """For one trainer. `written` gives the `id` of each parameter that it may write."""

    def __init__(self, written: Callable[[], frozenset[int]]) -> None:
        self._written = written
        #: What makes the state whole again, for as long as a change to it is unfinished.
        self._repair: Callable[[], None] | None = None

    def alone(self, action: Callable[[], _Result], writes: bool = False) -> _Result:
        """Runs `action` on a whole state. If it `writes` the model, no other trainer may."""

        def run() -> _Result:
            self._mend()  # A second Ctrl-C can cut a repair short.
            return action()

        return _claiming(self, self._written() if writes else frozenset(), run)

    def changing(self, action: Callable[[], _Result], repair: Callable[[], None]) -> _Result:
        """Runs `action` alone, and `repair` if that does not finish."""

        def run() -> _Result:
            try:
                self._repair = repair
                result = action()
                self._repair = None
            except BaseException:
                self._mend()
                raise
            return result

        return self.alone(run, writes=True)

    def _mend(self) -> None:
        if self._repair is not None:
            self._repair()
            self._repair = None


def _claiming(
    lock: StateLock, parameters: frozenset[int], action: Callable[[], _Result]
) -> _Result:
    """Runs `action`, unless `lock` has a claim already, or another has one of `parameters`."""

    def claimed() -> Generator[_Result | StopIteration, None, None]:
        _claims[claim] = id(lock), parameters
        for other, (owner, written) in _claims.copy().items():
            if other is claim:
                break
            if not other.gi_running:
                _claims.pop(other, None)
            elif owner == id(lock):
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
