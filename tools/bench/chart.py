"""The benchmark's chart."""

from __future__ import annotations

from pathlib import Path

from packgrad.support.extras import require

PEER_COLOURS = {"JAX": "#f2a65a", "PyTorch": "#b0b0b0"}


def draw(results: dict[str, dict[tuple[str, int], float]], path: Path) -> None:
    """One panel for each model, with a bar of samples per second for each entrant."""
    heights = [len(times) + 0.6 for times in results.values()]
    figure, panels = require("matplotlib.pyplot", "plot").subplots(
        len(results),
        squeeze=False,
        figsize=(7.5, 0.3 * sum(heights) + 0.8),
        height_ratios=heights,
        layout="constrained",
    )
    for (axes,), (model, times) in zip(panels, results.items(), strict=True):
        entrants = sorted(times, key=lambda entrant: -times[entrant])
        labels = [
            f"{'' if name in PEER_COLOURS else 'packgrad '}{name}, {at_once} at once"
            for name, at_once in entrants
        ]
        colours = [PEER_COLOURS.get(name, "#4c78a8") for name, _ in entrants]
        bars = axes.barh(labels, [1e6 / times[entrant] for entrant in entrants], color=colours)
        axes.bar_label(bars, fmt="{:,.0f}", padding=3)
        axes.set(xticks=[], xmargin=0.12, frame_on=False)
        axes.set_title(model, loc="left", fontweight="bold", fontsize=10)
    figure.suptitle("Training samples per second, on one core")
    figure.savefig(path, dpi=100)
