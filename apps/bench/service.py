"""`raymr bench --service`: what a running service saves a short command, from start to exit."""

import json
import os
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import psutil

from .process import Failed, TimedOut, environment, kill_session, new_home

SCALE = 0.0005
"""Of the generated text, one file of which has about 2,400 words."""


@dataclass(frozen=True)
class _Commands:
    """Runs `raymr` with a home, and a service name, that nothing else on the machine has."""

    home: Path
    service: str
    timeout: float

    def run(self, *words: str, served: bool) -> tuple[float, bytes]:
        """The seconds that the process lived, and what it printed."""
        variables = environment(self.home) | {"RAYMR_SERVICE": self.service}
        if served:
            # `local` asks for a new Ray, and so for no service.
            del variables["RAY_ADDRESS"]
        start = time.perf_counter()
        try:
            done = subprocess.run(
                [sys.executable, "-m", "raymr", *words],
                env=variables,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=self.timeout,
                start_new_session=True,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise TimedOut(f"raymr {words[0]} did not end within {self.timeout:g} s") from None
        if done.returncode:
            raise Failed(done.stderr.decode(errors="replace").strip())
        return time.perf_counter() - start, done.stdout

    @contextmanager
    def serving(self) -> Iterator[None]:
        self.run("serve", "--address", "local", "--no-page", "--detach", served=False)
        try:
            yield
        finally:
            self.run("serve", "--stop", served=True)

    def end_leftovers(self) -> None:
        """A service that was interrupted as it started cannot be asked to stop."""
        for each in psutil.process_iter(["environ"]):
            if (each.info["environ"] or {}).get("RAYMR_SERVICE") == self.service:
                with suppress(ProcessLookupError):
                    kill_session(os.getsid(each.pid))


def measure(text: Path, repeat: int, timeout: float) -> int:
    """Counts words with no service and then with one, prints the medians, gives the exit code."""
    outputs: set[tuple[bytes, ...]] = set()

    def times(commands: _Commands, served: bool) -> list[float]:
        runs = [commands.run("run", "wordcount", str(text), served=served) for _ in range(repeat)]
        outputs.update(tuple(sorted(printed.splitlines())) for _, printed in runs)
        return [seconds for seconds, _ in runs]

    with new_home() as home:
        commands = _Commands(Path(home), f"bench-{uuid.uuid4().hex[:12]}", timeout)
        try:
            alone = times(commands, served=False)
            with commands.serving():
                served = times(commands, served=True)
                jobs = json.loads(commands.run("status", "--json", served=True)[1])["jobs"]
            if not jobs:
                raise Failed("the service was up, and no job ran on it")
        except (Failed, TimedOut) as error:
            print(f"raymr failed: {error}", file=sys.stderr)
            return 1
        finally:
            commands.end_leftovers()
    print(f"with no service: {_spread(alone)}")
    print(f"with a service: {_spread(served)}")
    print(f"speed-up: {median(alone) / median(served):.1f}x")
    print(f"The whole process of `raymr run wordcount {text.name}`, the first run included.")
    print(f"Medians of {repeat}. The answers {'agree' if len(outputs) == 1 else 'differ'}.")
    return 0 if len(outputs) == 1 else 1


def _spread(seconds: list[float]) -> str:
    return f"{median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})"
