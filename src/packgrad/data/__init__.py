"""From recordings to arrays of samples."""

from packgrad.data.signals import windows
from packgrad.data.tables import Table, read_table

__all__ = ["Table", "read_table", "windows"]
