"""Runs `raymr search serve` as users do, in a process of its own."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager

from processes import wait_until

from raymr.apps.search.documents import Document

TOKEN = "a-token-for-this-test-only"
RAYMR = [sys.executable, "-m", "raymr"]


class Server:
    def __init__(self, folder, *flags, **variables):
        self.index, self._log = folder / "index", folder / "server.log"
        self._flags, self._variables, self.port = flags, variables, 0

    def start(self):
        """On the port that it had before, if it has run."""
        with open(self._log, "w") as log:
            self.process = subprocess.Popen(
                [
                    *RAYMR,
                    "search",
                    "serve",
                    "--index",
                    self.index,
                    f"--port={self.port}",
                    *self._flags,
                ],
                stdout=log,
                stderr=log,
                env=os.environ | self._variables,
            )
        wait_until(lambda: "Serving" in self.log or self.process.poll() is not None)
        found = re.search(r"http://127.0.0.1:(\d+)", self.log)
        assert found, self.log
        self.url, self.port = found[0], int(found[1])

    def kill(self):
        self.process.kill()
        self.process.wait()

    @property
    def log(self):
        return self._log.read_text()


@contextmanager
def serving(folder, *flags, **variables):
    server = Server(folder, *flags, **variables)
    try:
        server.start()
        yield server
    finally:
        server.kill()


def documents(folder, texts):
    """Documents with these names and texts, from files with other names."""
    folder.mkdir(exist_ok=True)
    made = []
    for number, (name, text) in enumerate(texts.items()):
        size = (path := folder / f"file{number}").write_bytes(text.encode())
        made.append(Document(name, str(path), "", "", size))
    return made
