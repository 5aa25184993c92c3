"""Folds a frozen gain and shift, such as a BatchNorm's, into the frozen weights before it."""

from collections import Counter
from dataclasses import replace

from packgrad.graph.folds import Fold, Folded
from packgrad.graph.graph import Graph
from packgrad.graph.passes.dead_ops import drop_dead_ops
from packgrad.graph.slots import Stored, Wire, wires_among


def fold_constants(graph: Graph) -> Graph:
    """Folds where all is in float, and nothing else needs the weights or their plain result.

    Weights that backward reads are left alone, since a device would have to keep both versions.
    """
    readers: Counter[object] = Counter(wires_among(graph.outputs.values()))
    for op in graph.ops:
        readers.update(slot.owner if isinstance(slot, Wire) else slot for slot in op.operands)
    writers, folded = {op.target: op for op in graph.ops}, []
    for fold in filter(_is_constant, graph.folds):
        weight, between = fold.rows.parameters[0], fold.rows.y
        if fold.y not in writers or readers[between] != 1 or readers[weight] != 1:
            continue
        if (product := writers[between]).arithmetic != "float32":
            continue
        slots = [
            Stored(f"{weight.layer}: folded {name}", shape, layer=weight.layer)
            for name, shape in (("weight", weight.shape), ("bias", weight.shape[:1]))
        ]
        operands = (product.operands[0], *slots)
        writers[fold.y] = replace(
            product, kernel=fold.rows.with_bias, operands=operands, target=fold.y
        )
        folded.append(Folded(fold, *slots))
    results = {each.fold.y for each in folded}
    ops = [writers[op.target] if op.target in results else op for op in graph.ops]
    return drop_dead_ops(replace(graph, ops=ops, folded=folded)) if folded else graph


def _is_constant(fold: Fold) -> bool:
    in_float = not any(slot.format.quantized for slot in (*fold.sources, fold.rows.y, fold.y))
    return in_float and fold.frozen and fold.rows.frozen
