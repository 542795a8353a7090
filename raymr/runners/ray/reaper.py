"""A process that waits for its parent to die, then clears away the Ray that the parent started.

The kernel kills most of Ray with its driver, but Ray's agents stay for a minute, trying to
report that, and its files stay for good. Run as a script, so that it starts without raymr.
"""

import os
import shutil
import sys
import time
from contextlib import suppress

_POLL_SECONDS = 0.25
_ROUNDS = 4


def reap(parent: int, folder: str) -> None:
    """Kills the Ray processes that use `folder`, and removes it, once `parent` is gone."""
    while os.getppid() == parent:
        time.sleep(_POLL_SECONDS)
    import psutil

    # More than once, since a process may have been starting.
    for _ in range(_ROUNDS):
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                words = process.cmdline()
                if words and words[0].startswith("ray::"):
                    words = [file.path for file in process.open_files()]
                else:
                    words = [word.partition("=")[2] for word in words if word.startswith("--")]
                if any(word.startswith(os.path.join(folder, "")) for word in words):
                    process.kill()
        shutil.rmtree(folder, ignore_errors=True)
        time.sleep(_POLL_SECONDS)


if __name__ == "__main__":
    reap(int(sys.argv[1]), sys.argv[2])
