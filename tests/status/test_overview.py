"""The overview's figures are right, and its size is bounded."""

import json

import pytest
from histories import ABOUT, facts, history, lap

from raymr.scheduling.messages import Failure
from raymr.scheduling.status import Status
from raymr.status import overview, text
from raymr.status.rendering import render


def headlines(laps):
    return [finding["headline"] for finding in overview.of_job(history(laps))["findings"]]


def test_a_task_counts_once_and_its_last_win_is_the_one():
    laps = [
        lap(0, facts=facts({"n": 1}, [("'old'", 900)])),
        lap(0, number=1, facts=facts({"n": 10}, [("'new'", 500)])),
        lap(0, number=2, outcome="beaten", facts=facts({"n": 100})),
        lap(1, facts=facts({"n": 1000}, [("'new'", 300)])),
    ]
    job = overview.of_job(history(laps))

    assert job["counters"] == {"n": 1010}
    assert job["heavy_keys"][0]["keys"] == [{"key": "'new'", "records": 800, "share": 0.4}]


def test_an_even_job_has_no_findings():
    maps = [lap(n, facts=facts(keys=[("1", 340), ("2", 330), ("3", 330)])) for n in range(4)]
    reduces = [lap(n, stage=1, size=50_000 + n, seconds=5 + n) for n in range(4)]

    assert headlines(maps + reduces) == []


def test_the_skewed_partition_is_named():
    laps = [lap(n, stage=1, size=700_000 if n == 2 else 100_000) for n in range(4)]

    assert headlines(laps) == ["Partition 2 has 70% of what reduce read"]


@pytest.mark.parametrize("outcome", ["running", "beaten"])
def test_a_straggler_is_named_though_it_never_wins(outcome):
    slow = lap(2, "w7", seconds=30, outcome=outcome)
    backup = [lap(2, "w1", 29, number=1, backup=True)] * (outcome == "beaten")
    [finding] = overview.of_job(history([lap(0), lap(1), slow, *backup]))["findings"]

    assert finding["headline"] == "map task 2 is a straggler, on worker w7"
    assert ("A backup on w1 finished first" in finding["detail"]) == bool(backup)


def test_workers_that_load_the_code_are_no_stragglers():
    firsts = [lap(n, f"w{n}", seconds=10 + n) for n in range(3)]
    rest = [lap(n, f"w{n % 3}", 12 + n, seconds=5 if n == 7 else 1) for n in range(3, 12)]

    assert headlines(firsts + rest) == ["map task 7 is a straggler, on worker w1"]


def test_a_long_wait_for_the_first_task_is_named():
    assert headlines([lap(0, start=9)]) == ["The first task began after 9.0 s"]


def test_an_attempt_that_ends_while_it_is_read_shows_once():
    made = history([lap(0, outcome="running")], "running")
    made.laps.append(lap(0))

    assert [own.outcome for own in made.snapshot()[1]] == ["won"]


def test_a_failure_from_outside_the_scheduler_keeps_the_stages():
    made = history([lap(0)], "running")
    made.note(Status("failed", failure=Failure("No nodes.")))

    assert [stage["name"] for stage in overview.of_job(made)["stages"]] == ["map", "reduce"]


@pytest.mark.parametrize("workers", [2, pytest.param(5000, marks=pytest.mark.slow)])
def test_100_000_tasks_give_a_small_page_that_keeps_what_matters(workers):
    shared = facts({"n": 1})
    laps = [
        lap(n % 50_000, f"w{n % workers}", n // workers, stage=n // 50_000, facts=shared)
        for n in range(100_000)
    ]
    laps[777] = lap(777, "w1", 5, seconds=90, facts=shared)
    laps[54_321] = lap(4321, "w0", 9, stage=1, size=10**9, facts=shared)
    laps += [
        lap(5, "w0", 7, outcome="crashed"),
        lap(6, "w0", 7, number=1, backup=True, facts=shared),
    ]
    job = overview.of_job(history(laps))
    bars = [bar for row in job["timeline"]["workers"] for bar in row["bars"]]

    assert len(json.dumps(job)) < 300_000
    assert len(render("job.html", job=job)) < 400_000
    assert job["counters"] == {"n": 100_000}
    assert job["partitions"][0]["largest"]["partition"] == 4321
    assert [bar["task"] for bar in bars if bar["straggler"]] == [777]
    assert [bar["task"] for bar in bars if bar["outcome"] == "crashed"] == [5]
    assert [bar["task"] for bar in bars if bar["backup"]] == [6]
    assert all(
        sum(bar["attempts"] for bar in row["bars"]) == row["attempts"]
        for row in job["timeline"]["workers"]
    )


def test_endless_errors_and_counters_are_cut_and_counted():
    laps = [lap(n, outcome="raised", error=f"{n}{'x' * 50_000}the cause") for n in range(50)]
    laps.append(lap(0, facts=facts({str(n): 1 for n in range(1000)})))
    job = overview.of_job(history(laps))

    assert (job["errors_left_out"], job["counters_left_out"]) == (30, 800)
    assert job["errors"][0]["message"].endswith("the cause")
    assert len(json.dumps(job)) < 300_000


def test_users_text_cannot_steer_a_terminal():
    odd = "\x1b[2J\udcff"
    laps = [lap(0, facts=facts({odd: 7}, [(odd, 900)]))]
    made = history(laps, "failed", odd, Failure(f"first\n{odd}"))
    job = text.of_job(overview.of_job(made))
    service = text.of_service(overview.of_service(ABOUT, [made]))

    assert all(line.isprintable() for line in (job + service).split("\n"))
    assert job.endswith("first\n\\x1b[2J\\udcff")
    assert "abc123  failed  1/1" in service
