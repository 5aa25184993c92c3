"""Tools for testing a layer, built-in or your own."""

from packgrad.testing.conformance import ConformanceError, check_layer
from packgrad.testing.running import run_layer

__all__ = ["ConformanceError", "check_layer", "run_layer"]
