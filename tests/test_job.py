"""A job that cannot work is refused before it starts."""

import pytest

import raymr
from raymr import Count, Job, Sum, Top, UsageError, batched

pytestmark = pytest.mark.usefixtures("inline")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Job("words"), "mapper takes"),
        (lambda: Job(None, 3), "reducer takes"),
        (lambda: Job(None, Sum), r"Sum\(\), with the brackets"),
        (lambda: Job(None, {"n": len}), "names and aggregates"),
        (lambda: Job(None, {}), "names and aggregates"),
        (lambda: Job(None, print, combiner=Count()), "combiner takes"),
        (lambda: Job(combiner=print), "needs a reducer"),
        (lambda: Job(key=len), "key takes a column name"),
        (lambda: Job(key={"a": "x", "b": ("x", "y")}), "as many key columns"),
        (lambda: Job(value="v"), "needs key="),
        (lambda: Job(sort="k"), "name the columns with key="),
        (lambda: Job(sort=True, partitioner=print), "Drop it"),
        (lambda: Job(descending=True), "orders nothing"),
        (lambda: Job(partitions=0), "partitions takes"),
        (lambda: Job(partitions=True), "partitions takes"),
        (lambda: batched(print, 0), "1 or more"),
        (lambda: batched(print, mix_files="no"), "True or False"),
        (lambda: Top(0), "1 or more"),
        (lambda: Sum(1), "a column name"),
        (lambda: raymr.from_items("abc"), "iterable of items"),
        (lambda: raymr.from_arrow([1]), "Arrow table"),
    ],
)
def test_a_wrong_part_is_refused(make, message):
    with pytest.raises(UsageError, match=message):
        make()


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (Job(None, Count()), r"rows, not pairs.*There are: city, amount\.$"),
        (Job(None, Count(), key="cty"), "Did you mean 'city'"),
        (Job(None, Sum("amont"), key="city"), "Did you mean 'amount'"),
        (Job(None, {"city": Count()}, key="city"), "both called 'city'"),
        (Job({"a": print}), "named sources"),
    ],
)
def test_a_job_that_does_not_fit_its_source_is_refused(job, message):
    with pytest.raises(UsageError, match=message):
        raymr.run(job, raymr.from_items([{"city": "Oslo", "amount": 1}, {"city": "Rome"}]))
