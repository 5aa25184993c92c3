"""The `packgrad` command. Each subcommand is a module with `add_arguments` and `run`."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from packgrad import PackgradError, __version__
from packgrad.cli import demo, layers
from packgrad.tables import printable

__all__ = ["main"]

_COMMANDS = {"demo": demo, "layers": layers}
_FAILED, _MISUSED, _INTERRUPTED = 1, 2, 130


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(_MISUSED, _line(f"{self.prog}: {message}; see '{self.prog} --help'") + "\n")


def _line(message: str) -> str:
    return printable(" ".join(message.splitlines()))


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="packgrad", description="Train small neural networks in kilobytes of RAM."
    )
    parser.add_argument("--version", action="version", version=f"packgrad {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, module in _COMMANDS.items():
        description = module.__doc__ or ""
        command = commands.add_parser(
            name,
            help=description.partition("\n")[0],
            description=description,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status. A mistake gets one line on standard error."""
    arguments = _parser().parse_args(argv)
    try:
        arguments.run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader has seen enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _FAILED
    except (PackgradError, OSError) as error:
        print(_line(f"packgrad: {error}"), file=sys.stderr)
        return _FAILED
    except KeyboardInterrupt:
        print("packgrad: interrupted", file=sys.stderr)
        return _INTERRUPTED
    return 0
