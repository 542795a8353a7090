"""The command line of `raymr search`."""

import argparse
import io
import json
import os
import sys
from typing import Any, NoReturn

import raymr


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise raymr.UsageError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def main(argv: list[str]) -> int:
    """Runs the command. Each one imports what it needs, so that a query starts quickly."""
    if argv[:1] == ["serve"]:
        from .server import main as serve

        return int(serve(argv[1:]))
    try:
        options = _parse(argv)
        options.run(options)
    except raymr.Error as error:
        # It may quote a file's name, or what a server said.
        error.args = ("\n".join(map(_printable, str(error).split("\n"))),)
        raise
    return 0


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = _Parser(prog="raymr search", description="Indexes text files, and searches them.")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, run, metavar, meaning in (
        ("index", _index, "PATH", "add the new and changed files at and below some paths"),
        ("query", _query, "WORD", "list the best documents for some words"),
        ("remove", _remove, "NAME", "drop documents from the index"),
    ):
        own = commands.add_parser(name, help=meaning, description=f"{meaning.capitalize()}.")
        own.set_defaults(run=run)
        own.add_argument("given", nargs="+", metavar=metavar)
        where = own.add_mutually_exclusive_group(required=True)
        where.add_argument("--index", metavar="DIR", help="the index's folder")
        where.add_argument("--server", metavar="NAME|URL", help="a running `raymr search serve`")
        own.add_argument("--token", help="the server's token")
    commands.add_parser("serve", help="answer requests over HTTP, with a search page")
    index, query = commands.choices["index"], commands.choices["query"]
    index.add_argument("--encoding", help="of the files (default: utf-8)")
    query.add_argument(
        "--rank", choices=("count", "bm25"), default="count", help="the score (default: count)"
    )
    query.add_argument("--all", action="store_true", help="only documents that have every word")
    query.add_argument("--top", type=int, default=10, metavar="N", help="how many (default: 10)")
    query.add_argument("--json", action="store_true", help="print a JSON list")
    if not argv or argv[0] not in commands.choices:
        parser.parse_args(argv)
    options = commands.choices[argv[0]].parse_intermixed_args(argv[1:])
    if "" in (options.index, options.server):
        raise raymr.UsageError("--index or --server is empty. Name a folder or a server.")
    if options.token is not None and not options.server:
        raise raymr.UsageError("--token goes with --server.")
    return options


def _client(options: argparse.Namespace) -> Any:
    from .client import Client

    return Client(options.server, options.token)


def _index(options: argparse.Namespace) -> None:
    from . import documents, indexing

    found, problems = documents.find(options.given, options.index)
    if options.server:
        changes = _client(options).add(found, options.encoding or "utf-8")
    else:
        changes = indexing.add(options.index, found, options.encoding)
    problems |= changes.left_out
    for name, problem in sorted(problems.items()):
        print(_printable(f"raymr: left out {name}: {problem}."), file=sys.stderr)
    if any("UTF-8 text" in problem for problem in problems.values()):
        print("raymr: if some are text, index those alone with --encoding NAME.", file=sys.stderr)
    _show(
        f"{changes.added:,} added, {changes.replaced:,} replaced, "
        f"{changes.unchanged:,} unchanged, {len(problems):,} left out\n"
    )


def _remove(options: argparse.Namespace) -> None:
    if options.server:
        count = _client(options).remove(options.given)
    else:
        from . import indexing

        origins = list(map(os.path.realpath, options.given))
        count = indexing.remove(options.index, options.given, origins)
    _show(f"{count:,} removed\n")


def _query(options: argparse.Namespace) -> None:
    try:
        # Bytes that the locale could not decode would split a word in two.
        words = [word.encode(errors="surrogateescape").decode() for word in options.given]
    except UnicodeError:
        raise raymr.UsageError("The query is not UTF-8. Check the terminal's locale.") from None
    asked = words, options.rank, options.all, options.top
    if options.server:
        hits = _client(options).search(*asked)
    else:
        from . import querying

        hits = querying.search(options.index, *asked)
    if options.json:
        _show(json.dumps(hits, indent=1) + "\n")
    elif hits:
        styled = sys.stdout.isatty() and not os.getenv("NO_COLOR") and os.getenv("TERM") != "dumb"
        _show("".join(_lines(hit, styled) for hit in hits))
    else:
        print("raymr: no document matches.", file=sys.stderr)


def _lines(hit: dict[str, Any], styled: bool) -> str:
    def paint(text: str, style: str) -> str:
        return f"\x1b[{style}m{_printable(text)}\x1b[0m" if styled else _printable(text)

    text, shown, done = hit["snippet"], "", 0
    for start, end in hit["highlights"]:
        shown += _printable(text[done:start]) + paint(text[start:end], "1;33")
        done = end
    score = f"{hit['score']:.4g}" if isinstance(hit["score"], float) else str(hit["score"])
    counts = ", ".join(f"{term} {count}" for term, count in hit["counts"].items())
    return (
        f"{paint(hit['document'], '1')}  {_printable(score)}  {paint(f'({counts})', '2')}\n"
        f"    {shown}{_printable(text[done:])}\n"
    )


def _printable(text: str) -> str:
    """With escapes for whatever a terminal would obey and not show."""
    return "".join(sign if sign.isprintable() else ascii(sign)[1:-1] for sign in text)


def _show(text: str) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        print(text, end="", flush=True)
    except OSError as error:
        # Else Python tries again at exit, and prints a traceback.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            raise raymr.JobError(f"Cannot write to stdout: {error.strerror}.") from None
