"""From recordings to arrays of samples."""

from packgrad.data.signals import windows

__all__ = ["windows"]
