"""What `packgrad_lessons.h` has to know of one export: its classes, and what its readings are."""

from __future__ import annotations

import math

import numpy as np

from packgrad.data.datasets.classes import name_of
from packgrad.data.lessons import TYPES, logged_shape
from packgrad.export import c_text
from packgrad.export.readings import Readings
from packgrad.learning.tasks import classes_of
from packgrad.model.sequential import Sequential


def lesson_macros(model: Sequential, readings: Readings, prefix: str) -> str:
    shape, axis = model.input_shape, model.channel_axis
    # Of a single output, the labels 0 and 1 are the two classes that it tells apart.
    classes = classes_of(model, "binary_cross_entropy") if len(model.output_shape) == 1 else [0]
    names = list(map(name_of, classes))
    worth = _worth_of_runs(model, readings)
    macros = {
        "CLASSES": f"{{{', '.join(map(c_text.string, names))}}}",
        "LONGEST_NAME": max(len(name.encode(errors="backslashreplace")) for name in names),
        "SHAPE": f"{{{', '.join(map(str, logged_shape(shape, axis)))}}}",
        "CHANNEL_STRIDE": 1 if readings.are_turned else math.prod(shape[axis + 1 :]),
        "RATE": c_text.single(model.facts.sample_rate or 0),
        "TYPE": list(map(np.dtype, TYPES)).index(readings.dtype),
        "RUNS": len(worth) // 2,
        "WORTH": c_text.initializer(map(c_text.single, worth or [1, 0])).replace("\n", " \\\n"),
    }
    if readings.whole:
        limits = np.iinfo(readings.dtype)
        macros |= {"LOWEST": f"({limits.min})", "HIGHEST": limits.max}
    return "\n".join(f"#define {prefix.upper()}_LESSONS_{k} {v}" for k, v in macros.items())


def _worth_of_runs(model: Sequential, readings: Readings) -> list[float]:
    """The step and origin of codes: once for the sample, for each channel, or for each code."""
    if not readings.are_codes:
        return []
    shape, axis = model.input_shape, model.channel_axis
    spread = [np.moveaxis(np.broadcast_to(each, shape), axis, 0) for each in readings.worth()]
    pairs = np.stack(spread, -1)
    divisions = (pairs.reshape(count, -1, 2) for count in (1, shape[axis], math.prod(shape)))
    runs = next(runs for runs in divisions if (runs == runs[:, :1]).all())
    return list(runs[:, 0].flat)
