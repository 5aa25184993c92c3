"""Fine-tune an exercise classifier to each of ten smartwatch wearers.

For each wearer it pretrains on the other nine, freezes the convolutions, and fine-tunes LayerNorm
and Linear with 8-bit weights and 4-bit gradients on the first half of the wearer's recordings.
Accuracy is measured on the second half. Needs the extra 'demo'.
"""

from __future__ import annotations

import argparse
import json
import os
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor
from statistics import fmean

from packgrad.cli import smartwatch
from packgrad.support.console import show, table
from packgrad.support.progress import progress_bar


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--wearer",
        type=int,
        choices=smartwatch.WEARERS,
        metavar="N",
        help="run only wearer N, 1 to 10",
    )
    parser.add_argument(
        "--json", action="store_true", help="print only the mean accuracies, as fractions"
    )


def _personalize(wearers: list[int], quiet: bool) -> list[smartwatch.Outcome]:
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
            return list(
                pool.map(lambda n: smartwatch.personalize(recordings, n, each_epoch), wearers)
            )
        finally:
            stopping.set()  # so that Ctrl-C need not wait for the threads to finish


def run(arguments: argparse.Namespace) -> None:
    wearers = [arguments.wearer] if arguments.wearer else list(smartwatch.WEARERS)
    outcomes = _personalize(wearers, arguments.json)
    before, after = fmean(o.before for o in outcomes), fmean(o.after for o in outcomes)
    if arguments.json:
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
