"""Fills one replay store from those of several devices."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain, zip_longest

import numpy as np
from numpy.typing import NDArray

from packgrad.core import Tensor
from packgrad.core.tensor import location_of

#: The examples of a store, and how many of each class it was offered.
Store = tuple[Tensor, Tensor]
#: Its data, scales and zero points.
Example = tuple[bytes, ...]


def lasting_places(share: int) -> int:
    """So many examples of a class are never replaced."""
    return (share + 3) // 4 if share > 1 else 0


def pooled(stores: Sequence[Store], start: Store | None) -> Store:
    """The start's lasting examples stay. The devices take turns to fill the other places."""
    examples, offered = (Tensor.zeros(tensor.shape, tensor.format) for tensor in stores[0])
    share = examples.shape[0] // offered.size
    for label in range(offered.size):
        held = [_held(store, label, share) for store in stores]
        common = set(_held(start, label, share)) if start else set(held[0]).intersection(*held)
        lasting = [each for each in held[0][: lasting_places(share)] if each in common]
        new = _in_turns([[each for each in own if each not in common] for own in held])
        kept = list(dict.fromkeys([*lasting, *new, *_in_turns(held)]))[:share]
        for row, example in enumerate(kept, label * share):
            for part, content in zip(_rows(examples), example, strict=True):
                part[row] = np.frombuffer(content, np.uint8)
        offered.data[label] = len(kept)
    return examples, offered


def _in_turns(lists: Sequence[Sequence[Example]]) -> list[Example]:
    return [each for each in chain.from_iterable(zip_longest(*lists)) if each]


def _held(store: Store, label: int, share: int) -> list[Example]:
    parts, count = _rows(store[0]), min(store[1].data[label], share)
    return [tuple(part[label * share + i].tobytes() for part in parts) for i in range(count)]


def _rows(examples: Tensor) -> list[NDArray[np.uint8]]:
    return [part.reshape(examples.shape[0], -1) for part in location_of(examples)[:3] if part.size]
