"""Runs the Python examples of a page as one program."""

import pytest

EXTRAS = ("torch", "matplotlib", "dask")


def run_program(examples, name, folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    namespace = {"__name__": "example"}
    for example in examples:
        try:
            exec(compile(example, name, "exec"), namespace)
        except ImportError as error:
            if any(extra in str(error) for extra in EXTRAS):
                pytest.skip(f"the rest of the page needs an extra: {error}")
            raise
