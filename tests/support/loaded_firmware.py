"""An export as a shared library, whose functions tests call directly."""

import ctypes

import numpy as np

import packgrad as pg
from packgrad import layers as L
from support.firmware import compile_for_host

OK, BAD_ARGUMENT, DIVERGED, NO_SAMPLES, _, IO_FAILED, WRONG_BLOB, STATE_LOST = range(8)
ONLY_LEARNS, OTHER_ORIGIN, NOT_YET = 8, 9, 10
pointer, size_t = ctypes.c_void_p, ctypes.c_size_t
Writer = ctypes.CFUNCTYPE(ctypes.c_int, pointer, pointer, size_t)
Reader = ctypes.CFUNCTYPE(ctypes.c_int, pointer, size_t, pointer, size_t)


def small_trainer(seed=0, **options):
    layers = (L.Conv1d(2, 4, 3), L.ReLU(), L.Flatten(), L.Linear(32, 3))
    model = pg.Sequential(*layers, input_shape=(2, 10), seed=seed)
    model.set_precision(weights="sym:8/16", grads="asym:7")
    model[0].freeze("weight")
    return pg.Trainer(model, pg.SGD(0.1, 0.9), **options)


class Firmware:
    """An export of `trainer`, loaded into this process."""

    def __init__(self, trainer, folder, **options):
        pg.export_c(trainer, folder, **options)
        compile_for_host(folder, "-shared", "-fPIC", "-o", folder / "l.so")
        self.c = ctypes.CDLL(str(folder / "l.so"))

    def backward(self, x, target=(0, 1, 0)):
        x, target = np.full(20, x, np.float32), np.array(target, np.float32)
        return self.c.packgrad_backward(x.ctypes, target.ctypes, None)

    def step(self, lr):
        return self.c.packgrad_step(ctypes.c_float(lr))

    def blob(self):
        parts = []
        writer = Writer(lambda _, data, count: parts.append(ctypes.string_at(data, count)) or 0)
        assert self.c.packgrad_save(writer, None) == OK
        return b"".join(parts)

    def restore(self, blob):
        def read(_, offset, data, count):
            piece = blob[offset : offset + count]
            ctypes.memmove(data, piece, len(piece))
            return len(piece) != count

        return self.c.packgrad_restore(Reader(read), None)
