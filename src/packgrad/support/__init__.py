"""Plumbing that the other packages share: files, extras, the console and plots."""
