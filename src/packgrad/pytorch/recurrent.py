"""What a GRU or an LSTM returns, in terms of the sequence that its layer gives."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from torch import nn

from packgrad import layers as L
from packgrad.core.errors import CapabilityError
from packgrad.pytorch import arithmetic, views
from packgrad.pytorch.matching import copy_tensors
from packgrad.pytorch.tensors import Tensor, leaves


class Zeros:
    """Zeros for each sample, which can only be an initial state."""


@dataclass
class States:
    """The final states of all layers. Those of the last layer are the ends of its sequence."""

    sequence: Tensor
    module: Any
    cell: bool = False

    def __getitem__(self, index: Any) -> Tensor:
        first, *rest = index if isinstance(index, tuple) else (index,)
        if not isinstance(first, int):
            return views.getitem(self.whole(), index)
        directions, size = 1 + self.module.bidirectional, self.module.hidden_size
        layer, reverse = divmod(range(self.module.num_layers * directions)[first], directions)
        if self.cell or layer + 1 < self.module.num_layers:
            raise CapabilityError(
                "of the final states, only the hidden state of the last layer can be used"
            )
        step = views.select(self.sequence.copy(), 1, 0 if reverse else -1)
        return views.getitem(views.narrow(step, 1, reverse * size, size), tuple(rest))

    def whole(self) -> Tensor:
        return arithmetic.stack([self[i] for i in range(1 + self.module.bidirectional)])


def run(module: Any, input: Tensor, hx: Any = None) -> tuple[Tensor, Any]:
    if not all(state is None or isinstance(state, Zeros) for state in leaves(hx)):
        raise CapabilityError("its initial state must be left out, or be zeros for each sample")
    if module.proj_size:
        raise CapabilityError(f"no layer has anything like proj_size={module.proj_size}")
    batch = 0 if module.batch_first else 1
    if input.batch != batch or len(input.sizes) != 3:
        raise CapabilityError(
            f"with batch_first={module.batch_first} it takes the samples along axis {batch} of "
            f"three, but got shape {input.sizes}; the module's own input has them along axis 0"
        )
    has_cell = isinstance(module, nn.LSTM)
    layer = (L.LSTM if has_cell else L.GRU)(
        module.input_size,
        module.hidden_size,
        num_layers=module.num_layers,
        bias=module.bias,
        dropout=module.dropout if module.training and module.num_layers > 1 else 0.0,
        bidirectional=module.bidirectional,
    )
    copy_tensors(module, layer)
    output = input.through(layer)
    hidden, cell = (States(output.copy(batch=0), module, cell) for cell in (False, True))
    return output, (hidden, cell) if has_cell else hidden
