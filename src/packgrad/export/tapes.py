"""Plans as the constant tables of runtime/tape.h. This walks ops, and knows no layers."""

from __future__ import annotations

from collections.abc import Mapping

from packgrad.core import Tensor
from packgrad.core.op import Op
from packgrad.export import c_text
from packgrad.export.kernels import Kernels
from packgrad.export.layout import Counts, Layout
from packgrad.graph.plan import Plan
from packgrad.graph.slots import Slot, Wire

NONE = "PG_NONE"


def _flags(op: Op) -> str:
    flags = {
        "INTEGER": op.integer,
        "WANTS_CODES": op.integer and op.kernel is not None and op.kernel.integer,
        "ACCUMULATES": op.mode != "write",
        "KEEPS_SCALE": op.mode == "fixed",
        "NEVER_ZERO": op.never_zero,
        "OPAQUE": op.target.opaque,
        "TAKES_CODES": op.takes_codes,
        "KEEPS_CODES": op.keeps_codes,
        "STOCHASTIC": op.rounding == "stochastic" and op.target.format.quantized,
        "SKIPS_ZEROS": op.skips_zeros,
        "STAGES_STOCHASTICALLY": op.staging_rounding == "stochastic",
    }
    return " | ".join(f"PG_{name}" for name, is_set in flags.items() if is_set) or "0"


class Tables:
    """The tapes of a training plan and of an inference plan, which share one arena."""

    def __init__(self, training: Plan, inference: Plan, layout: Layout) -> None:
        self.layout = layout
        self.arena_bytes = max(training.arena_bytes, inference.arena_bytes)
        self.kernels = Kernels()
        self._slots: dict[str, int] = {}
        self._sources: list[str] = []
        self._ops: list[str] = []
        self._tapes = {
            "training": self._tape(training, range(training.update_start), "loss"),
            "update": self._tape(training, range(training.update_start, len(training.ops)), "loss"),
            "inference": self._tape(inference, range(len(inference.ops)), "y"),
        }
        self._probes = self._probe_rows(training)

    def _tape(self, plan: Plan, times: range, result: str) -> str:
        first = len(self._ops)
        self._ops += [self._op(plan, time) for time in times]
        inputs, outputs = plan.graph.inputs, plan.graph.outputs
        ends = (inputs["x"], inputs.get("target", inputs["x"]), outputs[result])
        return c_text.row(first, len(self._ops), *(self._slot(plan, end) for end in ends))[:-1]

    def _slot(self, plan: Plan, slot: object) -> int:
        assert isinstance(slot, Slot)
        format = slot.format
        if isinstance(slot, Wire):
            region, data = "PG_ARENA", plan.buffer_of(slot).offset
            starts = [data, data + slot.scale_offset, data + slot.zero_point_offset]
        else:
            in_state = (slot.name, 0) in self.layout.state.spans
            region = "PG_STATE" if in_state else "PG_FLASH"
            spans = (self.layout.state if in_state else self.layout.flash).spans
            starts = [spans.get((slot.name, part), slice(0, 0)).start for part in range(3)]
        row = c_text.row(
            starts[0],
            starts[1] if format.quantized else NONE,
            starts[2] if format.has_zero_point else NONE,
            *(slot.size, format.group or slot.size, region),
            *(format.bits, format.stored_bits, int(format.group is not None)),
        )
        return self._slots.setdefault(f"{row} {c_text.comment(slot.name)}", len(self._slots))

    def _op(self, plan: Plan, time: int) -> str:
        op, schedule, scratch = plan.ops[time], plan.schedules[time], plan.scratch[time]
        blocks = schedule.blocks

        def offset(key: int | str) -> int | str:
            return scratch[key].offset if key in scratch else NONE

        kernel, first = self.kernels.index(op), len(self._sources)
        for index, operand in enumerate(op.operands):
            row = operand.size // blocks.rows if index in blocks.cut else 0
            self._sources.append(c_text.row(self._slot(plan, operand), row, offset(index)))
        fields = c_text.row(
            *(kernel, f"PG_{schedule.route.name}", _flags(op), op.staged_bits, len(op.operands)),
            NONE if op.summed_operand is None else op.summed_operand,
            *(
                first,
                self._slot(plan, op.target),
                blocks.rows,
                schedule.block,
                schedule.unit,
            ),
            0 if blocks.whole_result else op.target.size // blocks.rows,
            *(offset("raw"), offset("part"), offset("work")),
            *(f"{op.stream}u", f"{op.layer_stream}u", c_text.single(op.limit or 0)),
        )
        what = f"{op.owner}: {op.kernel.name}" if op.kernel else op.owner
        return f"{c_text.comment(what)}\n    {fields}"

    def _probe_rows(self, plan: Plan) -> list[str]:
        last_writes = {op.target: time for time, op in enumerate(plan.ops[: plan.update_start])}
        rows = []
        for name, slot in plan.graph.probes.items():
            if isinstance(slot, Wire) and slot.owner not in plan.wires:
                continue
            owner = slot.owner if isinstance(slot, Wire) else slot
            shape = (1,) * slot.per_sample + slot.shape
            texts = c_text.string(name), c_text.string(str(shape))
            rows.append(c_text.row(last_writes.get(owner, NONE), self._slot(plan, slot), *texts))
        return [*rows, c_text.row(0, 0, "NULL", "NULL")]

    def source(
        self,
        tensors: Mapping[str, Tensor],
        counts: Counts,
        constants: Mapping[str, int],
        prefix: str,
    ) -> str:
        """All that is generated: the tables, and the memory with its first contents."""
        state, flash = self.layout.state.join(tensors), self.layout.flash.join(tensors)
        macros = {**constants, "PG_STATE_BYTES": len(state)}
        header = c_text.initializer(map(str, self.layout.header))
        return "\n".join(
            [
                "/* Generated from a plan. tape.h explains the tables. */",
                self.kernels.source(),
                *(f"#define {name} UINT64_C({value})" for name, value in macros.items()),
                "",
                c_text.table("pg_slot pg_slots", self._slots),
                c_text.table("pg_source pg_sources", self._sources),
                c_text.table("pg_op pg_ops", self._ops),
                *(f"static const pg_tape pg_{name} = {row};" for name, row in self._tapes.items()),
                f"\n#ifdef {prefix.upper()}_PROBES",
                c_text.table("pg_probe pg_probes", self._probes) + "#endif\n",
                f"static const uint8_t pg_blob_header[] = {header};",
                f"static pg_counts pg_counters = {{{', '.join(f'{n}u' for n in counts)}}};",
                f"static PG_MEMORY({self.arena_bytes}) pg_arena;",
                _memory("static", "pg_state", state),
                _memory("static const", "pg_flash", flash),
                "",
            ]
        )


def _memory(storage: str, name: str, content: bytes) -> str:
    values = c_text.initializer(map(str, content))
    return f"{storage} PG_MEMORY({max(len(content), 4)}) {name} = {{{values}}};"
