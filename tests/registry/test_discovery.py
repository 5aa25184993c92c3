import json
import os
import subprocess
import sys

import pytest

import packgrad as pg
from packgrad.cli import main

WORKING = "from packgrad.registry import Layer\nclass Wobble(Layer): pass\n"


def test_built_ins_are_found_as_plugins_are():
    for name in pg.layers.__all__:
        assert pg.registry.get(name) is getattr(pg.layers, name)


def test_a_plugin_is_loaded_on_first_use(install):
    install("wobbly", WORKING, "Wobble")
    assert "Wobble" in pg.registry.names()
    pg.registry.get("Linear")
    assert "wobbly" not in sys.modules
    assert pg.registry.get("Wobble") is sys.modules["wobbly"].Wobble


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import a_missing_library", "a_missing_library"),
        ("def (", "SyntaxError"),
        ("raise SystemExit('giving up')", "giving up"),
        ("", "has no attribute 'Faulty'"),
        ("Faulty = 3", "not a Layer class"),
        (WORKING + "class Faulty(Layer): capabilities = {'sym'}", "Capabilities"),
        ("from packgrad.core import require_abi\nrequire_abi(0)", "ABI 0, .* rebuild the plugin"),
    ],
    ids=["import", "syntax", "exit", "absent", "no layer", "capabilities", "another ABI"],
)
def test_a_broken_plugin_is_named_with_its_cause_and_harms_no_other(install, source, cause):
    install("wobbly", WORKING, "Wobble")
    install("faulty-layers", source, "Faulty", version="2.5")
    with pytest.raises(pg.PackgradError, match=f"faulty-layers 2.5.*{cause}"):
        pg.registry.get("Faulty")
    assert pg.registry.get("Wobble").__name__ == "Wobble"
    assert pg.registry.get("Linear") is pg.layers.Linear


def test_damaged_metadata_hides_no_other_layer(install):
    info = install("damaged", "")
    (info / "entry_points.txt").write_text("[console_scripts]\nno equals sign\n")
    assert pg.registry.get("Linear") is pg.layers.Linear


def test_the_command_shows_a_broken_plugin_beside_working_layers(install):
    sites = [
        install("wobbly", WORKING, "Wobble").parent,
        install("faulty-layers", "raise OSError('no [bold]driver')", "Faulty").parent,
    ]
    path = os.pathsep.join([*map(str, sites), *sys.path])
    done = subprocess.run(
        [sys.executable, "-m", "packgrad", "layers"],
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    for expected in ("Linear", "Wobble", "faulty-layers 1.0", "OSError: no [bold]driver"):
        assert expected in " ".join(done.stdout.split())


def test_the_command_gives_the_same_error_as_json(install, capsys):
    install("faulty-layers", "1 / 0", "Faulty")
    assert main(["layers", "--json"]) == 0
    listed = {layer["name"]: layer for layer in json.loads(capsys.readouterr().out)}
    with pytest.raises(pg.PackgradError) as caught:
        pg.registry.get("Faulty")
    assert listed["Faulty"]["error"] == str(caught.value)
    assert listed["Linear"]["grad_storage"] == ["asym", "float32", "sym"]


def test_two_claimants_are_both_named(install):
    install("first", WORKING, "Wobble")
    install("second", WORKING, "Wobble")
    with pytest.raises(pg.PackgradError, match=r"first 1\.0 and second 1\.0"):
        pg.registry.get("Wobble")


def test_a_plugin_cannot_silently_replace_a_built_in(install):
    install("usurper", "from packgrad.layers import ReLU as Linear", "Linear")
    with pytest.raises(pg.PackgradError, match=r"packgrad .* and usurper"):
        pg.registry.get("Linear")


def test_one_distribution_twice_on_the_path_is_one_claimant(install):
    install("wobbly", "raise ImportError", "Wobble")
    install("wobbly", WORKING, "Wobble", version="2.0")
    assert pg.registry.get("Wobble").__name__ == "Wobble"


@pytest.mark.parametrize(
    ("name", "hint"), [("conv1D", "Conv1d"), ("Woble", "Wobble"), ("zzz", "packgrad layers")]
)
def test_an_unknown_name_suggests_near_ones(install, name, hint):
    install("wobbly", WORKING, "Wobble")
    with pytest.raises(pg.PackgradError, match=hint):
        pg.registry.get(name)
