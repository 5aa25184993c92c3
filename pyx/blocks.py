"""How a kernel's work may be cut into blocks of rows."""

from typing import NamedTuple


class Blocks(NamedTuple):
    """A kernel's declaration of how the funnel may cut its work. The default is not at all.

    The funnel then stages one block at a time, so no float copy of a whole packed tensor exists.
    """

    rows: int = 1
    #: Indices of the operands that consist of `rows` equal parts. The others come whole.
    cut: tuple[int, ...] = ()
    #: Every block gets the whole result, as the blocks before left it, and not just its own rows.
    whole_result: bool = False
    #: Every block but the last has a multiple of this many rows.
    step: int = 1
