"""A layer whose kernels are compiled."""

from packgrad.registry import Capabilities, Layer
from packgrad_activations._kernels import SoftsignForward, SoftsignGrad


class Softsign(Layer):
    """x / (1 + |x|). In integer arithmetic its kernels get decoded values."""

    capabilities = Capabilities(arithmetic={"float32", "sym_int32"})
    torch_counterpart = "torch.nn.Softsign"

    def forward(self, tape, x, y):
        tape.write(SoftsignForward(), [x], y)

    def backward(self, tape, x, y, dy, dx):
        if dx is not None:
            tape.write(SoftsignGrad(), [dy, x], dx)
