"""Live progress, on a real terminal and in a log."""

import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest

import raymr
from raymr.scheduling.status import StageStatus, Status
from raymr.status.live import showing

HALFWAY = Status(
    "running",
    (StageStatus("map", 8, 3, 2, 6_000_000, 0.25, 2.0), StageStatus("commit", 1)),
    retries=2,
    backups=1,
)


def test_a_log_gets_stages_bytes_rate_time_left_and_faults(capsys):
    with showing(lambda: HALFWAY, True):
        pass

    last = capsys.readouterr().err.splitlines()[-1]
    assert last == "map  3/8 tasks  6 MB  3 MB/s  6.0 s left; 2 retries, 1 backup"


@pytest.mark.parametrize("progress", [None, False, True])
def test_off_a_terminal_progress_shows_only_when_asked_for(capsys, inline, progress):
    raymr.run(raymr.Job(), raymr.from_items([1]), progress=progress)

    assert ("map  1/1 tasks" in capsys.readouterr().err) == bool(progress)


def test_a_terminal_gets_bars_and_what_user_code_prints_unchanged(inline):
    printed = "[/bold] :smile: " + "long " * 40 + "end"
    code = (
        "import raymr\n"
        f"job = raymr.Job(lambda item: print({printed!r}, end='', flush=True))\n"
        "raymr.run(job, raymr.from_items([1]))"
    )
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "80"}
    shown = b""

    with subprocess.Popen(
        [sys.executable, "-c", code], stdout=theirs, stderr=theirs, env=environment
    ) as process:
        os.close(theirs)
        with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
            while block := terminal.read(4096):
                shown += block

    assert process.returncode == 0, shown
    assert f"{printed}\r\n".encode() in shown
    assert b"1/1 tasks" in shown
