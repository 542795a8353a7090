"""The features that `--features` times: for each, what it reads, computes and writes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from . import feature_code as code
from .datasets import ORDER
from .outputs import Cells, Output, Records
from .workloads import Workload


@dataclass(frozen=True)
class MapReduce:
    """Python functions, which every engine calls. With no reducer, an engine's own sum is used."""

    mapper: Callable[[Any], code.Pairs]
    reducer: Callable[[Any, Any], code.Pairs] | None = None
    key: tuple[type, ...] = (int,)
    """The type of the key, or of each part of a tuple."""
    value: type = float
    """The type of the output's values."""
    combines: bool = False
    """Whether raymr sums with a function, as combiner and reducer. The peers keep their own sum."""


@dataclass(frozen=True)
class Totals:
    """The count of rows and the sum of `amount` for each key, with no Python function."""

    key: str
    partitions: int | None = None


@dataclass(frozen=True)
class Copy:
    """The rows as they are."""


@dataclass(frozen=True)
class App:
    """A bundled app. Each peer has a function of this name, which does the same in its own way."""

    name: str
    flags: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Own:
    """Each engine has a function of this name."""

    name: str


@dataclass(frozen=True, kw_only=True)
class Feature(Workload):
    """A workload whose jobs are given folders in place of files, one for each table."""

    dataset: str = "orders"
    output: Output = field(default_factory=Cells)
    job: MapReduce | Totals | Copy | App | Own
    reads: str = "parquet"
    """A format, or "items" for a list in the driver."""
    columns: tuple[str, ...] | None = None
    writes: str = "parquet"
    """A format, or "driver" to iterate over the rows there."""
    runner: str = "ray"

    @property
    def on_command_line(self) -> bool:
        return self.reads != "items" and self.writes != "driver"


def _totals(name: str, key: str, partitions: int | None = None) -> Feature:
    return Feature(name, job=Totals(key, partitions), columns=(key, "amount"))


def _app(name: str, dataset: str = "books", **more: Any) -> Feature:
    job = App(name, more.pop("flags", {}))
    return Feature(name, dataset=dataset, job=job, **{"reads": "text", "sorted_by": "0", **more})


_BY_CITY = MapReduce(code.city_amount, key=(str,))
_PURCHASE = ("user", "city", "amount")
_COMPUTED = Cells(rounded=True, paths=True)

FEATURES = {
    feature.name: feature
    for feature in (
        Feature("csv", dataset="orders-csv", reads="csv", job=_BY_CITY),
        Feature("jsonl", dataset="orders-jsonl", reads="jsonl", job=_BY_CITY),
        Feature("parquet", job=_BY_CITY),
        Feature("gzip", dataset="orders-gzip", reads="csv", job=Totals("city")),
        *(
            Feature(f"to-{kind}", job=Copy(), writes=kind, output=Records(kind, ORDER))
            for kind in ("csv", "jsonl", "text")
        ),
        _app("wordcount"),
        _app("grep", flags={"pattern": code.PATTERN}, sorted_by=None),
        _app("sort"),
        _app("indexer", output=_COMPUTED),
        _app("join", "shop", flags={"on": "user"}, reads="parquet", sorted_by=None),
        _app("sessions", "log", flags={"gap": code.SESSION_GAP_MINUTES}),
        _app("tfidf", output=_COMPUTED),
        _app(
            "pagerank",
            "edges",
            flags={"damping": code.DAMPING, "tolerance": code.TOLERANCE},
            reads="parquet",
            output=_COMPUTED,
            sorted_by=None,
        ),
        Feature(
            "tuple-keys",
            job=MapReduce(code.tuple_key, key=(str, int), value=int),
            columns=("city", "user"),
        ),
        _totals("url-keys", "url"),
        _totals("non-ascii-keys", "product"),
        _totals("unique-keys", "id"),
        Feature(
            "hot-key",
            job=MapReduce(code.hot_key, code.total, key=(str,)),
            columns=("id", "city", "amount"),
        ),
        Feature(
            "float-values", job=MapReduce(code.user_amount, code.spread), columns=("user", "amount")
        ),
        Feature(
            "dict-values", job=MapReduce(code.user_dict, code.total_of_dicts), columns=_PURCHASE
        ),
        Feature(
            "pickled-values",
            job=MapReduce(code.user_purchase, code.total_of_purchases),
            columns=_PURCHASE,
        ),
        Feature(
            "wide-rows",
            dataset="wide",
            job=MapReduce(code.whole_row, code.total_of_cells, value=int),
        ),
        Feature(
            "combiner", job=MapReduce(code.user_amount, combines=True), columns=("user", "amount")
        ),
        Feature("secondary-sort", job=Own("secondary_sort"), columns=("user", "ts", "amount")),
        Feature("join-reducer", dataset="shop", job=Own("join_reducer")),
        Feature("chain", job=Own("chain"), columns=("url",)),
        Feature("from-items", reads="items", job=MapReduce(code.remainder, value=int)),
        Feature("iterate", job=Copy(), columns=_PURCHASE, writes="driver"),
        Feature("small-files", dataset="notes", reads="text", job=App("wordcount"), sorted_by="0"),
        Feature("huge-file", dataset="orders-huge", reads="csv", job=Totals("city")),
        _totals("1000-partitions", "url", partitions=1000),
        Feature("threads", job=_BY_CITY, runner="threads", peers_as="parquet"),
        Feature("inline", job=_BY_CITY, runner="inline", peers_as="parquet"),
    )
}
