"""From recordings to arrays of samples."""

from packgrad.data.datasets.dataset import Dataset
from packgrad.data.datasets.loading import load
from packgrad.data.preparing.preparation import Prepared, prepare
from packgrad.data.signals import windows
from packgrad.data.tables import Table, read_table

__all__ = ["Dataset", "Prepared", "Table", "load", "prepare", "read_table", "windows"]
