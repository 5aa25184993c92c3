"""Progress bars on standard error."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol


class Advance(Protocol):
    def __call__(self, amount: int, description: str | None = None) -> None: ...


@contextmanager
def progress_bar(total: int, description: str, show: bool | None = None) -> Iterator[Advance]:
    """Gives a function that advances the bar. By default it shows only on a terminal."""
    if not (show if show is not None else sys.stderr is not None and sys.stderr.isatty()):
        yield lambda amount, description=None: None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
    )
    with progress.Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task(description, total=total)
        yield lambda amount, description=None: bar.update(
            task, advance=amount, description=description
        )
