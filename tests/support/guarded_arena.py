"""Exported C in which an op can touch only its own part of the arena, and finds no stale bytes."""

from packgrad.export import c_text
from packgrad.export.tapes import Tables
from packgrad.graph.slots import wires_among
from support.firmware import run_on_host

GUARD = """
void __asan_poison_memory_region(void const volatile *, size_t);
void __asan_unpoison_memory_region(void const volatile *, size_t);

/* For each op: the wires that are alive, and then what it may touch. Each list ends with -1. */
static const int32_t spans[] = %s;
static const int32_t first_spans[] = %s;

static int pg_run_op_unguarded(const pg_op *op, const pg_clock *clock);

static int pg_run_op(const pg_op *op, const pg_clock *clock) {
    const int32_t *span = spans + first_spans[op - pg_ops];
    size_t dead = 0;
    for (; *span >= 0; dead = (size_t)(span[0] + span[1]), span += 2)
        memset(pg_arena.bytes + dead, 0xFF, (size_t)span[0] - dead);
    memset(pg_arena.bytes + dead, 0xFF, sizeof pg_arena - dead);
    __asan_poison_memory_region(&pg_arena, sizeof pg_arena);
    for (span++; *span >= 0; span += 2)
        __asan_unpoison_memory_region(pg_arena.bytes + span[0], (size_t)span[1]);
    const int status = pg_run_op_unguarded(op, clock);
    __asan_unpoison_memory_region(&pg_arena, sizeof pg_arena);
    return status;
}

static int pg_run_op_unguarded("""


def guarded_runner(monkeypatch):
    """A runner for `Job.in_c`."""
    lower, lists = Tables._op, []

    def spans(buffers):
        return [n for span in sorted({(b.offset, b.nbytes) for b in buffers}) for n in span] + [-1]

    def noting(tables, plan, task):
        time = next(time for time, other in enumerate(plan.tasks) if other is task)
        alive = [b for b in plan.wires.values() if b.first <= time <= b.last]
        wires = wires_among([*task.op.operands, task.op.target])
        own = [plan.wires[wire] for wire in wires if wire in plan.wires]
        lists.append(spans(alive) + spans([*own, *task.scratch.values()]))
        return lower(tables, plan, task)

    def run(folder, *sources):
        firsts = [sum(map(len, lists[:index])) for index in range(len(lists))]
        numbers = [[n for numbers in lists for n in numbers], firsts]
        guard = GUARD % tuple(c_text.initializer(map(str, row)) for row in numbers)
        routes = folder / "packgrad_runtime/routes.h"
        before, after = routes.read_text().split("static int pg_run_op(")
        routes.write_text(before + guard + after)
        lists.clear()
        return run_on_host(folder, *sources)

    monkeypatch.setattr(Tables, "_op", noting)
    return run
