"""Skip connections."""

from collections.abc import Iterable

from packgrad.core.checks import Shape
from packgrad.core.errors import ArgumentError, ShapeError
from packgrad.core.kernels.elementwise import Add
from packgrad.layers._common import ALL_ARITHMETICS
from packgrad.registry import Layer, Tape, Wire
from packgrad.registry.layer import shapes_through

Chain = Layer | Iterable[Layer]


def _layers(name: str, chain: Chain) -> tuple[Layer, ...]:
    if getattr(chain, "standardization", None) is not None:
        raise ArgumentError(f"{name} is a standardized model, but only its layers would be used")
    layers = tuple(chain) if isinstance(chain, Iterable) else (chain,)
    if not all(isinstance(layer, Layer) for layer in layers):
        raise ArgumentError(f"{name} must be a layer or a list of layers, but got {chain!r}")
    return layers


class Residual(Layer):
    """y = body(x) + shortcut(x). Each is a layer or a list of them; no shortcut means x itself."""

    capabilities = ALL_ARITHMETICS
    keeps_scale = True
    torch_counterpart = "packgrad.pytorch.modules.Residual"

    def __init__(self, body: Chain, shortcut: Chain | None = None) -> None:
        super().__init__()
        self.body = _layers("body", body)
        self.shortcut = () if shortcut is None else _layers("shortcut", shortcut)
        # An iterator or a model would not serve a second time, nor could it be saved.
        given = {"shortcut": list(self.shortcut)} if self.shortcut else {}
        self._call = self._call._replace(args=(list(self.body),), kwargs=given)

    def branches(self) -> dict[str, tuple[Layer, ...]]:
        return {"body": self.body, "shortcut": self.shortcut}

    def output_shape(self, shape: Shape) -> Shape:
        body, shortcut = (
            shapes_through(layers, shape, f"{name}.")[-1]
            for name, layers in self.branches().items()
        )
        if body != shortcut:
            raise ShapeError(
                f"its body gives {body} and its shortcut {shortcut}, which cannot be added; give "
                "it a shortcut that makes them equal"
            )
        return body

    def forward(self, tape: Tape, x: Wire, y: Wire) -> None:
        tape.write(Add(), [tape.branch(name, x) for name in self.branches()], y)

    def backward(self, tape: Tape, x: Wire, y: Wire, dy: Wire, dx: Wire | None) -> None:
        shortcut, body = (tape.branch_backward(name, dy) for name in ("shortcut", "body"))
        if dx is not None:
            assert body is not None and shortcut is not None
            tape.write(Add(), [body, shortcut], dx)
