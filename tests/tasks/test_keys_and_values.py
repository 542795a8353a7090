"""Keys and values that other engines get wrong."""

import math
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from strategies import Thing, by_key, exact

import raymr
from raymr import Job, JobError

pytestmark = pytest.mark.usefixtures("inline")


def groups(*tasks, partitions=1, split_size=1):
    job = Job(lambda n: tasks[n], lambda key, values: [(key, list(values))], partitions=partitions)
    return by_key(raymr.run(job, raymr.from_items(range(len(tasks))), split_size=split_size))


@pytest.mark.parametrize("partitions", [1, 2, 7])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([None, "a", ("a", None), ("a", 1)], [None, "a", ("a", None), ("a", 1)]),
        ([0.0, float("nan")], [-0.0, -float("nan")]),
        ([(-0.0, float("nan"))], [(0.0, float("nan"))]),
        (range(10), list(map(float, range(10)))),
        ([Decimal("sNaN")], [math.nan]),
        ([True], [np.int8(1)]),
        ([pd.NaT], [np.datetime64("NaT", "s")]),
        ([2**53, 2**53 + 1, 2**64], [2.0**53, 2**53 + 1, 2.0**64]),
    ],
)
def test_equal_keys_from_two_tasks_are_one_group(first, second, partitions):
    got = groups([(k, 1) for k in first], [(k, 2) for k in second], partitions=partitions)
    assert exact(got) == exact([(key, [1, 2]) for key in first])


@pytest.mark.parametrize("split_size", [1, 10**6])
@pytest.mark.parametrize("values", [[2.5, True], [True, 2.5], [-0.0, 0.0], [(2, [3]), [2, (3,)]]])
def test_values_keep_their_types(values, split_size):
    got = groups(*([(("a", 1), value)] for value in values), split_size=split_size)
    assert exact(got) == exact([(("a", 1), values)])


@pytest.mark.parametrize("split_size", [1, 10**6])
def test_a_sum_does_not_wrap(split_size):
    source = raymr.from_items([("k", 2**62)] * 5)
    result = raymr.run(Job(None, raymr.Sum()), source, split_size=split_size)
    assert exact(list(result)) == exact([("k", 5 * 2**62)])


def test_a_column_that_the_first_row_lacks_survives():
    rows = [{"x": 1}, {"x": 1, "y": 2}]
    assert list(raymr.run(Job(lambda _: rows, key="x", sort=True), raymr.from_items([0]))) == rows


@pytest.mark.parametrize("as_rows", [False, True])
def test_a_value_is_taken_as_it_was_when_yielded(as_rows):
    def changing(_):
        value = {"n": 0, "list": [0], "thing": Thing(0)}
        for n in range(2):
            value["n"] = value["list"][0] = value["thing"].content = n
            yield value if as_rows else ("k", value)

    got = [r if as_rows else r[1] for r in raymr.run(Job(changing), raymr.from_items([0]))]
    assert got == [{"n": n, "list": [n], "thing": Thing(n)} for n in range(2)]


def test_a_batched_mapper_may_fill_its_array_again():
    def refilling(table):
        numbers = np.zeros(2, int)
        for n in (1, 2):
            numbers[:] = n
            yield {"key": numbers, "value": numbers}

    job = Job(raymr.batched(refilling), raymr.Sum())
    assert raymr.run(job, raymr.from_items([0])).to_dict() == {1: 2, 2: 4}


@pytest.mark.parametrize("key", [[1], {"a": 1}, frozenset(), Thing(1), 1j, np.arange(2)])
@pytest.mark.parametrize("nested", [False, True])
def test_another_type_of_key_is_refused_by_name(key, nested):
    with pytest.raises(JobError, match=f"A key cannot be or hold the {type(key).__name__}"):
        groups([(("a", key) if nested else key, 1)])


def test_a_value_that_cannot_be_pickled_is_named():
    with pytest.raises(JobError, match="Make a list of it"):
        groups([("k", map(math.sqrt, [1]))])
    with pytest.raises(JobError, match=r"must be picklable.*generator"):
        groups([("k", Thing(n for n in [1]))])
