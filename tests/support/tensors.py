"""Formats, sizes and values for the tests of the core."""

import numpy as np
from hypothesis import strategies as st

import packgrad as pg

PACKED = [f"sym:{bits}" for bits in range(2, 17)] + [f"asym:{bits}" for bits in range(1, 17)]
QUANTIZED = ["sym:2", "sym:8", "sym:5/24", "asym:4", "asym:16", "asym:3/8", "sym_int32:12"]

# A block holds 4,096 floats, so the long sizes and groups span several.
sizes = st.one_of(
    st.integers(1, 70), st.sampled_from([255, 257, 1000, 4095, 4096, 4097, 8201, 12_347])
)
formats = st.one_of(
    st.just("float32"),
    st.sampled_from(PACKED),
    st.builds("{}/{}".format, st.sampled_from(PACKED), st.sampled_from([8, 24, 64, 1000, 5000])),
    st.builds("sym_int32:{}".format, st.sampled_from([2, 8, 12, 16, 24, 31])),
)
seeds = st.integers(0, 2**32 - 1)


def draw_values(seed, size):
    """Normal, one-sided, sparse or full of ties, at a magnitude from 1e-6 to 1e6."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal(size)
    kinds = [x, np.abs(x) + 1, -np.abs(x), x * (rng.random(size) < 0.1), np.round(4 * x) / 2]
    return (kinds[rng.integers(len(kinds))] * 2.0 ** rng.integers(-20, 21)).astype(np.float32)


def stored_bytes(tensor):
    return tensor.data.tobytes() + tensor.scale.tobytes() + tensor.zero_point.tobytes()


def steps_of(tensor):
    """The distance between neighbouring codes, at each element."""
    return tensor.scale[np.arange(tensor.size) // (tensor.format.group or tensor.size)]


def check_codec_case(case):
    source, format = case.tensor(case.spec["input"]), case.spec["config"]["to"]
    case.assert_matches(source.to(format), case.spec["expected"])
    if case.spec["config"]["op"] == "encode":
        case.assert_matches(pg.quantize(source.numpy(), format), case.spec["expected"])


def check_accumulate_case(case):
    config = case.spec["config"]
    target = pg.Tensor.zeros(config["shape"], config["format"])
    for step in case.spec["steps"]:
        operands = [case.tensor(step["increment"])]
        pg.core.execute_op(pg.core.identity, operands, target, config["arithmetic"], config["mode"])
        case.assert_matches(target, step["expected"])
