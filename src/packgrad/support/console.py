"""Tables for people. `rich` is imported when one is made, and never reads a cell as markup."""

from __future__ import annotations

import html
import io
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console, RenderableType
    from rich.table import Table

_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?(e[+-]?[0-9]+)?")


def printable(text: str) -> str:
    """`text` with its control characters spelled out, so that they cannot steer a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def one_line(name: object) -> str:
    """A label or a path as printable text, with its line breaks spelled out too."""
    return printable(str(name)).replace("\n", "\\n")


def spreadsheet_cell(value: object) -> str:
    """`one_line`, after an apostrophe if a spreadsheet could take it for a formula."""
    text = one_line(value)
    # A spreadsheet strips quotes from a cell, and may strip spaces.
    risky = text.lstrip().startswith(("=", "+", "-", "@", '"'))
    return f"'{text}" if risky and not _NEGATIVE_NUMBER.fullmatch(text) else text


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


def html_of(table: Table, notes: Sequence[str] = ()) -> str:
    """What `table` made, and lines to go below it, for a notebook. Every cell stays text."""

    def text(cell: object) -> str:
        return html.escape(str(cell)).replace("\n", "<br>")

    def row(tag: str, cells: Iterable[object]) -> str:
        pairs = zip(table.columns, cells, strict=True)
        parts = (f'<{tag} style="text-align:{c.justify}">{text(v)}</{tag}>' for c, v in pairs)
        return f"<tr>{''.join(parts)}</tr>"

    rows = [row("td", cells) for cells in zip(*(c.cells for c in table.columns), strict=True)]
    rows += [row("th", (column.footer for column in table.columns))] * table.show_footer
    head = row("th", (column.header for column in table.columns))
    lines = "".join(f"<p>{text(line)}</p>" for line in (table.caption, *notes) if line)
    # Without these classes, a notebook takes what stands between dollar signs for mathematics.
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'
        f"<table><thead>{head}</thead><tbody>{''.join(rows)}</tbody></table>{lines}</div>"
    )


def _console() -> Console:
    from rich.console import Console

    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 1000
    return console


def fits(renderable: RenderableType) -> bool:
    """Whether `show` has room for it without folding."""
    console = _console()
    roomy = console.options.update_width(console.width + 1)
    return console.measure(renderable, options=roomy).maximum <= console.width


def show(*parts: RenderableType) -> None:
    """Prints tables and lines of text. In a pipe, nothing is folded to fit a width."""
    console = _console()
    for part in parts:
        console.print(printable(part) if isinstance(part, str) else part)
