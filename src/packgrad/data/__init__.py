"""From recordings to arrays of samples."""

from packgrad.data.datasets.dataset import Dataset
from packgrad.data.datasets.loading import load
from packgrad.data.signals import windows
from packgrad.data.tables import Table, read_table

__all__ = ["Dataset", "Table", "load", "read_table", "windows"]
