import threading
import tracemalloc

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import packgrad as pg
from packgrad.core import execute_op, identity, numpy_kernel
from packgrad.core.op import Op
from packgrad.core.schedule import Route, schedule
from packgrad.core.tensor import BLOCK_BYTES
from support import numpy_model as model
from support.reference import cases
from support.sweeps import examples
from support.tensors import (
    QUANTIZED,
    check_accumulate_case,
    draw_values,
    formats,
    seeds,
    sizes,
    stored_bytes,
)

ARITHMETICS = ["float32", "sym_int32"]
MODES = ["write", "dynamic", "fixed"]
DELIVERIES = [
    (format, mode)
    for format in QUANTIZED
    for mode in MODES
    if not (mode == "fixed" and "asym" in format)
]


@numpy_kernel
def multiply(x, y, *, out):
    np.multiply(x, y, out=out)


def check_identity(source, format, size, arithmetic, mode, seed):
    """A large increment, a small one that fits a kept scale, then others of any size."""
    target, expected = pg.Tensor.zeros(size, format), model.fresh(size, format)
    first = draw_values(seed, size)
    for x in (first, first[::-1] * np.float32(-0.002), -first / 3, draw_values(seed + 1, size)):
        operand = pg.quantize(x, source)
        before = stored_bytes(operand)
        execute_op(identity, [operand], target, arithmetic, mode)
        expected = model.deliver(model.stage(model.encode(x, source), arithmetic), expected, mode)
        model.assert_stores(target, expected)
        assert stored_bytes(operand) == before


@pytest.mark.parametrize("case", cases("accumulate"))
def test_the_reference_vectors_match_exactly(case):
    check_accumulate_case(case)


@examples(150)
@given(formats, formats, sizes, st.sampled_from(ARITHMETICS), st.sampled_from(MODES), seeds)
def test_every_delivery_follows_the_rules(source, format, size, arithmetic, mode, seed):
    assume(not (mode == "fixed" and "asym" in format))
    check_identity(source, format, size, arithmetic, mode, seed)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("arithmetic", ARITHMETICS)
@pytest.mark.parametrize(
    ("format", "size", "route"),
    [
        ("float32", 9001, Route.DIRECT),
        ("sym:5", 1001, Route.HELD),
        ("sym:5", 9001, Route.TWO_PASS),
        ("sym_int32:12", 9001, Route.TWO_PASS),
        ("sym:3/56", 9001, Route.BLOCKWISE),
        ("sym:7/5000", 12_001, Route.BLOCKWISE),
        ("sym:7/50000", 9001, Route.BLOCKWISE),
    ],
)
def test_every_route_follows_the_rules(format, size, route, arithmetic, mode):
    source, target = pg.Tensor.zeros(size, "asym:11"), pg.Tensor.zeros(size, format)
    plan = schedule(Op(identity, (source,), target, arithmetic, mode), 1, BLOCK_BYTES, guarded=True)
    assert plan.route == route
    assert route == Route.HELD or plan.block < size
    assert route != Route.BLOCKWISE or plan.block % plan.unit, "no group is carried"
    check_identity("asym:11", format, size, arithmetic, mode, seed=size)


@pytest.mark.parametrize("arithmetic", ARITHMETICS)
@pytest.mark.parametrize(("format", "mode"), [("float32", "dynamic"), *DELIVERIES])
def test_a_numpy_kernel_gets_staged_values_and_is_delivered(format, mode, arithmetic):
    x, y, start = np.random.default_rng(0).standard_normal((3, 50, 101), np.float32)
    target = pg.quantize(start, format)
    execute_op(multiply, [x, pg.quantize(y, "asym:6/64")], target, arithmetic, mode)
    x = model.decode(model.stage(model.encode(x, "float32"), arithmetic))
    y = model.decode(model.stage(model.encode(y, "asym:6/64"), arithmetic))
    raw = model.Stored("float32", x * y)
    model.assert_stores(target, model.deliver(raw, model.encode(start, format), mode))


def test_a_numpy_kernel_may_change_the_shape():
    x, y = np.arange(6.0).reshape(2, 3), np.arange(12.0).reshape(3, 4)
    target = pg.Tensor.zeros((2, 4))
    execute_op(numpy_kernel(lambda a, b, *, out: np.matmul(a, b, out=out)), [x, y], target)
    np.testing.assert_array_equal(target.numpy(), x @ y)


@pytest.mark.parametrize("arithmetic", ARITHMETICS)
@pytest.mark.parametrize("format", ["float32", *QUANTIZED])
def test_the_target_may_be_its_own_operand(format, arithmetic):
    for kernel, count in [(identity, 1), (multiply, 2)]:
        target = pg.quantize(draw_values(3, 9001), format)
        expected = target.copy()
        execute_op(kernel, [target.copy()] * count, expected, arithmetic, "dynamic")
        execute_op(kernel, [target] * count, target, arithmetic, "dynamic")
        assert stored_bytes(target) == stored_bytes(expected)


@pytest.mark.parametrize("format", ["sym:8", "sym_int32:8"])
def test_fixed_keeps_the_scale_until_a_code_would_not_fit(format):
    target = pg.Tensor.zeros(2, format)
    for increment, values, scale in [
        ([-127, 64], [-127, 64], 1),
        ([-1, -30.4], [-128, 34], 1),
        ([-126, 0], [-254, 34], 2),
    ]:
        execute_op(identity, [increment], target, mode="fixed")
        assert (target.numpy().tolist(), target.scale.tolist()) == (values, [scale])


def test_fixed_rescales_only_the_group_that_overflows():
    target = pg.quantize(np.full(16, 127), "sym:8/8")
    execute_op(identity, [np.repeat([-100, 127], 8)], target, mode="fixed")
    assert target.scale.tolist() == [1, 2]
    assert target.numpy().tolist() == [27] * 8 + [254] * 8


def test_fixed_takes_a_fresh_scale_from_its_first_increment():
    target = pg.Tensor.zeros(2, "sym_int32:12")
    execute_op(identity, [[0.4, -0.3]], target, mode="fixed")
    assert target.data.tolist() == [2047, -1535]


@pytest.mark.parametrize("arithmetic", ARITHMETICS)
@pytest.mark.parametrize(("format", "mode"), DELIVERIES)
def test_a_late_nan_or_overflow_leaves_the_target_unchanged(format, mode, arithmetic):
    for size in (50, 9001):
        large = np.append(np.ones(size - 1), 3e38)
        target = pg.quantize(large, format)
        before = stored_bytes(target)
        increments = [np.append(np.arange(size - 1), bad) for bad in (np.nan, -np.inf)]
        for increment in increments + [large] * (mode != "write"):
            with pytest.raises(pg.NonFiniteError):
                execute_op(identity, [increment], target, arithmetic, mode)
            assert stored_bytes(target) == before


def test_floats_pass_a_nan_on_unless_it_has_to_be_staged_as_a_code():
    x, target = np.append(np.ones(9000), np.nan), pg.Tensor.zeros(9001)
    with pytest.raises(pg.NonFiniteError):
        execute_op(identity, [x], target, "sym_int32")
    assert not target.data.any()
    execute_op(identity, [x], target)
    np.testing.assert_array_equal(target.numpy(), x)


def raises_midway(x, *, out):
    out[:] = 5
    raise KeyError("lost")


def is_interrupted(x, *, out):
    out[:] = 5
    raise KeyboardInterrupt


def writes_its_operand(x, *, out):
    x[:] = 5


def returns_its_result(x, *, out):
    return x + 1


@pytest.mark.parametrize("format", ["float32", "sym:8", "asym:4/8"])
@pytest.mark.parametrize("mode", ["write", "dynamic"])
@pytest.mark.parametrize(
    ("function", "error", "text"),
    [
        (raises_midway, pg.PackgradError, "raises_midway raised KeyError"),
        (is_interrupted, KeyboardInterrupt, None),
        (writes_its_operand, pg.PackgradError, "read-only"),
        (returns_its_result, pg.PackgradError, "must fill `out`"),
    ],
)
def test_a_failing_kernel_changes_nothing(format, mode, function, error, text):
    x, target = np.ones(20, np.float32), pg.quantize(np.arange(20), format)
    before = stored_bytes(target)
    with pytest.raises(error, match=text):
        execute_op(numpy_kernel(function), [x], target, mode=mode)
    assert stored_bytes(target) == before
    assert (x == 1).all()


@pytest.mark.parametrize(
    ("change", "text"),
    [
        ({"kernel": None}, "takes a kernel"),
        ({"kernel": np.add}, "numpy_kernel"),
        ({"target": np.zeros((2, 3))}, "ndarray"),
        ({"operands": np.ones((2, 3))}, "list of operands"),
        ({"operands": []}, "identity"),
        ({"operands": [np.ones((2, 3))] * 2}, "identity"),
        ({"operands": [np.ones(7)]}, "identity"),
        ({"operands": [np.ones((3, 2))]}, "identity"),
        ({"operands": ["text"]}, "operand 0"),
        ({"kernel": multiply, "operands": [1] * 100}, "operands"),
        ({"arithmetic": "int8"}, "int8"),
        ({"mode": "add"}, "add"),
        ({"mode": "fixed"}, "fixed.*asym:8"),
        ({"rounding": "up"}, "up"),
        ({"seed": -1}, "seed"),
        ({"counter": 1.5}, "counter"),
    ],
)
def test_bad_arguments_are_refused_and_change_nothing(change, text):
    target = pg.quantize(np.arange(6).reshape(2, 3), "asym:8")
    before = stored_bytes(target)
    arguments = {"kernel": identity, "operands": [np.ones((2, 3))], "target": target}
    with pytest.raises(pg.PackgradError, match=text):
        execute_op(**arguments | change)
    assert stored_bytes(target) == before


@pytest.mark.parametrize("format", ["sym:4", "asym:4/64"])
def test_a_large_accumulation_takes_no_float_copy_and_little_stack(format):
    x = np.resize(np.float32([-7, 0, 7, 3]), (2048, 2048))
    operand, target = pg.quantize(x, "sym:4"), pg.Tensor.zeros(x.shape, format)
    usual = threading.stack_size(512 * 1024)
    tracemalloc.start()
    try:
        arguments = (identity, [operand], target, "float32", "dynamic")
        thread = threading.Thread(target=execute_op, args=arguments)
        thread.start()
        thread.join()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        threading.stack_size(usual)
    assert peak < x.nbytes / 100
    assert stored_bytes(target) == stored_bytes(pg.quantize(x, format))
