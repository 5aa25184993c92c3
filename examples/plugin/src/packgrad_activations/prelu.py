"""A layer with a parameter, whose kernels are NumPy functions."""

import numpy as np

from packgrad import ShapeError
from packgrad.core import numpy_kernel
from packgrad.registry import Capabilities, Layer, Parameter


@numpy_kernel
def leak(values, x, slopes, *, out):
    """`values` where x is positive, and `values` times the channel's slope elsewhere."""
    slopes = slopes.reshape(-1, *[1] * (x.ndim - 2))
    out[...] = np.where(x > 0, values, values * slopes)


@numpy_kernel
def slope_gradient(dy, x, *, out):
    products = dy * np.minimum(x, 0)
    np.sum(products.reshape(len(x), out.size, -1), axis=(0, 2), out=out)


class PReLU(Layer):
    """max(x, 0) + weight * min(x, 0), with one learned slope or one for each channel."""

    capabilities = Capabilities(grad_storage={"float32", "sym", "asym"})
    torch_counterpart = "torch.nn.PReLU"

    def __init__(self, num_parameters=1, init=0.25):
        super().__init__()
        self.weight = Parameter(num_parameters, lambda rng, shape: np.full(shape, init))

    def output_shape(self, shape):
        if self.weight.shape not in ((1,), shape[:1]):
            raise ShapeError(f"it takes {self.weight.shape[0]} channels on the first axis")
        return shape

    def forward(self, tape, x, y):
        tape.write(leak, [x, x, self.weight], y)

    def backward(self, tape, x, y, dy, dx):
        tape.accumulate(slope_gradient, [dy, x], self.weight)
        if dx is not None:
            tape.write(leak, [dy, x, self.weight], dx)
