"""Refusing a forward that does more than compute its output."""
