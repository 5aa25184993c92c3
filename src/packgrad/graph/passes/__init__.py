"""Rewrites: functions from a graph to a graph that change no result beyond float rounding."""

from packgrad.graph.graph import Graph
from packgrad.graph.passes.dead_ops import drop_dead_ops
from packgrad.graph.passes.entering import write_onto_grids
from packgrad.graph.passes.folding import fold_constants
from packgrad.graph.passes.in_place import work_in_place
from packgrad.graph.passes.moving import move_in_readers, move_in_writers
from packgrad.graph.passes.saving import save_early

#: In order. `work_in_place` relies on the order of the ops, so it comes last.
PASSES = (
    drop_dead_ops,
    fold_constants,
    move_in_readers,
    write_onto_grids,
    move_in_writers,
    save_early,
    work_in_place,
)


def rewritten(graph: Graph) -> Graph:
    for rewrite in PASSES:
        graph = rewrite(graph)
    return graph
