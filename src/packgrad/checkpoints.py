"""The released path of `pg.load`."""

from packgrad.files.opening import load

__all__ = ["load"]
