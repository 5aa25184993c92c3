"""Fine-tune an exercise classifier to each of ten smartwatch wearers.

For each wearer it pretrains on the other nine, freezes the convolutions, and fine-tunes LayerNorm
and Linear with 8-bit weights and 4-bit gradients on the first half of the wearer's recordings.
Accuracy is measured on the second half. Needs the extra 'demo'.

With --new-class, pretraining leaves out one exercise; the wearers take the seven in turn. The
wearer teaches it to the last layer from 10 windows of the first half, in 300 steps: once with a
store of 10 examples of each exercise, and once on those windows alone.
"""

from __future__ import annotations

import argparse
import json
import os
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from statistics import fmean
from typing import TypeVar

from packgrad.cli import smartwatch
from packgrad.support.console import show, table
from packgrad.support.progress import progress_bar

_Result = TypeVar("_Result")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--wearer",
        type=int,
        choices=smartwatch.WEARERS,
        metavar="N",
        help="run only wearer N, 1 to 10",
    )
    parser.add_argument(
        "--new-class", action="store_true", help="teach an exercise that the model has never seen"
    )
    parser.add_argument(
        "--json", action="store_true", help="print only the mean accuracies, as fractions"
    )


def _for_each(
    wearers: list[int],
    job: Callable[[list[smartwatch.Recording], int, Callable[[], None]], _Result],
    quiet: bool,
) -> list[_Result]:
    recordings = smartwatch.load_recordings()
    epochs = len(wearers) * smartwatch.PRETRAINING_EPOCHS
    stopping = threading.Event()
    with (
        progress_bar(epochs, "pretraining and fine-tuning", False if quiet else None) as advance,
        ThreadPoolExecutor(os.cpu_count()) as pool,
    ):

        def each_epoch() -> None:
            if stopping.is_set():
                raise CancelledError
            advance(1)

        try:
            return list(pool.map(lambda n: job(recordings, n, each_epoch), wearers))
        finally:
            stopping.set()  # so that Ctrl-C need not wait for the threads to finish


def _personalize(wearers: list[int], as_json: bool) -> None:
    outcomes = _for_each(wearers, smartwatch.personalize, as_json)
    before, after = fmean(o.before for o in outcomes), fmean(o.after for o in outcomes)
    if as_json:
        print(json.dumps({"before": before, "after": after}))
        return
    rows = [(o.wearer, f"{o.before:.1%}", f"{o.after:.1%}") for o in outcomes]
    means = ("mean", f"{before:.1%}", f"{after:.1%}")
    show(table(["wearer", "accuracy before", "accuracy after"], rows, footer=means))
    memories = {
        "full float training": outcomes[0].float_memory,
        "this fine-tuning": outcomes[0].tuning_memory,
    }
    sizes = [(name, memory.ram, memory.flash, memory.total) for name, memory in memories.items()]
    show(
        "", table(["training memory, bytes", "RAM", "flash", "total"], sizes), "", smartwatch.CREDIT
    )


def _teach(wearers: list[int], as_json: bool) -> None:
    lessons = _for_each(wearers, smartwatch.teach, as_json)
    means = {
        name: {
            "old": fmean(lesson[name].old for lesson in lessons),
            "new": fmean(lesson[name].new for lesson in lessons),
        }
        for name in lessons[0]
    }
    if as_json:
        print(json.dumps(means))
        return
    rows = [
        (name.replace("_", " "), *(f"{mean:.1%}" for mean in means[name].values()), stage.ram or "")
        for name, stage in lessons[0].items()
    ]
    whose = f"mean of {len(wearers)} wearers" if len(wearers) > 1 else f"wearer {wearers[0]}"
    headers = [whose, "old exercises", "new exercise", "RAM, bytes"]
    show(table(headers, rows), "", smartwatch.CREDIT)


def run(arguments: argparse.Namespace) -> None:
    wearers = [arguments.wearer] if arguments.wearer else list(smartwatch.WEARERS)
    (_teach if arguments.new_class else _personalize)(wearers, arguments.json)
