"""What a blob's bytes mean, as a digest for each version of the blob, and as traits.

These are stored data: whatever a release changes, the same trainer must keep its fingerprints. So
they come from the model and the graph as recorded, and from no op, pass, block size or budget.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from functools import singledispatch
from numbers import Number
from typing import Any

from packgrad.export.regions import Region
from packgrad.graph.slots import Slot, Stored
from packgrad.layers import Flatten
from packgrad.layers._windows import Windowed
from packgrad.layers.softmax import Shares
from packgrad.learning.learner import Learner
from packgrad.learning.snapshot import Snapshot
from packgrad.model.heads import with_free_output
from packgrad.model.losses import LOSSES, WEIGHTS
from packgrad.model.probabilities import softmax_of
from packgrad.registry import Layer
from packgrad.registry.arguments import constructor_of
from packgrad.registry.layer import named_parameters, shapes_through, walk
from packgrad.support.digests import plain
from packgrad.training.graphs import training_graph
from packgrad.training.trainer import Trainer

#: What a fingerprint covers, in the order in which a blob has a short digest of each.
_TRAITS = (
    "the layers",
    "which parameters are frozen",
    "the precisions",
    "the frozen weights",
    "the standardization",
    "the class names or their order",
    "the loss",
    "the class weights",
    "the optimizer",
    "the seed",
    "the replay store",
    "whether the trainer is online",
)
#: Those in which learners from one factory model may differ.
_OWN_TRAITS = (
    "the class names or their order",
    "the optimizer",
    "the seed",
    "whether the trainer is online",
)
#: A change in one of the first so many can change those that follow it among them.
_CHAINED = 4
_FORMAT_FIELDS = ("weights", "bias", "grads", "bias_grads", "inputs", "wires", "grad_wires")
_TRAIT_BYTES = 2
TRAITS_BYTES = len(_TRAITS) * _TRAIT_BYTES


def fingerprints(trainer: Learner, snapshot: Snapshot) -> dict[int, bytes]:
    """By version, for a trainer that holds one sample at a time."""
    graph, model = trainer.plan.recorded, trainer.model
    written = graph.written()
    frozen = Region(slot for slot in graph.stored.values() if slot not in written)
    probes = _listed_probes(trainer)
    slots = {name: (s.shape, str(s.format)) for name, s in {**graph.stored, **probes}.items()}
    names = {path: name for path, name in graph.names.items() if path != "input"}
    # The frozen tensors include the standardization.
    first = _digest([trainer.seed, names, slots], frozen.join(snapshot.tensors))
    meaning: dict[str, object] = {
        "input": model.input_shape,
        "arguments": {path: _settings(layer) for path, layer in walk(model.layers)},
        "classes": [str(name) for name in model.classes or ()],
    }
    for part in trainer.parts:
        meaning |= part.meaning(snapshot.first_steps)
    layers = walk(with_free_output(model.layers))
    if inputs := {path: str(own) for path, layer in layers if (own := layer.precision.inputs)}:
        meaning["inputs"] = inputs
    if axes := _inner_softmax_axes(model.layers, probes):
        meaning["softmax axes"] = axes
    second = _digest(meaning, first)
    return {1: first, 2: second, 3: second}


def traits(trainer: Learner, snapshot: Snapshot) -> bytes:
    """They only explain why fingerprints differ, and never decide whether a blob loads."""
    return b"".join(_digest(trait, b"")[:_TRAIT_BYTES] for trait in _described(trainer, snapshot))


def factory_traits(trainer: Learner, snapshot: Snapshot) -> dict[str, object]:
    """In full and by their names, those that learners must share to be merged."""
    described = zip(_TRAITS, _described(trainer, snapshot), strict=True)
    return {name: trait for name, trait in described if name not in _OWN_TRAITS}


def _described(trainer: Learner, snapshot: Snapshot) -> tuple[object, ...]:
    graph, model, settings = trainer.plan.recorded, trainer.model, trainer.settings()
    optimizer = settings.get("optimizer")
    parameters, written = named_parameters(model.layers), graph.written()
    frozen = [slot for slot in graph.stored.values() if slot not in written]

    def values(slots: Iterable[Stored]) -> str:
        return hashlib.sha256(Region(slots).join(snapshot.tensors)).hexdigest()

    layers = {path: [type(each).__name__, _settings(each)] for path, each in walk(model.layers)}
    formats = {
        path: [str(getattr(layer.precision, field)) for field in _FORMAT_FIELDS]
        for path, layer in walk(with_free_output(model.layers))
    }
    betas = getattr(optimizer, "betas", None)
    averaging = betas or getattr(optimizer, "momentum", 0)
    late_starts = {key: step for key, step in snapshot.first_steps.items() if betas and step}
    return (
        [model.input_shape, layers, _inner_softmax_axes(model.layers, graph.probes)],
        [key for key, parameter in parameters.items() if parameter.frozen],
        formats,
        values(slot for slot in frozen if slot.name in parameters),
        values(slot for slot in frozen if slot.layer == "input" and slot.name != WEIGHTS),
        [str(name) for name in model.classes or ()],
        settings.get("loss", trainer.kind),
        values(slot for slot in frozen if slot.name == WEIGHTS),
        [plain(averaging), str(getattr(optimizer, "state", None)), late_starts],
        trainer.seed,
        ", ".join(repr(part) for part in trainer.parts if part.name) or "None",
        settings.get("online", False),
    )


def differences(traits: bytes, others: bytes) -> list[str]:
    """The traits that differ, in words, without those that only follow from another."""
    places = sorted({at // _TRAIT_BYTES for at in range(TRAITS_BYTES) if traits[at] != others[at]})
    return [_TRAITS[place] for place in places if place == places[0] or place >= _CHAINED]


def _listed_probes(trainer: Learner) -> Mapping[str, Slot]:
    """As version 1 lists them: with the gradients that a loss skips, but for a last Softmax's."""
    if not isinstance(trainer, Trainer):
        return trainer.plan.recorded.probes
    model, last = trainer.model, len(trainer.model) - 1
    shapes = shapes_through(layers := model.layers, model.input_shape)
    # It knew a Softmax only if the later layers pass its values on as they are.
    bending = (i for i, layer in enumerate(layers) if layer.keeps_order(shapes[i]))
    start = max(bending, default=0)
    known = softmax_of(layers[start:], shapes[start])
    known = None if known is None else start + known
    if known not in (None, last):
        return training_graph(model, LOSSES["mse"], trainer.optimizer, 1).probes
    if not LOSSES[trainer.loss].needs_classes or softmax_of(layers, shapes[0]) == known:
        return trainer.plan.recorded.probes
    whole = training_graph(model, LOSSES["mse"], trainer.optimizer, 1, online=trainer.online)
    probes = dict(whole.probes)
    if known == last and "lossgrad" in probes:
        probes[f"{last - 1}.agrad"] = probes.pop(f"{last}.agrad")
    return probes


def _inner_softmax_axes(layers: Sequence[Layer], probes: Mapping[str, Slot]) -> dict[str, int]:
    """By path, those that are not the last axis."""
    axes = {}
    for path, layer in walk(layers):
        if isinstance(layer, Shares) and (y := probes.get(f"{path}.fwd")):
            axes[path] = layer.softmax_axis(y.shape) - len(y.shape)
    return {path: axis for path, axis in axes.items() if axis != -1}


def _digest(description: object, content: bytes) -> bytes:
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode() + content).digest()[:16]


def _settings(layer: Layer) -> dict[str, object]:
    """The arguments that differ from their defaults, so that a layer can gain new ones."""
    declared = constructor_of(type(layer)).parameters
    defaults = {n: plain(p.default) for n, p in declared.items() if p.default is not p.empty}
    values = {name: plain(value) for name, value in _arguments(layer).items()}
    return {k: v for k, v in values.items() if k not in defaults or v != defaults[k]}


@singledispatch
def _arguments(layer: Layer) -> dict[str, Any]:
    """Those that were given, in the form that the layer keeps them in, if it does."""
    given, arguments = layer.arguments, {}
    for name in constructor_of(type(layer)).parameters:
        kept = vars(layer).get(name)
        # The layers of a branch have their own paths, and `inplace` changes no result.
        if name == "inplace" or name in layer.branches():
            continue
        if isinstance(kept, Number | str | tuple):
            arguments[name] = kept
        elif name in given:
            arguments[name] = given[name]
    return arguments


@_arguments.register
def _of_windows(layer: Windowed) -> dict[str, Any]:
    arguments = _arguments.dispatch(Layer)(layer)
    if layer.padding == "valid":
        arguments["padding"] = 0
    elif layer.padding == "same" and set(layer.stride) == {1}:
        sizes = zip(layer.kernel_size, layer.dilation, strict=True)
        arguments["padding"] = [dilation * (size - 1) // 2 for size, dilation in sizes]
    return arguments


@_arguments.register
def _of_axes(layer: Flatten | Shares) -> dict[str, Any]:
    """An axis can be counted from either end, so the digest has shapes and softmax axes instead."""
    arguments = _arguments.dispatch(Layer)(layer)
    return {k: v for k, v in arguments.items() if k not in ("dim", "start_dim", "end_dim")}
