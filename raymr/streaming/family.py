"""All the processes that one command starts, and their end, even if the worker is killed."""

import os
import signal
import subprocess
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import psutil

from raymr.runners.ray.lifetime import GUARD_NAME

_MARK = "_RAYMR_FAMILY"
_GUARD = """(
mark=$1
read leader && ! read _ && {
  kill -9 -$leader
  for stat in /proc/[0-9]*/stat; do
    read -r line <$stat && set -- ${line##*) } && [ "$4" = $leader ] && kill -9 -$3
  done
}
for _ in 1 2 3; do
  set -- $(grep -ls $mark /proc/[0-9]*/environ)
  [ $# = 0 ] && break
  for found; do found=${found%/*}; kill -9 ${found##*/}; done
done
); :"""
"""Reads a session's id, and kills each of its groups if its input ends with no further line. In any
case it then kills what has the mark among its variables, since a daemon has left both the session
and its parent. It looks again for what those have forked meanwhile.

It is a subshell, because a Ray worker that is told to exit kills its own children first.
"""


@contextmanager
def guarded(
    start: Callable[[dict[str, str]], "subprocess.Popen[bytes]"],
) -> Iterator["subprocess.Popen[bytes]"]:
    """Starts the leader of a session, with some more variables, and kills all of that afterwards.

    A process group would not do: `timeout`, and a shell with job control, make groups of their own.
    """
    mark = uuid.uuid4().hex
    with (
        subprocess.Popen(
            ["/bin/sh", "-c", _GUARD, GUARD_NAME, mark],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        ) as guard,
        start({_MARK: mark}) as child,
    ):
        assert guard.stdin
        try:
            guard.stdin.write(b"%d\n" % child.pid)
            yield child
        finally:
            _kill(child)
            with suppress(BrokenPipeError):
                guard.stdin.write(b"\n")


def cpu_seconds(session: int) -> float:
    """What the live processes of a session, and the children that they waited for, have used."""
    seconds = 0.0
    for pid in _members(session):
        with suppress(psutil.Error):
            seconds += sum(psutil.Process(pid).cpu_times()[:4])
    return seconds


def _members(session: int) -> list[int]:
    found = []
    for pid in psutil.pids():
        try:
            if pid and os.getsid(pid) == session:
                found.append(pid)
        except OSError:
            continue
    return found


def _kill(child: "subprocess.Popen[bytes]") -> None:
    pids = _members(child.pid)
    if child.poll() is None:
        with suppress(psutil.Error):  # One that has left the session is still found by its parent.
            pids += [found.pid for found in psutil.Process(child.pid).children(recursive=True)]
    for pid in pids:
        # The whole group, or what it has forked since the listing would live on.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(os.getpgid(pid), signal.SIGKILL)
