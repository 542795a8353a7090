"""`raymr cat`: prints an output as text."""

import sys
from collections.abc import Iterator, Sequence

import pyarrow as pa

from raymr.cli.parser import Parser
from raymr.errors import JobError
from raymr.formats import tsv
from raymr.records.tables import table_of, visible
from raymr.result import Result, read_result


def main(argv: Sequence[str]) -> int:
    """Runs the command."""
    parser = Parser(prog="raymr cat", description="Prints the output of a job as text.")
    parser.add_argument("output", metavar="OUT", help="the folder that the job wrote")
    print_records(read_result(parser.parse_args(argv).output), sys.stdout.fileno())
    return 0


def print_records(result: Result, descriptor: int) -> None:
    """Writes the records as the text format does, and any value that it would refuse as well."""
    try:
        with open(descriptor, "wb", closefd=False) as stream:
            stream.writelines(_text(result))
    except BrokenPipeError:
        pass  # The reader has had enough, as `head` does.
    except OSError as error:
        raise JobError(f"Cannot write to stdout: {error.strerror}.") from None


def _text(result: Result) -> Iterator[pa.Buffer | bytes]:
    if names := result.column_names():
        yield tsv.header(names)
    for batch in result.batches():
        table = batch.table()
        if names:
            columns = visible(table)
            table = table_of({n: columns.get(n, pa.nulls(len(batch))) for n in names}, len(batch))
        yield tsv.render(table, batch.shape)
