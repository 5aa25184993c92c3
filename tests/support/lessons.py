"""Firmware that keeps a log of lessons in slot 1 of a simulated flash."""

import ctypes
import shutil

import numpy as np

from packgrad.export.readings import Readings
from support.loaded_firmware import OK, Firmware
from support.needs import ROOT

LOG_FULL, WRONG_LOG = -4, -5
COUNTS = ("taught", "unknown_class", "unsuitable", "struck", "torn")
Teacher = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int32)


class LoggingDevice(Firmware):
    def __init__(self, learner, folder, input="float32", interleaved=False):
        for name in ("lesson_calls.c", "simulated_flash.h"):
            shutil.copy(ROOT / "tests/export" / name, folder)
        super().__init__(learner, folder, input=input, interleaved=interleaved)
        self.model, self.readings = learner.model, Readings(learner.model, input, interleaved)

    def readings_of(self, x):
        return np.ascontiguousarray(self.readings.of(np.float32(x)[None])[0])

    def add(self, flash, x, name):
        label = self.model.classes.index(name)
        return self.c.lessons_add(ctypes.byref(flash), self.readings_of(x).ctypes, label)

    def strike(self, flash, age=0):
        return self.c.lessons_strike(ctypes.byref(flash), age)

    def erase(self, flash):
        return self.c.lessons_erase(ctypes.byref(flash))

    def teach(self, flash, teacher):
        """The status, and the counts that are not 0."""
        counts = (ctypes.c_uint32 * len(COUNTS))()
        status = self.c.lessons_teach(ctypes.byref(flash), teacher, counts)
        return status, {name: count for name, count in zip(COUNTS, counts, strict=True) if count}

    def replay(self, flash):
        """The status and the counts, and the class and the readings of each lesson."""
        lessons, dtype = [], self.readings.dtype
        nbytes = dtype.itemsize * int(np.prod(self.model.input_shape))

        def note(x, label):
            readings = np.frombuffer(ctypes.string_at(x, nbytes), dtype)
            lessons.append((self.model.classes[label], readings.tolist()))
            return OK

        return *self.teach(flash, Teacher(note)), lessons


def dump(flash):
    return bytes(flash.bytes[1])[: flash.size]
