"""One layer's forward and backward pass, on its own."""

from __future__ import annotations

from numpy.typing import ArrayLike

from packgrad.core import Tensor, quantize
from packgrad.core.errors import ShapeError
from packgrad.core.program import Program
from packgrad.core.tensor import location_of
from packgrad.graph.build import weights_of
from packgrad.graph.plan import Binding, Graph, Plan
from packgrad.graph.recorder import Recording
from packgrad.graph.runner import fresh_tensors
from packgrad.graph.slots import Slot, Wire
from packgrad.model import Sequential
from packgrad.registry import Layer


def run_layer(
    layer: Layer, x: Tensor | ArrayLike, dy: Tensor | ArrayLike, dx: bool = True
) -> dict[str, Tensor]:
    """Runs one sample, with a leading axis of 1, through `layer` as training would.

    `x` and `dy` arrive in their own format if they are tensors. The result has "y", "dx" if asked
    for, and for each trainable parameter its fresh gradient, such as "weight_grad".
    """
    given = {
        name: value if isinstance(value, Tensor) else quantize(value, "float32")
        for name, value in (("x", x), ("dy", dy))
    }
    if given["x"].shape[:1] != (1,):
        raise ShapeError(f"x must be one sample with a leading axis of 1, not {given['x'].shape}")
    model = Sequential(layer, input_shape=given["x"].shape[1:])
    if given["dy"].shape != (1, *model.output_shape):
        raise ShapeError(f"dy must have shape {(1, *model.output_shape)}, not {given['dy'].shape}")

    inputs = {name: Wire(name, t.shape[1:], t.format, written=True) for name, t in given.items()}
    inputs["x"].needs_grad = dx
    recording = Recording(training=True)
    nodes = recording.forward([layer], inputs["x"])
    outputs = {"y": nodes[0].y}
    if (input_gradient := recording.backward(nodes, inputs["dy"])) is not None:
        outputs["dx"] = input_gradient
    plan = Plan(Graph(recording.ops(), (), recording.stored, inputs, outputs, {}))
    binding = Binding(plan, fresh_tensors(plan, weights_of(model)))
    for name, wire in inputs.items():
        source, target = location_of(given[name]), location_of(binding.tensor(wire))
        for values, memory in zip(source[:3], target[:3], strict=True):
            memory[:] = values
    Program(binding.passes).run()

    results: dict[str, Slot] = {**outputs}
    for key, slot in recording.stored.items():
        if slot.role == "grads":
            results[key.removeprefix("0.").removesuffix(".grad") + "_grad"] = slot
    return {name: binding.tensor(slot).copy() for name, slot in results.items()}
