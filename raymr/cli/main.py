"""Picks the command, and turns how it ends into an exit code."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version

from raymr.cli.parser import Parser
from raymr.errors import Cancelled, Error, InputError, UsageError

_COMMANDS = {
    "run": ("raymr.cli.run", "run an app on some files"),
    "cat": ("raymr.cli.cat", "print an output as text"),
    "bench": ("raymr.apps.bench", "time raymr beside Ray Data"),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0 when done, 1 if the job failed, 2 for bad usage or input, 130 if interrupted."""
    words = list(sys.argv[1:] if argv is None else argv)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if not words or words[0] not in _COMMANDS:
            _parser().parse_args(words)
        code: int = import_module(_COMMANDS[words[0]][0]).main(words[1:])
    except (KeyboardInterrupt, Cancelled):
        print("raymr: interrupted.", file=sys.stderr)
        return 130
    except BrokenPipeError:
        # The reader has had enough, as `head` does. Nothing must flush to it at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except Error as error:
        print(f"raymr: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError | InputError) else 1
    return code


def _parser() -> argparse.ArgumentParser:
    parser = Parser(prog="raymr", description="MapReduce for Python, on Ray.")
    parser.add_argument("--version", action="version", version=f"raymr {version('raymr')}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, (_, meaning) in _COMMANDS.items():
        commands.add_parser(name, help=meaning)
    return parser
