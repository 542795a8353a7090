"""The features on PySpark: RDDs where there are Python functions, and DataFrames elsewhere."""

import sys
from collections.abc import Iterable
from functools import partial
from itertools import groupby
from operator import add, itemgetter
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, Row, SparkSession, Window
from pyspark.sql import functions as f
from pyspark.sql.pandas.types import from_arrow_schema

from ..sessions import LINE, PAGE
from . import feature_code as code
from .datasets import ORDER
from .engines import cpus
from .features import FEATURES, Feature, MapReduce, Totals
from .features_on_peers import run_on
from .on_pyspark import started

__all__ = ["JOBS", "started"]

_TYPES = {int: "long", float: "double", str: "string"}


def map_reduce(job: MapReduce, table: Any, items: bool) -> DataFrame:
    records = table if items else table.rdd.map(Row.asDict)
    pairs, reducer = records.flatMap(job.mapper), job.reducer
    if reducer:
        reduced = pairs.groupByKey(cpus()).flatMap(lambda group: reducer(*group))
    else:
        reduced = pairs.reduceByKey(add, cpus())
    parts = ", ".join(f"k{place} {_TYPES[kind]}" for place, kind in enumerate(job.key))
    key = f"struct<{parts}>" if len(job.key) > 1 else _TYPES[job.key[0]]
    return reduced.toDF(f"key {key}, value {_TYPES[job.value]}")


def totals(job: Totals, rows: DataFrame) -> DataFrame:
    found = rows.groupBy(job.key).agg(f.count("*").alias("count"), f.sum("amount").alias("amount"))
    return found.repartition(job.partitions, job.key) if job.partitions else found


def secondary_sort(orders: DataFrame) -> DataFrame:
    def swings(rows: Iterable[Row]) -> code.Pairs:
        for user, group in groupby(rows, itemgetter(0)):
            yield from code.swing(user, map(itemgetter(1), group))

    ordered = orders.repartition(cpus(), "user").sortWithinPartitions("user", "ts")
    return ordered.select("user", "amount").rdd.mapPartitions(swings).toDF("key long, value double")


def join_reducer(users: DataFrame, orders: DataFrame) -> DataFrame:
    def spending(group: tuple[int, tuple[Iterable[str], Iterable[float]]]) -> code.Pairs:
        user, sides = group
        items = ((name, value) for name, side in zip(("users", "orders"), sides) for value in side)
        return code.spending(user, items)

    groups = users.select("user", "name").rdd.cogroup(orders.select("user", "amount").rdd, cpus())
    return groups.flatMap(spending).toDF("key string, value double")


def chain(orders: DataFrame) -> DataFrame:
    return orders.groupBy("url").agg(f.count("*").alias("orders")).groupBy("orders").count()


def _words(lines: DataFrame, *others: Any) -> DataFrame:
    # A pattern for letters is far slower, and the generated words have one space between them.
    return lines.select(*others, f.explode(f.split("value", " ")).alias("word"))


def wordcount(lines: DataFrame) -> DataFrame:
    return _words(lines).groupBy("word").count().sort("word")


def grep(lines: DataFrame) -> DataFrame:
    return lines.where(f.col("value").rlike(code.PATTERN))


def sort(lines: DataFrame) -> DataFrame:
    return lines.sort("value")


def indexer(lines: DataFrame) -> DataFrame:
    words = _words(lines, f.input_file_name().alias("document"))
    lists = words.groupBy("word").agg(f.sort_array(f.collect_set("document")).alias("documents"))
    return lists.select("word", f.size("documents").alias("count"), "documents").sort("word")


def join(users: DataFrame, orders: DataFrame) -> DataFrame:
    return users.join(orders, "user")


def sessions(lines: DataFrame) -> DataFrame:
    def group(text: Any, pattern: str, number: int) -> Any:
        return f.regexp_extract(text, pattern.replace("(?P<", "(?<"), number)

    hits = lines.select(
        group("value", LINE, 1).alias("visitor"),
        f.unix_timestamp(group("value", LINE, 2), "dd/MMM/yyyy:HH:mm:ss Z").alias("time"),
        group(group("value", LINE, 3), PAGE, 1).alias("page"),
        group("value", LINE, 4).try_cast("long").alias("bytes"),
    )
    visits = Window.partitionBy("visitor").orderBy("time")
    paused = f.col("time") - f.lag("time", 1, 0).over(visits) > 60 * code.SESSION_GAP_MINUTES
    numbered = hits.withColumn("session", f.sum(paused.cast("int")).over(visits))
    found = numbered.groupBy("visitor", "session").agg(
        f.timestamp_seconds(f.min("time")).alias("start"),
        (f.max("time") - f.min("time")).alias("seconds"),
        f.count("*").alias("requests"),
        f.sum("bytes").alias("bytes"),
        f.min_by("page", "time").alias("first_page"),
        f.max_by("page", "time").alias("last_page"),
    )
    return found.drop("session").sort("visitor", "start")


def tfidf(lines: DataFrame) -> DataFrame:
    words = _words(lines, f.input_file_name().alias("document"))
    counts = words.groupBy("document", "word").count()
    share = f.col("count") / f.sum("count").over(Window.partitionBy("document"))
    rarity = f.log(len(lines.inputFiles()) / f.count("*").over(Window.partitionBy("word")))
    return counts.withColumn("tfidf", share * rarity).sort("document", f.desc("tfidf"), "word")


def pagerank(edges: DataFrame, output: str) -> None:
    def send(shares: pa.Table) -> pa.Table:
        sent = edges.join(f.broadcast(SparkSession.active().createDataFrame(shares)), "source")
        return sent.groupBy("target").sum("share").toArrow()

    edges = edges.distinct().cache()
    degrees, targets = (edges.groupBy(end).count().toArrow() for end in ("source", "target"))
    code.pagerank(degrees, targets, send, output)
    edges.unpersist()


def read(feature: Feature, folder: str) -> Any:
    if feature.reads == "items":
        return SparkSession.active().sparkContext.parallelize(code.numbers(folder), cpus())
    reader = SparkSession.active().read
    if feature.reads == "text":
        # Spark would start a task for every 32 files, however small.
        return reader.text(folder).coalesce(4 * cpus())
    if feature.reads == "parquet":
        return reader.parquet(folder).select(*feature.columns or "*")
    # Without a schema, Spark reads the input once more to find one.
    reader = reader.schema(from_arrow_schema(ORDER))
    return reader.csv(folder, header=True) if feature.reads == "csv" else reader.json(folder)


def write(feature: Feature, rows: DataFrame, output: str) -> None:
    if feature.writes == "driver":
        code.consume(rows.collect(), output)
    elif feature.writes == "parquet":
        rows.write.parquet(output)
    elif feature.writes == "jsonl":
        rows.write.json(output)
    else:
        rows.write.csv(output, header=True, sep="," if feature.writes == "csv" else "\t")


JOBS = {name: partial(run_on, sys.modules[__name__], feature) for name, feature in FEATURES.items()}
