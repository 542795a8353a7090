"""An engine's own process: runs the jobs that it is sent, and replies with their times."""

import os
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib import import_module
from multiprocessing.connection import Connection

import psutil


@contextmanager
def _cluster(nodes: int) -> Iterator[None]:
    """So many Ray nodes on this machine, which share its CPUs. The engine finds them by address."""
    import ray
    from ray.cluster_utils import Cluster

    cpus = max(1, (os.cpu_count() or 1) // nodes)
    # Ray ends spare workers after an idle second, so they would go cold while an answer is checked.
    stay_warm = {"idle_worker_killing_time_threshold_ms": 3_600_000}
    cluster = Cluster()
    try:
        cluster.add_node(
            num_cpus=cpus,
            object_store_memory=_store(nodes),
            include_dashboard=False,
            _system_config=stay_warm,
        )
        for _ in range(nodes - 1):
            cluster.add_node(num_cpus=cpus, object_store_memory=_store(nodes))
        os.environ["RAY_ADDRESS"] = cluster.address
        yield
    finally:
        ray.shutdown()
        cluster.shutdown()


def _store(nodes: int) -> int:
    """Each node's part of the object store that Ray would give one node."""
    return int(0.3 * psutil.virtual_memory().available / nodes)


def serve(module: str, option: str, nodes: int, parent: Connection) -> None:
    """Replies to each (workload, files, output) with its seconds, or with the job's own figure."""
    engine = import_module(f".{module}", __package__)
    jobs = engine.jobs_with(option) if option else engine.JOBS
    with _cluster(nodes) if nodes > 1 else nullcontext(), engine.started():
        while True:
            try:
                workload, files, output = parent.recv()
            except EOFError:
                return
            start = time.perf_counter()
            own = jobs[workload](files, output)
            parent.send(time.perf_counter() - start if own is None else own)


def _main(module: str, option: str, nodes: int, descriptor: int) -> None:
    # If the engine's processes held it too, the parent would not see this one die.
    os.set_inheritable(descriptor, False)
    parent = Connection(descriptor)
    try:
        serve(module, option, nodes, parent)
    except Exception as error:
        traceback.print_exc()
        # Ray wraps a worker's error in one whose message starts with a traceback.
        cause = getattr(error, "cause", None) or error
        summary = str(cause).strip().partition("\n")[0]
        parent.send(f"{type(cause).__name__}: {summary}")


if __name__ == "__main__":
    _main(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
