"""Turns a graph that keeps recent rows in variables into one that takes a whole window.

Such a graph runs once for each hop. Slices, concatenations and variables only hand on rows that
were computed elsewhere, in this run or an earlier one. So they are left out, and every other node
computes as many older rows as are asked of it.
"""

from __future__ import annotations

from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import NamedTuple

from packgrad.core.checks import Shape
from packgrad.importing.graph import Graph, Node, UnsupportedError, Value, Variable
from packgrad.importing.sequences import along_one_axis
from packgrad.importing.time_axis import Motion, attributes_for, motion_after

_HANDING_ON = ("concatenate", "convert", "reshape", "slice")


class Rows(NamedTuple):
    """Those of `source` along time. This run's begin at 0, and earlier ones are negative."""

    source: Value
    start: int
    stop: int


def over_a_window(graph: Graph) -> Graph:
    """A graph without variables, which gives what this one does after a window's last hop."""
    if graph.lacking or not graph.variables:
        return graph
    graph.check_order()
    # With variables, the source never resets a recurrent layer, so no window holds all that counts.
    if recurrent := {node.label for node in graph.nodes if node.op == "recurrent"}:
        return replace(graph, lacking=[f"{label} in a streaming model" for label in recurrent])
    shape, refusals = graph.input.shape, []
    # Time is the outermost axis, which leaves a choice where the first sizes are 1.
    for axis in [*range(1, len(shape)), 0]:
        if set(shape[:axis]) <= {1} and shape[0] == 1:
            try:
                return along_one_axis(_Stream(graph, axis).window())
            except UnsupportedError as error:
                refusals.append(str(error))
    return replace(graph, lacking=refusals[:1] or [f"a streaming input of shape {shape}"])


def _no_window(variable: Variable, reason: str) -> UnsupportedError:
    return UnsupportedError(f"the variable {variable.name}, which is no sliding window: {reason}")


def _resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


class _Stream:
    """What each value of a graph is, if its input has time on `axis`."""

    def __init__(self, graph: Graph, axis: int) -> None:
        self.graph, self.writers = graph, {node.output: node for node in graph.nodes}
        #: Values that do not move along with time, such as a flattened window, are in neither.
        self.rows: dict[Value, Rows] = {}
        self.motions: dict[Value, Motion] = {}
        #: The nodes that do more than hand on rows.
        self.computing: list[Node] = []
        self._add_source(graph.input, Motion(axis, graph.input.shape[axis]))
        variables = {variable.before: variable for variable in graph.variables}
        feeds = {before: self._feed_of(variable) for before, variable in variables.items()}
        needs = {node.output: node.inputs for node in graph.nodes}
        needs |= {before: [feed] for before, feed in feeds.items()}
        try:
            order = list(TopologicalSorter(needs).static_order())
        except CycleError as error:
            variable = next(variables[value] for value in error.args[1] if value in variables)
            raise _no_window(variable, "it is computed from its own past") from None
        for value in order:
            if value in variables:
                self.rows[value] = self._rows_kept(variables[value], feeds[value])
            elif value in self.writers:
                self._follow(self.writers[value])
        for variable in graph.variables:
            self._check(variable)

    def _add_source(self, value: Value, motion: Motion) -> None:
        self.rows[value], self.motions[value] = Rows(value, 0, value.shape[motion.axis]), motion

    def _motion_of(self, value: Value) -> Motion | None:
        return self.motions[self.rows[value].source] if value in self.rows else None

    def _feed_of(self, variable: Variable) -> Value:
        """The value that gives the variable its newest rows."""
        dependent = {variable.before}
        for node in self.graph.nodes:
            if dependent.intersection(node.inputs):
                dependent.add(node.output)
        value = variable.after
        while value in dependent:
            if value is variable.before:
                raise _no_window(variable, "it gets no new rows at its end")
            if (node := self.writers[value]).op not in _HANDING_ON:
                raise _no_window(variable, f"{node.label} computes it from its own past")
            value = node.inputs[-1]
        return value

    def _rows_kept(self, variable: Variable, feed: Value) -> Rows:
        """What it holds as a run begins, if it is a sliding window."""
        if feed not in self.rows:
            raise _no_window(variable, "what it keeps does not slide along with the input")
        source, _, stop = self.rows[feed]
        (axis, hop), shape = self.motions[source], variable.before.shape
        if len(shape) != len(source.shape) or shape != _resized(source.shape, axis, shape[axis]):
            raise _no_window(variable, "its rows are not those of the input's time")
        return Rows(source, stop - hop - shape[axis], stop - hop)

    def _check(self, variable: Variable) -> None:
        """If each run leaves the rows that the next expects, a first value is soon pushed out."""
        source, start, stop = self.rows[variable.before]
        hop = self.motions[source].hop
        if variable.before.grid != variable.after.grid:
            raise _no_window(variable, "it is written on one grid and read on another")
        if self.rows.get(variable.after) != (source, start + hop, stop + hop):
            raise _no_window(variable, "it does not keep the newest rows, unchanged and in order")

    def _follow(self, node: Node) -> None:
        if rows := self._rows_handed_on(node):
            self.rows[node.output] = rows
            return
        self.computing.append(node)
        if motion := motion_after(node, [self._motion_of(x) for x in node.inputs]):
            self._add_source(node.output, motion)

    def _rows_handed_on(self, node: Node) -> Rows | None:
        if node.op not in _HANDING_ON or not all(x in self.rows for x in node.inputs):
            return None
        parts, given = [self.rows[x] for x in node.inputs], node.attributes
        source, start, stop = parts[0]
        axis, axes = self.motions[source].axis, range(len(source.shape))
        # Codes that become floats, and then return to their grid, are the same codes.
        grids = (source.grid, None) if node.op == "convert" else (node.inputs[0].grid,)
        if node.output.grid not in grids or len({x.grid for x in node.inputs}) > 1:
            return None
        if node.op == "slice":
            if given["step"] != 1:
                return None
            if axes[given["axis"]] == axis:
                taken = range(start, stop)[given["start"] : given["stop"]]
                start, stop = taken.start, taken.stop
        elif node.op == "concatenate":
            follow_on = all((a.source, a.stop) == (b.source, b.start) for a, b in pairwise(parts))
            if axes[given["axis"]] != axis or not follow_on:
                return None
            stop = parts[-1].stop
        is_whole = node.output.shape == _resized(source.shape, axis, stop - start)
        return Rows(source, start, stop) if is_whole else None

    def _stride_of(self, node: Node) -> int:
        """How many rows of its inputs lie between two rows of its result."""
        motion = self.motions.get(node.output)
        return self.motions[self.rows[node.inputs[0]].source].hop // motion.hop if motion else 0

    def _older_rows(self) -> dict[Value, int]:
        """For each computed value that the output needs, how many rows of earlier runs."""
        older = {self.graph.input: 0}

        def ask(value: Value, more: int) -> None:
            source, start, _ = self.rows.get(value, Rows(value, 0, 0))
            older[source] = max(older.get(source, 0), more - start)

        ask(self.graph.output, 0)
        for node in reversed(self.computing):
            if node.output in older:
                for x in node.inputs:
                    ask(x, older[node.output] * self._stride_of(node))
        return older

    def window(self) -> Graph:
        older, nodes = self._older_rows(), []
        longer = {value: Value(value.shape, value.grid) for value in older}
        for value in older.keys() & self.motions.keys():
            axis = self.motions[value].axis
            longer[value].shape = _resized(value.shape, axis, value.shape[axis] + older[value])

        def taken(value: Value, more: int) -> Value:
            """The value, with this many older rows before its own."""
            if value not in self.rows:
                return longer[value]
            source, start, stop = self.rows[value]
            x, axis = longer[source], self.motions[source].axis
            start, stop = older[source] + start - more, older[source] + stop
            if stop - start < x.shape[axis]:
                part = Value(_resized(x.shape, axis, stop - start), x.grid)
                where = {"axis": axis, "start": start, "stop": stop}
                nodes.append(Node("slice", [x], x := part, where, "a variable"))
            if value.grid != x.grid:
                nodes.append(Node("convert", [x], x := Value(x.shape, value.grid)))
            return x

        first, (axis, hop) = longer[self.graph.input], self.motions[self.graph.input]
        if axis == 0:  # a run takes one row, which has no axis for time
            rows, first = first, Value((1, *first.shape), first.grid)
            nodes.append(Node("reshape", [first], rows, {"shape": rows.shape}))
        for node in self.computing:
            if node.output not in older:
                continue
            y, more, stride = longer[node.output], older[node.output], self._stride_of(node)
            inputs, attributes = [taken(x, more * stride) for x in node.inputs], node.attributes
            if more:
                axis = self.motions[self.rows[node.inputs[0]].source].axis
                attributes = attributes_for(node, y.shape, axis, stride)
            nodes.append(replace(node, inputs=inputs, output=y, attributes=attributes))
        return Graph(first, taken(self.graph.output, 0), nodes, hop=hop)
