"""Both of PyTorch's kinds of weight normalization, folded into the weight that they compute."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn
from torch.nn.utils import parametrize
from torch.nn.utils.weight_norm import WeightNorm

from packgrad.core.errors import CapabilityError


def hooked_names(module: nn.Module) -> list[str]:
    """The weights that `torch.nn.utils.weight_norm` computes in a hook."""
    return [hook.name for hook in module._forward_pre_hooks.values() if type(hook) is WeightNorm]


def parametrized_names(module: Any) -> list[str]:
    """Empty unless every parametrization is that of `parametrizations.weight_norm`."""
    steps = module.parametrizations if parametrize.is_parametrized(module) else {}
    only = [nn.utils.parametrizations._WeightNorm]
    return list(steps) if all([*map(type, own)] == only for own in steps.values()) else []


def fold(module: Any) -> None:
    """Changes `module`, which must be a copy."""
    for name in hooked_names(module):
        trains = _trains(getattr(module, f"{name}_g"), getattr(module, f"{name}_v"))
        nn.utils.remove_weight_norm(module, name)
        getattr(module, name).requires_grad_(trains)
    weights = {
        name: nn.Parameter(
            getattr(module, name).detach(), _trains(*module.parametrizations[name].parameters())
        )
        for name in parametrized_names(module)
    }
    if weights:
        # `remove_parametrizations` would change the class, which a copy shares with its original.
        module.__class__ = parametrize.type_before_parametrizations(module)
        del module.parametrizations
        for name, weight in weights.items():
            setattr(module, name, weight)


def _trains(length: torch.Tensor, direction: torch.Tensor) -> bool:
    if length.requires_grad != direction.requires_grad:
        raise CapabilityError("its weight_norm is half frozen; freeze both of its parts or neither")
    return length.requires_grad
