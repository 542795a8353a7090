"""The workloads on PySpark: RDDs where there are Python functions, and DataFrames elsewhere."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from operator import add

import psutil
from pyspark.sql import SparkSession, functions

from . import mappers
from .engines import cpus


@contextmanager
def started() -> Iterator[None]:
    os.environ.update(
        PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1", SPARK_LOCAL_HOSTNAME="localhost"
    )
    scratch, mebibytes = tempfile.gettempdir(), psutil.virtual_memory().total >> 20
    options = {
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        # Java pays no heed to TMPDIR.
        "spark.driver.extraJavaOptions": f"-Djava.io.tmpdir={scratch} -XX:-UsePerfData",
        "spark.sql.warehouse.dir": os.path.join(scratch, "warehouse"),
        # The defaults spill early, and spread the work over a large cluster.
        "spark.driver.memory": f"{mebibytes // 3}m",
        "spark.python.worker.memory": f"{mebibytes // 4 // cpus()}m",
        "spark.sql.shuffle.partitions": str(cpus()),
        "spark.sql.sources.parallelPartitionDiscovery.threshold": "1000000",
    }
    spark = SparkSession.builder.master(f"local[{cpus()}]").config(map=options).getOrCreate()
    try:
        yield
    finally:
        spark.stop()


def wordcount(files: list[str], output: str) -> None:
    lines = SparkSession.active().sparkContext.textFile(",".join(files))
    counts = lines.flatMap(mappers.words).reduceByKey(add, cpus())
    counts.toDF("key string, value long").write.parquet(output)


def wordcount_batched(files: list[str], output: str) -> None:
    lines = SparkSession.active().read.text(files)
    spaced = lines.select(functions.explode(functions.split("value", " ")).alias("key"))
    # A pattern is far slower than one space, so it sees only the distinct pieces.
    word = functions.explode(functions.split("key", mappers.WHITESPACE)).alias("key")
    words = spaced.groupBy("key").count().select(word, "count").where("key != ''")
    words.groupBy("key").agg(functions.sum("count").alias("value")).write.parquet(output)


def sort(files: list[str], output: str) -> None:
    SparkSession.active().read.parquet(*files).sort("key").write.parquet(output)


def groupby(files: list[str], output: str) -> None:
    SparkSession.active().read.parquet(*files).groupBy("l_partkey").agg(
        functions.count("*").alias("count"),
        functions.sum("l_orderkey").alias("sum"),
        functions.max("l_orderkey").alias("max"),
    ).write.parquet(output)


def median(files: list[str], output: str) -> None:
    rows = SparkSession.active().read.parquet(*files).select("l_partkey", "l_orderkey")
    medians = rows.rdd.groupByKey(cpus()).flatMap(lambda group: mappers.median(*group))
    medians.toDF("key long, value double").write.parquet(output)


def index(files: list[str], output: str) -> None:
    root = mappers.folder_of(files)
    reader = SparkSession.active().read.format("binaryFile").option("recursiveFileLookup", "true")
    # Spark would start a task for every 32 files, however small.
    rows = reader.load(root).select("path", "content").coalesce(cpus())
    texts = rows.rdd.map(lambda row: (row[0], row[1].decode(errors="replace")))
    pairs = texts.flatMap(lambda document: mappers.postings(f"file:{root}", document))
    lists = pairs.groupByKey(cpus()).flatMap(lambda group: mappers.posting_list(*group))
    lists.toDF("key string, value array<string>").write.parquet(output)


JOBS = {
    "wordcount": wordcount,
    "wordcount-batched": wordcount_batched,
    "sort": sort,
    "groupby": groupby,
    "median": median,
    "index": index,
    "tiny": wordcount,
}
