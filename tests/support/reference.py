"""The reference vectors that OnDeviceTraining computed, as pytest parameters."""

import functools
import json

import numpy as np
import pytest

import packgrad as pg
from support.needs import shared


class Case:
    """One case of a manifest. An `entry` is the part of `spec` that describes one tensor."""

    def __init__(self, family, spec):
        self.family, self.spec, self.id = family, spec, spec["id"]

    def __repr__(self):
        return f"Case({self.family!r}, {self.id!r})"

    def array(self, name):
        return _arrays(self.family)[name]

    def tensor(self, entry):
        return pg.Tensor.from_buffer(
            self.array(entry["data"]),
            entry["shape"],
            entry["format"],
            entry.get("scale", 1.0),
            entry.get("zero_point", 0),
        )

    def assert_matches(self, tensor, entry):
        """With an `atol` of 0 all that is stored must be equal; otherwise the values be near."""
        assert tensor.format == entry["format"], f"{self.id}: format {tensor.format}"
        assert tensor.shape == tuple(entry["shape"]), f"{self.id}: shape {tensor.shape}"
        if atol := entry.get("atol", 0):
            expected = self.tensor(entry).numpy()
            np.testing.assert_allclose(tensor.numpy(), expected, 0, atol, err_msg=self.id)
            return
        pairs = {
            "scale": (tensor.scale, [np.float32(entry.get("scale", 1.0))]),
            "zero point": (tensor.zero_point, [entry.get("zero_point", 0)]),
            "data": (tensor.data, self.array(entry["data"])),
        }
        if "decoded" in entry:
            pairs["decoded"] = tensor.numpy(), self.array(entry["decoded"])
        for what, (actual, expected) in pairs.items():
            np.testing.assert_array_equal(
                np.ravel(actual), np.ravel(expected), err_msg=f"{self.id}: {what}"
            )


@functools.cache
def _arrays(family):
    return np.load(shared(f"reference/{family}.npz"), allow_pickle=False)


def load(family):
    """The cases of "codecs", "accumulate", "layers" or "training". Skips if they are absent."""
    manifest = json.loads(shared(f"reference/{family}.json").read_text(encoding="utf-8"))
    return [Case(family, spec) for spec in manifest]


def cases(family):
    """For `pytest.mark.parametrize("case", ...)`: every case, or one that is skipped."""
    try:
        return [pytest.param(case, id=case.id) for case in load(family)]
    except pytest.skip.Exception as absent:
        return [pytest.param(None, id="absent", marks=pytest.mark.skip(reason=absent.msg))]
