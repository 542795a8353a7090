"""`raymr run`: runs an app on some files."""

import argparse
import inspect
import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import raymr
from raymr import settings
from raymr.cli import apps
from raymr.cli.parser import Parser
from raymr.errors import Error, JobError, UsageError, choices, describe
from raymr.status.wording import summary

if TYPE_CHECKING:
    from raymr import Result, Source

_FORMATS = ("text", "files", "parquet")


def main(argv: Sequence[str]) -> int:
    """Runs the command."""
    parser = _parser()
    # Whatever user code prints must not get in among the records.
    records = os.fdopen(os.dup(1), "wb")
    if not {"-h", "--help"} & set(argv):
        sys.stdout.flush()
        os.dup2(2, 1)
        sys.stdout = sys.stderr
    app = apps.load(named) if (named := _app_name(argv)) else None
    parameters = apps.add_flags(parser, app) if inspect.isfunction(app) else []
    arguments, unknown = parser.parse_known_intermixed_args(argv)
    for flag in (word.split("=")[0] for word in unknown if word.startswith("-")):
        raise UsageError(f"Unknown setting {flag}. {choices(flag, parser.flags())}")
    given = {n: v for n, v in vars(arguments).items() if n in settings.DECLARED or n == "config"}
    settings.resolve(given)
    with settings.defaults(given):
        flags = {n: vars(arguments)[f"app:{n}"] for n in parameters if f"app:{n}" in arguments}
        result = _run(app, flags, _source(arguments), arguments)
    with result:
        if arguments.output is None:
            from raymr.cli.cat import print_records

            print_records(result, records)
    print(summary(result, arguments.output), file=sys.stderr)
    return 0


def _app_name(argv: Sequence[str]) -> str | None:
    """The app, which must be known before its own flags can be."""
    parser = Parser(prog="raymr run", add_help=False)
    parser.add_argument("app", nargs="?")
    _add_options(parser)
    name: str | None = parser.parse_known_args(argv)[0].app
    return name


def _parser() -> Parser:
    parser = Parser(
        prog="raymr run",
        usage="raymr run APP INPUT... [-o OUT] [options]",
        description="Runs an app on some files. Without -o, the records go to stdout as text.",
    )
    names = ", ".join(apps.bundled())
    parser.add_argument("app", metavar="APP", help=f"{names}, file.py[:name] or module:name")
    parser.add_argument(
        "inputs", metavar="INPUT", nargs="+", help="a file, folder, glob or earlier output"
    )
    _add_options(parser)
    return parser


def _add_options(parser: Parser) -> None:
    add = parser.add_argument
    add("-o", "--output", metavar="OUT", help="the folder to write")
    add("--input-format", choices=_FORMATS, help="default: by the extension, else text")
    add("--encoding", default="utf-8", help="of text input (default: utf-8)")
    add(
        "--errors",
        default="strict",
        help="what to do with bytes that do not decode, such as replace",
    )
    add("--partitions", type=int, metavar="N", help="the exact number of part files")
    group = parser.add_argument_group("settings", argument_default=argparse.SUPPRESS)
    group.add_argument("--config", metavar="FILE", help="a TOML file of settings")
    for name, declared in settings.DECLARED.items():
        kind, meaning = declared.metadata["kind"], declared.metadata["meaning"]
        flag = f"--{name.replace('_', '-')}"
        if kind is settings.SWITCH:
            group.add_argument(flag, action=argparse.BooleanOptionalAction, help=meaning)
        else:
            default = "" if declared.default is None else f"; default: {declared.default}"
            detail = "" if kind is settings.TEXT else f" ({kind.wanted}{default})"
            group.add_argument(flag, metavar="VALUE", help=meaning + detail)


def _source(arguments: argparse.Namespace) -> "Source | Result":
    from raymr.formats.listing import Listing
    from raymr.formats.manifest import is_output

    inputs, chosen = arguments.inputs, arguments.input_format
    if chosen is None and len(inputs) == 1 and is_output(inputs[0]):
        return raymr.read_result(inputs[0])
    if chosen is None:
        files = Listing(inputs).files()
        kinds = {
            "parquet" if f.name.lower().endswith((".parquet", ".pq")) else "text" for f in files
        }
        if len(kinds) > 1:
            raise UsageError(
                "Some inputs are Parquet and some are not. Name one with --input-format."
            )
        chosen = kinds.pop() if kinds else "text"
    if chosen == "parquet":
        return raymr.read_parquet(inputs)
    read = raymr.read_text if chosen == "text" else raymr.read_files
    return read(inputs, encoding=arguments.encoding, errors=arguments.errors)


def _run(
    app: Any, flags: dict[str, Any], source: "Source | Result", arguments: argparse.Namespace
) -> "Result":
    if inspect.isfunction(app):
        if apps.SOURCE in inspect.signature(app).parameters:
            from raymr.running import check_output

            check_output(arguments.output, source)
            flags[apps.SOURCE] = source
        app = _call(app, flags)
    if isinstance(app, raymr.Result):
        if arguments.output is None:
            return app
        written = raymr.run(raymr.Job(partitions=arguments.partitions), app, arguments.output)
        written.counters = app.counters
        return written
    if not apps.is_chain(app):
        raise UsageError(
            f"The app must return a Job, a list of Jobs or a Result, not {describe(app)}."
        )
    jobs = [app] if isinstance(app, raymr.Job) else list(app)
    if arguments.partitions is not None:
        jobs[-1] = replace(jobs[-1], partitions=arguments.partitions)
    return raymr.run(jobs, source, arguments.output)


def _call(function: Any, flags: dict[str, Any]) -> Any:
    from raymr.tasks.blame import trace

    try:
        return function(**flags)
    except Error:
        raise
    except Exception as error:
        raise JobError(f"The app raised {type(error).__name__}:\n{trace(error)}") from None
