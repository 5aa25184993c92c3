"""What some tests need beyond the `test` extra. Without it they skip, and CI allows no skip."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SHARED = Path(os.environ.get("PACKGRAD_SHARED", ROOT.parent / "shared"))
NO_DATA = "no reference data"


def shared(relative):
    """A path in the folder of reference data, which is not part of the repository."""
    path = SHARED / relative
    if not path.exists():
        pytest.skip(f"{NO_DATA}: set PACKGRAD_SHARED to a folder with {relative}")
    return path


def program(name):
    """The path of an installed program."""
    return shutil.which(name) or pytest.skip(f"{name} is not installed")
