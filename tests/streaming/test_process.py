"""A command's process: its pipes, its reports, its failures, and that nothing of it is left."""

import os
import signal

import pytest
from processes import is_gone, script, wait_until

import raymr
from raymr import Job, from_items, read_text
from raymr.errors import JobError

pytestmark = pytest.mark.usefixtures("inline")

RUNNERS = ["inline", "threads", "ray"]
LINES = 30_000
FIRST_ATTEMPT = '[ "${mapreduce_task_attempt_id##*_}" = 0 ]'
# Bash's job control puts the second sleep in a process group of its own, as `timeout` would.
# The third is a daemon: it has neither the command's session nor a parent in it.
FAMILY = """
sleep 100 >/dev/null 2>&1 & one=$!
set -m; sleep 100 >/dev/null 2>&1 & set +m
daemon=$(setsid sh -c 'sleep 100 >/dev/null 2>&1 & echo $!' 2>/dev/null </dev/null)
echo $PPID $$ $one $! $daemon >"$NOTES/draft.$$"; pwd >"$NOTES/folder"
mv "$NOTES/draft.$$" "$NOTES/pids"
"""


@pytest.fixture
def sh(tmp_path):
    return lambda text: raymr.command(["bash", "-c", text], env={"NOTES": str(tmp_path)})


@pytest.fixture
def large(tmp_path):
    """More than a pipe holds, for one task."""
    (tmp_path / "large.txt").write_text(f"{'x' * 99}\n" * LINES)
    source = read_text(tmp_path / "large.txt")
    return lambda step: raymr.run(Job(step, raymr.Count()), source, split_size="1GB")


def pids(folder):
    """Of the worker, then of the command and those that it started."""
    wait_until((folder / "pids").exists)
    return list(map(int, (folder / "pids").read_text().split()))


def assert_nothing_left(folder):
    wait_until(lambda: all(map(is_gone, pids(folder)[1:])), seconds=10)
    wait_until(lambda: not os.path.exists((folder / "folder").read_text().strip()), seconds=10)


@pytest.mark.parametrize(
    ("text", "counts"),
    [
        ("head -n 2", {"x" * 99: 2}),
        ("exec <&-; echo a", {"a": 1}),
        ("yes a | head -n 1500000; cat", {"a": 1_500_000, "x" * 99: LINES}),
        ("yes noise | head -c 5000000 >&2; cat", {"x" * 99: LINES}),
        ("head -c 5000000 /dev/zero >&2; cat", {"x" * 99: LINES}),
        ("printf a; exec >&-; cat >/dev/null", {"a": 1}),
        ("exec >&- 2>&-; cat >/dev/null", {}),
    ],
)
def test_no_use_of_the_pipes_deadlocks(sh, large, capsys, text, counts):
    result = large(sh(text))
    assert result.to_dict() == counts
    assert result.stats.input_records == LINES
    assert len(capsys.readouterr().err) <= 1 << 20


def test_an_exit_after_closing_stdout_still_counts(sh, large):
    with pytest.raises(JobError, match="exited with code 4"):
        large(sh("echo a; exec >&-; cat >/dev/null; exit 4"))


@pytest.mark.parametrize("runner", RUNNERS)
def test_a_failure_is_retried_and_shows_the_file_and_the_end_of_stderr(sh, tmp_path, runner):
    (tmp_path / "in.txt").write_text("a\n")
    step = sh('echo >>"$NOTES/tries"; seq 5000 >&2; printf "no luck" >&2; exit 3')
    with pytest.raises(JobError, match=r"(?s)code 3 on \S*in.txt.*4999\s+5000\s+no luck") as caught:
        raymr.run(Job(step), read_text(tmp_path / "in.txt"), runner=runner)
    assert "\n4000\n" not in str(caught.value)
    assert (tmp_path / "tries").read_text() == "\n" * (1 if runner == "threads" else 3)


def test_a_signal_is_named(sh):
    with pytest.raises(JobError, match=r"killed by signal 9\. It wrote nothing to stderr"):
        raymr.run(Job(sh("kill -9 $$")), from_items(["a"]))


@pytest.mark.parametrize("runner", ["inline", "ray"])
@pytest.mark.parametrize("role", ["mapper", "reducer"])
def test_only_the_winning_attempt_counts(sh, runner, role):
    step = sh(
        "while read l; do echo $l; echo reporter:counter:g,lines,2 >&2; done;"
        f"printf reporter:counter:g,lines,-1 >&2; ! {FIRST_ATTEMPT}"
    )
    job, items = Job(**{role: step}, partitions=1), from_items([("a", ""), ("b", "")])
    result = raymr.run(job, items, runner=runner, split_size="1GB")
    assert list(result) == [("a", ""), ("b", "")]
    assert result.counters == {"g.lines": 3}


def test_the_latest_status_and_malformed_reports_reach_stderr(sh, tmp_path, capsys):
    reports = ["status:one", "status:two", "status:one", "counter:g,n,many"]
    (tmp_path / "reports").write_text("".join(f"reporter:{report}\n" for report in reports))
    assert raymr.run(Job(sh('cat "$NOTES/reports" >&2')), from_items(["a"])).counters == {}
    assert capsys.readouterr().err == "reporter:counter:g,n,many\nstatus: one\n"


@pytest.mark.parametrize("runner", RUNNERS)
def test_nothing_outlives_a_success(sh, tmp_path, runner):
    step = sh(f"{FAMILY} mkdir -p locked/in; chmod 0 locked; cat")
    result = raymr.run(Job(step), from_items(["a"]), runner=runner)
    assert_nothing_left(tmp_path)
    assert list(result) == [("a", "")]


@pytest.mark.slow
def test_an_idle_process_that_holds_stdout_does_not_hold_the_task(sh, tmp_path):
    step = sh(f"{FAMILY} sleep 1000 & cat")
    assert list(raymr.run(Job(step), from_items(["a"]))) == [("a", "")]
    assert_nothing_left(tmp_path)


@pytest.mark.parametrize("runner", RUNNERS)
def test_nothing_outlives_a_failure(sh, tmp_path, runner):
    with pytest.raises(JobError, match="exited with code 1"):
        raymr.run(Job(sh(f"{FAMILY} exit 1")), from_items(["a"]), runner=runner)
    assert_nothing_left(tmp_path)


@pytest.mark.parametrize("fault", ["bytes", "partitioner", "combiner"])
def test_a_running_command_ends_before_the_retry_or_error_of_its_task(sh, tmp_path, fault):
    job = {
        "bytes": Job(sh(f"{FAMILY} yes $'\\xff'")),
        "partitioner": Job(sh(f"{FAMILY} yes {'a' * 99}"), partitioner=lambda *_: 9, partitions=2),
        "combiner": Job(None, total, combiner=sh(f"{FAMILY} yes other")),
    }[fault]
    with pytest.raises(JobError) as caught:
        raymr.run(job, from_items([("a", 1)]), attempts=1, memory="64MB")
    assert_nothing_left(tmp_path)
    assert fault in str(caught.value)


def total(key, values):
    yield key, sum(values)


@pytest.mark.parametrize("runner", RUNNERS)
def test_nothing_outlives_a_cancel(sh, tmp_path, runner):
    handle = raymr.submit(Job(sh(f"{FAMILY} wait")), from_items(["a"]), runner=runner)
    pids(tmp_path)
    handle.cancel()
    assert_nothing_left(tmp_path)
    with pytest.raises(raymr.Error, match="cancel"):
        handle.result()


def test_nothing_outlives_a_killed_worker(sh, tmp_path):
    step = sh(f"if {FIRST_ATTEMPT}; then {FAMILY} wait; fi; cat")
    handle = raymr.submit(Job(step), from_items(["a"]), runner="ray", backup_after=None)
    os.kill(pids(tmp_path)[0], signal.SIGKILL)
    with handle.result() as result:
        assert list(result) == [("a", "")]
    assert_nothing_left(tmp_path)


def test_nothing_outlives_a_frozen_worker(sh, tmp_path):
    handle = raymr.submit(Job(sh(f"{FAMILY} wait")), from_items(["a"]), runner="ray")
    os.kill(pids(tmp_path)[0], signal.SIGSTOP)
    assert handle.cancel()
    assert_nothing_left(tmp_path)


@pytest.mark.usefixtures("warm")
def test_a_stalled_command_gets_a_backup_and_is_stopped(sh, tmp_path):
    step = sh(f"if {FIRST_ATTEMPT}; then {FAMILY} wait; fi; cat")
    with raymr.run(Job(step), from_items(["a"]), runner="ray", backup_after=0.5) as result:
        assert (list(result), result.stats.backups) == ([("a", "")], 1)
    assert_nothing_left(tmp_path)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize(
    "runner", ["inline", *(pytest.param(r, marks=pytest.mark.slow) for r in RUNNERS[1:])]
)
def test_nothing_outlives_the_driver(tmp_path, runner, number):
    code = """
        import sys, raymr
        step = raymr.command(["bash", "-c", sys.argv[1]], env={"NOTES": sys.argv[2]})
        raymr.run(raymr.Job(step), raymr.from_items(["a"]), runner=sys.argv[3])
    """
    with script(tmp_path, code, f"{FAMILY} wait", tmp_path, runner) as driver:
        family = pids(tmp_path)[1:]
        (os.killpg if number == signal.SIGINT else os.kill)(driver.process.pid, number)
        wait_until(lambda: all(map(is_gone, family)), seconds=30)
        if number == signal.SIGINT:
            assert_nothing_left(tmp_path)
