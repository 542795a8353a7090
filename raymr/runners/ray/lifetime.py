"""Makes sure that an actor's process goes when it should, even if it is frozen."""

import ctypes
import os
import signal
import sys
from contextlib import suppress

import psutil

GUARD_NAME = "raymr-guard"
"""An argument of a process that clears up after its dead parent. It leads a session."""
_PR_SET_PDEATHSIG = 1


def die_with_parent() -> None:
    """Has the kernel kill this process with its node. Ray only asks, and a frozen one cannot go."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


class Process:
    """A process on this machine. Killing it never hits a later one that got its id."""

    def __init__(self, pid: int) -> None:
        self._process: psutil.Process | None = None
        with suppress(psutil.Error):
            self._process = psutil.Process(pid) if pid != os.getpid() else None

    def kill(self) -> None:
        """Kills it at once, with its children. Ray would first wait seconds for it to answer."""
        with suppress(psutil.Error):
            if self._process is not None:
                children = self._process.children(recursive=True)
                self._process.kill()
                for child in children:
                    with suppress(psutil.Error, OSError):
                        if not _is_guarding(child):
                            child.kill()


def _is_guarding(process: psutil.Process) -> bool:
    with suppress(psutil.Error):  # The leader may have gone.
        return GUARD_NAME in psutil.Process(os.getsid(process.pid)).cmdline()
    return False
