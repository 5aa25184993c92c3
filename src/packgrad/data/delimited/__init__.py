"""Delimited text: CSV, TSV and serial logs."""
