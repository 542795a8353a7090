"""A job's journal: numbered files that never change, each with its checksum."""

import os
import pickle
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from xxhash import xxh3_64_digest

from raymr.scheduling.messages import Entry, Failure

_CHECKSUM = 8


class Journal:
    """The started, finished and lost tasks of one job.

    It is not synced. Each entry names the inputs that it was built on, so whatever part of it
    outlasts a power cut is still true.
    """

    def __init__(self, scratch: str) -> None:
        self._folder = os.path.join(scratch, "journal")
        self._next = 0

    def read(self) -> list[Entry]:
        """Every entry that is whole, in order. Call it before the first `append`."""
        try:
            numbers = sorted(int(name) for name in os.listdir(self._folder) if name.isdigit())
        except FileNotFoundError:
            return []
        self._next = numbers[-1] + 1 if numbers else 0
        return [entry for number in numbers for entry in load(self._path(number)) or ()]

    def append(self, entries: Sequence[Entry]) -> Failure | None:
        """Writes one more file, or says why it cannot."""
        try:
            if not self._next:
                with suppress(FileExistsError):
                    os.mkdir(self._folder)
            self._next += 1
            store(self._path(self._next - 1), entries)
        except OSError as error:
            return Failure(f"Cannot write {self._folder}: {error.strerror}.")
        return None

    def _path(self, number: int) -> str:
        return os.path.join(self._folder, f"{number:09}")


def store(path: str, value: object) -> None:
    """Writes a value with its checksum."""
    data = pickle.dumps(value)
    with open(path, "wb") as file:
        file.write(xxh3_64_digest(data) + data)


def load(path: str) -> Any:
    """The value that `store` wrote, or None if the file is missing, cut off or damaged."""
    try:
        with open(path, "rb") as file:
            checksum, data = file.read(_CHECKSUM), file.read()
    except FileNotFoundError:
        return None
    return pickle.loads(data) if xxh3_64_digest(data) == checksum else None
