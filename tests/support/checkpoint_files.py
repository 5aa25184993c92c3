"""A trainer with a bit of everything, and checkpoints taken apart without packgrad's reader."""

import hashlib
import json

import packgrad as pg
from packgrad import layers as L
from support.trainers import stored

OPTIMIZERS = {
    "AdamW": lambda: pg.AdamW(pg.schedules.Cosine(0.02, 9), state="sym:8/16"),
    "SGD": lambda: pg.SGD(pg.schedules.Step(0.05, 1, 0.7), 0.9, 0.01, state="asym:6/8"),
}


def varied_trainer(optimizer="AdamW"):
    model = pg.Sequential(
        L.Conv1d(2, 4, (3,), padding="same"),
        L.BatchNorm1d(4),
        L.Residual([L.Conv1d(4, 4, 1, bias=False), L.ReLU()]),
        L.MaxPool1d(3),
        L.Flatten(),
        L.Dropout(0.25),
        L.Linear(16, 3),
        input_shape=(2, 12),
    )
    model.set_precision(weights="sym:8/16", grads="sym:5/8")
    model[6].set_precision(weights="asym:7", bias="float32")
    model.standardize([0.5, -0.25], [2, 0.5]).freeze("0.bias")
    model.classes = ["walk", "café", 3]
    return pg.Trainer(model, OPTIMIZERS[optimizer](), micro_batch=2, seed=7, budget="64KiB")


def state_of(trainer):
    """Read from the live trainer, so that it shows what a snapshot has missed."""
    held = trainer._state
    tensors, counters = held.tensors(), held.counters
    numbers = trainer.epoch, counters.seed, counters.steps, counters.samples, counters.pending
    return {name: stored(t) for name, t in tensors.items()}, numbers, held._first_steps


def take_apart(content):
    """The safetensors header, packgrad's document, and the tensors' bytes."""
    start = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:start])
    return header, json.loads(header.pop("__metadata__")["packgrad"]), bytearray(content[start:])


def put_together(header, document, data):
    """A file with a correct checksum, made as the manual says."""
    text = document if isinstance(document, str) else json.dumps(document)
    encoded = json.dumps(header | {"__metadata__": {"packgrad": text}}).encode()
    prefix, data = len(encoded).to_bytes(8, "little") + encoded, bytearray(data)
    place = slice(*header["checksum"]["data_offsets"])
    data[place] = bytes(32)
    data[place] = hashlib.sha256(prefix + data).digest()
    return prefix + data
