"""The PyTorch modules that layers declare as their counterparts."""

from __future__ import annotations

import pkgutil
from typing import Any

from packgrad.core.errors import PluginError


def counterpart_class(path: str | None) -> Any:
    """The class at a dotted path such as "torch.nn.Linear". This imports its module."""
    try:
        return pkgutil.resolve_name(path or "")
    except (ImportError, AttributeError, ValueError) as error:
        raise PluginError(f"the PyTorch counterpart {path!r} failed to load: {error}") from error
