"""Optional dependencies, imported when they are first used."""

from __future__ import annotations

import importlib
from types import ModuleType

from packgrad.core.errors import PackgradError


class MissingExtraError(PackgradError, ImportError):
    """An optional dependency is not installed."""

    def __init__(self, package: str, extra: str) -> None:
        super().__init__(
            f"this needs {package}, which the extra '{extra}' brings; in packgrad's source folder, "
            f'run: pip install ".[{extra}]"'
        )


def require(module: str, extra: str) -> ModuleType:
    """Imports `module`, or says which extra brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(module.partition(".")[0], extra) from error
