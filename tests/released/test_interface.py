"""All that interface.txt lists was released. More may be added, but nothing removed or changed."""

import inspect
import re
from pathlib import Path

import pytest

from support import interface

RELEASED = Path(__file__).with_name("interface.txt").read_text().splitlines()
PYTHON = [line for line in RELEASED if line.startswith("packgrad.")]


def without_additions(signature, released):
    """Leaves out the new parameters and defaults that no released call can notice."""
    known = re.findall(r"(?:\(|, )\**(\w+)", released)
    required = re.findall(r"(?:\(|, )(\w+)(?=[,)])", released)
    kept, by_position = [], False
    for slot in reversed(signature.parameters.values()):
        optional = slot.default is not slot.empty or str(slot).startswith("*")
        if slot.name in known or by_position or not optional:
            kept.insert(0, slot.replace(default=slot.empty) if slot.name in required else slot)
            by_position |= slot.kind < slot.KEYWORD_ONLY
    return str(inspect.Signature(kept))


def test_every_released_name_takes_its_arguments():
    names, broken = interface.python_names(), {}
    for line in PYTHON:
        name, released = re.fullmatch(r"([\w.]+)(.*)", line).groups()
        if name not in names:
            broken[line] = "is gone"
        elif released and not (now := names[name]):
            broken[line] = "cannot be called"
        elif released and without_additions(now, released) != released:
            broken[line] = f"now takes {now}"
    assert not broken, "\n".join(f"{line} {why}" for line, why in broken.items())


def test_every_released_option_and_c_declaration_stands(tmp_path):
    now = set(interface.other_lines(tmp_path / "firmware"))
    # No released command can notice that what it had to give may now be left out.
    now |= {line.replace("default=None", "required") for line in now}
    gone = set(RELEASED) - set(PYTHON) - now
    assert not gone, "\n".join(sorted(gone))


@pytest.mark.parametrize(
    ("function", "compatible"),
    [
        (lambda a, b=1, new=0, *, newer=0, c=2: None, True),
        (lambda a, new=0, b=1, *, c=2: None, False),
        (lambda a, b=1, *, c=2, new: None, False),
        (lambda a, b=5, *, c=2: None, False),
        (lambda a, *, b=1, c=2: None, False),
        (lambda renamed, b=1, *, c=2: None, False),
        (lambda a, b=1: None, False),
    ],
)
def test_only_an_addition_passes(function, compatible):
    released = "(a, b=1, *, c=2)"
    assert (without_additions(inspect.signature(function), released) == released) == compatible
