"""Values as they enter a digest. That is stored data, so a value must keep its spelling."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping
from enum import Enum
from numbers import Number
from typing import Any

import numpy as np

from packgrad.core import Format, Tensor
from packgrad.registry import Parameter


def plain(value: Any) -> object:
    """As JSON, in one spelling: 3, 3.0, (3,) and [3, 3] all come out the same."""
    if isinstance(value, np.ndarray | np.generic | Tensor):
        value = np.asarray(value).tolist()
    if isinstance(value, Enum):
        return value.name
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, int | float):
        # To six digits, a number that has been through a float32 stays the same.
        return str(int(value)) if value % 1 == 0 else f"{value:.5e}"
    if isinstance(value, bytes | Number | Format):
        return str(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type | Parameter):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(json.dumps(plain(item), sort_keys=True) for item in value)
    if isinstance(value, list | tuple | range):
        items = [plain(item) for item in value]
        return items[0] if items and items.count(items[0]) == len(items) else items
    # Such as a function, whose `repr` holds an address.
    return str(getattr(value, "__name__", type(value).__name__))
