"""A chain of layers."""

from __future__ import annotations

import copy
import math
import os
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from packgrad.core import Format, Tensor, checks, quantize
from packgrad.core.checks import Shape
from packgrad.core.errors import ArgumentError, NonFiniteError, ShapeError
from packgrad.registry import Layer, revisions
from packgrad.registry.layer import (
    check_unshared,
    named_parameters,
    set_precision,
    set_trainable,
    shapes_through,
    walk,
)
from packgrad.registry.parameter import encode_value, initialize, replace_value
from packgrad.training import origins
from packgrad.training.alerts import warn
from packgrad.training.inference import Inference
from packgrad.training.losses import Loss
from packgrad.training.samples import Samples


class Sequential:
    """Layers applied in turn to samples of `input_shape`.

    It holds the layers that it is given. Parameters without a value get one from `seed` and their
    place in the model. If the layers begin as a standardized model's do, it is standardized alike.
    """

    #: Until `standardize` or a warning settles them: whether the standardization came with the
    #: layers, and a layer that came without its own.
    _inherits = False
    _left_behind: str | None = None

    def __init__(self, *layers: Layer, input_shape: int | Iterable[int], seed: int = 0) -> None:
        shape = checks.checked_shape("input_shape", input_shape)
        if not shape:
            raise ShapeError("input_shape needs at least one axis, but got ()")
        seed = checks.seed_number(seed)
        self._layers, self._shapes = layers, shapes_through(layers, shape)
        self._scaling = origins.inherited(layers, shape)
        self._origins = [origins.origin_of(layer) for layer in layers]
        if self._scaling:
            self._origins = origins.origins_in(layers, shape, self._scaling)
            self._inherits = True
        else:
            self._left_behind = origins.left_behind(layers, shape)
        self._classes: list[Any] | None = None
        self._inference = Inference()
        check_unshared(layers)
        for key, parameter in named_parameters(layers).items():
            initialize(parameter, key, [zlib.crc32(key.encode()), seed])

    @property
    def layers(self) -> tuple[Layer, ...]:
        origins.mark(self._layers, self._origins)
        return self._layers

    @property
    def input_shape(self) -> Shape:
        return self._shapes[0]

    @property
    def output_shape(self) -> Shape:
        return self._shapes[-1]

    def __len__(self) -> int:
        return len(self._layers)

    def __iter__(self) -> Iterator[Layer]:
        return iter(self.layers)

    @overload
    def __getitem__(self, index: int) -> Layer: ...
    @overload
    def __getitem__(self, index: slice) -> Sequential: ...
    def __getitem__(self, index: int | slice) -> Layer | Sequential:
        """A layer, or a model that shares a run of layers and numbers them from 0."""
        if not isinstance(index, slice):
            return self.layers[index]
        start, stop, step = index.indices(len(self))
        if step != 1:
            raise ArgumentError(f"a slice of a model takes neighbouring layers, not step {step}")
        part = Sequential(*self.layers[index], input_shape=self._shapes[start])
        part._scaling = self._scaling if start == 0 else ()
        part._origins = self._origins[index]
        part._inherits, part._left_behind = False, self._left_behind if start == 0 else None
        part._classes = self._classes if stop == len(self) else None
        return part

    def copy(self) -> Self:
        """An independent model with the same bytes, precisions and frozen parameters."""
        return copy.deepcopy(self)

    def set_precision(self, **fields: str | Format | None) -> Self:
        """Changes these fields on every layer that they concern. None restores a default."""
        set_precision(self._layers, fields)
        return self

    def freeze(self, *names: str) -> Self:
        """Stops training all parameters, or those named: `freeze("weight")` leaves the biases."""
        set_trainable(self._layers, names, False)
        return self

    def unfreeze(self, *names: str) -> Self:
        """Trains all parameters again, or those named."""
        set_trainable(self._layers, names, True)
        return self

    def standardize(self, mean: ArrayLike | None, std: ArrayLike | None) -> Self:
        """Makes every input `(x - mean) / std`, per channel. `standardize(None, None)` ends it."""
        scaling: tuple[Tensor, ...] = ()
        if mean is not None or std is not None:
            scaling = (self._per_channel("mean", mean), self._per_channel("std", std))
            if (flat := scaling[1].data < np.finfo(np.float32).tiny).any():
                raise ArgumentError(
                    f"std must be positive, but channel {flat.argmax()} has "
                    f"{scaling[1].data[flat.argmax()]}; use 1 for a constant channel"
                )
        self._scaling, self._inherits, self._left_behind = scaling, False, None
        self._origins = origins.origins_in(self._layers, self.input_shape, scaling)
        origins.mark(self._layers, self._origins)
        revisions.advance()
        return self

    def _check_standardization(self, x: ArrayLike | None = None) -> None:
        """Warns once of a doubtful one. It waits for a use, since `standardize` may yet come."""
        if self._left_behind is not None:
            layer, self._left_behind = self._left_behind, None
            warn(
                f"{layer} comes from a standardized model, but this model has no standardization; "
                "call standardize(*old_model.standardization), or standardize(None, None) if the "
                "inputs need none"
            )
        if self._inherits and x is not None and len(np.asarray(x)):
            self._inherits = False
            if origins.looks_standardized(x, self._scaling):
                warn(
                    "this model keeps the standardization of the model that its layers come from, "
                    "but these inputs look standardized already; if so, call "
                    "standardize(None, None)"
                )

    def _per_channel(self, name: str, values: ArrayLike | None) -> Tensor:
        array, channels = checks.real_array(name, values), self.input_shape[0]
        if array.size != 1 and np.squeeze(array).shape != (channels,):
            raise ShapeError(
                f"{name} needs one value for each of {channels} channels, but has shape "
                f"{array.shape}"
            )
        tensor = quantize(np.broadcast_to(array.reshape(-1), channels), "float32")
        if not np.isfinite(tensor.data).all():
            raise NonFiniteError(f"{name} must be finite, but got a NaN or an infinity")
        return tensor

    @property
    def standardization(self) -> tuple[NDArray[np.float32], NDArray[np.float32]] | None:
        """The mean and std of each channel, if `standardize` has set them."""
        return (self._scaling[0].numpy(), self._scaling[1].numpy()) if self._scaling else None

    @property
    def classes(self) -> list[Any] | None:
        """Optional names of the outputs, in order: text or numbers."""
        return None if self._classes is None else list(self._classes)

    @classes.setter
    def classes(self, names: Iterable[Any] | None) -> None:
        if names is None:
            self._classes = None
            return
        if isinstance(names, str) or not isinstance(names, Iterable):
            raise ArgumentError(f"classes must be a list of names, but got {names!r}")
        classes = [name.item() if isinstance(name, np.generic) else name for name in names]
        if not all(isinstance(name, str | int | float) for name in classes):
            raise ArgumentError(f"class names must be text or numbers, but got {classes!r}")
        if (len(classes),) != self.output_shape:
            raise ShapeError(
                f"the model's output has shape {self.output_shape}, but got {len(classes)} classes"
            )
        if len(set(classes)) < len(classes):
            raise ArgumentError(f"class names must all differ, but got {classes!r}")
        self._classes = classes

    def state_dict(self) -> dict[str, NDArray[np.float32]]:
        """Decoded copies of all parameters, under PyTorch's keys."""
        return {key: p.value.numpy() for key, p in named_parameters(self._layers).items()}

    def load_state_dict(self, state: Mapping[str, ArrayLike | Tensor]) -> None:
        """Encodes every parameter from `state`, or none if that fails."""
        if not isinstance(state, Mapping):
            raise ArgumentError(f"expected a mapping from keys to arrays, but got {type(state)}")
        parameters = named_parameters(self._layers)
        missing = [key for key in parameters if key not in state]
        # PyTorch's BatchNorm counts its batches, which nothing here needs.
        unexpected = [
            key
            for key in state
            if key not in parameters and not str(key).endswith(".num_batches_tracked")
        ]
        if missing or unexpected:
            raise ShapeError(
                f"the state does not fit the model: missing keys {missing}, "
                f"unexpected keys {unexpected}"
            )
        values = {key: encode_value(p, state[key], key) for key, p in parameters.items()}
        for key, value in values.items():
            replace_value(parameters[key], value, value.format)

    def predict(self, x: ArrayLike) -> NDArray[np.float32]:
        """The last layer's output for each sample. It warns if one is not finite."""
        samples = Samples(x, self.input_shape)
        self._check_standardization(x)
        shape = (len(samples), *self.output_shape)
        memory = checks.allocate(4 * math.prod(shape), f"{len(samples):,} predictions")
        result = memory.view(np.float32).reshape(shape)
        for piece, outputs, _ in self._inference.run(self, samples):
            start = piece.numbers[0]
            result.reshape(len(result), -1)[start : start + len(outputs)] = outputs
        return result

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one safetensors file for `pg.load`. If that fails, an old file is kept."""
        from packgrad.training.checkpoints.saving import save_model

        self._check_standardization()
        save_model(self, path, Sequential)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_origins" not in state:  # an older pickle
            self._origins = origins.origins_in(self._layers, self.input_shape, self._scaling)
        # A revision from another process could be given out again here, and hide that change.
        for _, layer in walk(self._layers):
            for part in (layer, *layer.parameters().values()):
                vars(part)["_revision"] = revisions.advance()

    def __repr__(self) -> str:
        layers = "".join(f"    {layer!r},\n" for layer in self._layers)
        return f"Sequential(\n{layers}    input_shape={self.input_shape},\n)"


def random_samples(model: Sequential, loss: Loss, count: int, seed: int) -> tuple[Any, Any]:
    """Inputs that are standard normal once standardized, and targets that `loss` takes."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((count, *model.input_shape))
    if model.standardization is not None:
        mean, std = model.standardization
        x = (x.swapaxes(1, -1) * std + mean).swapaxes(1, -1)
    if loss.needs_classes:
        return x, rng.integers(model.output_shape[0], size=count)
    return x, rng.standard_normal((count, *model.output_shape))
