"""How a kernel's portable C may read a packed operand that is never staged whole."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from packgrad.core.blocks import Blocks

#: The width of a peephole for a function that takes whatever length it is given.
NARROW = 16


class Peepholes(NamedTuple):
    """A C function's declaration that it asks for elements by `pg_view`, in float arithmetic.

    The funnel decodes one short run of such an operand, and another when the function leaves it.
    """

    #: For each of these operands, the elements in a run. Runs start at multiples of that.
    widths: Mapping[int, int]
    #: Roughly how often each element is decoded.
    visits: int = 1
    #: How the work is then cut. By default a row is one element of the result.
    blocks: Blocks | None = None
    #: The bytes that the function then keeps between blocks; None for its usual scratch.
    work: int | None = 0
    #: Whether a device lets it read the caller's sample, so that no float copy of that is made.
    takes_sample: bool = False


def narrow(operands: int, visits: int = 1, work: int = 0) -> Peepholes:
    """For a function that reads so many of its first operands element by element."""
    return Peepholes(dict.fromkeys(range(operands), NARROW), visits, work=work)
