"""The graphs that firmware runs beside a learner's own, by the name of their tape."""

from __future__ import annotations

from dataclasses import replace

from packgrad.graph.graph import Graph
from packgrad.graph.planning.plan import Plan
from packgrad.learning.learner import Learner
from packgrad.model.graphs import inference_graph
from packgrad.model.heads import free_output, freed_precisions


def graphs_by_tape(learner: Learner) -> dict[str, Graph]:
    """A "first" serves until the firmware learns, which frees an int8 model's output."""
    main = learner.plan
    graphs = _graphs_of(learner, main)
    last = f"{len(learner.model) - 1}.fwd"
    predicting = [name for name, g in graphs.items() if last in g.probes and "y" in g.outputs]
    predicting = list(dict.fromkeys(["inference", *predicting]))
    graphs |= {f"first_{name}": graphs[name] for name in predicting}
    if freed_precisions(learner.model.layers) and main.graph.trained():
        free_output((freed := learner.copy()).model.layers)
        graphs |= {name: g for name, g in _graphs_of(freed, main).items() if name in predicting}
    return graphs


def _graphs_of(learner: Learner, main: Plan) -> dict[str, Graph]:
    """Those that train share the update of the main graph."""
    companions = learner.plan.recorded.companions
    graphs = {name: replace(graph, update=(), squares=None) for name, graph in companions.items()}
    if "y" not in main.graph.outputs:
        graphs = {"inference": inference_graph(learner.model, None, 1), **graphs}
    graphs = {name: _folding_as(main.graph, graph) for name, graph in graphs.items()}
    return {"inference": main.recorded, **graphs}


def _folding_as(main: Graph, other: Graph) -> Graph:
    """`other` with only the folds of `main`, so that both read the same flash."""
    names = {each.fold.y.name for each in main.folded}
    return replace(other, folds=[fold for fold in other.folds if fold.y.name in names])
