"""The sample's estimates are near the true counts, however the keys come."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from raymr.tasks.heavy_keys import KeySample

COUNT = 60_000
ORDERS = {
    "zipf": np.random.default_rng(0).zipf(1.5, COUNT),
    "sorted": np.sort(np.random.default_rng(0).zipf(1.5, COUNT)),
    "in turn": np.arange(COUNT) % 4,
    "hot at the end": np.minimum(np.arange(COUNT), 45_000),
}


def sampled(keys, batch):
    sample = KeySample()
    for start in range(0, len(keys), batch):
        sample.add(keys.slice(start, batch))
    return sample


@pytest.mark.parametrize("batch", [pytest.param(2, marks=pytest.mark.slow), 100, COUNT])
@pytest.mark.parametrize("order", ORDERS)
def test_shares_are_right_to_three_points(order, batch):
    sample = sampled(pa.array(ORDERS[order]), batch)
    found, true = dict(sample.heaviest()), Counter(map(str, ORDERS[order].tolist()))

    assert sample.seen == COUNT
    assert sum(found.values()) <= COUNT
    for key in {*found, *dict(true.most_common(4))}:
        assert abs(found.get(key, 0) - true[key]) < 0.03 * COUNT


def test_few_keys_are_counted_exactly():
    assert sampled(pa.array(list("abacab")), 4).heaviest() == (("'a'", 3), ("'b'", 2), ("'c'", 1))


def test_among_many_distinct_keys_none_is_heavy():
    assert sampled(pa.array(range(COUNT)), 1000).heaviest() == ()


def test_huge_keys_are_not_hoarded():
    keys, before = pa.array(["k" * 100_000] * 200), pa.total_allocated_bytes()
    sample = sampled(keys, 2)

    assert pa.total_allocated_bytes() - before < 3 << 20
    assert [count for _, count in sample.heaviest()] == [200]
