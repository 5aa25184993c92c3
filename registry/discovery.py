"""Finding layers by entry point. A layer's module is imported when it is first asked for."""

from __future__ import annotations

import difflib
import re
import sys
from functools import lru_cache
from typing import TYPE_CHECKING

from packgrad.core.errors import PluginError, UnknownLayerError
from packgrad.registry.capabilities import Capabilities
from packgrad.registry.layer import Layer

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

GROUP = "packgrad.layers"


@lru_cache(maxsize=1)
def _scan(search_path: tuple[str, ...]) -> dict[str, list[EntryPoint]]:
    from importlib.metadata import distributions  # slow to import, and often not needed

    claims: dict[str, list[EntryPoint]] = {}
    seen = set()
    for distribution in distributions():
        try:
            entries = distribution.entry_points.select(group=GROUP)
            project = re.sub(r"[-_.]+", "-", distribution.name).lower() if entries else None
        except (TypeError, ValueError, KeyError, OSError):
            continue  # one distribution's damaged metadata must not hide the others' layers
        if project not in seen:  # as with imports, the first copy on the path hides later ones
            seen.add(project)
            for entry in entries:
                claims.setdefault(entry.name, []).append(entry)
    return claims


def _claims() -> dict[str, list[EntryPoint]]:
    return _scan(tuple(sys.path))


def _distribution(entry: EntryPoint) -> str:
    return f"{entry.dist.name} {entry.dist.version}" if entry.dist else entry.module


def names() -> list[str]:
    """The names of all registered layers, without loading any."""
    _scan.cache_clear()
    return sorted(_claims())


def origin(name: str) -> str:
    """The distribution, or distributions, that register a layer."""
    return " and ".join(sorted(_distribution(entry) for entry in _claims()[name]))


def get(name: str) -> type[Layer]:
    """The layer class registered under `name`."""
    if not isinstance(name, str) or (name not in _claims() and name not in names()):
        by_lower = {known.lower(): known for known in names()}
        near = [by_lower[match] for match in difflib.get_close_matches(str(name).lower(), by_lower)]
        hint = f"did you mean {' or '.join(near)}?" if near else "`packgrad layers` lists them all"
        raise UnknownLayerError(f"no installed distribution has a layer named {name!r}; {hint}")
    entry, *rivals = _claims()[name]
    if rivals:
        raise PluginError(f"layer {name!r} is claimed by {origin(name)}; keep only one installed")
    try:
        found = entry.load()
    except (Exception, SystemExit) as error:
        raise PluginError(
            f"layer {name!r} of {origin(name)} failed to load: {type(error).__name__}: {error}"
        ) from error
    if not (isinstance(found, type) and issubclass(found, Layer)):
        raise PluginError(f"layer {name!r} of {origin(name)} is {found!r}, not a Layer class")
    if not isinstance(found.capabilities, Capabilities):
        raise PluginError(f"layer {name!r} of {origin(name)} must declare a Capabilities object")
    return found
