"""Calls `raymr stream` in this process, in a folder of the test's own."""

import shlex
import signal
from pathlib import Path

import pytest

from raymr.cli.main import main


class Stream:
    """Each call is one command line. It reads `in` and writes `out` unless it says otherwise."""

    def __init__(self, capture):
        self._capture, self.said = capture, ""

    def __call__(self, line, data=None, code=0):
        """Gives the contents of each part."""
        if data is not None:
            write("in/a.txt", data)
        words = shlex.split(line) + ["-input", "in"] * ("-input " not in line)
        words += ["-output", "out", "--overwrite"] * ("-output " not in line)
        got = main(["stream", *words])
        printed, self.said = self._capture.readouterr()
        assert (got, printed) == (code, ""), self.said
        return [part.read_bytes() for part in sorted(Path("out").glob("part-*"))]

    def refusal(self, line):
        """Gives the one line that it says."""
        assert self(line, b"a\n", code=2) == []
        assert self.said.count("\n") == 1, self.said
        return self.said


def write(name, data):
    """The file is not executable, as a shipped script need not be."""
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(data.encode() if isinstance(data, str) else data)


def java_hash(data, start):
    for byte in data:
        start = 31 * start + (byte - 256 * (byte > 127))
    return start & 0x7FFFFFFF


@pytest.fixture(name="stream")
def _stream(tmp_path, monkeypatch, capsys, inline):
    monkeypatch.chdir(tmp_path)
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    yield Stream(capsys)
    for number, handler in handlers.items():
        signal.signal(number, handler)
