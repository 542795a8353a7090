"""Streams uploaded documents into private files, under names of the server's own."""

import fcntl
import os
import shutil
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress

import msgspec

from .documents import Document
from .protocol import LARGEST_DOCUMENT, LONGEST_NAME, MOST_DOCUMENTS, Head, Refused

_LONGEST_HEAD = 12 * LONGEST_NAME + 100
"""JSON may spell a character as two escapes."""


@contextmanager
def folder_in(index: str) -> Iterator[str]:
    """Where uploads wait. Workers that can merge the index can read this folder too."""
    os.makedirs(folder := os.path.join(index, "uploads"), 0o700, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        # With no other server on this index, whatever is here was left by one that was killed.
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for name in os.listdir(folder):
                shutil.rmtree(os.path.join(folder, name), ignore_errors=True)
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        yield folder
    finally:
        os.close(descriptor)


async def receive(chunks: AsyncIterator[bytes], folder: str) -> list[Document]:
    """The documents of one upload. Of two with one name, the later counts."""
    body, documents, count = _Body(chunks), {}, 0
    while (head := await body.head()) is not None:
        if (count := count + 1) > MOST_DOCUMENTS:
            raise Refused(413, f"A request may hold up to {MOST_DOCUMENTS:,} documents.")
        if head.size > LARGEST_DOCUMENT:
            raise Refused(413, f"{head.name} is over the limit of {LARGEST_DOCUMENT >> 20} MiB.")
        with open(path := os.path.join(folder, f"{count:06}"), "xb") as file:
            while left := head.size - file.tell():
                file.write(await body.take(left))
        documents[head.name] = Document(head.name, path, "", "", head.size)
    return list(documents.values())


class _Body:
    def __init__(self, chunks: AsyncIterator[bytes]) -> None:
        self._chunks, self._held = chunks, bytearray()

    async def head(self) -> Head | None:
        if not self._held and not await self._more():
            return None
        while (end := self._held.find(b"\n", 0, _LONGEST_HEAD)) < 0:
            if len(self._held) >= _LONGEST_HEAD or not await self._more():
                raise Refused(400, "A document starts with a line of JSON: its name and size.")
        return msgspec.json.decode(await self.take(end + 1), type=Head)

    async def take(self, most: int) -> bytearray:
        if not self._held and not await self._more():
            raise Refused(400, "The upload ends in the middle of a document.")
        taken = self._held[:most]
        del self._held[:most]
        return taken

    async def _more(self) -> bool:
        async for chunk in self._chunks:
            if chunk:
                self._held += chunk
                return True
        return False
