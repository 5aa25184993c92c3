"""A layer whose kernels are compiled, and have counterparts in C for firmware."""

from pathlib import Path

from packgrad.core import CFunction
from packgrad.registry import Capabilities, Layer
from packgrad_activations._kernels import SoftsignForward, SoftsignGrad

SOURCE = Path(__file__).with_name("softsign.c")

softsign, softsign_grad = SoftsignForward(), SoftsignGrad()
softsign.c_counterpart = CFunction("softsign_forward", SOURCE)
softsign_grad.c_counterpart = CFunction("softsign_grad", SOURCE)


class Softsign(Layer):
    """x / (1 + |x|). In integer arithmetic its kernels get decoded values."""

    capabilities = Capabilities(arithmetic={"float32", "sym_int32"})
    torch_counterpart = "torch.nn.Softsign"

    def forward(self, tape, x, y):
        tape.write(softsign, [x], y)

    def backward(self, tape, x, y, dy, dx):
        if dx is not None:
            tape.write(softsign_grad, [dy, x], dx)
