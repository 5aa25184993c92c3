"""Probabilities from logits."""

from typing import Any, Self

from packgrad.core.checks import MAX_AXES, Shape, whole_number
from packgrad.core.errors import ShapeError
from packgrad.core.kernels import softmax
from packgrad.layers._common import BOTH_ARITHMETICS
from packgrad.registry import Layer, Tape, Wire
from packgrad.registry.counterparts import counterpart_class


class Softmax(Layer):
    """Softmax along the last axis. In either arithmetic it computes in float, on decoded values."""

    capabilities = BOTH_ARITHMETICS
    torch_counterpart = "torch.nn.Softmax"
    gives_probabilities = True

    def __init__(self, dim: int | None = -1) -> None:
        super().__init__()
        self.dim = -1 if dim is None else whole_number("dim", dim, -MAX_AXES, MAX_AXES)

    def output_shape(self, shape: Shape) -> Shape:
        if not shape or self.dim not in (-1, len(shape)):
            raise ShapeError(f"it works along the last axis only, but has dim={self.dim}")
        return shape

    @classmethod
    def from_torch(cls, module: Any, shape: Shape) -> Self:
        implicit = 0 if len(shape) == 2 else 1  # what PyTorch makes of dim=None
        return cls(implicit if module.dim is None else module.dim)

    def to_torch(self, shape: Shape) -> Any:
        return counterpart_class(self.torch_counterpart)(dim=-1)

    def forward(self, tape: Tape, x: Wire, y: Wire) -> None:
        kernel = softmax.Softmax(x.size // x.shape[-1], x.shape[-1])
        tape.write(kernel, [x], y, arithmetic="float32")

    def backward(self, tape: Tape, x: Wire, y: Wire, dy: Wire, dx: Wire | None) -> None:
        if dx is not None:
            kernel = softmax.SoftmaxGrad(x.size // x.shape[-1], x.shape[-1])
            tape.write(kernel, [dy, y], dx, arithmetic="float32")
