"""The features on Ray Data: its own operators where it has them, and Python functions elsewhere."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import ray
import ray.data
from pyarrow import csv
from ray.data import Dataset
from ray.data.aggregate import Count, Sum
from ray.data.context import ShuffleStrategy

from ..sessions import LINE, PAGE
from ..wordcount import find_words
from . import feature_code as code
from .engines import cpus
from .features import FEATURES, Feature, MapReduce, Totals
from .features_on_peers import run_on
from .on_ray_data import started

__all__ = ["JOBS", "started"]


def _batches(rows: Dataset, function: Callable[[pa.Table], pa.Table]) -> Dataset:
    return rows.map_batches(function, batch_format="pyarrow", batch_size=None)


def _groups(rows: Dataset, key: str, function: Callable[[pa.Table], pa.Table]) -> Dataset:
    # The partitions that suit an aggregate are too few for a function of each group.
    return rows.groupby(key, 4 * cpus()).map_groups(function, batch_format="pyarrow")


def _table(pairs: code.Pairs) -> pa.Table:
    keys, values = zip(*pairs)
    return pa.table({"key": keys, "value": values})


def _collected(rows: Dataset) -> pa.Table:
    return pa.concat_tables(rows.iter_batches(batch_size=None, batch_format="pyarrow"))


def map_reduce(job: MapReduce, rows: Dataset, items: bool) -> Dataset:
    mapper, reducer = job.mapper, job.reducer
    keys = ["key", "second"][: len(job.key)]
    paired = len(keys) > 1

    def pairs(row: code.Row) -> Iterator[code.Row]:
        for key, value in mapper(row["item"] if items else row):
            if paired:
                yield {"key": key[0], "second": key[1], "value": value}
            else:
                yield {"key": key, "value": value}

    if reducer is None:
        return rows.flat_map(pairs).groupby(keys).aggregate(Sum("value", alias_name="value"))
    return _groups(
        rows.flat_map(pairs),
        "key",
        lambda group: _table(reducer(group["key"][0].as_py(), group["value"].to_pylist())),
    )


def totals(job: Totals, rows: Dataset) -> Dataset:
    groups = rows.select_columns([job.key, "amount"]).groupby(job.key)
    found = groups.aggregate(Count(alias_name="count"), Sum("amount", alias_name="amount"))
    return found.repartition(job.partitions) if job.partitions else found


def secondary_sort(orders: Dataset) -> Dataset:
    def swing(group: pa.Table) -> pa.Table:
        amounts = group["amount"].to_numpy()[np.argsort(group["ts"].to_numpy())]
        return _table(code.swing(group["user"][0].as_py(), amounts.tolist()))

    return _groups(orders, "user", swing)


def join_reducer(users: Dataset, orders: Dataset) -> Dataset:
    def spending(group: pa.Table) -> pa.Table:
        items = [("users", group["name"][0].as_py())]
        items += [("orders", amount) for amount in group["amount"].drop_null().to_pylist()]
        return _table(code.spending(group["user"][0].as_py(), items))

    amounts = orders.select_columns(["user", "amount"])
    return _groups(users.join(amounts, "left_outer", cpus(), on=("user",)), "user", spending)


def chain(orders: Dataset) -> Dataset:
    return orders.groupby("url").aggregate(Count(alias_name="orders")).groupby("orders").count()


def _counted(lines: pa.Table) -> pa.Table:
    return pa.table(find_words(lines).value_counts().flatten(), ["word", "count"])


def _counted_by_file(lines: pa.Table) -> pa.Table:
    found = []
    for path in lines["path"].unique():
        counts = _counted(lines.filter(pc.equal(lines["path"], path)))
        found.append(counts.add_column(0, "document", pa.repeat(path, len(counts))))
    return pa.concat_tables(found)


def wordcount(lines: Dataset) -> Dataset:
    return _batches(lines, _counted).groupby("word").sum("count").sort("word")


def grep(lines: Dataset) -> Dataset:
    return _batches(lines, lambda t: t.filter(pc.match_substring_regex(t["text"], code.PATTERN)))


def sort(lines: Dataset) -> Dataset:
    context = lines.context
    # The older shuffle sorts faster than the default one.
    context.shuffle_strategy = ShuffleStrategy.SORT_SHUFFLE_PULL_BASED
    return lines.sort("text")


def indexer(lines: Dataset) -> Dataset:
    def documents(group: pa.Table) -> pa.Table:
        names = sorted(set(group["document"].to_pylist()))
        return pa.table({"word": group["word"][:1], "count": [len(names)], "documents": [names]})

    return _groups(_batches(lines, _counted_by_file), "word", documents).sort("word")


def join(users: Dataset, orders: Dataset) -> Dataset:
    return users.join(orders, "inner", cpus(), on=("user",))


def sessions(lines: Dataset) -> Dataset:
    def parse(text: pa.Table) -> pa.Table:
        visitor, stamp, request, size = pc.extract_regex(text["text"], LINE).flatten()
        time = pc.strptime(stamp, "%d/%b/%Y:%H:%M:%S %z", "s").cast(pa.int64())
        [page] = pc.extract_regex(request, PAGE).flatten()
        columns = [visitor, time, page, size.cast(pa.int64())]
        return pa.table(columns, ["visitor", "time", "page", "bytes"])

    def cut(group: pa.Table) -> pa.Table:
        visitor, time, page, size = (each.to_numpy() for each in group.sort_by("time").columns)
        first = np.flatnonzero(np.diff(time, prepend=0) > 60 * code.SESSION_GAP_MINUTES)
        last = np.append(first[1:], len(time)) - 1
        found = {
            "visitor": visitor[first],
            "start": time[first].astype("datetime64[s]"),
            "seconds": time[last] - time[first],
            "requests": last - first + 1,
            "bytes": np.add.reduceat(size, first),
        }
        return pa.table({**found, "first_page": page[first], "last_page": page[last]})

    return _groups(_batches(lines, parse), "visitor", cut).sort(["visitor", "start"])


def tfidf(lines: Dataset) -> Dataset:
    words = _batches(lines, _counted_by_file).groupby(["document", "word"])
    counts = words.aggregate(Sum("count", alias_name="count")).materialize()
    lengths = _collected(counts.groupby("document").sum("count"))
    holders = _collected(counts.groupby("word").count())

    def weigh(rows: pa.Table) -> pa.Table:
        length = lengths[1].take(pc.index_in(rows["document"], lengths[0])).to_numpy()
        held = holders[1].take(pc.index_in(rows["word"], holders[0])).to_numpy()
        scores = rows["count"].to_numpy() / length * np.log(len(lengths) / held)
        return rows.append_column("tfidf", pa.array(scores))

    return _batches(counts, weigh).sort(["document", "tfidf", "word"], [False, True, False])


def pagerank(edges: Dataset, output: str) -> None:
    def send(shares: pa.Table) -> pa.Table:
        held = ray.put(shares)

        def along(some: pa.Table) -> pa.Table:
            nodes, share = (column.to_numpy() for column in ray.get(held).columns)
            places = np.searchsorted(nodes, some["source"].to_numpy())
            return pa.table({"target": some["target"], "share": share[places]})

        return _collected(_batches(edges, along).groupby("target").sum("share"))

    edges = edges.groupby(["source", "target"]).count().materialize()
    degrees, targets = (_collected(edges.groupby(end).count()) for end in ("source", "target"))
    code.pagerank(degrees, targets, send, output)


def read(feature: Feature, folder: str) -> Dataset:
    if feature.reads == "items":
        return ray.data.from_items(code.numbers(folder))
    if feature.reads == "text":
        return ray.data.read_text(folder, include_paths=feature.name in ("indexer", "tfidf"))
    readers: dict[str, Any] = {
        "csv": ray.data.read_csv,
        "jsonl": ray.data.read_json,
        "parquet": ray.data.read_parquet,
    }
    rows = readers[feature.reads](folder)
    return rows.select_columns(list(feature.columns)) if feature.columns else rows


def write(feature: Feature, rows: Dataset, output: str) -> None:
    if feature.writes == "driver":
        code.consume(rows.iter_rows(), output)
    elif feature.writes == "parquet":
        rows.write_parquet(output)
    elif feature.writes == "jsonl":
        rows.write_json(output)
    else:
        sign = "," if feature.writes == "csv" else "\t"
        rows.write_csv(
            output, arrow_csv_args_fn=lambda: {"write_options": csv.WriteOptions(delimiter=sign)}
        )


def run(feature: Feature, folders: list[str], output: str) -> None:
    context = ray.data.DataContext.get_current()
    context.shuffle_strategy = ShuffleStrategy.SHUFFLE_V2
    context.execution_options.preserve_order = feature.sorted_by is not None
    # The default of 200 partitions suits a large cluster.
    context.default_hash_shuffle_parallelism = cpus()
    run_on(sys.modules[__name__], feature, folders, output)


JOBS = {name: partial(run, feature) for name, feature in FEATURES.items()}
