"""Files hold a sequence as an image that is one wide or one high. Here it loses that axis."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from packgrad.importing.graph import Graph, Node, Value
from packgrad.importing.time_axis import SLIDING, kernel_size


def along_one_axis(graph: Graph) -> Graph:
    """The same function. Its layers keep [channels, time], with no reshape between them."""
    return replace(graph, nodes=[part for node in graph.nodes for part in _narrowed(node)])


def _narrowed(node: Node) -> list[Node]:
    shapes = [value.shape for value in (*node.inputs, node.output)]
    for axis in (2, 1):
        is_single = all(len(shape) == 4 and shape[axis] == 1 for shape in shapes)
        if is_single and (attributes := _attributes_without(node, axis)):
            break
    else:
        return [node]

    def narrow(value: Value) -> Value:
        return Value(value.shape[:axis] + value.shape[axis + 1 :], value.grid)

    def reshape(x: Value, y: Value) -> Node:
        return Node("reshape", [x], y, {"shape": y.shape}, node.label)

    inputs, y = [narrow(x) for x in node.inputs], narrow(node.output)
    middle = replace(node, inputs=inputs, output=y, attributes=attributes)
    return [*map(reshape, node.inputs, inputs), middle, reshape(y, node.output)]


def _attributes_without(node: Node, axis: int) -> dict[str, Any] | None:
    """None for a node that needs the axis, or that takes any shape as it is."""
    given = node.attributes
    if node.op in ("concatenate", "slice"):
        own = range(4)[given["axis"]]
        return None if own == axis else given | {"axis": own - (own > axis)}
    if node.op not in SLIDING or given["channel_axis"] != -1 or kernel_size(node)[axis - 1] > 1:
        return None
    pairs = given.keys() & {"dilation", "kernel_size", "stride"}
    changed: dict[str, Any] = {name: (given[name][2 - axis],) for name in pairs}
    if weight := given.get("weight"):
        changed["weight"] = weight.with_array(weight.array.squeeze(axis + 1))
    if max(kernel_size(node)) == 1:
        changed["padding"] = "valid"
    return given | changed
