"""The user code of the features, written once so that every engine runs the same lines."""

import os
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

Row = dict[str, Any]
Pairs = Iterator[tuple[Any, Any]]

PATTERN = "[aeiou]{2}[^aeiou ]+ [a-f]"
SESSION_GAP_MINUTES = 30
DAMPING, TOLERANCE = 0.85, 1e-3


class Purchase:
    """A class that no engine knows."""

    def __init__(self, city: str, amount: float) -> None:
        self.city, self.amount = city, amount


def city_amount(row: Row) -> Pairs:
    yield row["city"], float(row["amount"])


def tuple_key(row: Row) -> Pairs:
    yield (row["city"], row["user"] % 50), 1


def hot_key(row: Row) -> Pairs:
    yield "hot" if row["id"] % 10 else row["city"], row["amount"]


def user_amount(row: Row) -> Pairs:
    yield row["user"], row["amount"]


def user_dict(row: Row) -> Pairs:
    yield row["user"], {"city": row["city"], "amount": row["amount"]}


def user_purchase(row: Row) -> Pairs:
    yield row["user"], Purchase(row["city"], row["amount"])


def whole_row(row: Row) -> Pairs:
    yield row["c0"], row


def remainder(number: int) -> Pairs:
    yield number % 1000, number


def total(key: Any, values: Iterable[float]) -> Pairs:
    yield key, sum(values)


def spread(key: int, amounts: Iterable[float]) -> Pairs:
    held = list(amounts)
    yield key, max(held) - min(held)


def total_of_dicts(key: int, purchases: Iterable[Row]) -> Pairs:
    yield key, sum(each["amount"] for each in purchases if each["city"] != "city0")


def total_of_purchases(key: int, purchases: Iterable[Purchase]) -> Pairs:
    yield key, sum(each.amount for each in purchases if each.city != "city0")


def total_of_cells(key: int, rows: Iterable[Row]) -> Pairs:
    yield key, sum(sum(row.values()) for row in rows)


def swing(key: int, amounts: Iterable[float]) -> Pairs:
    """Depends on the order of the amounts."""
    yield key, float(sum(abs(later - earlier) for earlier, later in pairwise(amounts)))


def spending(user: int, items: Iterable[tuple[str, Any]]) -> Pairs:
    """The user's name comes first, and then the amount of each order."""
    name, *amounts = (value for _, value in items)
    yield name, float(sum(amounts))


def numbers(orders: str) -> list[int]:
    """An item for each row in a folder of Parquet."""
    return list(range(sum(pq.read_metadata(file.path).num_rows for file in os.scandir(orders))))


def consume(rows: Iterable[Row], output: str) -> None:
    """Goes through the rows in this process."""
    count = amount = 0
    for row in rows:
        count += 1
        amount += row["amount"]
    _write(pa.table({"count": [count], "amount": [amount]}), output)


def pagerank(
    degrees: pa.Table, targets: pa.Table, send: Callable[[pa.Table], pa.Table], output: str
) -> None:
    """The rounds of the bundled app, for a peer. Each table holds a node and a number.

    `send` adds up, for each target, the shares of the nodes that have an edge to it.
    """
    nodes = np.union1d(degrees[0].to_numpy(), targets[0].to_numpy())

    def by_node(table: pa.Table) -> Any:
        places = np.searchsorted(nodes, table[0].to_numpy())
        return np.bincount(places, table[1].to_numpy(), len(nodes))

    out, ranks, change = by_node(degrees), np.full(len(nodes), 1 / len(nodes)), 1.0
    while change >= TOLERANCE:
        received = by_node(send(pa.table({"source": nodes, "share": ranks / np.maximum(out, 1)})))
        received += ranks[out == 0].sum() / len(nodes)
        before, ranks = ranks, DAMPING * received + (1 - DAMPING) / len(nodes)
        change = np.abs(ranks - before).sum()
    _write(pa.table({"key": nodes, "value": ranks}).sort_by([("value", "descending")]), output)


def _write(table: pa.Table, output: str) -> None:
    os.mkdir(output)
    pq.write_table(table, os.path.join(output, "part.parquet"))
