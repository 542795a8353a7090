"""An index as it was at one moment: the segments that its manifest lists, less what is deleted."""

import base64
import json
import os
import re
import zlib
from dataclasses import asdict, dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

import raymr

from .segment import Segment

VERSION = 1
MANIFEST = "index.json"
SEGMENT_NAME = re.compile(r"segment-[0-9a-f]{32}")


@dataclass(frozen=True)
class Part:
    """What the manifest says of one segment."""

    name: str
    firsts: tuple[str, ...]
    """The first key of each shard."""
    rows: int
    size: int
    documents: int
    """How many of its rows are documents with text that have not been deleted."""
    length: int
    """The terms in those."""
    deleted: str = ""
    """A bit for each row, compressed, in base64."""

    @cached_property
    def gone(self) -> NDArray[np.bool_]:
        """Which rows are deleted."""
        bits = zlib.decompress(base64.b64decode(self.deleted)) if self.deleted else b""
        packed = np.frombuffer(bits.ljust(self.rows // 8 + 1, b"\0"), np.uint8)
        return np.unpackbits(packed, count=self.rows).view(bool)


def as_deleted(gone: NDArray[np.bool_]) -> str:
    """What `Part.gone` is read from."""
    return base64.b64encode(zlib.compress(np.packbits(gone).tobytes())).decode()


@dataclass(frozen=True)
class Snapshot:
    """One version of an index."""

    folder: str
    parts: tuple[Part, ...]

    @classmethod
    def of(cls, folder: str) -> "Snapshot":
        """The index as it is now."""
        try:
            with open(os.path.join(folder, MANIFEST), "rb") as file:
                return _parsed(folder, file.read())
        except (FileNotFoundError, NotADirectoryError):
            raise raymr.InputError(
                f"{folder} is not an index. Make one with `raymr search index`."
            ) from None
        except OSError as error:
            raise raymr.InputError(f"Cannot read the index {folder}: {error.strerror}.") from None

    @property
    def documents(self) -> int:
        """How many can be found."""
        return sum(part.documents for part in self.parts)

    def segment(self, part: Part) -> Segment:
        """The files of a part."""
        return _opened(os.path.join(self.folder, part.name), part.firsts)

    def publish(self) -> None:
        """Makes this the index, in one rename, and returns once that is on the disk."""
        fields = {"format_version": VERSION, "segments": list(map(asdict, self.parts))}
        with open(
            draft := os.path.join(self.folder, f".{MANIFEST}"), "w", encoding="utf-8"
        ) as file:
            json.dump(fields, file, indent=1)
            file.flush()
            os.fsync(file.fileno())
        sync(self.folder)
        os.replace(draft, os.path.join(self.folder, MANIFEST))
        sync(self.folder)


def sync(folder: str) -> None:
    """Returns once the names in a folder are on the disk."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@lru_cache(maxsize=2)
def _parsed(folder: str, text: bytes) -> Snapshot:
    try:
        fields = json.loads(text)
        if (version := fields["format_version"]) > VERSION:
            raise raymr.InputError(
                f"{folder} has format version {version}. Upgrade raymr to read it."
            )
        parts = tuple(Part(**own | {"firsts": tuple(own["firsts"])}) for own in fields["segments"])
        if not all(SEGMENT_NAME.fullmatch(part.name) for part in parts):
            raise ValueError
    except (ValueError, TypeError, KeyError):
        raise raymr.InputError(f"{folder}/{MANIFEST} is not the manifest of an index.") from None
    return Snapshot(folder, parts)


_opened = lru_cache(maxsize=64)(Segment)
