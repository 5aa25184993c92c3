"""Installed distributions, made of a module and a dist-info folder."""

import sys

import pytest


@pytest.fixture
def install(tmp_path, monkeypatch):
    """`install(project, source, *layer_names)` puts one on the path, and returns its metadata."""
    modules = []

    def install(project, source, *layer_names, version="1.0"):
        module = project.replace("-", "_")
        site = tmp_path / f"site{len(modules)}"
        info = site / f"{module}-{version}.dist-info"
        info.mkdir(parents=True)
        (site / f"{module}.py").write_text(source)
        (info / "METADATA").write_text(
            f"Metadata-Version: 2.1\nName: {project}\nVersion: {version}\n"
        )
        entries = "".join(f"{name} = {module}:{name}\n" for name in layer_names)
        (info / "entry_points.txt").write_text(f"[packgrad.layers]\n{entries}")
        monkeypatch.syspath_prepend(site)
        modules.append(module)
        return info

    yield install
    for module in modules:
        sys.modules.pop(module, None)
