"""Jobs far larger than their memory budget, with each worker's peak memory measured (Linux).

`python tests/memory.py FOLDER` prints the figures in docs/faults.md. It needs 20 GB in FOLDER.
"""

import os
import re
import shutil
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

import raymr
from raymr.apps.bench import datasets, process


def sort(scale, folder):
    """5 GB of records with 10-byte keys."""
    files = datasets.generated("records", 5 * scale, folder)
    rows = sum(pq.read_metadata(file).num_rows for file in files)
    return raymr.Job(key="key", sort=True), raymr.read_parquet(files), lambda r: count(r) == rows


def distinct_keys(scale, folder):
    """50M different keys."""
    path, rows = folder / f"keys-x{scale:g}.parquet", int(50e6 * scale)
    if not path.exists():
        keys = np.random.default_rng(0).permutation(rows) * 7919
        pq.write_table(pa.table({"key": pa.array(keys).cast("string"), "n": keys % 10}), path)
    job = raymr.Job(key="key", reducer={"rows": raymr.Count(), "sum": raymr.Sum("n")})
    return job, raymr.read_parquet(path), lambda result: count(result) == rows


def hot_key(scale, folder):
    """One key with 3 GB of values."""

    def values(item):
        for n in range(1000):
            yield "hot", f"{item * 1000 + n:01000}"

    def in_order(key, values):
        yield key, sum(int(value[-12:]) == n for n, value in enumerate(values))

    items = int(3000 * scale)
    source = raymr.from_items(range(items))
    return raymr.Job(values, in_order), source, lambda r: r.to_dict() == {"hot": items * 1000}


def count_distinct(scale, folder):
    """One key with 50M different values."""
    _, source, _ = distinct_keys(scale, folder)
    job = raymr.Job(key=(), reducer={"n": raymr.CountDistinct("key")})
    return job, source, lambda result: list(result) == [{"n": int(50e6 * scale)}]


CASES = [sort, distinct_keys, hot_key, count_distinct]


def count(result):
    return result.stats.output_records


def status(worker, name):
    text = Path(f"/proc/{worker.pid}/status").read_text()
    return int(re.search(rf"{name}:\s+(\d+)", text)[1]) * 1024


def fresh_workers():
    """Workers that have loaded raymr and run one tiny job, and so are at their idle size."""

    def find():
        children = psutil.Process().children(recursive=True)
        return [child for child in children if child.name().startswith("ray::Worker")]

    for worker in (old := find()):
        worker.kill()
    psutil.wait_procs(old, timeout=10)
    tiny = raymr.Job(lambda n: time.sleep(0.3) or [(str(n), n)], raymr.Sum())
    raymr.run(tiny, raymr.from_items(range(8)), workers=2, address="local").close()
    return find()


def run(case, scale, folder, memory):
    job, source, is_right = case(scale, folder)
    shutil.rmtree(folder / "out", ignore_errors=True)
    result = raymr.run(job, source, folder / "out", memory=memory, workers=2, scratch=folder)
    assert is_right(result)
    shutil.rmtree(folder / "out")
    return result.stats


def measure(case, scale, folder, memory):
    """The job's stats, and the most that any worker held above its idle size."""
    idle = {worker: status(worker, "VmRSS") for worker in fresh_workers()}
    assert len(idle) >= 2
    stats = run(case, scale, folder, memory)
    return stats, max(status(worker, "VmHWM") - size for worker, size in idle.items())


def main(folder, *names):
    (home := folder / "home").mkdir(parents=True, exist_ok=True)
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    os.environ.update(process.OFFLINE, HOME=str(home))
    for case in [case for case in CASES if not names or case.__name__ in names]:
        stats, peak = measure(case, 1, folder, "256MB")
        # A tenth of the data with a large budget needs no spill. The faster of two runs counts.
        fitting = min((run(case, 0.1, folder, "4GB") for _ in range(2)), key=lambda s: s.seconds)
        assert not fitting.spilled_bytes
        print(
            f"{case.__doc__} {stats.seconds:.1f} s, {peak / 1e6:.0f} MB above idle, "
            f"{stats.spilled_bytes / 1e9:.1f} GB spilled, "
            f"{stats.seconds / (10 * fitting.seconds):.2f}x the time per byte",
            flush=True,
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), *sys.argv[2:])
