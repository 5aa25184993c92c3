"""The contenders of tools/benchmark.py."""
