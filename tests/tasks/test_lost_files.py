"""A segment, spill or part that is lost or damaged is noticed, and its task runs again."""

import os
import random
from pathlib import Path

import pytest

import raymr
from raymr import Job
from raymr.tasks import reducing

pytestmark = pytest.mark.usefixtures("inline")


def flip(path):
    data = bytearray(path.read_bytes())
    data[::50] = bytes(255 - byte for byte in data[::50])
    path.write_bytes(data)


HARMS = {
    "deleted": Path.unlink,
    "cut off": lambda path: os.truncate(path, path.stat().st_size // 2),
    "garbled": flip,
    # This leaves a valid Arrow file, so only a checksum can tell.
    "changed": lambda path: path.write_bytes(path.read_bytes().replace(b"v-", b"w-")),
}


@pytest.fixture
def lines(tmp_path):
    (tmp_path / "in").write_text("".join(f"v-{n:04}\n" for n in range(2000)))
    return raymr.read_text(tmp_path / "in")


def once(action, after=0):
    """Does something at one call of the function that it returns."""
    calls = iter(range(10**9))
    return lambda: next(calls) == after and action()


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("sort", [False, True])
@pytest.mark.parametrize("output", [None, "out"])
def test_harm_to_every_segment_changes_neither_records_nor_counters(
    lines, scratch, tmp_path, harm, sort, output
):
    strike = once(lambda: [HARMS[harm](path) for path in scratch.rglob("*.segment")], after=5)

    def mapper(line):
        raymr.context().count("lines")
        yield int(line[2:]) % 10, line

    def reducer(key, values):
        strike()
        raymr.context().count("keys")
        yield key, list(values)

    chain = [Job(mapper, reducer, sort=sort, partitions=4), Job(reducer=raymr.Max())]
    result = raymr.run(chain, lines, output and tmp_path / output, attempts=1)
    assert result.to_dict() == {k: [f"v-{n:04}" for n in range(k, 2000, 10)] for k in range(10)}
    assert result.counters == {"lines": 2000, "keys": 10}
    assert result.stats.retries > 0


@pytest.mark.parametrize("sort", [False, True])
def test_a_rebuilt_map_that_differs_voids_what_was_made_from_the_old_one(lines, scratch, sort):
    strike = once(lambda: min(scratch.rglob("*.segment"), key=os.path.getmtime).unlink(), after=60)

    def reducer(key, values):
        strike()
        return [(line, key) for line in values]

    job = Job(lambda line: [(random.randrange(100), line)], reducer, sort=sort, partitions=5)
    result = raymr.run(job, lines)
    assert sorted(line for line, _ in result) == [f"v-{n:04}" for n in range(2000)]
    assert result.stats.retries == 1


def test_a_lost_spill_counts_against_no_attempt(lines, scratch):
    def newest():
        return max(scratch.rglob("*.segment"), key=os.path.getmtime)

    strike = once(lambda: newest().unlink())

    def reducer(key, values):
        strike()
        yield key, sum(1 for _ in values)

    job = Job(lambda line: [(0, line)], reducer, partitions=1)
    result = raymr.run(job, lines, memory="100kB", attempts=1)
    assert (result.to_dict(), result.stats.retries) == ({0: 2000}, 1)


@pytest.mark.parametrize("harm", HARMS)
def test_a_part_that_is_harmed_before_the_commit_is_written_again(lines, tmp_path, harm):
    strike = once(lambda: [HARMS[harm](path) for path in tmp_path.rglob("*.part")], after=1990)
    job = Job(lambda line: (strike(), [(line, 1)])[1])
    result = raymr.run(job, lines, tmp_path / "out", output_format="text")
    assert [line for line, _ in result] == [f"v-{n:04}" for n in range(2000)]


def test_a_shuffle_that_drops_records_fails_the_job(lines, monkeypatch):
    find = reducing.find_chunks
    monkeypatch.setattr(reducing, "find_chunks", lambda *arguments: find(*arguments)[1:])
    with pytest.raises(raymr.JobError, match=r"shuffled out 2,000 records but took in \d"):
        raymr.run(Job(key="text", reducer=raymr.Count()), lines)
