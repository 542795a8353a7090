"""`raymr cat`: prints an output as text."""

import sys
from collections.abc import Sequence
from typing import BinaryIO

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
    print_records(read_result(parser.parse_args(argv).output), sys.stdout.buffer)
    return 0


def print_records(result: Result, stream: BinaryIO) -> None:
    """Writes the records as the text format does, and any value that it would refuse as well."""
    names = result.column_names()
    try:
        if names is not None:
            stream.write(tsv.header(names))
        for batch in result.batches():
            table = batch.table()
            if names is not None:
                columns = visible(table)
                table = table_of(
                    {n: columns.get(n, pa.nulls(len(batch))) for n in names}, len(batch)
                )
            stream.write(tsv.render(table, batch.shape))
        stream.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise JobError(f"Cannot write to stdout: {error.strerror}.") from None
