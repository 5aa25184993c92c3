"""The reported arena is all that a step touches, and nothing dead in it is ever read."""

import itertools
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import packgrad as pg
from packgrad import layers as L
from packgrad.core.schedule import schedule
from packgrad.graph.planning.arena import Arena, Need, bytes_alive
from packgrad.graph.planning.plan import Buffer, Plan
from packgrad.graph.planning.targets import DEVICE, HOST
from packgrad.model.losses import LOSSES
from packgrad.training import trainer_state
from packgrad.training.graphs import training_graph
from packgrad.workloads import MODELS, PROFILES, Profile
from support.poison import GUARD, GUARD_BYTE, POISON, PoisonedBinding

FOUR_BITS = Profile(dict.fromkeys(("weights", "grads", "saved"), "sym:4/64"), "sym:4/64")
ONE_SCALE = Profile({"weights": "asym:5", "grads": "sym:7", "wires": "asym:9/16"}, "sym:6")
ALL_PROFILES = PROFILES | {"4 bits": FOUR_BITS, "one scale": ONE_SCALE}
# Recurrent layers have no integer arithmetic.
WORKLOADS = [
    (name, profile)
    for name in MODELS
    for profile in ALL_PROFILES
    if profile != "integer" or name not in ("gru", "lstm")
]


def trained(model, profile, micro_batch):
    trainer = pg.Trainer(model, profile.apply(model), micro_batch=micro_batch)
    rng = np.random.default_rng(0)
    trainer.fit(rng.standard_normal((5, *model.input_shape)), rng.integers(6, size=5), 1, 3)
    return trainer


@pytest.mark.parametrize("micro_batch", [1, 2])
@pytest.mark.parametrize(("name", "profile"), WORKLOADS)
@pytest.mark.slow
def test_training_needs_only_the_live_bytes_of_the_reported_arena(
    name, profile, micro_batch, monkeypatch
):
    clean = trained(MODELS[name](), ALL_PROFILES[profile], micro_batch)
    monkeypatch.setattr(trainer_state, "Binding", PoisonedBinding)
    poisoned = trained(MODELS[name](), ALL_PROFILES[profile], micro_batch)

    binding, memory = PoisonedBinding.latest, poisoned.memory
    assert binding.arena.size == memory.host - memory.weights - memory.grads - memory.optimizer
    assert (binding.block[:GUARD] == GUARD_BYTE).all()
    assert (binding.block[-GUARD:] == GUARD_BYTE).all()
    assert (binding.arena == POISON).any()
    for key, expected in clean.model.state_dict().items():
        assert poisoned.model.state_dict()[key].tobytes() == expected.tobytes(), key


@pytest.mark.parametrize("room", [0, None])
@pytest.mark.parametrize("profile", ALL_PROFILES)
@pytest.mark.parametrize("name", ["har", "mlp", "odd"])
def test_the_devices_blocks_change_no_byte_and_touch_only_live_ones(
    name, profile, room, monkeypatch
):
    roomy = trained(MODELS[name](), ALL_PROFILES[profile], 3)
    like_device = replace(HOST, block_bytes=DEVICE.block_bytes, alignment=DEVICE.alignment)
    monkeypatch.setattr(trainer_state, "Plan", lambda graph: Plan(graph, like_device, room))
    monkeypatch.setattr(trainer_state, "Binding", PoisonedBinding)
    tight = trained(MODELS[name](), ALL_PROFILES[profile], 3)
    for key, expected in roomy.model.state_dict().items():
        assert tight.model.state_dict()[key].tobytes() == expected.tobytes(), key


def assert_no_overlap(buffers, size):
    assert all(buffer.offset >= 0 and buffer.end <= size for buffer in buffers)
    assert all(buffer.offset % 8 == 0 for buffer in buffers)
    for a, b in itertools.combinations(buffers, 2):
        if a.first <= b.last and b.first <= a.last:
            assert a.end <= b.offset or b.end <= a.offset, (a, b)


lifetimes = st.tuples(st.integers(0, 40), st.integers(0, 40), st.integers(1, 3000))


@given(st.lists(lifetimes, min_size=1, max_size=40), st.integers(1, 5))
def test_no_two_live_buffers_overlap(drawn, tries):
    needs = [Need(size, min(a, b), max(a, b)) for a, b, size in drawn]
    offsets = Arena(needs, 8, tries).offsets
    buffers = [Buffer("", "", *need, offset=at) for need, at in zip(needs, offsets, strict=True)]
    assert_no_overlap(buffers, sum(size + 7 for _, _, size in drawn))


@pytest.mark.parametrize(("name", "profile"), WORKLOADS)
@pytest.mark.slow
def test_the_least_arena_is_close_to_the_most_that_is_alive(name, profile):
    model = MODELS[name]()
    graph = training_graph(model, LOSSES["cross_entropy"], ALL_PROFILES[profile].apply(model), 1)
    plan = Plan(graph, DEVICE, 0)
    assert plan.arena_bytes <= 1.05 * bytes_alive([b.need for b in plan.buffers]).max()


BLOCKS = [
    lambda: L.Conv1d(4, 4, 3, padding="same"),
    lambda: L.GroupNorm(2, 4),
    lambda: L.MaxPool1d(3, 1, 1),
    lambda: L.Linear(21, 21),
    L.ReLU,
    L.Dropout,
    L.Quantization,
    L.Softmax,
]


@given(
    st.lists(st.tuples(st.sampled_from(BLOCKS), st.booleans()), min_size=1, max_size=10),
    st.sampled_from(list(ALL_PROFILES.values())),
    st.integers(1, 3),
)
def test_no_two_live_buffers_of_a_model_overlap(drawn, profile, micro_batch):
    layers = [make().freeze() if frozen else make() for make, frozen in drawn]
    model = pg.Sequential(*layers, input_shape=(4, 21))
    memory = pg.Trainer(model, profile.apply(model), "mse", micro_batch).memory
    assert_no_overlap(memory._buffers, memory.activations + memory.scratch)


@pytest.mark.parametrize("profile", ["packed", "integer"])
def test_room_beside_the_peak_goes_to_larger_blocks(profile):
    model = MODELS["har"]()
    graph = training_graph(model, LOSSES["mse"], ALL_PROFILES[profile].apply(model), 1)
    plan = Plan(graph, DEVICE, 0)
    gains = [
        task.schedule.block - schedule(task.op, 1, DEVICE.block_bytes[0], DEVICE.work_bytes).block
        for task in plan.tasks
    ]
    assert min(gains) == 0 < max(gains)
    assert_no_overlap(plan.buffers, max(buffer.end for buffer in plan.needed))


def lines_to_plan(blocks):
    """Counts executed lines, which unlike time does not depend on the machine."""
    layers = [layer for _ in range(blocks) for layer in (L.Linear(8, 8), L.ReLU())]
    model = pg.Sequential(*layers, input_shape=(8,))
    counter, previous = itertools.count(), sys.gettrace()

    def count(frame, event, argument):
        next(counter)
        return count

    sys.settrace(count)
    try:
        pg.Trainer(model, pg.SGD(0.1, 0.9), budget="1MiB")
    finally:
        sys.settrace(previous)
    return next(counter)


def test_ten_times_the_layers_take_ten_times_the_work_to_plan():
    assert lines_to_plan(100) < 11 * lines_to_plan(10)
