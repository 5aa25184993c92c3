"""Runs the layers' `forward` and `backward` once, and stops backward where nothing trains."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from packgrad import registry
from packgrad.core import Kernel
from packgrad.core.checks import checked_shape
from packgrad.core.errors import CapabilityError, PackgradError, PluginError, ShapeError
from packgrad.core.op import Op, conversion, is_copy
from packgrad.graph.slots import Slot, Stored, Wire
from packgrad.registry import Layer, Parameter
from packgrad.registry.layer import describe, named_parameters, shapes_through

Operands = Sequence[registry.Wire | Parameter]

#: What layers are told when one sample is inspected. It then counts as a short micro-batch, which
#: every layer must take, whereas a layer may refuse to train at a micro-batch of one.
INSPECTION_SAMPLES = 2


def stream_of(name: str) -> int:
    """Which noise a tensor gets. It depends on the name alone, so not on what else is frozen."""
    return zlib.crc32(name.encode())


@dataclass(eq=False)
class Recording:
    """The ops of all layers, in order, and the slots that they use."""

    training: bool
    samples: int = 1
    #: Lists of ops, so that backward can still add what forward must save.
    sections: list[list[Op]] = field(default_factory=list)
    #: Writes to statistics. They come last, so that a sample that fails leaves no mark.
    late_ops: list[Op] = field(default_factory=list)
    stored: dict[str, Stored] = field(default_factory=dict)
    #: What `trace` reports, in execution order.
    probes: dict[str, Slot] = field(default_factory=dict)

    def section(self) -> list[Op]:
        self.sections.append([])
        return self.sections[-1]

    def add(self, op: Op) -> None:
        self.section().append(op)

    def ops(self) -> list[Op]:
        return [op for section in self.sections for op in section]

    def forward(self, layers: Sequence[Layer], x: Wire, prefix: str = "") -> list[Node]:
        """Records a chain of layers. Its output is that of the last node, or `x` without any."""
        nodes = []
        shapes = shapes_through(layers, x.shape, prefix)
        for index, layer in enumerate(layers):
            path = f"{prefix}{index}"
            trains = any(parameter.trainable for parameter in named_parameters([layer]).values())
            y = Wire(f"{path}.fwd", shapes[index + 1], layer.precision.wires, path)
            y.needs_grad = self.training and (x.needs_grad or trains)
            nodes.append(Node(self, path, layer, x, y))
            nodes[-1].record_forward()
            x = y
        return nodes

    def backward(self, nodes: Sequence[Node], dy: Wire) -> Wire | None:
        """Records a chain's backward pass as far as gradients are needed; returns its input's."""
        gradient: Wire | None = dy
        for node in reversed(nodes):
            if gradient is None or not node.y.needs_grad:
                return None
            gradient = node.record_backward(gradient)
        return gradient


class Node:
    """One layer in its place. It is the `Tape` that the layer sees."""

    def __init__(self, recording: Recording, path: str, layer: Layer, x: Wire, y: Wire) -> None:
        self.recording, self.path, self.layer, self.x, self.y = recording, path, layer, x, y
        self.owner = describe(path, layer)
        self._names = {id(parameter): name for name, parameter in layer.parameters().items()}
        self._wires: dict[str, Wire] = {}
        self._branches: dict[str, tuple[Wire, list[Node]]] = {}
        self._writable: set[Wire] = {y}
        self._in_backward = False
        self._accumulations: dict[str, int] = {}
        self._before: list[Op] = []
        self._after: list[Op] = []
        # The wires of the forward pass that backward may read, and in what it reads them.
        self._saved: dict[Wire, Wire | None] = {}

    def record_forward(self) -> None:
        self._check_capabilities()
        for name, parameter in self.layer.parameters().items():
            key = f"{self.path}.{name}"
            self.recording.stored[key] = Stored(key, parameter.shape, parameter._format, self.path)
        self._before = self.recording.section()
        self._call("forward", self.x, self.y)
        self._after = self.recording.section()
        self._expect_written(self.y, "forward", "y")
        self.recording.probes[self.y.name] = self.y

    def record_backward(self, dy: Wire) -> Wire | None:
        probes, precision = self.recording.probes, self.layer.precision
        probes[f"{self.path}.agrad"] = dy
        self._in_backward = True
        kept = (self.x, self.y, *self._wires.values())
        self._saved = {w: None for w in kept if w.written and w.per_sample and not w.opaque}
        for name, parameter in self.layer.parameters().items():
            if parameter.trainable:
                key, format = f"{self.path}.{name}.grad", precision.of_parameter(name).grads
                gradient = Stored(key, parameter.shape, format, self.path, role="grads")
                self.recording.stored[key] = probes[key] = gradient
        dx = None
        if self.x.needs_grad:
            dx = Wire(f"{self.path}.dx", self.x.shape, precision.grad_wires, self.path)
            self._writable.add(dx)
        self._call("backward", self.x, self.y, dy, dx)
        if dx is not None:
            self._expect_written(dx, "backward", "dx")
        return dx

    # ---- The Tape interface ----

    @property
    def training(self) -> bool:
        return self.recording.training

    @property
    def samples(self) -> int:
        return self.recording.samples

    def write(
        self,
        kernel: Kernel,
        operands: Operands,
        target: registry.Wire | Parameter,
        *,
        arithmetic: str | None = None,
    ) -> None:
        precision = self.layer.precision
        arithmetic = arithmetic or (
            precision.dx_arithmetic if self._in_backward else precision.arithmetic
        )
        slots = self._operands(operands)
        if isinstance(target, Parameter) and target.statistic:
            op = self._op(kernel, slots, self._slot(target), arithmetic)
            self.recording.late_ops.append(op)
            return
        op = self._op(kernel, slots, self._claim(target), arithmetic)
        format = op.target.format
        if op.integer and kernel.direct and slots[0].format == format:
            symmetric = format.quantized and not (format.group or format.has_zero_point)
            op = replace(op, keeps_codes=symmetric)
        self.recording.add(op)

    def accumulate(
        self,
        kernel: Kernel,
        operands: Operands,
        parameter: Parameter,
        *,
        arithmetic: str | None = None,
    ) -> None:
        if not self._in_backward or id(parameter) not in self._names:
            raise PluginError("accumulate belongs in backward, on the layer's own parameters")
        if not parameter.trainable:
            return
        name = self._names[id(parameter)]
        fields = self.layer.precision.of_parameter(name)
        gradient = self.recording.stored[f"{self.path}.{name}.grad"]
        earlier = self._accumulations[name] = self._accumulations.get(name, -1) + 1
        op = Op(
            kernel,
            self._operands(operands),
            gradient,
            arithmetic or fields.grad_arithmetic,
            fields.grad_mode,
            self.layer.precision.grad_rounding,
            self._rounding,
        )
        self.recording.add(self._signed(op, gradient.name + "+" * earlier))

    def convert(self, source: registry.Wire, target: registry.Wire) -> None:
        self._pass_on(source, target, is_view=False)

    def view(self, source: registry.Wire, target: registry.Wire) -> None:
        self._pass_on(source, target, is_view=True)

    def wire(
        self, name: str, shape: int | Sequence[int], *, shared: bool = False, opaque: bool = False
    ) -> Wire:
        shape = checked_shape(f"the shape of wire {name!r}", shape)
        fresh = Wire(
            f"{self.path}: {name}", shape, layer=self.path, per_sample=not shared, opaque=opaque
        )
        wire = self._wires.setdefault(name, fresh)
        if (wire.shape, wire.per_sample, wire.opaque) != (shape, not shared, opaque):
            raise PluginError(f"wire {name!r} was asked for twice, with different arguments")
        self._writable.add(wire)
        return wire

    def branch(self, name: str, x: registry.Wire) -> Wire:
        source = self._slot(x)
        if not isinstance(source, Wire) or name in self._branches or self._in_backward:
            raise PluginError(f"branch {name!r} must run once, in forward, on a wire")
        nodes = self.recording.forward(self.layer.branches()[name], source, f"{self.path}.{name}.")
        self._branches[name] = source, nodes
        return nodes[-1].y if nodes else source

    def branch_backward(self, name: str, dy: registry.Wire) -> Wire | None:
        source, nodes = self._branches[name]
        gradient = self._slot(dy)
        assert isinstance(gradient, Wire)
        dx = self.recording.backward(nodes, gradient)
        return dx if source.needs_grad else None

    # ---- Its workings ----

    @property
    def _rounding(self) -> str:
        return self.layer.precision.rounding if self.training else "half_away"

    def _check_capabilities(self) -> None:
        declared, precision = self.layer.capabilities, self.layer.precision
        uses = [("arithmetic", precision.arithmetic, precision.arithmetic)]
        if self.x.needs_grad:
            uses.append(("arithmetic", precision.dx_arithmetic, precision.dx_arithmetic))
        for name, parameter in self.layer.parameters().items():
            if self.training and parameter.trainable:
                fields = precision.of_parameter(name)
                uses.append(("arithmetic", fields.grad_arithmetic, fields.grad_arithmetic))
                uses.append(("grad_storage", fields.grads.kind, str(fields.grads)))
        for capability, kind, asked in uses:
            if kind not in getattr(declared, capability):
                raise CapabilityError(
                    f"{self.owner} declares {capability} "
                    f"{', '.join(sorted(getattr(declared, capability)))}, but was set to {asked}; "
                    "set its precision to what it declares"
                )

    def _call(self, method: str, *wires: Wire | None) -> None:
        try:
            getattr(self.layer, method)(self, *wires)
        except PackgradError as error:
            if str(error).startswith("layer "):
                raise
            named = type(error)(f"{self.owner}: {error}")
            raise named.with_traceback(error.__traceback__) from error.__cause__
        except Exception as error:
            raise PluginError(
                f"{self.owner}: {method} raised {type(error).__name__}: {error}"
            ) from error

    def _expect_written(self, wire: Wire, method: str, name: str) -> None:
        if not wire.written:
            raise PluginError(f"{self.owner}: {method} recorded no op that writes {name}")

    def _slot(self, operand: object) -> Slot:
        if id(operand) in self._names:
            return self.recording.stored[f"{self.path}.{self._names[id(operand)]}"]
        if not isinstance(operand, Wire):
            raise PluginError(
                f"an operand must be a wire or the layer's own Parameter, but got {operand!r}"
            )
        if not operand.written:
            raise PluginError(f"wire {operand.name} is read before anything writes it")
        return self._as_saved(operand) if operand in self._saved else operand

    def _operands(self, operands: Operands) -> tuple[Slot, ...]:
        return tuple(self._slot(operand) for operand in operands)

    def _as_saved(self, wire: Wire) -> Wire:
        """What backward reads in place of a wire of the forward pass."""
        format = self.layer.precision.saved
        if format is None or format == wire.format:
            return wire
        if (saved := self._saved[wire]) is None:
            name = "input" if wire is self.x else wire.name
            saved = Wire(f"{self.path}: saved {name}", wire.shape, format, self.path, written=True)
            op = self._signed(conversion(wire, saved, self._rounding), saved.name)
            (self._before if wire is self.x else self._after).append(op)
            self._saved[wire] = saved
        return saved

    def _claim(self, target: object) -> Wire:
        """`target`, which from now on counts as written."""
        if target is None:
            raise PluginError("it writes dx where backward stops; test `if dx is not None` first")
        if not isinstance(target, Wire) or target not in self._writable or target.written:
            raise PluginError("it may write only y, dx and its own wires, and each only once")
        target.written = True
        return target

    def _op(self, kernel: Kernel, operands: tuple[Slot, ...], target: Slot, arithmetic: str) -> Op:
        op = Op(kernel, operands, target, arithmetic, "write", self._rounding, self._rounding)
        return self._signed(op, target.name)

    def _signed(self, op: Op, noise_name: str) -> Op:
        """`op` with its owner and noise, once its kernel has accepted the sizes."""
        if op.kernel is None:
            raise PluginError("expected a kernel, but got None")
        op.kernel.blocks_for([operand.size for operand in op.operands], op.target.size)
        return replace(
            op, owner=self.owner, stream=stream_of(noise_name), layer_stream=stream_of(self.path)
        )

    def _pass_on(self, source: registry.Wire, target: registry.Wire, is_view: bool) -> None:
        origin, wire = self._slot(source), self._claim(target)
        if origin.size != wire.size or origin.per_sample != wire.per_sample:
            raise ShapeError(f"it cannot pass shape {origin.shape} on as {wire.shape}")
        same = origin.format == wire.format if is_view else is_copy(origin.format, wire.format)
        if same and isinstance(origin, Wire):
            wire.base = origin.owner
        else:
            self.recording.add(self._signed(conversion(origin, wire, self._rounding), wire.name))
