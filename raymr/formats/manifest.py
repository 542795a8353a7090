"""The `_SUCCESS` file, which says that an output is whole and what is in it."""

import base64
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import pyarrow as pa

from raymr.errors import InputError, StoreError
from raymr.formats.parts import FORMATS
from raymr.records.batch import Shape
from raymr.records.columns import HIDDEN
from raymr.storage import files

NAME = "_SUCCESS"
SKIPPED = "_SKIPPED.jsonl"
VERSION = 1
_PART_NAME = re.compile(r"([^/=\0]+=[\w%.~-]*/)*part-\d{5,}(\.\w+)*")


@dataclass(frozen=True)
class Part:
    """One published file."""

    name: str
    rows: int
    size: int


@dataclass(frozen=True)
class Manifest:
    """What a published output holds."""

    job: str
    format: str
    shape: Shape
    schema: pa.Schema
    files: tuple[Part, ...]
    counters: dict[str, int]
    stats: dict[str, Any]
    fingerprint: Mapping[str, str]
    """Digests of the code and the input, by which a resume knows a finished job."""
    partition_by: tuple[str, ...]
    """The columns that are in the folders' names, and not in the parts."""

    def names(self) -> set[str]:
        """The names of all the output's files."""
        skipped = [SKIPPED] if self.stats.get("skipped_records") else []
        return {NAME, *skipped, *(part.name for part in self.files)}

    def to_json(self) -> str:
        """The text of the file."""
        fields = {
            "format_version": VERSION,
            "job_id": self.job,
            "format": self.format,
            "record": self.shape.value,
            "columns": {field.name: str(field.type) for field in self.schema},
            "arrow_schema": base64.b64encode(self.schema.serialize()).decode(),
            "partition_by": self.partition_by,
            "files": [asdict(part) for part in self.files],
            "counters": self.counters,
            "stats": self.stats,
            "fingerprint": self.fingerprint,
        }
        return json.dumps(fields, indent=1) + "\n"


def _field_names(fields: Iterable[pa.Field]) -> Iterator[str]:
    for field in fields:
        yield field.name
        yield from _field_names(field.type.field(n) for n in range(field.type.num_fields))


def is_output(folder: str) -> bool:
    """Whether raymr wrote this folder. Hadoop and Spark leave a `_SUCCESS` too, an empty one."""
    try:
        with files.open_input(os.path.join(folder, NAME)) as file:
            return b'"format_version"' in file.read(64)
    except OSError:
        return False


def read_manifest(folder: str) -> Manifest | None:
    """The manifest of a folder, or None if it has none."""
    path = os.path.join(folder, NAME)
    try:
        fields = json.loads(files.read(path))
        if (version := fields["format_version"]) > VERSION:
            raise InputError(f"{folder} has format version {version}. Upgrade raymr to read it.")
        manifest = Manifest(
            fields["job_id"],
            fields["format"],
            Shape(fields["record"]),
            pa.ipc.read_schema(pa.py_buffer(base64.b64decode(fields["arrow_schema"]))),
            tuple(Part(part["name"], part["rows"], part["size"]) for part in fields["files"]),
            fields["counters"],
            dict(fields["stats"]),
            dict(fields["fingerprint"]),
            tuple(fields["partition_by"]),
        )
        named_well = all(_PART_NAME.fullmatch(part.name) for part in manifest.files)
        # Only a pickled column has a hidden name, and reading an output must run no code.
        hidden = any(name.startswith(HIDDEN) for name in _field_names(manifest.schema))
        if manifest.format not in FORMATS or not named_well or hidden:
            raise ValueError
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, TypeError, KeyError):
        raise InputError(f"{path} is not a manifest that raymr wrote.") from None
    except OSError as error:
        raise unreadable(path, error) from None
    return manifest


def unreadable(path: str, error: OSError) -> InputError | StoreError:
    """The error for a file of an output. That of a store may pass, and says nothing of the file."""
    passing = files.is_remote(path) and not isinstance(error, FileNotFoundError)
    return (StoreError if passing else InputError)(f"Cannot read {path}: {files.reason(error)}.")
