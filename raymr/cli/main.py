"""Picks the command, and turns how it ends into an exit code."""

import argparse
import math
import os
import signal
import sys
import time
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version

from raymr.cli.parser import Parser
from raymr.errors import Cancelled, Error, InputError, Terminated, UsageError

_COMMANDS = {
    "run": ("raymr.cli.run:main", "run an app on some files"),
    "cat": ("raymr.cli.cat:main", "print an output as text"),
    "stream": ("raymr.cli.stream:main", "run a Hadoop Streaming job"),
    "serve": ("raymr.cli.service:serve", "keep warm workers for jobs to share, with a page"),
    "submit": ("raymr.cli.run:submit", "start an app on the service, and return at once"),
    "status": ("raymr.cli.service:status", "show the service's jobs"),
    "cancel": ("raymr.cli.service:cancel", "cancel jobs of the service"),
    "search": ("raymr.apps.search:main", "index text files, and search them"),
    "bench": (
        "raymr.apps.bench:main",
        "time raymr beside its peers, or your own job beside Ray Data",
    ),
}
_CLEAN_UP_SECONDS = 2.0


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0 when done, 1 if the job failed, 2 for bad usage or input, 130 if interrupted."""
    words = list(sys.argv[1:] if argv is None else argv)
    _catch_signals()
    try:
        if not words:
            _parser().print_help(sys.stderr)
            return 2
        if words[0] not in _COMMANDS:
            _parser().parse_args(words)
        module, _, function = _COMMANDS[words[0]][0].partition(":")
        code: int = getattr(import_module(module), function)(words[1:])
    except (KeyboardInterrupt, Cancelled) as error:
        print("raymr: interrupted.", *getattr(error, "__notes__", ()), file=sys.stderr)
        return 130
    except Error as error:
        print(f"raymr: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError | InputError) else 1
    return code


def _catch_signals() -> None:
    """Both stop the job. A quick repeat, as `timeout` sends, must not cut clean-up short."""
    # Else Ray takes SIGTERM for a crash, and prints a C++ stack.
    os.environ.setdefault("RAY_DISABLE_FAILURE_SIGNAL_HANDLER", "1")
    caught = -math.inf

    def interrupt(number: int, _: object) -> None:
        nonlocal caught
        if time.monotonic() - caught > _CLEAN_UP_SECONDS:
            caught = time.monotonic()
            raise KeyboardInterrupt if number == signal.SIGINT else Terminated

    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, interrupt)


def _parser() -> argparse.ArgumentParser:
    parser = Parser(
        prog="raymr",
        description="MapReduce for Python, on Ray. To start: raymr run wordcount FILE...",
        epilog="Exit codes: 0 done, 1 the job failed, 2 bad usage or input, 130 interrupted.",
    )
    parser.add_argument("--version", action="version", version=f"raymr {version('raymr')}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, (_, meaning) in _COMMANDS.items():
        commands.add_parser(name, help=meaning)
    return parser
