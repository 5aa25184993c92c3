"""What `torch.nn` lacks to express a packgrad model. Importing this imports PyTorch."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import torch


class Standardized(torch.nn.Sequential):
    """A `Sequential` that standardizes its input. The constants stay out of its state dict."""

    mean: torch.Tensor
    std: torch.Tensor

    def __init__(
        self, modules: Iterable[torch.nn.Module], mean: torch.Tensor, std: torch.Tensor
    ) -> None:
        super().__init__(*modules)
        self.register_buffer("mean", mean, persistent=False)
        self.register_buffer("std", std, persistent=False)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        x = (input - self.mean) / self.std
        for module in self:
            x = module(x)
        return x


class Residual(torch.nn.Module):
    """The counterpart of `packgrad.layers.Residual`."""

    def __init__(self) -> None:
        super().__init__()
        self.body, self.shortcut = torch.nn.Sequential(), torch.nn.Sequential()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        # The body gets a copy, since it may begin with an in-place activation.
        total: torch.Tensor = self.body(x.clone()) + self.shortcut(x.clone())
        return total


class Permute(torch.nn.Module):
    """The counterpart of `packgrad.layers.Permute`."""

    def __init__(self, dims: Sequence[int]) -> None:
        super().__init__()
        self.dims = tuple(dims)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.permute(self.dims).contiguous()


class Reshape(torch.nn.Module):
    """The counterpart of `packgrad.layers.Reshape`."""

    def __init__(self, shape: Sequence[int]) -> None:
        super().__init__()
        self.shape = tuple(shape)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.reshape(x.shape[0], *self.shape)


class Pad(torch.nn.Module):
    """The counterpart of `packgrad.layers.Pad`."""

    def __init__(self, padding: Sequence[int], value: float = 0.0) -> None:
        super().__init__()
        self.padding, self.value = tuple(padding), value

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.pad(x, self.padding, value=self.value)


class _Sequence(torch.nn.RNNBase):
    """Makes a recurrent module take samples first, and give its outputs without its final state."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.batch_first = True

    def forward(self, x: torch.Tensor) -> Any:
        return super().forward(x)[0]


class GRU(_Sequence, torch.nn.GRU):  # type: ignore[misc]
    """The counterpart of `packgrad.layers.GRU`."""


class LSTM(_Sequence, torch.nn.LSTM):
    """The counterpart of `packgrad.layers.LSTM`."""

    def __init__(self, *args: Any, cell_clip: float | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.cell_clip = cell_clip

    def forward(self, x: torch.Tensor) -> Any:  # type: ignore[override]
        if self.cell_clip is None:
            return super().forward(x)
        weights = iter(self.all_weights)
        for level in range(self.num_layers):
            x = torch.nn.functional.dropout(x, self.dropout, self.training and level > 0)
            outputs = [self._clipped(x, next(weights), self.cell_clip)]
            if self.bidirectional:
                outputs.append(self._clipped(x.flip(1), next(weights), self.cell_clip).flip(1))
            x = torch.cat(outputs, 2)
        return x

    def _clipped(self, x: torch.Tensor, weights: Sequence[Any], clip: float) -> torch.Tensor:
        linear, outputs = torch.nn.functional.linear, []
        output = cell = x.new_zeros(len(x), self.hidden_size)
        for share in linear(x, *weights[::2]).unbind(1):
            taken, kept, fresh, shown = (share + linear(output, *weights[1::2])).chunk(4, 1)
            cell = (kept.sigmoid() * cell + taken.sigmoid() * fresh.tanh()).clamp(-clip, clip)
            outputs.append(output := shown.sigmoid() * cell.tanh())
        return torch.stack(outputs, 1)


class Multiply(torch.nn.Module):
    """The counterpart of `packgrad.layers.Multiply`."""

    def __init__(self) -> None:
        super().__init__()
        self.body, self.other = torch.nn.Sequential(), torch.nn.Sequential()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        product: torch.Tensor = self.body(x.clone()) * self.other(x.clone())
        return product


class Concat(torch.nn.Module):
    """The counterpart of `packgrad.layers.Concat`. Its children are the branches."""

    def __init__(self, dim: int = 1) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.cat([branch(x.clone()) for branch in self.children()], self.dim)


class Slice(torch.nn.Module):
    """The counterpart of `packgrad.layers.Slice`."""

    def __init__(self, dim: int, start: int | None, stop: int | None, step: int = 1) -> None:
        super().__init__()
        self.dim, self.start, self.stop, self.step = dim, start, stop, step

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        taken = range(x.shape[self.dim])[self.start : self.stop : self.step]
        return x.index_select(self.dim, torch.tensor(taken))


class Select(torch.nn.Module):
    """The counterpart of `packgrad.layers.Select`."""

    def __init__(self, dim: int, index: int) -> None:
        super().__init__()
        self.dim, self.index = dim, index

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.select(self.dim, self.index)


class Affine(torch.nn.Module):
    """The counterpart of `packgrad.layers.Affine`."""

    scale: torch.Tensor
    shift: torch.Tensor

    def __init__(self, scale: object = 1.0, shift: object = 0.0) -> None:
        super().__init__()
        for name, values in (("scale", scale), ("shift", shift)):
            tensor = torch.tensor(values, dtype=torch.float32)
            self.register_buffer(name, tensor.reshape(tensor.shape or (1,)))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x * self.scale + self.shift
