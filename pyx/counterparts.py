"""How a kernel names its counterpart in portable C."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple


class CFunction(NamedTuple):
    """`static int name(pg_call *call)`, defined in the file `source`, for `export_c`.

    The file may include "kernel.h", which describes the call. The constants reach the function as
    `call->ints` and `call->reals`.
    """

    name: str
    source: str | os.PathLike[str]
    ints: Sequence[int] = ()
    reals: Sequence[float] = ()


def built_in(kernel: object, ints: Sequence[int] = (), reals: Sequence[float] = ()) -> CFunction:
    """The counterpart of a built-in kernel, which is named after its class."""
    return CFunction(*_name_and_source(type(kernel).__name__), ints, reals)


@cache
def _name_and_source(class_name: str) -> tuple[str, str]:
    name = re.sub(r"(?<=.)(?=[A-Z])", "_", class_name).lower()
    return f"pg_kernel_{name}", os.path.join(os.path.dirname(__file__), "portable", f"{name}.c")
