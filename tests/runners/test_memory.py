"""What a worker holds stays within its budget, whatever the size and skew of the input."""

import sys

import memory
import pytest

import raymr

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]


@pytest.mark.parametrize("case", memory.CASES)
def test_a_job_of_several_budgets_stays_within_one(case, tmp_path):
    stats, peak = memory.measure(case, 0.2, tmp_path, "256MB")
    assert peak < 256e6
    assert stats.shuffled_bytes > 100e6


@pytest.mark.parametrize("budget", ["256MB", "16GB"])
def test_2100_values_of_1_mib_reach_one_reducer(budget):
    def mapper(_):
        return (("key", bytes([n % 256]) * 2**20) for n in range(2100))

    def reducer(key, values):
        yield key, [(len(value), value[0]) for value in values]

    result = raymr.run(raymr.Job(mapper, reducer), raymr.from_items([0]), memory=budget)
    assert result.to_dict() == {"key": [(2**20, n % 256) for n in range(2100)]}
