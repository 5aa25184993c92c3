"""Lets a plan notice cheaply that a layer has changed since it was made."""

import itertools

_counter = itertools.count(1)
#: The revision of the last change to anything. While it stands still, every plan is current.
latest = 0


def advance() -> int:
    """A revision that nothing has had before."""
    global latest
    latest = revision = next(_counter)
    return revision
