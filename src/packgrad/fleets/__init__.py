"""What many devices have learned: looking into their files, and merging it."""

from packgrad.fleets.files import inspect, merge_files
from packgrad.fleets.merging import merge

__all__ = ["inspect", "merge", "merge_files"]
