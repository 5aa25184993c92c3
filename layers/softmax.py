"""Probabilities from logits."""

from packgrad.core.checks import MAX_AXES, Shape, whole_number
from packgrad.core.errors import ShapeError
from packgrad.core.kernels import softmax
from packgrad.layers._common import ALL_ARITHMETICS
from packgrad.registry import Layer, Tape, Wire


class Softmax(Layer):
    """Softmax along the last axis. In either arithmetic it computes in float, on decoded values."""

    capabilities = ALL_ARITHMETICS
    torch_counterpart = "torch.nn.Softmax"
    gives_probabilities = True

    def __init__(self, dim: int | None = -1) -> None:
        super().__init__()
        self.dim = -1 if dim is None else whole_number("dim", dim, -MAX_AXES, MAX_AXES)

    def output_shape(self, shape: Shape) -> Shape:
        if not shape or self.dim not in (-1, len(shape)):
            raise ShapeError(f"it works along the last axis only, but has dim={self.dim}")
        return shape

    def forward(self, tape: Tape, x: Wire, y: Wire) -> None:
        kernel = softmax.Softmax(x.size // x.shape[-1], x.shape[-1])
        tape.write(kernel, [x], y, arithmetic="float32")

    def backward(self, tape: Tape, x: Wire, y: Wire, dy: Wire, dx: Wire | None) -> None:
        if dx is not None:
            kernel = softmax.SoftmaxGrad(x.size // x.shape[-1], x.shape[-1])
            tape.write(kernel, [dy, y], dx, arithmetic="float32")
