"""The commands take an ONNX file as MODEL."""

from pathlib import Path

import numpy as np
import pytest

from support.onnx_files import model_of, samples


@pytest.mark.parametrize("name", ["m.onnx", "no_suffix"])
def test_a_file_is_planned_tuned_and_exported(name, user):
    model = model_of("y = Gemm(x, w, b)", (4,), w=(4, 2), b=(2,))
    Path(name).write_bytes(model.SerializeToString())
    np.savez("data.npz", x=samples((4,), 40), y=np.arange(40) % 2)
    for command in ("plan {}", "train {} data.npz --epochs 1", "export {} firmware"):
        assert user.run(command.format(name)) == 0, user.err
    assert list(Path("firmware").glob("*.c"))


def test_a_damaged_file_is_named(user):
    Path("m.onnx").write_bytes(b"\xff\0\0\0")
    assert "m.onnx: it is damaged" in user.refused("plan m.onnx")
