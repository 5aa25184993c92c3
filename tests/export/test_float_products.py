"""The device's float convolutions equal their definition, and going forward in every bit."""

import subprocess
from pathlib import Path

import pytest

from packgrad.core.kernels import conv
from packgrad.export.kernels import PORTABLE
from support.needs import program


@pytest.mark.slow
def test_any_shape_in_any_blocks(tmp_path):
    program("gcc")
    source, built = Path(__file__).with_name("float_products.c"), tmp_path / "products"
    flags = "-std=c99 -ffp-contract=off -fsanitize=address,undefined -fno-sanitize-recover=all"
    sizes = (conv._panel_bytes(n, depth, n, False) for n in range(11) for depth in range(100))
    options = [*flags.split(), f"-I{PORTABLE}", f"-DDECLARED={','.join(map(str, sizes))}"]
    subprocess.run(["gcc", *options, source, "-lm", "-o", built], check=True)
    done = subprocess.run([built], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
