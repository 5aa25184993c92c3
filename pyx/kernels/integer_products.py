"""The products of portable/kernels/integer_products.h, and the scratch that they take."""

from __future__ import annotations

from packgrad.core.counterparts import BuiltIn


def with_integer_twin(function: BuiltIn) -> BuiltIn:
    """A convolution's or a Linear layer's function, and the one that does its work on codes."""
    name = function.name.replace("pg_", "pg_integer_")
    return function._replace(on_codes=function._replace(family="integer_products", name=name))
