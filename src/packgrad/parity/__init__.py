"""Compares two runs probe by probe, to find the layer at which they part."""

from packgrad.parity.command import main
from packgrad.parity.comparison import Report, compare
from packgrad.parity.folders import load_probes, save_probes
from packgrad.parity.twins import compare_with_twin

__all__ = ["Report", "compare", "compare_with_twin", "load_probes", "main", "save_probes"]
