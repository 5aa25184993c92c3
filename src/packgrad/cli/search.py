"""Find the bit widths, frozen layers and kind of step that train MODEL best within a RAM budget.

  packgrad search model.toml wave.csv punch.csv --budget 32KiB -o gestures.safetensors

It prints a row for each configuration that it tried, and saves the best one, trained.
"""

from __future__ import annotations

import argparse
from dataclasses import replace

import packgrad
from packgrad.cli import data_options, int8_option, model_options, output, values
from packgrad.cli.model_files import Record, save_with_record
from packgrad.core.errors import ArgumentError
from packgrad.support.console import one_line, show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model_options.add_model(parser)
    model_options.add_tuning(parser)
    data_options.add_training_data(parser)
    int8_option.add_switch(parser, "on the training data")
    add = parser.add_argument
    add("--budget", type=values.budget, required=True, metavar="SIZE", help="RAM, such as 48KiB")
    output.add_checkpoint(parser, "the checkpoint of the best trial")
    add("--seeds", type=values.count, default=1, metavar="N", help="runs of each finalist (1)")
    add("--folder", help="keep finished trials here, so that a broken search can go on")
    add("--plot", metavar="FILE", help="draw score against RAM into a PNG, SVG or PDF")
    output.add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    output.check_paths(arguments, [arguments.output], [arguments.plot])
    if arguments.validation == 0:
        raise ArgumentError(
            "a search compares trials on validation data, so --validation cannot be 0"
        )
    opened = model_options.tuned_model_for(arguments)
    optimizer = model_options.optimizer_for(arguments)
    int8_option.check(arguments, opened)
    data = data_options.training_data_for(arguments, opened)
    opened = int8_option.converted(arguments, opened, data.training[0])
    assert data.validation is not None
    result = packgrad.search(
        opened.model,
        optimizer,
        *data.training,
        validation=data.validation,
        budget=arguments.budget,
        epochs=arguments.epochs,
        seeds=range(arguments.seed, arguments.seed + arguments.seeds),
        folder=arguments.folder,
        loss=opened.loss,
        batch_size=arguments.batch_size,
        progress=False if arguments.json else None,
    )
    save_with_record(result.best, Record(data.channels, habits=data.habits), arguments.output)
    if arguments.plot:
        result.plot(arguments.plot)
    result = replace(result, validation=f"{len(data.validation[0]):,} samples, {data.source}")
    if arguments.json:
        own = {"output": arguments.output, "classes": opened.model.classes}
        output.print_json(
            result.to_dict() | own | {"memory": output.memory_json(result.best.memory)}
        )
    else:
        show(
            result,
            "",
            f"the best model is in {one_line(arguments.output)}",
            output.memory_line(result.best.memory, arguments.budget),
        )
