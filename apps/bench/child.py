"""An engine's own process: runs the jobs that it is sent, and replies with their times."""

import os
import sys
import time
import traceback
from importlib import import_module
from multiprocessing.connection import Connection


def serve(module: str, parent: Connection) -> None:
    """Replies to each (workload, files, output) with its seconds, or with the job's own figure."""
    engine = import_module(f".{module}", __package__)
    with engine.started():
        while True:
            try:
                workload, files, output = parent.recv()
            except EOFError:
                return
            start = time.perf_counter()
            own = engine.JOBS[workload](files, output)
            parent.send(time.perf_counter() - start if own is None else own)


def _main(module: str, descriptor: int) -> None:
    # If the engine's processes held it too, the parent would not see this one die.
    os.set_inheritable(descriptor, False)
    parent = Connection(descriptor)
    try:
        serve(module, parent)
    except Exception as error:
        traceback.print_exc()
        # Ray wraps a worker's error in one whose message starts with a traceback.
        cause = getattr(error, "cause", None) or error
        summary = str(cause).strip().partition("\n")[0]
        parent.send(f"{type(cause).__name__}: {summary}")


if __name__ == "__main__":
    _main(sys.argv[1], int(sys.argv[2]))
