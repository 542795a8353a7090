"""Joins two tables on equal keys, as SQL's JOIN ... USING does."""

from collections.abc import Iterator
from typing import Any, Literal

import pyarrow as pa

import raymr

Row = dict[str, Any]
Keys = dict[str, tuple[str, ...]]


def other_columns(sources: dict[str, Any], keys: Keys) -> dict[str, list[str]]:
    """Each source's columns besides its key. All input is read, since JSON can add one late."""

    def first_row(table: pa.Table) -> pa.Table:
        # In the join itself, which has no mapper, a key matches a CSV header in any letter case.
        wanted = set(keys[str(raymr.context().source)]) - set(table.column_names)
        spelled = {name.strip().casefold(): name for name in wanted}
        header = [spelled.get(name.strip().casefold(), name) for name in table.column_names]
        return table.slice(0, 1).rename_columns(header)

    def names(key: Any, items: Iterator[tuple[str, Row]]) -> Iterator[tuple[str, list[str]]]:
        return ((source, list(row)) for source, row in items)

    found: dict[str, list[str]] = {source: [] for source in sources}
    with raymr.run(raymr.Job(raymr.batched(first_row), names, key=keys), sources) as result:
        for source, columns in result:
            found[source] += [name for name in columns if name not in found[source]]
    return found


def job(
    sources: dict[str, Any],
    on: str,
    right_on: str | None = None,
    how: Literal["inner", "left", "right", "full"] = "inner",
) -> raymr.Result:
    """Joins two inputs on the columns ON (a,b,...), which the second may call RIGHT_ON.

    A null or empty key matches nothing. A column of the second input whose name is taken gets
    the suffix _right. Its rows for any one key must fit in memory.
    """
    if len(sources) != 2:
        raise raymr.UsageError(f"join takes two inputs, and got {len(sources)}.")
    left, right = sources
    keys = {left: tuple(on.split(",")), right: tuple((right_on or on).split(","))}
    if len(keys[left]) != len(keys[right]):
        raise raymr.UsageError("--on and --right-on must name the same number of columns.")
    columns = other_columns(sources, keys)
    header, renamed = [*keys[left], *columns[left]], {}
    for name in columns[right]:
        free = name
        while free in header or (free != name and free in columns[right]):
            free += "_right"
        header.append(free)
        renamed[name] = free
    keeps = {left: how in ("left", "full"), right: how in ("right", "full")}
    nulls, clashes = dict.fromkeys(header), list(renamed) != list(renamed.values())

    def match(key: tuple[Any, ...], items: Iterator[tuple[str, Row]]) -> Iterator[Row]:
        blank = nulls | dict(zip(header, key))
        # An empty CSV cell is text, and would pair every row that lacks a key with every other.
        missing = None in key or "" in key
        held, source = [], right
        for source, row in items:
            if source == right and clashes:
                row = {renamed[name]: value for name, value in row.items()}
            if source == right and not missing:
                held.append(row)
            elif held:
                for other in held:
                    yield {**blank, **row, **other}
            elif keeps[source]:
                yield blank | row
        if source == right and keeps[right]:
            yield from (blank | other for other in held)

    # The right rows of a key come first and are held, so the left ones can stream past them.
    ordered = {right: sources[right], left: sources[left]}
    return raymr.run(raymr.Job(reducer=match, key=keys), ordered)
