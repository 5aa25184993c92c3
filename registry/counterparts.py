"""What `Layer.to_torch` and `Layer.from_torch` call, chosen by the layer's class.

`packgrad.pytorch` registers the conversions, so that layers need know nothing of PyTorch.
"""

from functools import singledispatch
from typing import Any

from packgrad.core.checks import Shape


@singledispatch
def to_torch(layer: Any, shape: Shape) -> Any:
    raise NotImplementedError


@singledispatch
def from_torch(kind: Any, module: Any, shape: Shape) -> Any:
    raise NotImplementedError
