"""Find the bit widths, frozen layers and kind of step that train MODEL best within a RAM budget.

  packgrad search model.toml wave.csv punch.csv --budget 32KiB -o gestures.safetensors

It prints a row for each configuration that it tried, and saves the best one, trained.
"""

from __future__ import annotations

import argparse
from dataclasses import replace

import packgrad
from packgrad.cli import int8_option, learning_options, model_options, output, training_data, values
from packgrad.core.errors import ArgumentError
from packgrad.learning.tasks import Task
from packgrad.support.console import one_line, show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model_options.add_model(parser)
    model_options.add_tuning(parser)
    training_data.add_options(parser)
    learning_options.add_options(parser, shown=False)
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
    advice = "search without it, and give the result to 'packgrad train'"
    learning_options.refuse(arguments, f"is no option of a search; {advice}")
    if opened.task is Task.ANOMALIES:
        raise ArgumentError(
            "a search ranks trials on labelled data, so it cannot take --loss reconstruction; "
            "'packgrad plan --budget' names the options that make a model fit"
        )
    int8_option.check(arguments, opened)
    data = training_data.prepared_for(arguments, opened)
    opened = opened._replace(model=data.model)
    assert data.validation is not None
    result = packgrad.search(
        opened.model,
        model_options.optimizer_for(arguments, opened),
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
    result.best.save(arguments.output)
    if "replay" in opened.parts:
        output.tell("a search keeps no replay store; 'packgrad train --replay N' fills a new one")
    # The result speaks for itself of an accuracy that is no better than guessing.
    if result.metric != "accuracy" and (caveat := result.best.evaluate(*data.validation).caveat):
        output.tell(caveat)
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
