"""The base of layers that slide a window along one or two axes."""

from functools import partial
from typing import Any, ClassVar, Self

from packgrad.core.checks import Shape
from packgrad.core.errors import CapabilityError
from packgrad.core.kernels.geometry import Axis, slide
from packgrad.layers._common import Sizes, padding_per_axis, per_axis
from packgrad.registry import Layer
from packgrad.registry.counterparts import counterpart_class
from packgrad.registry.layer import torch_arguments


class Windowed(Layer):
    """`padding` is an amount for each side, "valid" for none, or "same".

    "same" gives `ceil(size / stride)` outputs, and puts the smaller half of the zeros first.
    """

    dims: ClassVar[int]
    #: What the padding counts as.
    padding_value: ClassVar[float] = 0.0

    def __init__(
        self, kernel_size: Sizes, stride: Sizes, padding: Sizes | str, dilation: Sizes
    ) -> None:
        super().__init__()
        self.kernel_size = per_axis("kernel_size", kernel_size, self.dims)
        self.stride = per_axis("stride", stride, self.dims)
        self.padding = padding_per_axis(padding, self.dims)
        self.dilation = per_axis("dilation", dilation, self.dims)

    def axes(self, shape: Shape) -> list[Axis]:
        """The windows over a sample of this shape, channels first."""
        paddings = [self.padding] * self.dims if isinstance(self.padding, str) else self.padding
        return list(map(slide, shape[1:], self.kernel_size, self.stride, self.dilation, paddings))

    def to_torch(self, shape: Shape) -> Any:
        """PyTorch has "same" only on convolutions of stride 1, so it becomes explicit amounts."""
        module = counterpart_class(self.torch_counterpart)
        if not isinstance(self.padding, str) and self.pads_like_torch():
            return module(**self.arguments)
        sides = [(axis.pad, self._pad_after(axis)) for axis in self.axes(shape)]
        if all(before == after for before, after in sides) and self.pads_like_torch():
            return module(**self.arguments | {"padding": tuple(before for before, _ in sides)})
        unpadded = module(**self.arguments | {"padding": 0})
        amounts = tuple(amount for side in reversed(sides) for amount in side)
        unpadded.register_forward_pre_hook(partial(pad_input, amounts, self.padding_value))
        return unpadded

    @classmethod
    def from_torch(cls, module: Any, shape: Shape) -> Self:
        """Turns the hook that `to_torch` may have added back into padding."""
        arguments = torch_arguments(cls, module)
        hooks = [hook for hook in module._forward_pre_hooks.values() if is_padding_hook(hook)]
        if not hooks:
            return cls(**arguments)
        amounts = hooks[0].args[0]
        before, after = amounts[-2::-2], amounts[::-2]
        arguments["padding"] = before if before == after else "same"
        layer = cls(**arguments)
        layer.output_shape(shape)
        sides = [(axis.pad, layer._pad_after(axis)) for axis in layer.axes(shape)]
        if sides != list(zip(before, after, strict=True)):
            raise CapabilityError("its padding was made for another input_shape")
        return layer

    def _pad_after(self, axis: Axis) -> int:
        if self.padding != "same":
            return axis.pad
        return max(0, (axis.out - 1) * axis.stride + axis.span - axis.size - axis.pad)

    def pads_like_torch(self) -> bool:
        """Whether the counterpart takes any equal padding that this layer can have."""
        return True


def is_padding_hook(hook: object) -> bool:
    return isinstance(hook, partial) and hook.func is pad_input


def pad_input(amounts: Shape, value: float, module: Any, inputs: tuple[Any]) -> Any:
    import torch

    return torch.nn.functional.pad(inputs[0], amounts, value=value)
