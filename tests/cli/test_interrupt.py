"""Ctrl-C and SIGTERM end the command with 130, and leave nothing behind."""

import os
import signal
import subprocess
import time

import psutil
import pytest


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("runner", "moment", "send", "number"),
    [
        ("inline", "mid-job", os.killpg, signal.SIGINT),
        ("ray", "starting", os.killpg, signal.SIGINT),
        ("ray", "mid-job", os.kill, signal.SIGTERM),
        pytest.param("ray", "mid-job", os.killpg, signal.SIGINT, marks=pytest.mark.slow),
    ],
)
def test_an_interrupt_ends_the_command(
    command, folder, leaves_no_scratch, runner, moment, send, number
):
    process = psutil.Popen(
        [*command, "run", "mine.py:asleep", "a.txt", "-o", "new/out", "--runner", runner],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A shell starts its background jobs, as pytest may be, with SIGINT ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        started = (folder / "started").exists
        wait_until(started if moment == "mid-job" else lambda: len(process.children()) > 1)
        children = process.children(recursive=True)

        send(process.pid, number)

        assert process.communicate(timeout=30)[1] == "printed at import\nraymr: interrupted.\n"
    finally:
        if process.poll() is None:
            process.kill()
    assert process.returncode == 130
    assert list((folder / "new").iterdir()) == []
    wait_until(lambda: all(map(is_gone, children)))
