"""Print what a trained MODEL makes of each sample in DATA.

Each line has the file, the sample's first row in its data (from 0), the class and its probability,
with tabs between them. A model that fits numbers gives its outputs.
"""

from __future__ import annotations

import argparse
from typing import Any

from packgrad.cli import data_options, model_options, output
from packgrad.cli.datasets.dataset import finite_outputs
from packgrad.cli.datasets.labels import classes_of, probabilities
from packgrad.support.console import spreadsheet_cell


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model_options.add_model(parser)
    data_options.add_data(parser)
    output.add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    opened = model_options.trained_model_for(arguments)
    model, reader = opened.model, data_options.reader_for(arguments, opened, labelled=False)
    data = data_options.read_data(arguments, reader, data_options.TEST_PARTS)
    outputs = finite_outputs(model, data)
    data_options.tell_notes(reader)
    rows: list[dict[str, Any]] = [
        {"file": file, "row": int(start)}
        for file, start in zip(data.files, data.starts, strict=True)
    ]
    if opened.loss != "mse" and len(model.output_shape) == 1 and model.output_shape[0] > 1:
        classes = classes_of(model)
        for row, shares in zip(rows, probabilities(model, outputs), strict=True):
            row |= {"class": classes[shares.argmax()], "probability": float(shares.max())}
    if arguments.json:
        for row, values in zip(rows, outputs, strict=True):
            row["outputs"] = values.tolist()
        output.print_json({"classes": model.classes, "predictions": rows})
        return
    print(*rows[0], *([] if "class" in rows[0] else ["outputs"]), sep="\t")
    for row, values in zip(rows, outputs, strict=True):
        cells = [row["class"], f"{row['probability']:.3f}"] if "class" in row else values.ravel()
        print(*map(spreadsheet_cell, (row["file"], row["row"], *cells)), sep="\t")
