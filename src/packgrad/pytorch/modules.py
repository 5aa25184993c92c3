"""What `torch.nn` lacks to express a packgrad model. Importing this imports PyTorch."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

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
