"""A picture of an arena."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from packgrad.graph.planning.plan import Buffer
from packgrad.support.extras import require

_WIRE_COLOUR, _SCRATCH_COLOUR = "#4c78a8", "#f2a65a"
# A smaller buffer, as a share of the picture's width or height, has no room for its name.
_LABELLED_SHARE = 0.025


def plot_arena(buffers: Sequence[Buffer], title: str, path: str | os.PathLike[str] | None) -> Any:
    """Draws each buffer as a box of its offsets by its lifetime, and returns the figure."""
    pyplot, patches = require("matplotlib.pyplot", "plot"), require("matplotlib.patches", "plot")
    figure, axes = pyplot.subplots(figsize=(11, 5), layout="constrained")
    ops, size = max(b.last for b in buffers) + 1, max(b.end for b in buffers)
    for buffer in buffers:
        life = buffer.last - buffer.first + 1
        colour = _SCRATCH_COLOUR if buffer.scratch else _WIRE_COLOUR
        corner = (buffer.first, buffer.offset)
        axes.add_patch(patches.Rectangle(corner, life, buffer.nbytes, fc=colour, ec="w", lw=0.5))
        if not buffer.scratch and min(life / ops / 2, buffer.nbytes / size) > _LABELLED_SHARE:
            centre = (buffer.first + life / 2, buffer.offset + buffer.nbytes / 2)
            axes.text(*centre, buffer.name, ha="center", va="center", c="w", parse_math=False)
    axes.set(xlim=(0, ops), ylim=(0, size * 1.02), xlabel="op", ylabel="offset in bytes")
    axes.set_title(title, parse_math=False)
    kinds = {"activations": _WIRE_COLOUR, "scratch": _SCRATCH_COLOUR}
    axes.legend(handles=[patches.Patch(fc=colour, label=kind) for kind, colour in kinds.items()])
    if path is not None:
        figure.savefig(path)
        pyplot.close(figure)
    return figure
