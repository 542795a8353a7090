"""TPC-H queries 1, 3 and 12 as raymr jobs, against DuckDB. Sums must be exactly equal."""

import subprocess
import sysconfig
from datetime import date
from decimal import Decimal
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import raymr

TABLES = ("customer", "orders", "lineitem")
ONE = pa.scalar(Decimal(1))
F = pc.field


@pytest.fixture(
    scope="module",
    params=[("0.005", "inline"), pytest.param(("1", "ray"), marks=pytest.mark.slow)],
    ids=["tiny", "scale-1"],
)
def setup(request, tmp_path_factory):
    scale, runner = request.param
    folder = tmp_path_factory.mktemp("tpch")
    program = Path(sysconfig.get_path("scripts"), "tpchgen-cli")
    command = [program, "parquet", "-s", scale, "-T", ",".join(TABLES), "-o", folder]
    subprocess.run(command, check=True)
    yield folder, runner
    for file in folder.iterdir():
        file.unlink()


@pytest.fixture
def data(setup, monkeypatch):
    monkeypatch.setenv("RAYMR_RUNNER", setup[1])
    return setup[0]


def read(data, table, columns, where=None):
    return raymr.read_parquet(data / f"{table}.parquet", columns=columns.split(), filter=where)


def answer(data, query):
    with duckdb.connect() as db:
        for table in TABLES:
            db.read_parquet(str(data / f"{table}.parquet")).create_view(table)
        found = db.sql(query)
        rows = [dict(zip(found.columns, row)) for row in found.fetchall()]
    assert len(rows) > 1
    return rows


def with_revenue(items):
    revenue = pc.multiply(items["l_extendedprice"], pc.subtract(ONE, items["l_discount"]))
    return items.append_column("revenue", revenue.cast(pa.decimal128(18, 4)))


def test_query_1(data):
    def with_charge(items):
        items = with_revenue(items)
        charge = pc.multiply(items["revenue"], pc.add(ONE, items["l_tax"]))
        return items.append_column("charge", charge)

    totals = {
        "sum_qty": raymr.Sum("l_quantity"),
        "sum_base_price": raymr.Sum("l_extendedprice"),
        "sum_disc_price": raymr.Sum("revenue"),
        "sum_charge": raymr.Sum("charge"),
        "avg_qty": raymr.Mean("l_quantity"),
        "avg_price": raymr.Mean("l_extendedprice"),
        "avg_disc": raymr.Mean("l_discount"),
        "count_order": raymr.Count(),
    }
    job = raymr.Job(
        raymr.batched(with_charge), totals, key=("l_returnflag", "l_linestatus"), sort=True
    )
    columns = "l_returnflag l_linestatus l_quantity l_extendedprice l_discount l_tax"

    found = list(
        raymr.run(job, read(data, "lineitem", columns, F("l_shipdate") <= date(1998, 9, 2)))
    )

    for row in found:
        for name in ("avg_qty", "avg_price", "avg_disc"):
            row[name] = pytest.approx(float(row[name]), rel=1e-12)
    assert found == answer(
        data,
        """select l_returnflag, l_linestatus, sum(l_quantity) sum_qty,
            sum(l_extendedprice) sum_base_price,
            sum(l_extendedprice * (1 - l_discount)) sum_disc_price,
            sum(l_extendedprice * (1 - l_discount) * (1 + l_tax)) sum_charge,
            avg(l_quantity) avg_qty, avg(l_extendedprice) avg_price, avg(l_discount) avg_disc,
            count(*) count_order
        from lineitem where l_shipdate <= date '1998-12-01' - interval 90 day
        group by all order by 1, 2""",
    )


def test_query_3(data):
    def of_chosen_customers(customer, items):
        if next(items)[0] == "customer":
            yield from (order for _, order in items)

    def revenue_of(key, items):
        source, order = next(items)
        if source == "orders" and (amounts := [amount for _, amount in items]):
            yield {"l_orderkey": key, "revenue": sum(amounts)} | order

    day = date(1995, 3, 15)
    customers = read(data, "customer", "c_custkey", F("c_mktsegment") == "BUILDING")
    columns = "o_custkey o_orderkey o_orderdate o_shippriority"
    orders = read(data, "orders", columns, F("o_orderdate") < day)
    items = read(data, "lineitem", "l_orderkey l_extendedprice l_discount", F("l_shipdate") > day)
    choose = raymr.Job(
        reducer=of_chosen_customers, key={"customer": "c_custkey", "orders": "o_custkey"}
    )
    total = raymr.Job(
        {"orders": None, "lineitem": raymr.batched(with_revenue)},
        revenue_of,
        key={"orders": "o_orderkey", "lineitem": "l_orderkey"},
        value={"lineitem": "revenue"},
    )
    rank = raymr.Job(key=(), sort=True, sort_values=("-revenue", "o_orderdate"))

    chosen = raymr.run(choose, {"customer": customers, "orders": orders})
    found = raymr.run([total, rank], {"orders": chosen, "lineitem": items})

    assert found.head(10) == answer(
        data,
        """select l_orderkey, sum(l_extendedprice * (1 - l_discount)) revenue,
            o_orderdate, o_shippriority
        from customer join orders on c_custkey = o_custkey join lineitem on l_orderkey = o_orderkey
        where c_mktsegment = 'BUILDING'
            and o_orderdate < date '1995-03-15' and l_shipdate > date '1995-03-15'
        group by all order by revenue desc, o_orderdate limit 10""",
    )


def test_query_12(data):
    def classify(order, items):
        high = int(next(items)[1] in ("1-URGENT", "2-HIGH"))
        for _, mode in items:
            yield {"l_shipmode": mode, "high": high, "low": 1 - high}

    late = (
        F("l_shipmode").isin(["MAIL", "SHIP"])
        & (F("l_commitdate") < F("l_receiptdate"))
        & (F("l_shipdate") < F("l_commitdate"))
        & (F("l_receiptdate") >= date(1994, 1, 1))
        & (F("l_receiptdate") < date(1995, 1, 1))
    )
    sources = {
        "orders": read(data, "orders", "o_orderkey o_orderpriority"),
        "lineitem": read(data, "lineitem", "l_orderkey l_shipmode", late),
    }
    join = raymr.Job(
        reducer=classify,
        key={"orders": "o_orderkey", "lineitem": "l_orderkey"},
        value={"orders": "o_orderpriority", "lineitem": "l_shipmode"},
    )
    totals = {"high_line_count": raymr.Sum("high"), "low_line_count": raymr.Sum("low")}

    found = raymr.run([join, raymr.Job(reducer=totals, key="l_shipmode", sort=True)], sources)

    assert list(found) == answer(
        data,
        """select l_shipmode,
            count_if(o_orderpriority in ('1-URGENT', '2-HIGH')) high_line_count,
            count_if(o_orderpriority not in ('1-URGENT', '2-HIGH')) low_line_count
        from orders join lineitem on o_orderkey = l_orderkey
        where l_shipmode in ('MAIL', 'SHIP') and l_commitdate < l_receiptdate
            and l_shipdate < l_commitdate and year(l_receiptdate) = 1994
        group by all order by 1""",
    )
