"""A PyTorch module as a packgrad model."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from packgrad.core.checks import checked_shape
from packgrad.core.errors import ArgumentError
from packgrad.support.extras import require
from packgrad.training.model import Sequential


def from_torch(module: Any, input_shape: int | Iterable[int]) -> Sequential:
    """A model that computes what `module` does, in its present mode, on samples of `input_shape`.

    Weights, buffers and `requires_grad` are copied, and the module is left as it was. What no layer
    can express raises a `CapabilityError` that names it and its place. So does a module whose
    outputs or gradients on random inputs are not the model's.
    """
    torch = require("torch", "torch")
    if not isinstance(module, torch.nn.Module):
        raise ArgumentError(f"from_torch takes a torch.nn.Module, but got {type(module).__name__}")
    from packgrad.pytorch.comparison import compare
    from packgrad.pytorch.matching import Counterparts
    from packgrad.pytorch.modules import Standardized
    from packgrad.pytorch.tracing import trace
    from packgrad.pytorch.translation import translate

    shape = checked_shape("input_shape", input_shape)
    counterparts = Counterparts()
    with torch.inference_mode(False), torch.enable_grad():
        graph = trace(module, counterparts)
        model = Sequential(*translate(graph, shape, counterparts), input_shape=shape)
        if type(module) is Standardized:
            model.standardize(module.mean.cpu().numpy(), module.std.cpu().numpy())
        compare(module, graph, model)
    return model
