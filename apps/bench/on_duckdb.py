"""The workloads that SQL can say, on DuckDB."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import duckdb

from .engines import cpus
from .mappers import WHITESPACE

# A pattern is far slower than one space, so it sees only the distinct pieces.
_WORDCOUNT = f"""
    with lines as (
        from read_csv($files, columns = {{'line': 'varchar'}}, delim = '\x01', quote = '',
                      escape = '', header = false, auto_detect = false, strict_mode = false)
    ), pieces as (
        select piece, count(*) as n
        from (select unnest(string_split(line, ' ')) as piece from lines) group by piece
    )
    select key, sum(n)::bigint as value
    from (select unnest(regexp_split_to_array(piece, '{WHITESPACE}')) as key, n from pieces)
    where key != '' group by key
"""
_SORT = "from read_parquet($files) order by key"
_GROUPBY = """
    select l_partkey, count(*) as count, sum(l_orderkey)::bigint as sum, max(l_orderkey) as max
    from read_parquet($files) group by l_partkey
"""


@contextmanager
def started() -> Iterator[None]:
    options: dict[str, str | bool | int | float | list[str]] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "threads": cpus(),
        "temp_directory": os.path.join(tempfile.gettempdir(), "spills"),
        # Its guide to large files advises this. ORDER BY still holds.
        "preserve_insertion_order": False,
    }
    with duckdb.connect(config=options) as connection:
        duckdb.set_default_connection(connection)
        yield


def _copy(query: str, files: list[str], output: str) -> None:
    os.mkdir(output)
    part = os.path.join(output, "part.parquet")
    duckdb.execute(f"copy ({query}) to $part (format parquet)", {"files": files, "part": part})


JOBS = {
    "wordcount-batched": partial(_copy, _WORDCOUNT),
    "sort": partial(_copy, _SORT),
    "groupby": partial(_copy, _GROUPBY),
}
