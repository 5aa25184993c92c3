"""Tables for people. `rich` is imported when one is made, and never reads a cell as markup."""

from __future__ import annotations

import io
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.table import Table


def printable(text: str) -> str:
    """`text` with its control characters spelled out, so that they cannot steer a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def one_line(name: object) -> str:
    """A label or a path as printable text, with its line breaks spelled out too."""
    return printable(str(name)).replace("\n", "\\n")


def table(
    columns: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    footer: Sequence[object] | None = None,
    caption: str | None = None,
) -> Table:
    """Integers get thousands separators, and a column that starts with a number aligns right."""
    from rich import box
    from rich.table import Table
    from rich.text import Text

    def text(cell: object) -> Text:
        return Text(f"{cell:,}" if isinstance(cell, int) else printable(str(cell)))

    body = [[text(cell) for cell in row] for row in rows]
    result = Table(
        box=box.SIMPLE,
        show_edge=False,
        show_footer=footer is not None,
        caption=text(caption) if caption else None,
        caption_justify="left",
        caption_style="none",
    )
    for index, column in enumerate(columns):
        numeric = index > 0 and any(row[index].plain[:1].isdigit() for row in body[:1] + body[-1:])
        result.add_column(
            text(column),
            text(footer[index]) if footer else "",
            justify="right" if numeric else "left",
            overflow="fold",
        )
    for row in body:
        result.add_row(*row)
    return result


def plain_text(renderable: RenderableType) -> str:
    """What `renderable` looks like without colours."""
    from rich.console import Console

    file = io.StringIO()
    Console(file=file, width=120, color_system=None, force_jupyter=False).print(renderable)
    return "\n".join(line.rstrip() for line in file.getvalue().splitlines())


def show(*parts: RenderableType) -> None:
    """Prints tables and lines of text. In a pipe, nothing is folded to fit a width."""
    from rich.console import Console

    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 1000
    for part in parts:
        console.print(printable(part) if isinstance(part, str) else part)
