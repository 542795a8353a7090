"""Jobs on three Ray nodes that share no scratch, while nodes die, go silent and join."""

import json
import random
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import clusters
import pytest
from processes import script, wait_until

pytestmark = pytest.mark.slow

JOBS = ("sort", "count", "chance")
FILES = 9
_chance = random.Random(0)
LINES = [
    " ".join([*(f"w{_chance.randrange(3000)}" for _ in range(4)), f"line{n}"]) for n in range(9000)
]


@pytest.fixture(autouse=True)
def defaults(scratch, monkeypatch):
    monkeypatch.delenv("RAYMR_SCRATCH")
    monkeypatch.delenv("RAYMR_WORKERS")


@pytest.fixture
def cluster(shared_cluster):
    shared_cluster.grow_to(3)
    yield shared_cluster
    assert [node.scratch() for node in shared_cluster.nodes] == [[]] * len(shared_cluster.nodes)


class Jobs:
    """A running tests/cluster_jobs.py."""

    def __init__(self, running, marks):
        self._running, self._marks = running, marks

    def attempts(self, job, stage, node=None):
        return len(list(self._marks.glob(f"{job}.{stage}.{node.name if node else '*'}.*")))

    def wait_for(self, condition):
        wait_until(lambda: condition() or self._running.process.poll() is not None, 120)
        assert condition(), self._running.finish()

    def wait_for_reducers(self):
        self.wait_for(lambda: all(self.attempts(job, "reduce") for job in JOBS))

    def go(self):
        (self._marks / "go").touch()

    def check(self):
        """Waits for the end, and compares each job's records with plain Python's."""
        found, self.maps = json.loads(self._running.finish()[0])
        go, done = ((self._marks / name).stat().st_mtime for name in ("go", "done"))
        print(f"The jobs ended {done - go:.1f} s after their cue.")
        pairs = [line.split(" ", 1) for line in LINES]
        assert found["sort"] == sorted(pairs, key=lambda pair: pair[0])
        counts = Counter(word for line in LINES for word in line.split())
        assert sorted(map(tuple, found["count"])) == sorted(counts.items())
        assert sorted(line for _, line in found["chance"]) == sorted(LINES)


@contextmanager
def on_head(cluster, code, *arguments):
    """Runs a script that lies on the head's own disk."""
    # The path that the test has for it means nothing in there.
    before = [*cluster.head.before, "sh", "-c", 'cd "$TMPDIR"; shift; exec "$0" script.py "$@"']
    with script(cluster.head.disk, code, *arguments, before=before) as running:
        yield running


def nodes_at_work(cluster, shared):
    """What a job gives whose mapper waits for three nodes, and imports a module of the head's."""
    (cluster.head.disk / "beside.py").write_text("class Tag:\n    text = 'beside'\n")
    shared.mkdir()
    code = """
        import os, socket, sys, time, beside, raymr

        def look(_, shared=sys.argv[1]):
            open(f"{shared}/{socket.gethostname()}", "w").close()
            while len(os.listdir(shared)) < 3:
                time.sleep(0.02)
            yield socket.gethostname(), beside.Tag()

        job, items = raymr.Job(look), raymr.from_items(range(30))
        result = raymr.run(job, items, split_size=1, backup_after="never")
        print(*sorted({f"{node}:{tag.text}" for node, tag in result}))
    """
    with on_head(cluster, code, shared) as running:
        return running.finish()[0].split()


@pytest.fixture(scope="class")
def bucket(shared_cluster, tmp_path_factory):
    folder, size = tmp_path_factory.mktemp("input"), len(LINES) // FILES
    for n in range(FILES):
        (folder / f"{n}.txt").write_text("\n".join(LINES[n * size :][:size]) + "\n")
    return shared_cluster.serve_s3(folder)


@pytest.fixture
def jobs(bucket, tmp_path):
    @contextmanager
    def start(cluster, **settings):
        (marks := tmp_path / "marks").mkdir()
        plan = {
            "jobs": JOBS,
            "marks": str(marks),
            "input": bucket.uri("input"),
            "outputs": {"sort": bucket.uri(tmp_path.name), "chance": str(tmp_path / "chance")},
            "settings": {"split_size": "34KB"} | settings,
        }
        code = (Path(clusters.__file__).parent / "cluster_jobs.py").read_text()
        with on_head(cluster, code, json.dumps(plan)) as running:
            yield Jobs(running, marks)
        assert list(tmp_path.glob(".*")) == []

    return start


class TestWithPatientHealthChecks:
    @pytest.fixture(scope="class")
    @staticmethod
    def shared_cluster():
        with clusters.cluster(clusters.PATIENT) as started:
            yield started

    def test_a_node_that_joins_gets_tasks(self, shared_cluster, jobs):
        shared_cluster.grow_to(2)
        with jobs(shared_cluster, backup_after="never") as running:
            running.wait_for(lambda: running.attempts("sort", "map") == 2)
            shared_cluster.grow_to(3)
            running.go()
            running.check()
        assert all(running.attempts(job, "map", shared_cluster.nodes[2]) for job in JOBS)
        assert [node.scratch() for node in shared_cluster.nodes] == [[]] * 3

    def test_with_no_fault_each_map_runs_once_and_stays_on_its_node(self, cluster, jobs):
        with jobs(cluster, backup_after="never") as running:
            running.wait_for_reducers()
            held = [{path.name for path in n.disk.glob("raymr-*/*.segment")} for n in cluster.nodes]
            running.go()
            running.check()
        assert all(held)
        assert not set.intersection(*held)
        assert [running.attempts(job, "map") for job in JOBS] == [running.maps[j] for j in JOBS]

    def test_a_path_that_a_node_cannot_see_is_refused_before_any_task(self, cluster, tmp_path):
        code = """
            import sys, raymr

            def mark(line):
                open(shared + "/ran", "w").close()

            shared = sys.argv[1]
            open("mine.txt", "w").write("a line")
            for source, output in (raymr.read_text("mine.txt"), None), (raymr.from_items([1]), "o"):
                try:
                    raymr.run(raymr.Job(mark), source, output)
                except raymr.UsageError as error:
                    print(error)
        """
        with on_head(cluster, code, tmp_path) as running:
            of_input, of_output = running.finish()[0].splitlines()
        assert f"does not see the input {cluster.private}/mine.txt" in of_input
        assert "does not see the folder of the output o " in of_output
        assert not (tmp_path / "ran").exists()
        assert not [*cluster.head.disk.glob("o"), *cluster.head.disk.glob(".o*")]

    def test_a_module_on_the_heads_own_disk_reaches_the_other_nodes(self, cluster, tmp_path):
        expected = [f"{node.name}:beside" for node in cluster.nodes]
        assert nodes_at_work(cluster, tmp_path / "nodes") == expected

    def test_a_node_that_is_cut_off_comes_back(self, cluster, jobs, tmp_path):
        with jobs(cluster) as running:
            running.wait_for_reducers()
            before, cut = running.attempts("*", "map"), time.monotonic()
            cluster.nodes[2].cut_off()
            try:
                running.go()
                running.wait_for(lambda: running.attempts("*", "map") > before)
                print(f"A map ran again after {time.monotonic() - cut:.1f} s.")
            finally:
                cluster.nodes[2].reconnect()
            running.check()
        assert len(nodes_at_work(cluster, tmp_path / "nodes")) == 3


class TestWithHastyHealthChecks:
    @pytest.fixture(scope="class")
    @staticmethod
    def shared_cluster():
        with clusters.cluster(clusters.HASTY) as started:
            yield started

    def test_the_maps_of_a_node_that_is_killed_run_again(self, cluster, jobs):
        with jobs(cluster) as running:
            running.wait_for_reducers()
            before = {job: running.attempts(job, "map") for job in JOBS}
            cluster.nodes[2].kill()
            running.go()
            running.check()
        assert all(running.attempts(job, "map") > before[job] for job in JOBS)

    def test_with_shared_scratch_they_do_not(self, cluster, jobs, scratch):
        with jobs(cluster, scratch=str(scratch)) as running:
            running.wait_for_reducers()
            before = running.attempts("*", "map")
            cluster.nodes[2].kill()
            running.go()
            running.check()
        assert running.attempts("*", "map") == before
        assert list(scratch.iterdir()) == []

    def test_a_node_that_stays_silent_is_given_up(self, cluster, jobs):
        """Its worker goes on, and can still write to the folder of an output."""
        with jobs(cluster) as running:
            running.wait_for_reducers()
            (silent := cluster.nodes[2]).cut_off()
            try:
                running.go()
                running.check()
            finally:
                silent.kill()
