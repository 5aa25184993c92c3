"""The probes of `Trainer.trace`, as PyTorch's autograd computes them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from packgrad.core.checks import Shape
from packgrad.core.errors import CapabilityError
from packgrad.layers import Quantization
from packgrad.model.losses import LOSSES
from packgrad.model.probabilities import softmax_of
from packgrad.model.samples import Samples
from packgrad.model.sequential import Sequential
from packgrad.pytorch import to_torch
from packgrad.registry import Layer, Tape, Wire
from packgrad.registry.layer import named_parameters, walk
from packgrad.support.extras import require
from packgrad.training.graphs import tracing_graph
from packgrad.training.optimizers import SGD
from packgrad.training.trainer import Trainer


def torch_trace(
    model: Sequential, x: ArrayLike, y: ArrayLike, loss: str, seed: int
) -> dict[str, NDArray[Any]]:
    """One sample through `to_torch(model)`, with the dropout masks that packgrad would draw."""
    torch = require("torch", "torch")
    module = to_torch(model)
    wires: dict[str, Any] = {}
    slots = tracing_graph(model, LOSSES[loss]).probes
    dropouts = (torch.nn.Dropout, torch.nn.Dropout1d, torch.nn.Dropout2d, torch.nn.Dropout3d)

    def keep(path: str, layer: Layer, part: Any, inputs: Any, output: Any) -> Any:
        if isinstance(part, torch.nn.RNNBase) and part.dropout and part.num_layers > 1:
            raise CapabilityError(f"PyTorch cannot take the masks of layer {path}; set dropout=0")
        if isinstance(part, dropouts) and part.p:
            kept = torch.from_numpy(_kept(layer, path, tuple(output.shape[1:]), seed))
            output = output * kept / (1 - part.p if part.p < 1 else 1)
        slot = slots[f"{path}.fwd"]
        if slot.format.grid and getattr(slot, "base", None) and not layer.branches():
            # A ReLU whose work the grid has done leaves it to the grid to stop gradients too.
            output = output.detach() + (inputs[0] - inputs[0].detach()).reshape(output.shape)
        # A module may hand back its input, whose gradient is another probe.
        wires[path] = output = output.clone()
        if output.requires_grad:
            output.retain_grad()
        return output

    for path, layer in walk(model.layers):
        part = module.get_submodule(path)
        part.register_forward_hook(partial(keep, path, layer))
        if hasattr(part, "inplace"):
            part.inplace = False

    samples = Samples.labelled(model, LOSSES[loss], x, y)
    piece = samples.piece(range(1))
    target = torch.tensor(piece.y)
    if samples.has_labels:
        target = torch.nn.functional.one_hot(target, model.output_shape[0]).float()
    probes = {}
    with torch.enable_grad():
        scores = module(torch.tensor(piece.x))
        if scores.requires_grad:
            if loss == "mse":  # a trace comes before the mean factor
                value = (scores - target.reshape(scores.shape)).square().sum()
            else:
                if (place := softmax_of(model.layers, model.input_shape)) is not None:
                    scores = wires[str(place - 1)]
                value = torch.nn.functional.cross_entropy(scores.reshape(target.shape), target)
            value.backward()
            probes["lossgrad"] = scores.grad
    for path, wire in wires.items():
        probes |= {f"{path}.fwd": wire, f"{path}.agrad": wire.grad}
    for key, parameter in named_parameters(model.layers).items():
        if parameter.trainable:
            probes[f"{key}.grad"] = module.get_parameter(key).grad
    return {name: tensor.detach().numpy() for name, tensor in probes.items() if tensor is not None}


class _Enclosure(Layer):
    """Runs one branch, and so gives the layers in it nested paths."""

    def __init__(self, name: str, chain: Sequence[Layer]) -> None:
        super().__init__()
        self.name, self.chain = name, chain

    def branches(self) -> Mapping[str, Sequence[Layer]]:
        return {self.name: self.chain}

    def forward(self, tape: Tape, x: Wire, y: Wire) -> None:
        tape.view(tape.branch(self.name, x), y)


def _placed(layer: Layer, path: Sequence[str]) -> list[Layer]:
    """A chain with `layer` at `path`, in which nothing else changes a value."""
    last = _Enclosure(path[1], _placed(layer, path[2:])) if path[1:] else layer
    return [*(Quantization() for _ in range(int(path[0]))), last]


def _kept(dropout: Layer, path: str, shape: Shape, seed: int) -> NDArray[np.bool_]:
    """The mask of a dropout layer, which depends on its path and the seed alone.

    It is drawn on ones: in the real trace, a dropped element looks like one that was zero anyway.
    """
    model = Sequential(*_placed(dropout, path.split(".")), input_shape=shape).standardize(
        None, None
    )
    ones = np.ones((1, *shape), np.float32)
    return Trainer(model, SGD(0), "mse", seed=seed).trace(ones, ones)[f"{path}.fwd"].astype(bool)
