"""Mapper and reducer threads run at once, joined by bounded queues, and all stop when one must."""

import signal
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
from processes import script, wait_until
from strategies import by_key, exact, oracle

import raymr
from raymr import Job, JobError, UsageError, from_items

SMALL = {"memory": 200_000, "queue_size": 1}


def crew():
    return [t for t in threading.enumerate() if t.name.startswith(("raymr-map-", "raymr-reduce-"))]


@pytest.fixture(autouse=True)
def threads(monkeypatch, leaves_no_scratch):
    monkeypatch.setenv("RAYMR_RUNNER", "threads")
    yield
    assert crew() == []


def keyed(n):
    yield n % 41, n


def listed(key, values):
    yield key, list(values)


def grouped(count):
    return oracle((n % 41, n) for n in range(count))


def a_mapper_waits_for_room():
    frames = sys._current_frames()
    stacks = [traceback.walk_stack(frames[t.ident]) for t in crew() if t.ident in frames]
    return any([f.f_code.co_name for f, _ in stack][:2] == ["wait", "put"] for stack in stacks)


def late_reducer(go):
    """A reducer is built before its thread takes the first batch."""

    class Late:
        def __init__(self):
            assert go.wait(60)

        def __call__(self, key, values):
            yield key, list(values)

    return Late


def test_ray_is_never_imported(tmp_path):
    code = """
        import sys, raymr
        word = raymr.broadcast("a")
        job = raymr.Job(lambda n: [(word.value, n)], raymr.Sum())
        print(raymr.run(job, raymr.from_items([1, 2]), "out").to_dict(), "ray" in sys.modules)
        from raymr.cli.main import main
        sys.modules["ray"] = None
        sys.argv[1:] = ["run", "wordcount", __file__, "--runner", "threads"]
        main()
    """
    with script(tmp_path, code, cwd=tmp_path) as running:
        out = running.finish()[0]
    assert "wordcount\t1\n" in out
    assert out.startswith("{'a': 3} False\n")


@pytest.mark.parametrize(
    ("mappers", "reducers", "queue_size"),
    [(1, 1, 1), (1, 32, 1), (32, 1, 1), (32, 32, 1), (2, 5, 1), (13, 4, 2), (8, 16, 4)],
)
def test_all_threads_run_at_once_and_give_the_oracles_answer(mappers, reducers, queue_size):
    everyone = threading.Barrier(mappers + reducers, timeout=60)

    class Mapper:
        def __init__(self):
            everyone.wait()

        def __call__(self, n):
            return keyed(n)

    class Reducer(Mapper):
        def __call__(self, key, values):
            return listed(key, values)

    job = Job(Mapper, Reducer, partitions=reducers)
    result = raymr.run(job, from_items(range(640)), workers=mappers, queue_size=queue_size)
    assert by_key(result) == grouped(640)


def test_a_reducer_sorts_and_spills_before_the_mapper_ends(scratch):
    def mapper(n):
        if n == 3999:
            wait_until(lambda: list(scratch.rglob("*.segment")), 20)
        return keyed(n)

    job = Job(mapper, listed, partitions=1)
    result = raymr.run(job, from_items(range(4000)), workers=1, split_size="1GB", **SMALL)
    assert list(result) == grouped(4000)
    assert result.stats.spilled_bytes > 0


def test_a_full_queue_holds_the_mapper_back():
    def mapped_when_held(queue_size):
        go, seen = threading.Event(), []
        job = Job(lambda n: seen.append(n) or keyed(n), late_reducer(go), partitions=1)
        settings = {"workers": 1, "split_size": "1GB", "memory": 10**6, "queue_size": queue_size}
        handle = raymr.submit(job, from_items(range(20_000)), **settings)
        try:
            wait_until(a_mapper_waits_for_room, 20)
            held = len(seen)
        finally:
            go.set()
        assert list(handle.result()) == grouped(20_000)
        return held

    # The last is more than the budget has room for.
    assert 0 < mapped_when_held(1) < mapped_when_held(16) < mapped_when_held(1024) < 10_000


@pytest.mark.parametrize("sort_values", [False, True])
def test_input_order_holds_when_the_first_map_ends_last(sort_values):
    pairs = [(1.0, "b"), (True, "a"), (1, "c")]

    def mapper(pair):
        if pair[1] == "b":
            wait_until(lambda: handle and any(s.done == 2 for s in handle.status().stages), 20)
        yield pair

    handle, job = None, Job(mapper, listed, partitions=2, sort_values=sort_values)
    handle = raymr.submit(job, from_items(pairs), workers=3, split_size=1)
    assert exact(list(handle.result())) == exact([(1.0, list("abc" if sort_values else "bac"))])


def test_a_chain_of_piped_sorted_and_map_only_jobs_is_published(tmp_path):
    chain = [
        Job(keyed, listed, partitions=5),
        Job(lambda group: [(n % 7, n) for n in group[1]]),
        Job(None, raymr.Sum(), partitions=2),
        Job(sort=True, descending=True, partitions=3),
    ]
    raymr.run(chain, from_items(range(2000)), tmp_path / "out", **SMALL)
    result = raymr.read_result(tmp_path / "out")
    assert list(result) == [(k, sum(range(k, 2000, 7))) for k in reversed(range(7))]
    assert len(result.files) == 3


def test_a_bad_record_is_set_aside_and_the_others_count_once():
    job = Job(lambda n: [(n % 2, 6 // n)], listed, partitions=2)
    result = raymr.run(job, from_items(range(4)), skip_bad_records=1)
    assert by_key(result) == [(0, [3]), (1, [6, 2])]
    assert (result.stats.skipped_records, result.stats.shuffled_records) == (1, 3)


def test_an_empty_input_ends_every_reducer():
    assert list(raymr.run(Job(keyed, listed, partitions=4), from_items([]))) == []


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("address", "local"),
        ("resume", True),
        ("backup_after", 5),
        ("attempts", 2),
        ("intermediate_format", "parquet"),
    ],
)
def test_a_setting_that_it_cannot_honour_is_refused(name, value):
    with pytest.raises(UsageError, match=f"cannot honour {name}"):
        raymr.run(Job(keyed, listed), from_items([1]), **{name: value})


def test_too_many_reducers_are_refused():
    with pytest.raises(UsageError, match="at most 1,024 partitions"):
        raymr.run(Job(keyed, listed, partitions=1025), from_items([1]))


def test_overlapping_runs_share_nothing():
    all_mapping = threading.Barrier(3, timeout=60)

    def run(count):
        def mapper(n):
            if n == 0:
                all_mapping.wait()
            raymr.context().count("calls")
            yield n % 41, n + 0 // (count - 100 + n)

        result = raymr.run(Job(mapper, listed, partitions=3), from_items(range(count)), **SMALL)
        return by_key(result), result.counters

    with ThreadPoolExecutor(3) as pool:
        failing, *others = [pool.submit(run, count) for count in (100, 500, 900)]
    assert [f.result() for f in others] == [(grouped(n), {"calls": n}) for n in (500, 900)]
    assert isinstance(failing.exception(), JobError)


@pytest.mark.parametrize("role", ["mapper", "combiner", "partitioner", "reducer"])
@pytest.mark.parametrize("error", [ValueError, SystemExit])
def test_an_error_stops_every_thread(role, error, tmp_path):
    def fail(*_):
        raise error("no luck")

    job = Job(**{"mapper": keyed, "reducer": listed, "partitions": 4, role: fail})
    with pytest.raises(JobError, match="no luck") as raised:
        raymr.run(job, from_items(range(500)), tmp_path / "out", workers=4, **SMALL)
    assert error is SystemExit or isinstance(raised.value.__cause__, error)
    assert list(tmp_path.iterdir()) == []


def test_a_reducers_error_frees_the_mappers_that_wait_for_it():
    class Broken:
        def __init__(self):
            wait_until(a_mapper_waits_for_room, 20)
            raise ValueError("no luck")

        def __call__(self, key, values):
            pass

    with pytest.raises(JobError, match="no luck"):
        raymr.run(Job(keyed, Broken, partitions=1), from_items(range(4000)), workers=4, **SMALL)


def test_a_lost_spill_fails_the_job(scratch):
    def mapper(n):
        if n == 3999:
            wait_until(lambda: list(scratch.rglob("*.segment")), 20)[0].unlink()
        return keyed(n)

    job = Job(mapper, listed, partitions=1)
    handle = raymr.submit(job, from_items(range(4000)), workers=1, split_size="1GB", **SMALL)
    try:
        with pytest.raises(JobError, match="missing or damaged"):
            handle.result(20)
    finally:
        handle.cancel()


def test_cancel_stops_a_mapper_that_never_returns_and_closes_it():
    started, closed = threading.Event(), threading.Event()

    class Endless:
        def __call__(self, n):
            started.set()
            while True:
                closed.wait(0.01)

        def close(self):
            closed.set()

    handle = raymr.submit(Job(Endless, listed, partitions=3), from_items([1]))
    assert started.wait(60)
    assert handle.cancel()
    assert closed.is_set()
    assert handle.status().state == "cancelled"


def test_ctrl_c_stops_every_thread(tmp_path):
    code = """
        import itertools, os, signal, threading, raymr
        signal.signal(signal.SIGINT, signal.default_int_handler)

        def endless(item):
            for n in itertools.count():
                if (item, n) == (0, 2000):
                    print("mapping", flush=True)
                yield n, n

        job = raymr.Job(endless, raymr.Collect(), partitions=4)
        try:
            raymr.run(job, raymr.from_items(range(4)), "out", memory="1MB", queue_size=1)
        except KeyboardInterrupt:
            print(threading.active_count(), os.listdir())
    """
    with script(tmp_path, code, cwd=tmp_path) as running:
        assert running.process.stdout.readline() == "mapping\n"
        running.process.send_signal(signal.SIGINT)
        assert running.finish(60) == ("1 ['script.py']\n", "")
