"""Chooses the instruction set at import: the best one, or the one that PACKGRAD_ISA names."""

import os


cdef tuple usable_names():
    names = []
    while pg_usable_primitives(len(names)) != NULL:
        names.append(pg_usable_primitives(len(names)).name.decode())
    return tuple(names)


usable_isas = usable_names()
isa = os.environ.get("PACKGRAD_ISA") or usable_isas[-1]
if isa not in usable_isas:
    raise ImportError(
        f"PACKGRAD_ISA is {isa!r}, but this machine can run only: {', '.join(usable_isas)}"
    )
vec = pg_usable_primitives(usable_isas.index(isa))
