"""The ways in which a target can run one op, from the smallest to the fastest."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

from packgrad.core.counterparts import BuiltIn
from packgrad.core.errors import PluginError
from packgrad.core.op import Op
from packgrad.core.peepholes import Peepholes
from packgrad.core.schedule import TILE_ROWS, Route, Schedule, schedule
from packgrad.graph.passes.in_place import overwritable
from packgrad.graph.planning.costs import instructions
from packgrad.graph.planning.targets import Target
from packgrad.graph.tiling import TiledSchedule, Tiling, tiled_map, tiled_sum, tiling_of

# Without a budget, an op gets the least scratch with which it is not much slower than with plenty.
_PLENTY, _NEARLY = 16 * 1024, 1.6


class Choice(NamedTuple):
    nbytes: int
    cost: float
    schedule: Schedule


class Ways:
    """The choices for each op, remembered, since the graphs that a plan tries share most ops."""

    def __init__(self, samples: int, target: Target) -> None:
        tiling = self.tiling = cache(tiling_of)

        def tiled(op: Op) -> Tiling:
            found = tiling(op)
            assert found is not None
            return found

        self.alone = cache(lambda op: choices_for(op, samples, target))
        self.overwriting = cache(lambda op: overwriting_choices(tiled(op), target))
        self.in_pipeline = cache(lambda op, tile: pipeline_choices(tiled(op), tile, target))


def choices_for(op: Op, samples: int, target: Target) -> list[Choice]:
    try:
        options = list(_in_blocks(op, samples, target))
    except PluginError as error:
        raise PluginError(f"{op.owner}: {error}") from None
    if len(target.block_bytes) == 1 and not target.tiles:
        return [Choice(0, 0, options[0])]
    wires = [slot for slot in (*op.operands, op.target) if slot.per_sample]
    is_packed = target.tiles and any(wire.format.quantized for wire in wires)
    if is_packed and (tiling := tiling_of(op)):
        if tiling.result is None:
            options += [tiled_sum(tiling, n, whole) for whole in options for n in _tiles(tiling)]
        elif options[0].scratch.keys() - {"work"}:
            # A first pass over split groups writes over their scales, which an operand may share.
            shares = op.target.format.group and overwritable(op)
            tiled = _in_tiles(tiling, _tiles(tiling))
            options += (how for how in tiled if not (shares and how.route is Route.TWO_PASS))
    function = op.kernel.c_counterpart if op.kernel else None
    peeps = is_packed or (target.tiles and _stages_whole_weight(op, options[0]))
    if peeps and not op.integer and isinstance(function, BuiltIn) and function.peepholes:
        options += _in_blocks(op, samples, target, function.peepholes)
    return ranked(op, options, target)


def _stages_whole_weight(op: Op, how: Schedule) -> bool:
    """Whether it is a product with a packed weight that no blocks cut, as a recurrence is."""
    function = op.kernel.c_counterpart if op.kernel else None
    if not (isinstance(function, BuiltIn) and function.products) or how.blocks.rows > 1:
        return False
    return any(
        not slot.per_sample and index in how.scratch for index, slot in enumerate(op.operands)
    )


def overwriting_choices(tiling: Tiling, target: Target) -> list[Choice]:
    """For a result that takes an operand's place, although the kernel cannot work in place."""
    options = _in_tiles(tiling, [*_tiles(tiling), tiling.lines])
    safe = (
        how
        for how in options
        if how.route is Route.HELD or tiling.overwrites_safely(how.tile, how.block)
    )
    return ranked(tiling.op, safe, target)


def pipeline_choices(tiling: Tiling, tile: int, target: Target) -> list[Choice]:
    """For an op that computes `tile` lines in each round of a pipeline."""
    options = (tiled_map(tiling, tile, block) for block in _blocks(tiling))
    return ranked(tiling.op, (how for how in options if how.route is not Route.TWO_PASS), target)


def ranked(op: Op, options: Iterable[Schedule], target: Target) -> list[Choice]:
    """Each choice takes more scratch than the one before it, and fewer instructions."""

    def nbytes(how: Schedule) -> int:
        return sum(-(-size // target.alignment) * target.alignment for size in how.scratch.values())

    front: list[Choice] = []
    rated = (Choice(nbytes(how), instructions(op, how), how) for how in options)
    for choice in sorted(rated, key=lambda choice: choice[:2]):
        if not front or choice.cost < front[-1].cost:
            front.append(choice)
    return front


def usual(choices: Sequence[Choice]) -> Choice:
    """The one that the arena grows for where no budget forbids it."""
    fast = min(choice.cost for choice in choices if choice.nbytes <= choices[0].nbytes + _PLENTY)
    return next(choice for choice in choices if choice.cost <= _NEARLY * fast)


def _in_blocks(
    op: Op, samples: int, target: Target, peepholes: Peepholes | None = None
) -> Iterator[Schedule]:
    within = partial(schedule, op, samples, work_bytes=target.work_bytes, peepholes=peepholes)
    for size in target.block_bytes:
        yield (how := within(size))
        if target.tiles and how.route is Route.HELD and op.target.per_sample and not op.integer:
            yield (how := within(size, spares_memory=True))
        if not how.is_cut:
            return


def _in_tiles(tiling: Tiling, tiles: Iterable[int]) -> Iterator[TiledSchedule]:
    for tile in tiles:
        for block in _blocks(tiling):
            yield (how := tiled_map(tiling, tile, block))
            if how.route is Route.TWO_PASS:
                yield tiled_map(tiling, tile, block, holds=True)


def _tiles(tiling: Tiling) -> list[int]:
    return [1 << power for power in range((tiling.lines - 1).bit_length())]


def _blocks(tiling: Tiling) -> list[int]:
    rows, step = tiling.blocks.rows, tiling.blocks.step
    return sorted({min(rows, step * count) for count in (1, TILE_ROWS, 4 * TILE_ROWS, rows)})
