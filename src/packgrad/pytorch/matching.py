"""Which registered layer stands for a PyTorch module, and that layer with the module's tensors."""

from __future__ import annotations

import torch

from packgrad.core.checks import Shape
from packgrad.core.errors import CapabilityError
from packgrad.pytorch.conversions import counterpart_class
from packgrad.registry import Layer, discovery
from packgrad.registry.parameter import encode_value

# A subclass may override these and still compute what its base does.
_HARMLESS = {"__init__", "__repr__", "extra_repr", "reset_parameters"}


class Counterparts:
    """The registered layers, by the module class that each declares as its counterpart."""

    def __init__(self) -> None:
        self._layers: dict[type, list[type[Layer]]] = {}
        self._broken: list[str] = []
        for name in discovery.names():
            try:
                layer = discovery.get(name)
                # A counterpart with branches is traced through, like any other container.
                if layer.torch_counterpart and layer.branches is Layer.branches:
                    module_class = counterpart_class(layer.torch_counterpart)
                    self._layers.setdefault(module_class, []).append(layer)
            except Exception:  # a broken plugin matters only to those who need it
                self._broken.append(name)

    def match(self, module: torch.nn.Module) -> type | None:
        """The counterpart that `module` is an instance of, unless it overrides its behaviour."""
        own = set(vars(module))
        for cls in type(module).__mro__:
            if cls in self._layers:
                changed = any(callable(getattr(cls, name, None)) for name in own - _HARMLESS)
                return None if changed else cls
            own |= set(vars(cls))
        return None

    def layer_class(self, module: torch.nn.Module) -> type[Layer]:
        counterpart = self.match(module)
        if counterpart is None:
            broken = f" ({', '.join(self._broken)} failed to load)" if self._broken else ""
            raise CapabilityError(
                f"no installed layer has it as its counterpart{broken}; replace it, or write a "
                "layer that declares it as `torch_counterpart`"
            )
        claims = self._layers[counterpart]
        namesakes = [layer for layer in claims if layer.__name__ == counterpart.__name__]
        chosen, *rivals = namesakes or claims
        if rivals:
            names = " and ".join(layer.__name__ for layer in (chosen, *rivals))
            raise CapabilityError(f"it is the counterpart of {names}; keep only one installed")
        return chosen

    def layer_for(self, module: torch.nn.Module, shape: Shape) -> Layer:
        """A layer with the arguments and tensors of `module`."""
        layer = self.layer_class(module).from_torch(module, shape)
        copy_tensors(module, layer)
        return layer


def copy_tensors(module: torch.nn.Module, layer: Layer) -> None:
    parameters = layer.parameters()
    for name, _ in module.named_parameters():
        if name not in parameters:
            raise CapabilityError(f"{type(layer).__name__} has no place for its parameter {name!r}")
    for name, parameter in parameters.items():
        tensor = getattr(module, name, None)
        if not isinstance(tensor, torch.Tensor):
            raise CapabilityError(f"it lacks the {name} that {type(layer).__name__} has")
        if tensor.dtype != torch.float32:
            raise CapabilityError(f"its {name} is {tensor.dtype}; call float() on the module")
        if tensor.is_meta:
            raise CapabilityError(f"its {name} is on the meta device; load its values first")
        parameter.value = encode_value(parameter, tensor.detach().cpu().numpy(), f"its {name}")
        if not parameter.statistic:
            parameter.trainable = tensor.requires_grad
