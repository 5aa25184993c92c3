"""From a neutral graph to a model: a chain of layers, with branches nested in it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from packgrad.core.checks import Shape
from packgrad.core.errors import FileFormatError
from packgrad.importing.chain import Chain
from packgrad.importing.graph import Graph, Node, UnsupportedError, Value, blaming_the_file
from packgrad.importing.operators import IN_FLOAT, JOINS, OPERATORS, PASSING
from packgrad.registry.layer import walk
from packgrad.training.alerts import warn
from packgrad.training.checkpoints.limits import check_activations, check_limit
from packgrad.training.model import Sequential


def to_model(graph: Graph) -> Sequential:
    """It takes and gives real values, laid out as the graph's input and output are."""
    if graph.lacking:
        raise _refusal(graph, graph.lacking)
    if len(graph.input.shape) > 1 and graph.input.shape[0] != 1:
        raise UnsupportedError(
            f"its input has shape {graph.input.shape}; convert the model with a batch size of 1"
        )
    builder, chain = _Builder(graph), _chain_from(graph.input)
    try:
        builder.extend(chain, graph.input, graph.output)
    except UnsupportedError as error:
        raise _refusal(graph, [str(error)]) from None
    chain.store_as(_sample_shape(chain.shape))
    chain.land_on_grid()
    input_shape = _sample_shape(graph.input.shape)
    check_limit("layers", sum(1 for _ in walk(chain.layers)))
    check_activations(chain.layers, input_shape)
    if rounded := {node.label for node in graph.nodes if node.op in IN_FLOAT and node.output.grid}:
        warn(
            f"this model has {', '.join(sorted(rounded))} between int8 operators; packgrad "
            "computes that in float and rounds, so a code there can differ from the source's"
        )
    return Sequential(*chain.layers, input_shape=input_shape)


def shape_after(op: str, x: Value, attributes: dict[str, Any]) -> Shape:
    """What an operator with one input gives, for a file that does not store its shapes."""
    OPERATORS[op](chain := _chain_from(x), x.grid, **attributes)
    return chain.shape


def _sample_shape(shape: Shape) -> Shape:
    return (shape[1:] if shape[:1] == (1,) else shape) or (1,)


def _chain_from(value: Value) -> Chain:
    return Chain(value, _sample_shape(value.shape))


class _Builder:
    def __init__(self, graph: Graph) -> None:
        self.writers: dict[Value, Node] = {}
        #: For each value, the last one before it that every path from the input goes through.
        self.forks: dict[Value, Value] = {}
        self.built: set[Node] = set()
        places = {graph.input: -1}
        for place, node in enumerate(graph.nodes):
            if node.output in places or not all(value in places for value in node.inputs):
                raise FileFormatError(f"{node.label} reads an unwritten tensor, or rewrites one")
            ends = set(node.inputs)
            while len(ends) > 1:
                ends.remove(latest := max(ends, key=places.__getitem__))
                ends.add(self.forks[latest])
            self.writers[node.output], self.forks[node.output] = node, ends.pop()
            places[node.output] = place
        if graph.output not in places:
            raise FileFormatError("no operator writes its output")
        self._leave_ending_in_float(graph)

    def _leave_ending_in_float(self, graph: Graph) -> None:
        """Final probabilities are not rounded to a grid, since a loss needs the small ones."""
        ending = []
        for node in self._backwards(graph.input, graph.output):
            ending.append(node.output)
            if node.op in IN_FLOAT:
                for value in ending:
                    value.grid = None
            if node.op not in PASSING:
                return

    def _backwards(self, start: Value, end: Value) -> Iterator[Node]:
        while end is not start:
            yield self.writers[end]
            end = self.forks[end]

    def extend(self, chain: Chain, start: Value, end: Value, depth: int = 1) -> Chain:
        """Adds to `chain`, which gives `start`, what leads from there to `end`."""
        check_limit("levels of layers", depth)
        nodes = list(self._backwards(start, end))[::-1]
        for node, following in zip(nodes, [*nodes[1:], None], strict=False):
            if node in self.built:
                raise UnsupportedError("branches that cross, where one should lie inside the other")
            self.built.add(node)
            if node.op == "pad" and following:  # a convolution absorbs a Pad right before it
                node.attributes["channel_axis"] = following.attributes.get("channel_axis")
            fork, joined = self.forks[node.output], node.inputs if node.op in JOINS else ()
            _add(chain, node, [self.extend(chain.branch(), fork, v, depth + 1) for v in joined])
        return chain


def _add(chain: Chain, node: Node, branches: list[Chain]) -> None:
    operands = [branches] if branches else []
    try:
        with blaming_the_file(node.label):
            OPERATORS[node.op](chain, node.output.grid, *operands, **node.attributes)
    except UnsupportedError as error:
        raise UnsupportedError(f"{node.label} {error}") from None
    if chain.shape != node.output.shape:
        raise FileFormatError(
            f"{node.label} gives shape {chain.shape}, but its output has {node.output.shape}"
        )


def _refusal(graph: Graph, known: list[str]) -> UnsupportedError:
    """Tries each node by itself, so that one message has all that is lacking."""
    lacking = set(known)
    for node in graph.nodes:
        branches = [_chain_from(value) for value in node.inputs if node.op in JOINS]
        try:
            _add(_chain_from(node.inputs[0]), node, branches)
        except UnsupportedError as error:
            lacking.add(str(error))
    return UnsupportedError(f"packgrad cannot import {'; '.join(sorted(lacking))}")
