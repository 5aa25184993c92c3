"""Warnings that point at the caller's own line."""

from __future__ import annotations

import inspect
import warnings


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    # Python shows a warning once for each line, so a line of ours would hide later cases.
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("packgrad."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
