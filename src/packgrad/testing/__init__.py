"""Tools for testing a layer, built-in or your own."""

from packgrad.testing.running import run_layer

__all__ = ["run_layer"]
