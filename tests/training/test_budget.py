import pickle
import re
import tracemalloc

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from packgrad.workloads import MODELS, PROFILES

rng = np.random.default_rng(0)


def trainer_within(budget, name="har", profile="packed", micro_batch=1):
    model = MODELS[name]()
    return pg.Trainer(model, PROFILES[profile].apply(model), micro_batch=micro_batch, budget=budget)


def refusal(*arguments, **keywords):
    with pytest.raises(pg.BudgetError) as caught:
        trainer_within(*arguments, **keywords)
    return caught.value


@pytest.mark.parametrize("micro_batch", [1, 3])
@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize("name", ["har", "mlp", "odd"])
def test_the_least_budget_is_exact(name, profile, micro_batch):
    least = refusal(0, name, profile, micro_batch).least
    assert refusal(least - 1, name, profile, micro_batch).least == least
    tight, free = (trainer_within(budget, name, profile, micro_batch) for budget in (least, None))
    assert tight.memory.ram == least <= free.memory.ram


@pytest.mark.parametrize("profile", PROFILES)
def test_a_budget_leaves_the_hosts_plan_alone(profile):
    tight, free = (
        trainer_within(n, "har", profile) for n in (refusal(0, "har", profile).least, None)
    )
    assert [task.schedule for task in tight.plan.tasks] == [t.schedule for t in free.plan.tasks]
    assert tight.memory.host == free.memory.host


def test_smaller_blocks_are_taken_only_when_needed():
    usual = trainer_within(None).memory
    assert trainer_within(usual.ram).memory == usual
    assert trainer_within(usual.ram - 1).memory.scratch < usual.scratch


def test_the_refusal_gives_the_least_the_largest_items_and_changes_that_work():
    error = refusal("10KiB", profile="float")
    assert f"at least {error.least:,} bytes" in str(error)
    assert "6.weight (24,576)" in str(error)
    promised = re.search(r"model\[:10\]\.freeze\(\) -> ([\d,]*\d)", str(error))[1]
    model = MODELS["har"]()
    model[:10].freeze()
    budget = int(promised.replace(",", ""))
    assert pg.Trainer(model, pg.SGD(0.01, 0.9), budget=budget).memory.ram <= budget
    assert pickle.loads(pickle.dumps(error)).least == error.least


def test_the_refusal_names_changes_that_fit_only_together():
    model = MODELS["har"]()
    with pytest.raises(pg.BudgetError) as caught:
        pg.Trainer(model, pg.SGD(0.01), budget=24_576)
    changes, _, promised = str(caught.value).partition("These fit together: ")[2].partition(" -> ")
    fields = ("set_precision(wires='sym:8')", "set_precision(weights='sym:8')")
    assert changes == " and ".join(("online=True", *fields))
    model.set_precision(wires="sym:8", weights="sym:8")
    budget = int(promised.strip(".").replace(",", ""))
    assert pg.Trainer(model, pg.SGD(0.01), online=True, budget=budget).memory.ram <= 24_576


@pytest.mark.slow
def test_the_refusal_names_no_scratch_that_only_uses_free_room():
    largest = str(refusal(0, "ds_cnn", "float")).partition("largest items")[2].partition("What")[0]
    assert largest.count(".fwd (32,000)") == 4
    assert "scratch" not in largest


def test_a_refusal_allocates_nothing_and_leaves_the_model_alone():
    model = pg.Sequential(L.Linear(1000, 1000), input_shape=(1000,))

    def refuse():
        with pytest.raises(pg.BudgetError, match="sym:4/64"):
            pg.Trainer(model, pg.AdamW(), micro_batch=100_000, budget="1MiB")

    refuse()  # The first use imports modules, which would count.
    tracemalloc.start()
    try:
        refuse()
        assert tracemalloc.get_traced_memory()[1] < 500_000
    finally:
        tracemalloc.stop()
    assert model[0].weight.trainable
    assert model[0].weight.value.format == "float32"


def test_the_budget_is_checked_again_after_a_change():
    model = MODELS["har"]()
    model[:10].freeze()
    trainer = pg.Trainer(model, pg.SGD(0.01), budget="32KiB")
    x, y = rng.standard_normal((2, 9, 128)), [0, 1]
    model.unfreeze()
    assert trainer.memory.ram > 32 * 1024
    with pytest.raises(pg.BudgetError):
        trainer.fit(x, y)
    model[:10].freeze()
    assert len(trainer.fit(x, y).loss) == 1


@pytest.mark.parametrize(
    ("text", "nbytes"),
    [
        ("48KiB", 49_152),
        ("48 kB", 48_000),
        (" 1.5MiB", 1_572_864),
        ("70000", 70_000),
        (7e4, 70_000),
    ],
)
def test_budgets_are_read_as_written(text, nbytes):
    model = pg.Sequential(L.Linear(2, 2), input_shape=(2,))
    assert pg.Trainer(model, pg.SGD(0.1), budget=text).budget == nbytes


@pytest.mark.parametrize("budget", ["48K", "48,5KiB", "-1", "", "lots", -1, 1.5, True, [1]])
def test_an_unclear_budget_is_refused(budget):
    with pytest.raises(pg.PackgradError, match="budget"):
        trainer_within(budget)


def test_the_least_budget_counts_larger_blocks_that_need_less_scratch():
    # Summing integers over several blocks takes partial sums, which a single block does without.
    model = pg.Sequential(L.LayerNorm(34), L.Linear(34, 2), input_shape=(34,))
    model[1].set_precision(dx_arithmetic="sym_int32")
    with pytest.raises(pg.BudgetError) as caught:
        pg.Trainer(model, pg.SGD(0.1), budget=0)
    least = caught.value.least
    assert pg.Trainer(model, pg.SGD(0.1), budget=least).memory.ram == least
