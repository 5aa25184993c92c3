"""When a stream's outputs make an event. A model keeps this among its facts."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from packgrad.core import checks
from packgrad.core.errors import ArgumentError

_MOST_AVERAGED, _LONGEST_PAUSE = 1000, 10**9


@dataclass(frozen=True)
class EventRule:
    """A class makes an event when the mean of its last `average` scores passes `threshold`.

    No event follows for `pause` outputs, and none of that class until its mean has fallen back.
    The classes in `background` make none. What is None suits itself to the model and the hop.

    >>> model.facts = model.facts.replace(events=pg.EventRule(threshold=0.9, background=["sit"]))
    """

    threshold: float | None = None
    average: int | None = None
    pause: int | None = None
    background: Iterable[object] | None = None

    def __post_init__(self) -> None:
        plain = vars(self)
        if self.threshold is not None:
            plain["threshold"] = checks.real_number("threshold", self.threshold)
        if self.average is not None:
            plain["average"] = checks.whole_number("average", self.average, 1, _MOST_AVERAGED)
        if self.pause is not None:
            plain["pause"] = checks.whole_number("pause", self.pause, 0, _LONGEST_PAUSE)
        if (names := self.background) is not None:
            if isinstance(names, str) or not isinstance(names, Iterable):
                raise ArgumentError(f"background must be a list of classes, but got {names!r}")
            plain["background"] = tuple(map(str, names))

    def given(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if value is not None}
