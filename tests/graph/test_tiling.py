"""What the planner makes of tiles, pipelines and peepholes, checked without running any C."""

import itertools
import sys
from functools import cache

import pytest

import packgrad as pg
from packgrad import layers as L
from packgrad.core.schedule import Route
from packgrad.graph.passes.in_place import overwritable
from packgrad.graph.passes.verifier import verify
from packgrad.graph.planning.memory import ram_of
from packgrad.graph.slots import wires_among
from packgrad.graph.tiling import TiledSchedule
from packgrad.workloads import MODELS
from support.tiled_models import USUAL_SEEDS, float_model, plan_of, seeds, tiled_model


@cache
def least_plan(seed):
    return plan_of(tiled_model(seed), 0)


def means_used(plan):
    if plan.line_buffers:
        yield "line buffers"
    for op, how, _ in plan.tasks:
        if how.peepholes:
            yield "peepholes"
        if not isinstance(how, TiledSchedule):
            continue
        donor = plan.graph.donors.get(op.target)
        if donor and donor not in overwritable(op):
            yield "overwriting"
        if how.tiling.result is None:
            yield "sums"
        elif how.route is Route.TWO_PASS:
            yield "split groups" if op.target.format.group else "two passes"
        elif how.route is Route.HELD:
            yield "held"


def test_the_seeds_that_run_in_c_use_every_means():
    used = {means for seed in USUAL_SEEDS for means in means_used(least_plan(seed))}
    assert used == {
        *("line buffers", "overwriting", "peepholes", "sums"),
        *("split groups", "two passes", "held"),
    }


def test_groups_are_not_split_where_the_result_shares_its_operands_scales():
    plan = least_plan(8)
    shared = [
        t for t in plan.tasks if t.op.target in plan.graph.donors and t.op.target.format.group
    ]
    assert shared
    assert Route.TWO_PASS not in {task.schedule.route for task in shared}


def positions_read(tiling, planes, line):
    axis, lines = tiling.axis, [line]
    if planes.side.name == "INPUT":
        taps = (line * axis.stride + tap * axis.dilation - axis.pad for tap in range(axis.kernel))
        lines = [tap for tap in taps if 0 <= tap < axis.size]
    return [at for each in lines for at in range(each * planes.width, (each + 1) * planes.width)]


def play(plan, pipeline):
    """Each wire is a ring of places, which note the position that was last written there."""
    tilings = [plan.tasks[time].schedule.tiling for time in pipeline.times]
    rings, computed = {}, [[] for _ in tilings]
    for tiling in tilings:
        held = pipeline.line_buffers.get(tiling.op.target)
        rings[tiling.op.target] = [None] * (held.shape[1] if held else tiling.plane(tiling.result))
    for turn, index in itertools.product(range(pipeline.rounds), range(len(tilings))):
        tiling, (tile, delay) = tilings[index], pipeline.paces[index]
        start, width = turn * tile - delay, tiling.result.width
        for line in range(max(start, 0), min(start + tile, tiling.lines)):
            for operand, planes in tiling.operands.items():
                if ring := rings.get(tiling.op.operands[operand].owner):
                    wanted = positions_read(tiling, planes, line)
                    assert [ring[at % len(ring)] for at in wanted] == wanted
            ring = rings[tiling.op.target]
            for at in range(line * width, (line + 1) * width):
                ring[at % len(ring)] = at
            computed[index].append(line)
    assert computed == [list(range(tiling.lines)) for tiling in tilings]


@pytest.mark.parametrize("seed", seeds(range(0, 16, 2)))
def test_a_pipeline_computes_each_line_once_from_lines_that_are_still_held(seed):
    model = float_model(seed)
    model[:6].freeze()
    plan = plan_of(model, 0)
    verify(plan.graph)
    assert plan.line_buffers or plan.graph.donors
    for pipeline in plan.graph.pipelines:
        play(plan, pipeline)


@pytest.mark.parametrize("seed", seeds(range(4)))
def test_a_budget_between_the_least_and_the_usual_is_met(seed):
    model = tiled_model(seed)
    least, usual = ram_of(least_plan(seed)), ram_of(plan_of(model, None))
    verify(least_plan(seed).graph)
    for budget in (least, least + (usual - least) // 7, (least + usual) // 2):
        plan = plan_of(model, budget)
        verify(plan.graph)
        assert ram_of(plan) <= budget


#: The settings of each field, from wide to narrow.
NARROWING = {
    "wires": ["float32", "sym:12", "asym:8/32", "sym:4"],
    "grad_wires": ["float32", "sym:8"],
    "saved": ["float32", "sym:8/64", "sym:4/64"],
}


@pytest.mark.parametrize("seed", seeds([1, 2, 3]))
@pytest.mark.parametrize("field", NARROWING)
def test_a_narrower_format_costs_at_most_its_scales_and_a_small_tile(field, seed):
    before = None
    for format in NARROWING[field]:
        model = float_model(seed)
        model.set_precision(**{field: format})
        plan = plan_of(model, 0)
        packed = [wire for wire in plan.wires if wire.format.packed]
        scales = sum(wire.sample_bytes - wire.scale_offset for wire in packed)
        # Four lines of eight channels of the widest image, in float.
        tile = 4 * 8 * 30 * 4
        assert before is None or ram_of(plan) <= before + scales + tile
        before = ram_of(plan)


@pytest.mark.parametrize("seed", seeds([1, 3, 5, 7]))
def test_no_large_packed_wire_has_to_exist_whole_in_float(seed):
    model = float_model(seed)
    model.set_precision(wires="sym:8", saved="sym:4/64")
    plan = plan_of(model, 0)
    for time, (op, _, _) in enumerate(plan.tasks):
        sizes = [w.size for w in wires_among([*op.operands, op.target]) if w.format.packed]
        scratch = [b.nbytes for b in plan.needed if b.scratch and b.first == time]
        if max(sizes, default=0) >= 1000:
            assert max(scratch, default=0) < 2 * max(sizes), op.kernel


def test_har_trains_in_little_more_than_its_sample():
    model = MODELS["har"]()
    model.set_precision(wires="sym:8", saved="sym:4/64")
    assert plan_of(model, 0).arena_bytes <= 7_500


def lines_to_fit(blocks):
    """Counts executed lines, which unlike time does not depend on the machine."""
    layers = [layer for _ in range(blocks) for layer in (L.Conv1d(4, 4, 3, padding=1), L.ReLU())]
    front = [L.Conv1d(1, 4, 3, padding=1), *layers, L.AvgPool1d(4)]
    model = pg.Sequential(*front, L.Conv1d(4, 1, 1), input_shape=(1, 64))
    model[:-1].freeze()
    counter, previous = itertools.count(), sys.gettrace()

    def count(frame, event, argument):
        next(counter)
        return count

    sys.settrace(count)
    try:
        plan_of(model, 0)
    finally:
        sys.settrace(previous)
    return next(counter)


@pytest.mark.slow
def test_the_work_to_plan_the_least_ram_is_proportional_to_the_layers():
    # Pipelines have a longest length, which the smallest of these models already exceeds.
    small, middle, large = map(lines_to_fit, (9, 12, 18))
    assert large - middle < 2.2 * (middle - small)
