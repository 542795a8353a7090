"""Processes that freeze or die on real Ray, and calls that are merely long."""

import os
import signal
import time

import psutil
import pytest
from processes import is_gone, script, wait_until

import raymr
from raymr import Job, from_items

pytestmark = pytest.mark.usefixtures("leaves_no_scratch")


def coordinator():
    children = psutil.Process().children(recursive=True)
    (found,) = [c for c in children if c.name().startswith("ray::Coord") and not is_gone(c.pid)]
    return found


FREEZES = {
    "SIGSTOP": lambda: os.kill(os.getpid(), signal.SIGSTOP),
    "a call that never returns": lambda: time.sleep(10_000),
    "C code that holds the GIL": lambda: sum(range(10**15)),
}


@pytest.mark.parametrize("freeze", FREEZES)
@pytest.mark.usefixtures("warm")
def test_a_job_finishes_though_every_worker_freezes(freeze, tmp_path):
    def mapper(item):
        if item < 2 and not raymr.context().attempt:
            (tmp_path / str(os.getpid())).touch()
            FREEZES[freeze]()
        raymr.context().count("calls")
        yield 0, item

    result = raymr.run(Job(mapper, raymr.Sum()), from_items(range(8)), backup_after=1.5)
    assert (result.to_dict(), result.counters) == ({0: 28}, {"calls": 8})
    frozen = [int(name) for name in os.listdir(tmp_path)]
    assert len(frozen) == 2
    wait_until(lambda: all(map(is_gone, frozen)), seconds=5)


@pytest.mark.usefixtures("warm")
def test_a_straggler_gets_a_backup_that_wins():
    def mapper(item):
        slow = item < 100 and not raymr.context().attempt
        time.sleep(0.5 if slow else 0.001)
        yield raymr.context().attempt, 1

    result = raymr.run(Job(mapper, raymr.Sum()), from_items(range(800)), backup_after=1.5)
    assert (result.to_dict(), result.stats.backups) == ({0: 700, 1: 100}, 1)


@pytest.mark.parametrize(
    "blow", [signal.SIGKILL, pytest.param(signal.SIGSTOP, marks=pytest.mark.slow)]
)
def test_no_finished_task_is_run_again_when_the_coordinator_dies_or_freezes(blow, tmp_path):
    def mapper(item):
        with open(tmp_path / "calls", "a") as log:
            print(item, file=log)
        time.sleep(0.5)
        yield 0, item

    handle = raymr.submit(Job(mapper, raymr.Sum()), from_items(range(8)))
    wait_until(lambda: (stages := handle.status().stages) and stages[0].done >= 3)
    (before := coordinator()).send_signal(blow)
    with handle.result() as result:
        assert result.to_dict() == {0: 28}
    # A running task is given out again if its worker is slow to reach the new coordinator.
    assert len((tmp_path / "calls").read_text().split()) <= 8 + 2
    assert is_gone(before.pid)


def test_a_coordinator_that_died_between_jobs_is_no_matter():
    raymr.run(Job(), from_items([1]))
    coordinator().kill()
    assert list(raymr.run(Job(), from_items([2]))) == [2]


@pytest.mark.slow
def test_one_honest_call_of_40_seconds_finishes_on_its_first_attempt():
    job = Job(lambda _: time.sleep(40) or [("attempt", raymr.context().attempt)])
    assert raymr.run(job, from_items([0])).to_dict() == {"attempt": 0}


@pytest.mark.slow
def test_a_machine_that_slept_goes_on_with_no_retry(tmp_path):
    code = """
        import time, raymr

        def mapper(item):
            open("started", "w").close()
            time.sleep(1)
            yield 0, item

        result = raymr.run(raymr.Job(mapper, raymr.Sum()), raymr.from_items(range(8)))
        print(result.to_dict(), result.stats.retries, result.stats.backups)
    """
    with script(tmp_path, code, cwd=tmp_path) as running:
        wait_until((tmp_path / "started").exists)
        family = running.family()
        for process in family:
            process.suspend()
        time.sleep(float(os.environ.get("SLEEP", 25)))
        for process in family:
            process.resume()
        assert running.finish() == ("{0: 28} 0 0\n", "")


@pytest.mark.slow
def test_a_worker_that_ray_kills_for_memory_is_retried_and_a_later_error_says_so(tmp_path):
    code = """
        import time, raymr

        def mapper(item):
            if raymr.context().attempt:
                raise ValueError("the second attempt")
            hoard = b"x" * (3 << 30)
            time.sleep(100)

        try:
            raymr.run(raymr.Job(mapper), raymr.from_items([0]), attempts=1, backup_after=None)
        except raymr.JobError as error:
            print(error)
    """
    memory = psutil.virtual_memory()
    if memory.available < 6 << 30:
        pytest.skip("needs 6 GB of free memory")
    threshold = (memory.total - memory.available + (2 << 30)) / memory.total
    env = os.environ | {"RAY_memory_usage_threshold": f"{threshold:.4f}"}
    with script(tmp_path, code, env=env) as running:
        out, _ = running.finish(60)
    assert "the second attempt" in out
    assert "ran out of memory" in out
