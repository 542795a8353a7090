"""Whole jobs give what a Python dict gives, for any runner, types, splits, budget or parts."""

import math
from decimal import Decimal
from fractions import Fraction

import pyarrow as pa
import pytest
import strategies as some
from hypothesis import given
from hypothesis import strategies as st
from strategies import by_key, exact, exact_row, oracle, rank

import raymr
from raymr import Collect, Count, CountDistinct, Job, Max, Mean, Min, Sum, Top

pytestmark = pytest.mark.usefixtures("inline")


def same(record):
    yield record


def listed(key, values):
    yield key, list(values)


def run(job, records, settings):
    return list(raymr.run(job, raymr.from_items(records), **settings))


def present(values):
    return [value for value in values if value is not None]


@given(some.pairs(), some.any_settings, some.partition_counts, st.sampled_from([None, same]))
def test_a_reducer_gets_each_key_once_with_its_values(pairs, settings, partitions, mapper):
    got = run(Job(mapper, listed, partitions=partitions), pairs, settings)
    assert exact(got if partitions == 1 else by_key(got)) == exact(oracle(pairs))


@given(some.pairs(), some.any_settings, some.partition_counts, st.booleans())
def test_sort_is_total_and_stable(pairs, settings, partitions, descending):
    job = Job(sort=True, descending=descending, partitions=partitions)
    assert exact(run(job, pairs, settings)) == exact(by_key(pairs, descending))


@given(some.pairs(), some.any_settings, some.partition_counts, st.booleans())
def test_a_combiner_changes_nothing(pairs, settings, partitions, descending):
    def wrap(pair):
        yield pair[0], [pair[1]]

    def join(key, lists):
        yield key, [value for values in lists for value in values]

    job = Job(wrap, join, combiner=join, sort=True, descending=descending, partitions=partitions)
    assert exact(run(job, pairs, settings)) == exact(oracle(pairs, descending))


@given(some.pairs(values=some.key_kinds), some.any_settings, st.sampled_from([listed, Collect()]))
def test_sort_values_orders_each_group(pairs, settings, reducer):
    got = run(Job(None, reducer, sort=True, sort_values=True), pairs, settings)
    assert exact(got) == exact([(key, sorted(values, key=rank)) for key, values in oracle(pairs)])


@given(some.pairs(), some.any_settings, st.sampled_from([1, 2, 7]))
def test_a_partitioner_places_each_key(pairs, settings, partitions):
    def place(key, partitions):
        return rank(key)[0] % partitions

    got = run(Job(None, listed, partitioner=place, partitions=partitions), pairs, settings)
    assert exact(got) == exact(sorted(oracle(pairs), key=lambda g: place(g[0], partitions)))


ORDERING = {
    Count(): len,
    Collect(): list,
    CountDistinct(): lambda values: len(set(map(rank, present(values)))),
    Min(): lambda values: min(present(values), key=rank, default=None),
    Max(): lambda values: max(present(values), key=rank, default=None),
    Top(2): lambda values: sorted(present(values), key=rank, reverse=True)[:2],
}


@given(some.pairs(values=some.key_kinds), some.any_settings, some.partition_counts)
def test_aggregates_that_count_and_order(pairs, settings, partitions):
    job = Job(None, {repr(a): a for a in ORDERING}, sort=True, partitions=partitions)
    expected = [
        {"key": key} | {repr(a): fold(values) for a, fold in ORDERING.items()}
        for key, values in oracle(pairs)
    ]
    assert exact(run(job, pairs, settings)) == exact(expected)


_whole = [some.small, some.int64s, some.ints.filter(lambda n: abs(n) < 10**40), st.booleans()]
_exact_numbers = st.sampled_from([*_whole, st.decimals(-99, 99, places=2)])
_halves = st.sampled_from([some.small, st.integers(-9, 9).map(lambda n: n / 2)])


@given(st.sampled_from([_exact_numbers, _halves]), some.any_settings, st.data())
def test_sums_and_means(numbers, settings, data):
    pairs = data.draw(some.pairs(values=numbers | numbers.map(lambda kind: st.none() | kind)))
    got = run(Job(None, {"sum": Sum(), "mean": Mean()}, sort=True), pairs, settings)
    for row, (key, values) in zip(got, oracle(pairs), strict=True):
        values = present(values)
        if not values:
            assert exact(row) == exact({"key": key, "sum": None, "mean": None})
            continue
        total = sum(map(Fraction, values))
        assert (exact(row["key"]), row["sum"]) == (exact(key), total)
        assert type(row["sum"]) is type(sum(values))
        assert type(row["mean"]) is float
        assert math.isclose(row["mean"], total / len(values))


@given(some.pairs(values=some.key_kinds), some.any_settings, st.sampled_from([Min(), Max()]))
def test_an_aggregate_as_combiner(pairs, settings, aggregate):
    fold = ORDERING[aggregate]
    job = Job(None, lambda key, values: [(key, fold(values))], combiner=aggregate, sort=True)
    assert exact(run(job, pairs, settings)) == exact([(k, fold(v)) for k, v in oracle(pairs)])


@st.composite
def rows(draw):
    """Rows that all have k and j, and may lack v and t. The last has them all."""
    found = []
    for key, value in draw(some.pairs()):
        optional = {"v": st.just(value), "t": st.none() | some.small}
        given = {"k": st.just(key), "j": st.sampled_from([0, 1, 1.0])}
        found.append(draw(st.fixed_dictionaries(given, optional=optional)))
    return [*found, {"k": 0, "j": 0, "v": 0, "t": 0}]


def pick(row, columns):
    return row.get(columns) if isinstance(columns, str) else tuple(map(row.get, columns))


@given(
    rows(),
    some.any_settings,
    st.sampled_from(["k", ("k",), ("j", "k"), ()]),
    st.sampled_from([None, "v", ("t", "v")]),
    st.sampled_from([None, same]),
)
def test_rows_with_key_and_value(rows, settings, key, value, mapper):
    def value_of(row):
        return {n: v for n, v in row.items() if n not in key} if value is None else pick(row, value)

    def seen(groups):
        return [(exact(k), list(map(exact if value else exact_row, v))) for k, v in groups]

    got = run(Job(mapper, listed, key=key, value=value), rows, settings)
    assert seen(by_key(got)) == seen(oracle((pick(row, key), value_of(row)) for row in rows))


@given(rows(), some.any_settings, some.partition_counts)
def test_sorted_rows_keep_their_own_columns(rows, settings, partitions):
    job = Job(key=("j", "k"), sort=True, sort_values="-t", partitions=partitions)
    expected = sorted(rows, key=lambda row: rank(row.get("t")), reverse=True)
    expected.sort(key=lambda row: rank((row["j"], row["k"])))
    assert list(map(exact_row, run(job, rows, settings))) == list(map(exact_row, expected))


@given(rows(), some.any_settings)
def test_aggregates_of_columns(rows, settings):
    reducer = {"n": Count("v"), "t": CountDistinct("t"), "j": CountDistinct("j")}
    job = Job(key="k", value="v", reducer=reducer | {"top": Top(2, by="t")}, sort=True)
    expected = []
    for key, group in oracle((row["k"], row) for row in rows):
        timed = [row for row in group if row.get("t") is not None]
        timed.sort(key=lambda row: -row["t"])
        expected.append(
            {
                "k": key,
                "n": len(present(row.get("v") for row in group)),
                "t": len({row["t"] for row in timed}),
                "j": len({row["j"] for row in group}),
                "top": [row.get("v") for row in timed[:2]],
            }
        )
    assert exact(run(job, rows, settings)) == exact(expected)


@given(
    st.lists(st.dictionaries(st.sampled_from("abc"), st.sampled_from([None, 1, 1.0, 2]))),
    some.any_settings,
)
def test_whole_rows_compare_by_their_columns_in_order_of_name(values, settings):
    def whole(value):
        return rank(sorted(value.items()))

    def keyed(n):
        yield {"k": 0} | values[n]

    reducer = {"distinct": CountDistinct(), "all": Collect(), "top": Top(1)}
    got = run(Job(keyed, reducer, key="k", sort_values=True), range(len(values)), settings)
    ordered, distinct = sorted(values, key=whole), len(set(map(whole, values)))
    expected = {"k": 0, "distinct": distinct, "all": ordered, "top": ordered[-1:]}
    assert got == [expected] * bool(values)


@given(
    some.pairs(st.just(st.none() | some.texts), st.just(some.small)),
    some.any_settings,
    st.sampled_from([None, 1, 5]),
)
def test_a_batched_reducer_gets_whole_groups(pairs, settings, size):
    def groups(table):
        found = oracle(zip(table["key"].to_pylist(), table["value"].to_pylist()))
        assert len(found) == 1 or table.num_rows <= (size or math.inf)
        return {"key": [key for key, _ in found], "value": [values for _, values in found]}

    job = Job(None, raymr.batched(groups, size), sort=True)
    assert run(job, pairs, settings) == oracle(pairs)


@given(some.pairs(), some.any_settings, st.data())
def test_a_join_gives_sources_in_order(pairs, settings, data):
    cut = data.draw(st.integers(0, len(pairs)))
    sources = {
        "z": raymr.from_items(pairs[:cut]),
        "a": raymr.from_items({"id": key, "v": value} for key, value in pairs[cut:]),
    }
    job = Job(None, listed, key={"a": "id"}, value={"a": "v"} if pairs[cut:] else None)
    tagged = [(k, ("z" if n < cut else "a", v)) for n, (k, v) in enumerate(pairs)]
    assert exact(by_key(raymr.run(job, sources, **settings))) == exact(oracle(tagged))


@given(some.pairs(), some.any_settings, some.partition_counts)
def test_a_chain_hands_records_on_unchanged(pairs, settings, partitions):
    def spread(group):
        return [(group[0], value) for value in group[1]]

    chain = [Job(same, partitions=partitions), Job(None, listed, sort=True), Job(spread)]
    expected = [pair for group in oracle(pairs) for pair in spread(group)]
    assert exact(run(chain, pairs, settings)) == exact(expected)


@given(st.integers(0, 15), some.any_settings, st.data())
def test_arrow_columns_of_any_type_group_as_their_python_values(length, settings, data):
    keys = data.draw(some.arrays(some.KEY_TYPES, length))
    values = data.draw(some.arrays(some.ALL_TYPES, length))
    source = raymr.from_arrow(pa.table({"k": keys, "v": values}))
    reducer = data.draw(st.sampled_from([listed, Collect()]))
    got = raymr.run(Job(None, reducer, key="k", value="v", partitions=3), source, **settings)
    expected = oracle(zip(some.values_of(keys), some.values_of(values)))
    assert exact(by_key(got)) == exact(expected)


@pytest.mark.parametrize("intermediate_format", ["arrow", "parquet"])
@pytest.mark.parametrize("reducer", [listed, Collect()])
def test_a_small_budget_spills_and_merges_in_several_passes(reducer, intermediate_format):
    kinds = [int, float, Decimal, str]
    pairs = [(kinds[n // 250](n * 7 % 100), kinds[n // 300](n)) for n in range(1000)]
    job = Job(None, reducer, partitions=1)

    def spilled(memory):
        source = raymr.from_items(pairs)
        result = raymr.run(job, source, memory=memory, intermediate_format=intermediate_format)
        assert exact(list(result)) == exact(oracle(pairs))
        return result.stats.spilled_bytes

    assert spilled(10**8) == 0 < spilled(100_000) < spilled(4000)
