"""A trainer's own training step as portable C, and the way back for what it learns."""

from packgrad.export.firmware import export_c, import_c

__all__ = ["export_c", "import_c"]
