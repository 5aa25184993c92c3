"""Each built-in C kernel gets just the scratch that it declares, under the address sanitizer."""

import copy

import pytest

import packgrad as pg
from packgrad import layers as L
from packgrad.export import kernels
from support.firmware import random_job, state_bytes

pytestmark = pytest.mark.slow

MOST_ROWS = 32
ALLOCATING = """    static const size_t sizes[] = {%s};
    static void *work;
    if (call->first == 0) {
        const size_t size = call->integer ? sizes[pg_least(call->rows, %d) - 1] : 0;
        __builtin_free(work);
        work = size ? __builtin_malloc(size) : NULL;
    }
    call->work = work;
"""


@pytest.mark.parametrize("tight", [False, True], ids=["usual blocks", "least budget"])
def test_the_declared_scratch_is_enough(tight, tmp_path, monkeypatch):
    plain_call, with_scratch = kernels._built_in_call, set()

    def allocating_call(function, *more):
        sizes = [function.work_bytes(rows, True) for rows in range(1, MOST_ROWS + 1)]
        if any(sizes):
            with_scratch.add(function.name)
        return ALLOCATING % (", ".join(map(str, sizes)), MOST_ROWS) + plain_call(function, *more)

    monkeypatch.setattr(kernels, "_built_in_call", allocating_call)
    model = pg.Sequential(
        *(L.Conv1d(1, 2, 1), L.MaxPool1d(600, 1), L.AvgPool1d(600, 1)),
        *(L.Conv1d(2, 6, 2, groups=2), L.Flatten(), L.Linear(6 * 601, 9)),
        input_shape=(1, 1800),
    ).set_precision(arithmetic="sym_int32", weights="sym:8", grads="sym:8", wires="sym:8")
    with pytest.raises(pg.BudgetError) as refusal:
        pg.Trainer(model, pg.SGD(0.1), "mse", budget=0)
    trainer = pg.Trainer(model, pg.SGD(0.1), "mse", budget=refusal.value.least if tight else None)
    job = random_job(model, steps=1)
    in_c = job.in_c(copy.deepcopy(trainer), tmp_path)
    assert state_bytes(in_c.trainer) == state_bytes(job.in_python(trainer).trainer)
    assert with_scratch == {"pg_max_pool_grad", "pg_avg_pool_grad"} | {
        f"pg_integer_{family}_{direction}"
        for family in ("conv", "linear")
        for direction in ("forward", "input_grad", "weight_grad")
    }
