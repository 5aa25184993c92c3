"""The loop that feeds samples to a tape and takes the optimizer's steps, without the GIL."""

from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.float cimport FLT_MAX, FLT_MIN
from libc.math cimport fabs
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from packgrad.core.guard_rules cimport (
    pg_end_step, pg_forget_batch, pg_guard, pg_guard_rule, pg_judge_step, pg_note_loss,
    pg_ordinary_samples, pg_squares, pg_step, pg_step_factor, pg_total_of_squares
)
from packgrad.core.kernel cimport OK, Clock
from packgrad.core.program cimport Program, address
from packgrad.core.rules cimport pg_draw
from packgrad.core.simd cimport PG_FLUSH_SUBNORMALS, pg_float_mode, pg_set_float_mode, vec

from packgrad.core.tensor import location_of

# The loop returns to Python this often, so that Ctrl-C and progress bars get their turn.
cdef double TIME_SLICE = 0.05
cdef str DIVERGED = "; if training has diverged, lower the learning rate or standardize the input"


cdef extern from *:
    void prefetch "__builtin_prefetch" (const void* address, int write, int locality) nogil


cdef extern from "<time.h>" nogil:
    enum: TIME_UTC

    cdef struct timespec:
        int64_t tv_sec
        long tv_nsec

    int timespec_get(timespec* time, int base)


cdef inline double now() noexcept nogil:
    cdef timespec time
    timespec_get(&time, TIME_UTC)
    return time.tv_sec + 1e-9 * time.tv_nsec


def first_non_finite(rows):
    """The index of the first row of a contiguous float32 array that is not finite, or -1."""
    cdef Py_ssize_t count = len(rows), size = rows.size // max(count, 1), row = 0
    cdef const float* values = <const float*>address(rows, 4 * size * count)
    cdef float magnitude = 0
    with nogil:
        while row < count and magnitude <= FLT_MAX:
            vec.magnitudes(values + row * size, size, size, &magnitude)
            row += 1
    return -1 if magnitude <= FLT_MAX else row - 1


def first_outside(labels, int64_t classes):
    """The index of the first of contiguous int64 labels that is not a class, or -1."""
    cdef Py_ssize_t count = len(labels), index
    cdef const int64_t* values = <const int64_t*>address(labels, 8 * count)
    for index in range(count):
        if not 0 <= values[index] < classes:
            return index
    return -1


def draw(uint64_t seed, uint64_t counter, uint32_t noise, uint32_t count):
    """A whole number below `count`, from the rounding's hash. A device draws the same."""
    return pg_draw(seed, counter, noise, count)


cdef class Counters:
    """Where a trainer stands. The loop keeps them, so they are true whenever it returns."""

    cdef public uint64_t seed
    cdef public uint64_t samples   # in all whole steps so far
    cdef public uint64_t steps
    cdef public uint64_t pending   # samples whose gradients wait for a step
    cdef public Py_ssize_t due     # samples to go until the loop takes a step
    cdef public double loss        # summed over the samples since it was last set to 0
    cdef public double weight      # likewise, what they count in a mean
    cdef public pg_guard guard     # a dict of `GUARD_STATE` to Python

    def drop_batch(self):
        self.pending = 0
        pg_forget_batch(&self.guard)

    def set_trust_aside(self, bint aside):
        """While it is set aside, a step on one sample ends the guard's trust in the first rate."""
        self.guard.first_samples = fabs(self.guard.first_samples) * (-1 if aside else 1)


ctypedef struct Copy:
    char* original
    char* kept
    Py_ssize_t nbytes


cdef class Backup:
    """Float32 tensors as they were before the first sample of the unfinished batch."""

    cdef readonly tuple tensors
    cdef list buffers
    cdef Copy* copies
    cdef Py_ssize_t count
    cdef bint taken

    def __cinit__(self, tensors):
        self.tensors, self.buffers = tuple(tensors), []
        self.copies = <Copy*>PyMem_Calloc(len(self.tensors) + 1, sizeof(Copy))
        if self.copies == NULL:
            raise MemoryError
        for tensor in self.tensors:
            original, nbytes = location_of(tensor).data, 4 * tensor.size
            kept = bytearray(nbytes)
            self.buffers += [original, kept]
            self.copies[self.count] = Copy(address(original, nbytes), address(kept, nbytes), nbytes)
            self.count += 1

    def __dealloc__(self):
        PyMem_Free(self.copies)

    cdef void take(self) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.count):
            memcpy(self.copies[i].kept, self.copies[i].original, self.copies[i].nbytes)
        self.taken = True

    def put_back(self):
        """Undoes what the unfinished batch wrote, if there is one."""
        cdef Py_ssize_t i
        for i in range(self.count if self.taken else 0):
            memcpy(self.copies[i].original, self.copies[i].kept, self.copies[i].nbytes)
        self.taken = False

    def forget(self):
        self.taken = False


# Samples in the caller's arrays.
ctypedef struct Rows:
    const float* x
    const float* targets
    const int64_t* labels
    const int64_t* order
    float* outputs


cdef class Loop:
    """Runs `passes` on micro-batches, and `update` after each batch.

    `x`, `targets`, `outputs` and `losses` are the float32 arrays, with a row for each sample of a
    micro-batch, through which `passes` reads and writes. All but `x` may be None.

    `rule` is a `GuardRule`. `clipping` is None, or a program to run before `update` and the array
    in which it leaves the squares of the gradients. Each of `weighting` is None or an array that
    `passes` fills: what each sample counts in a mean, the batch's sum of those, and the squares
    of each sample's gradient at the output.
    """

    cdef Program passes, clipping, update
    cdef Backup backup
    cdef pg_guard_rule rule
    cdef pg_step step_now
    cdef const float* squares
    cdef const float* errors
    cdef Py_ssize_t first_guarded  # of `passes`; from there on, the guard bounds their updates
    cdef bint clipping_failed
    cdef Counters counters
    cdef tuple arrays
    cdef float* x
    cdef float* targets
    cdef const float* outputs
    cdef const float* losses
    cdef const float* weights
    cdef const float* batch_weight
    cdef Py_ssize_t micro_batch, x_size, target_size, output_size, mean_size

    def __cinit__(
        self, Program passes not None, Program update not None, Counters counters not None, x,
        targets, outputs, losses, Py_ssize_t mean_size, rule, clipping, Backup backup not None,
        weighting
    ):
        self.passes, self.update, self.counters = passes, update, counters
        self.arrays, self.backup = (x, targets, outputs, losses, clipping, weighting), backup
        self.rule = rule._asdict()
        while self.first_guarded < passes.count:
            if passes.ops[self.first_guarded].orders.guarded:
                break
            self.first_guarded += 1
        if clipping is not None:
            self.clipping, squares = clipping
            self.squares = <const float*>address(squares, 8)
        self.micro_batch, self.x_size = x.shape
        self.mean_size = mean_size
        self.x = <float*>address(x, x.nbytes)
        if targets is not None:
            self.target_size = targets.shape[1]
            self.targets = <float*>address(targets, 4 * self.micro_batch * self.target_size)
        if losses is not None:
            self.losses = <const float*>address(losses, 4 * self.micro_batch)
        weights, batch_weight, errors = weighting
        if weights is not None:
            self.weights = <const float*>address(weights, 4 * self.micro_batch)
        if batch_weight is not None:
            self.batch_weight = <const float*>address(batch_weight, 4)
        if errors is not None:
            self.errors = <const float*>address(errors, 8 * self.micro_batch)
        if outputs is not None:
            self.output_size = outputs.shape[1]
            self.outputs = <const float*>address(outputs, 4 * self.micro_batch * self.output_size)

    def feed(self, piece, Py_ssize_t start, Py_ssize_t batch_size=0, double lr=0, outputs=None):
        """Runs the samples of `piece` from `start` for a time slice; returns where to go on.

        `piece` is a checked `Piece`. `outputs`, if given, gets a row of output for each sample.
        """
        x, y, order, numbers = piece
        cdef Py_ssize_t count = len(x), stop = len(numbers), position = start
        cdef Rows rows = Rows(NULL, NULL, NULL, NULL, NULL)
        cdef int status
        cdef bint updating = False
        rows.x = <const float*>address(x, 4 * count * self.x_size)
        if self.targets != NULL and y.itemsize == 8:
            rows.labels = <const int64_t*>address(y, 8 * count)
        elif self.targets != NULL:
            rows.targets = <const float*>address(y, 4 * count * self.target_size)
        if order is not None:
            rows.order = <const int64_t*>address(order, 8 * stop)
        if outputs is not None and self.outputs != NULL:
            rows.outputs = <float*>address(outputs, 4 * stop * self.output_size)
        with nogil:
            status = self.run(&rows, &position, stop, batch_size, lr, &updating)
        if status == OK:
            return position
        if updating:
            raise self.step_failure(status)
        position += self.passes.ops[self.passes.failed_op].sample
        raise self.passes.failure(status, f" at sample {numbers[position]}{DIVERGED}")

    def step(self, double lr):
        """Updates from the pending gradients."""
        cdef uint64_t mode = pg_float_mode()
        cdef int status
        with nogil:
            pg_set_float_mode(mode | PG_FLUSH_SUBNORMALS)
            status = self.take_step(lr, False)
            pg_set_float_mode(mode)
        if status != OK:
            raise self.step_failure(status)

    cdef object step_failure(self, int status):
        cdef Program failed = self.clipping if self.clipping_failed else self.update
        return failed.failure(status, DIVERGED)

    cdef int run(
        self, const Rows* rows, Py_ssize_t* position, Py_ssize_t stop, Py_ssize_t batch_size,
        double lr, bint* updating
    ) noexcept nogil:
        cdef uint64_t mode = pg_float_mode()
        cdef double started = now()
        cdef Py_ssize_t samples
        cdef int status = OK
        pg_set_float_mode(mode | PG_FLUSH_SUBNORMALS)
        while status == OK and position[0] < stop:
            samples = min(self.micro_batch, stop - position[0])
            if batch_size:
                samples = min(samples, self.counters.due)
            if position[0] + samples < stop:
                self.announce(rows, position[0] + samples)
            status = self.take_samples(rows, position[0], samples, lr)
            if status != OK:
                break
            position[0] += samples
            if batch_size:
                self.counters.due -= samples
                if self.counters.due == 0:
                    self.counters.due = batch_size
                    status = self.take_step(lr, batch_size == 1)
                    updating[0] = status != OK
            if fabs(now() - started) > TIME_SLICE:  # the clock may be set back
                break
        pg_set_float_mode(mode)
        return status

    cdef void announce(self, const Rows* rows, Py_ssize_t position) noexcept nogil:
        """Starts to fetch the beginning of a sample while the one before it is computed."""
        cdef Py_ssize_t line, row = rows.order[position] if rows.order != NULL else position
        for line in range(min(self.x_size // 16, 128)):
            prefetch(rows.x + row * self.x_size + 16 * line, 0, 2)

    cdef int take_samples(
        self, const Rows* rows, Py_ssize_t position, Py_ssize_t samples, double lr
    ) noexcept nogil:
        cdef Py_ssize_t s, row, size = self.target_size
        cdef Clock clock = Clock(
            self.counters.seed, self.counters.samples + self.counters.pending, samples, lr, 1
        )
        for s in range(samples):
            row = rows.order[position + s] if rows.order != NULL else position + s
            memcpy(self.x + s * self.x_size, rows.x + row * self.x_size, 4 * self.x_size)
            if rows.targets != NULL:
                memcpy(self.targets + s * size, rows.targets + row * size, 4 * size)
            elif rows.labels != NULL:
                memset(self.targets + s * size, 0, 4 * size)
                if 0 <= rows.labels[row] < size:  # another thread may have changed it since
                    self.targets[s * size + rows.labels[row]] = 1
        if not self.backup.taken:
            self.backup.take()
        cdef pg_guard* guard = &self.counters.guard
        cdef int status = self.passes.execute_part(&clock, 0, self.first_guarded, NULL)
        if status != OK:
            return status
        for s in range(samples if self.rule.share else 0):
            pg_note_loss(
                &self.rule, guard, self.losses[s], self.errors[2 * s] if self.errors != NULL else 0
            )
        self.step_now = pg_step(0, 1, 1, 0, 0, 0, False)
        if self.first_guarded < self.passes.count:
            pg_judge_step(&self.rule, guard, &self.step_now, lr)
            status = self.passes.execute_part(
                &clock, self.first_guarded, self.passes.count, &self.step_now
            )
        if status != OK:
            return status
        self.counters.pending += samples
        if self.losses != NULL:
            for s in range(samples):
                self.counters.loss += self.losses[s]
                self.counters.weight += self.weights[s] if self.weights != NULL else 1
        if rows.outputs != NULL:
            size = self.output_size
            memcpy(rows.outputs + position * size, self.outputs, 4 * samples * size)
        return OK

    cdef int take_step(self, double lr, bint single) noexcept nogil:
        cdef float mean_factor = <float>1 / <float>(self.counters.pending * self.mean_size)
        # In steps on single samples, dividing by the weight would cancel it.
        if self.batch_weight != NULL and self.batch_weight[0] > 0 and not single:
            mean_factor = <float>1 / self.batch_weight[0]
        cdef Clock clock = Clock(self.counters.seed, self.counters.steps, 1, lr, mean_factor)
        cdef pg_step* step = &self.step_now
        cdef pg_guard* guard = &self.counters.guard
        cdef pg_squares squares
        cdef int status = OK
        step.samples, step.per_sample = self.counters.pending, mean_factor * self.mean_size
        if self.squares != NULL:
            status = self.clipping.execute(&clock)
            squares = pg_squares(self.squares[0], self.squares[1], 0)
            step.squares = pg_total_of_squares(&squares) * mean_factor * mean_factor
        self.clipping_failed = status != OK
        if status != OK:
            return status
        pg_judge_step(&self.rule, guard, step, lr)
        # Volatile, so that it becomes a float only after the mode is set.
        cdef volatile double factor = mean_factor * pg_step_factor(&self.rule, step, lr)
        cdef uint64_t mode = pg_float_mode()
        if 0 < factor < FLT_MIN:  # It clips a huge gradient, and must not count as 0.
            pg_set_float_mode(mode & ~<uint64_t>PG_FLUSH_SUBNORMALS)
        clock.mean_factor, clock.samples = factor, pg_ordinary_samples(step)
        status = self.update.execute(&clock)
        pg_set_float_mode(mode)
        if status == OK:
            pg_end_step(&self.rule, guard, step, lr)
            self.backup.taken = False
            self.counters.steps += 1
            self.counters.samples += self.counters.pending
            self.counters.pending = 0
        return status
