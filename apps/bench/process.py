"""Starts an engine in a process of its own, holds it to a time limit and leaves nothing behind."""

import os
import site
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path

import psutil

from .engines import Engine
from .memory import SECONDS_BETWEEN_SAMPLES, PeakMemory

OFFLINE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "DO_NOT_TRACK": "1",
    "DAFT_ANALYTICS_ENABLED": "0",
    "AWS_EC2_METADATA_DISABLED": "true",
}
# Ray's sockets lie about 70 characters below the temporary folder, and a socket's path holds 103.
LONGEST_TEMPORARY = 16
SECONDS_TO_STOP = 10


class Failed(Exception):
    """The engine raised an error or died."""


class TimedOut(Exception):
    """The engine passed the time limit."""


class EngineProcess:
    """Starts with its first job, stays warm for the next, and starts afresh after a failure."""

    def __init__(self, engine: Engine, timeout: float) -> None:
        self.engine = engine
        self.timeout = timeout
        self.peak_memory = 0
        """Of the last job, in bytes."""
        self._child: subprocess.Popen[bytes] | None = None

    def run(self, workload: str, files: list[Path], output: Path) -> float:
        """Runs one job and gives its seconds, as the engine's process measured them."""
        if self._child is None:
            self._start()
        try:
            return self._ask((workload, [str(file) for file in files], str(output)))
        except BaseException:
            self.close(patience=0)
            raise

    def run_and_exit(self, workload: str, files: list[Path], output: Path) -> float:
        """Runs one job in a new process, and gives the seconds from its start to its exit."""
        self.close()
        start = time.perf_counter()
        try:
            self.run(workload, files, output)
            assert self._child is not None
            self._connection.close()
            self._child.wait(self.timeout)
            return time.perf_counter() - start
        except subprocess.TimeoutExpired:
            raise TimedOut(f"no exit within {self.timeout:g} s") from None
        finally:
            self.close(patience=0)

    def close(self, patience: float = SECONDS_TO_STOP) -> None:
        if self._child is None:
            return
        child, self._child = self._child, None
        try:
            self._connection.close()
            with suppress(subprocess.TimeoutExpired):
                child.wait(patience)
        finally:
            kill_session(child.pid)
            child.wait()
            self._folder.cleanup()

    def _start(self) -> None:
        self._folder = new_home()
        self._home = Path(self._folder.name)
        self._connection, theirs = Pipe()
        arguments = [
            self.engine.module,
            self.engine.option,
            str(self.engine.nodes),
            str(theirs.fileno()),
        ]
        with theirs, open(self._home / "log", "wb") as log:
            self._child = subprocess.Popen(
                [sys.executable, "-m", f"{__package__}.child", *arguments],
                env=environment(self._home),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._memory = PeakMemory(self._child.pid)

    def _ask(self, job: tuple[str, list[str], str]) -> float:
        try:
            self._memory.reset()
            self._connection.send(job)
            self._await_reply()
            reply: float | str = self._connection.recv()
        except (EOFError, ConnectionError):
            said = (self._home / "log").read_text(errors="replace").strip().rpartition("\n")[2]
            raise Failed(f"its process died{said and ', after saying: '}{said}") from None
        if isinstance(reply, str):
            raise Failed(reply)
        return reply

    def _await_reply(self) -> None:
        deadline = time.monotonic() + self.timeout
        replied = False
        while not replied:
            if (left := deadline - time.monotonic()) <= 0:
                raise TimedOut(f"no answer within {self.timeout:g} s")
            replied = self._connection.poll(min(left, SECONDS_BETWEEN_SAMPLES))
            self._memory.sample()
        self.peak_memory = self._memory.bytes


def new_home() -> tempfile.TemporaryDirectory[str]:
    """A folder for `environment`."""
    parent = None if len(tempfile.gettempdir()) <= LONGEST_TEMPORARY else "/tmp"
    home = tempfile.TemporaryDirectory(prefix="bench-", dir=parent, ignore_cleanup_errors=True)
    # Without this file a Ray head asks the cloud metadata addresses where it runs.
    Path(home.name, "ray_bootstrap_config.yaml").write_text("{}\n")
    return home


def environment(home: Path) -> dict[str, str]:
    """The variables under which an engine stays on this machine and writes only below `home`."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("RAYMR_")}
    return {
        **kept,
        **OFFLINE,
        **dict.fromkeys(("HOME", "TMPDIR", "RAY_TMPDIR"), str(home)),
        "RAY_ADDRESS": "local",
        # Packages installed with --user would otherwise be looked for in the new home.
        "PYTHONUSERBASE": site.getuserbase(),
    }


def kill_session(leader: int) -> None:
    # Ray's workers lead process groups of their own, so one signal to the group would miss them.
    deadline = time.monotonic() + SECONDS_TO_STOP
    while (members := _session(leader)) and time.monotonic() < deadline:
        for member in members:
            with suppress(psutil.Error):
                member.kill()
        time.sleep(0.05)


def _session(leader: int) -> set[psutil.Process]:
    members = set()
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if os.getsid(pid) == leader:
                member = psutil.Process(pid)
                if member.status() != psutil.STATUS_ZOMBIE:
                    members |= {member, *member.children(recursive=True)}
    return members
