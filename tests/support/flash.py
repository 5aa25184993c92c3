"""Firmware that saves to the flash of tests/export/simulated_flash.h, which outlives an update."""

import ctypes
import shutil

import numpy as np

from support.loaded_firmware import OK, Firmware, Writer
from support.needs import ROOT

NOTHING_STORED, OLDER_STATE, NOT_LOADED = -1, -2, -3
ERASED, WRITTEN, TORN = range(3)
CLEAN, HALF_DONE, UNREADABLE = range(3)
SLOT_BYTES, FOR_EVER = 1024, 2**31 - 1
_SETTINGS = (
    "size chunk blank erases_backwards cannot_read_erased forgets_writes cut power "
    "reads first_bad_read end_of_bad_reads hides_bad_reads"
)


class Flash(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_uint8 * SLOT_BYTES * 2) for name in ("bytes", "cells")),
        *((name, ctypes.c_int32) for name in _SETTINGS.split()),
    )

    def __init__(self, slots=(b"", b""), **settings):
        """`slots` are the bytes that have been written to each."""
        usual = {"size": SLOT_BYTES, "chunk": 32, "blank": 0xFF, "power": -1}
        super().__init__(**usual | settings)
        for slot, content in enumerate(slots):
            self.bytes[slot][:] = content.ljust(SLOT_BYTES, bytes([self.blank]))
            self.cells[slot][: len(content)] = [WRITTEN] * len(content)

    def copy(self):
        return Flash.from_buffer_copy(self)

    def spoil_reads(self, first=0, count=FOR_EVER):
        """From now on, and in place of any earlier such order."""
        self.reads, self.first_bad_read, self.end_of_bad_reads = 0, first, first + count

    def slot_of(self, blob):
        return next((slot for slot in (0, 1) if bytes(self.bytes[slot]).startswith(blob)), None)


class Device(Firmware):
    def __init__(self, trainer, folder):
        folder.mkdir(exist_ok=True)
        for name in ("store_calls.c", "simulated_flash.h"):
            shutil.copy(ROOT / "tests/export" / name, folder)
        super().__init__(trainer, folder)
        self.exported = self.blob()

    def boot(self, flash):
        """The status of the load, and the state after it."""
        self.c.restart()
        return self.load(flash), self.blob()

    def load(self, flash):
        return self.c.store_load(ctypes.byref(flash))

    def save(self, flash):
        return self.c.store_save(ctypes.byref(flash))

    def learn(self):
        x, target = np.ones(64, np.float32), np.eye(1, 64, dtype=np.float32)
        assert self.c.packgrad_learn(x.ctypes, target.ctypes, ctypes.c_float(0.01), None) == OK
        return self.blob()

    def learn_and_save(self, flash, times=1):
        for _ in range(times):
            state = self.learn()
            assert self.save(flash) == OK
        return state

    def rescue(self, flash):
        parts = []
        writer = Writer(lambda _, data, count: parts.append(ctypes.string_at(data, count)) or 0)
        return self.c.store_rescue(ctypes.byref(flash), writer), b"".join(parts)
