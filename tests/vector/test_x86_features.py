"""The instruction sets that are offered are those that the processor has."""

import platform
import subprocess
from pathlib import Path

import pytest

import packgrad as pg
from support.needs import ROOT, program

pytestmark = pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64"), reason="needs Linux on x86-64"
)

AVX2 = {"avx2", "fma"}
AVX512 = AVX2 | {"avx512f", "avx512bw", "avx512dq", "avx512vl", "bmi1", "bmi2"}
VNNI = AVX512 | {"avx512_vnni", "avx512vbmi", "avx512_vbmi2"}


def test_this_machine_gets_what_linux_says_it_has():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    needs = {"baseline": set(), "avx2": AVX2, "avx512": AVX512, "avx512vnni": VNNI}
    assert pg.core.usable_isas == tuple(name for name in needs if needs[name] <= flags)


@pytest.mark.slow
def test_emulated_processors_get_only_what_they_have(tmp_path):
    source = '#include "x86_features.h"\nint main(void) { return x86_level(); }'
    command = [program("cc"), f"-I{ROOT / 'pyx/vector'}", "-xc", "-", "-o", tmp_path / "level"]
    subprocess.run(command, input=source, text=True, check=True)
    levels = {"Nehalem": 0, "SandyBridge": 0, "Haswell": 1}
    levels |= {f"Haswell,-{feature}": 0 for feature in ("fma", "avx2", "xsave")}
    for cpu, level in levels.items():
        emulated = subprocess.run([program("qemu-x86_64"), "-cpu", cpu, tmp_path / "level"])
        assert emulated.returncode == level, cpu
