"""The graphs of a model: for prediction, evaluation, training and tracing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol

from packgrad.core import Tensor
from packgrad.core.checks import Shape
from packgrad.core.errors import ShapeError
from packgrad.core.kernels.elementwise import Standardize
from packgrad.core.op import Op, conversion
from packgrad.graph.graph import Graph
from packgrad.graph.passes.updating import update_in_backward
from packgrad.graph.recorder import INSPECTION_SAMPLES, record_backward, record_forward
from packgrad.graph.slots import Stored, Wire
from packgrad.graph.tape import Recording
from packgrad.registry import Layer
from packgrad.registry.layer import check_unshared, named_parameters, walk
from packgrad.training.heads import with_free_output
from packgrad.training.losses import Loss
from packgrad.training.optimizers import Optimizer

STANDARDIZATION = ("input.mean", "input.std")


class Network(Protocol):
    """What the runner needs of a model."""

    @property
    def layers(self) -> Sequence[Layer]: ...
    @property
    def input_shape(self) -> Shape: ...
    @property
    def output_shape(self) -> Shape: ...
    @property
    def _scaling(self) -> tuple[Tensor, ...]: ...


def weights_of(model: Network) -> dict[str, Tensor]:
    """The model's own tensors, under the names of their slots."""
    values = {key: parameter.value for key, parameter in named_parameters(model.layers).items()}
    return values | dict(zip(STANDARDIZATION, model._scaling, strict=False))


class _Draft:
    """The forward pass of a model and, if it has a loss, that loss."""

    def __init__(
        self,
        model: Network,
        loss: Loss | None,
        training: bool,
        samples: int,
        clipped: bool = False,
        online: bool = False,
    ) -> None:
        check_unshared(model.layers)
        self.recording = Recording(training, samples, clipped, online)
        self.inputs = {"x": Wire("input", model.input_shape, layer="input", written=True)}
        self.outputs: dict[str, Wire] = {}
        self.names = {"input": "input and loss"}
        self.names |= {path: f"{path} {type(layer).__name__}" for path, layer in walk(model.layers)}
        x = self._standardized(self.inputs["x"]) if model._scaling else self.inputs["x"]
        layers = with_free_output(model.layers) if training else model.layers
        self.nodes = record_forward(self.recording, layers, x)
        self.y = self.nodes[-1].y if self.nodes else x
        if self.y.shape != model.output_shape:
            raise ShapeError(
                f"a change to a layer makes the output {self.y.shape}, but the model was made with "
                f"{model.output_shape}; make a new pg.Sequential of the layers"
            )
        if loss is None:
            return
        self.inputs["target"] = Wire("target", self.y.shape, layer="input", written=True)
        self.outputs["loss"] = Wire("loss", (1,), layer="input", opaque=True)
        below, dy = loss.record(
            self.recording, self.nodes, self.y, self.inputs["target"], self.outputs["loss"]
        )
        if dy is not None:
            self.recording.probes["lossgrad"] = dy
            record_backward(below, dy)

    def _standardized(self, x: Wire) -> Wire:
        channels = x.shape[0]
        constants = [Stored(name, (channels,), layer="input") for name in STANDARDIZATION]
        self.recording.stored.update({slot.name: slot for slot in constants})
        result = Wire("standardized input", x.shape, layer="input", written=True)
        kernel = Standardize(channels, x.size // channels)
        self.recording.ops.append(Op(kernel, (x, *constants), result, owner="the input"))
        return result

    def graph(self, late_ops: Sequence[Op] = (), update: Sequence[Op] = ()) -> Graph:
        recording = self.recording
        return Graph(
            [*recording.ops, *late_ops],
            update,
            recording.stored,
            self.inputs,
            self.outputs,
            self.names,
            recording.samples,
            recording.probes,
            folds=recording.folds,
        )


def inference_graph(model: Network, loss: Loss | None, samples: int) -> Graph:
    """Gives the float32 output "y" and, with a loss, "loss"."""
    draft = _Draft(model, loss, False, samples)
    draft.outputs["y"] = draft.y
    if draft.y.format.quantized:
        draft.outputs["y"] = Wire("output", draft.y.shape, layer="input")
        op = conversion(draft.y, draft.outputs["y"])
        draft.recording.ops.append(replace(op, owner="the output"))
    return draft.graph()


def training_graph(
    model: Network,
    loss: Loss,
    optimizer: Optimizer,
    samples: int,
    first_step: Callable[[str], int] = lambda key: 0,
    online: bool = False,
) -> Graph:
    """`first_step` gives the steps that were taken before a parameter began to train."""
    draft = _Draft(model, loss, True, samples, optimizer.clip is not None, online)
    if online:
        mean_factor = 1 / loss.mean_size(model.output_shape)
        return update_in_backward(
            draft.graph(draft.recording.late_ops),
            lambda p, gradient: optimizer.record_online(
                p, gradient, mean_factor, first_step(p.name)
            ),
        )
    stored = draft.recording.stored
    checks: list[Op] = []
    writes: list[Op] = []
    gradients = [slot for slot in stored.values() if slot.role == "grads"]
    clipping, clipped_factor = optimizer.record_clipping(gradients)
    for gradient in gradients:
        parameter = stored[gradient.name.removesuffix(".grad")]
        update = optimizer.record(parameter, gradient, first_step(parameter.name))
        stored.update({slot.name: slot for slot in update.state})
        checks += update.checks
        writes += [*update.writes, Op(None, (), gradient, owner=f"zeroing {gradient.name}")]
    # Every check comes before the first write, so a step that fails has changed nothing.
    graph = draft.graph(draft.recording.late_ops, clipping + checks + writes)
    return replace(graph, mean_factor=clipped_factor)


def tracing_graph(model: Network, loss: Loss, online: bool = False) -> Graph:
    """One training sample with every probe kept."""
    draft = _Draft(model, loss, True, INSPECTION_SAMPLES, online=online)
    probes = draft.recording.probes
    draft.outputs |= {name: slot for name, slot in probes.items() if isinstance(slot, Wire)}
    return replace(draft.graph(), samples=1)
