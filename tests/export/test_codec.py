"""The device's codec takes short cuts, which change no code and no value."""

import subprocess
from pathlib import Path

import pytest

from packgrad.export.kernels import PORTABLE
from support.needs import program


@pytest.mark.slow
def test_values_at_a_change_of_code_are_stored_as_the_scalar_rules_say(tmp_path):
    source, built = Path(__file__).with_name("codec.c"), tmp_path / "codec"
    options = ["-std=c99", "-O2", "-ffp-contract=off", f"-I{PORTABLE}"]
    subprocess.run([program("gcc"), *options, source, "-lm", "-o", built], check=True)
    assert subprocess.check_output([built], text=True) == "0 of 6018000\n"
