"""Changes an index: adds, replaces and removes documents, and merges segments."""

import codecs
import fcntl
import json
import math
import os
import shutil
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import raymr

from . import building, segment
from .documents import Document
from .snapshot import MANIFEST, SEGMENT_NAME, Part, Snapshot, as_deleted, sync

MERGE_AT = 8
"""How many segments of about one size are merged into one."""
_SMALLEST_TIER = 1 << 16
_WORTH_RAY = 300 << 20
_LOCK = ".lock"

Place = tuple[int, int]
"""The number of a part, and a row of its documents."""


@dataclass
class Changes:
    """What a call did. The index has it on the disk."""

    added: int = 0
    replaced: int = 0
    unchanged: int = 0
    left_out: dict[str, str] = field(default_factory=dict)
    """The files that have no text, each with why."""


def add(
    folder: str, documents: Sequence[Document], encoding: str | None = None, **settings: Any
) -> Changes:
    """Indexes the documents that are new or have changed. `settings` are those of `raymr.run`.

    Without `encoding` they are UTF-8, and an unchanged one stays as it was read before.
    """
    encoding = encoding and _codec(encoding)
    with _changing(folder, create=True) as index:
        changes, fresh, stale = _compare(index, documents, encoding)
        parts = _without(index, stale.values())
        if fresh:
            part = _build(index, fresh, encoding or "utf-8", settings)
            problems = index.segment(part).documents.column("problem").to_pylist()
            for document, problem in zip(fresh, problems):
                if problem is not None:
                    changes.left_out[document.name] = problem
                else:
                    changes.replaced += document.name in stale
                    changes.added += document.name not in stale
            _publish(replace(index, parts=(*parts, part)), settings)
    return changes


def remove(folder: str, names: Sequence[str], origins: Sequence[str] = (), **settings: Any) -> int:
    """Removes documents, each known by the real path at its place in `origins`, or by name."""
    with _changing(folder, create=False) as index:
        named, by_origin = _look_up(index, "name", names), _look_up(index, "origin", origins)
        places = set()
        for number, name in enumerate(names):
            place = by_origin.get(origins[number]) if origins else None
            if (place := place or named.get(name)) is None:
                raise raymr.InputError(f"The index has no document {name}. Nothing was removed.")
            places.add(place)
        _publish(replace(index, parts=_without(index, places)), settings)
    return len(places)


def _codec(encoding: str) -> str:
    try:
        "".encode(encoding)
        return codecs.lookup(encoding).name
    except (LookupError, ValueError):
        raise raymr.UsageError(
            f"{encoding!r} is not a text encoding. Name one such as cp1252 or utf-16."
        ) from None


@contextmanager
def _changing(folder: str, create: bool) -> Iterator[Snapshot]:
    """One process changes an index at a time. Afterwards, all that no manifest lists goes."""
    folder = os.path.abspath(folder)
    try:
        if create and not os.path.exists(os.path.join(folder, MANIFEST)):
            os.makedirs(folder, exist_ok=True)
            if not (names := os.listdir(folder)).count(_LOCK) and names:
                raise raymr.UsageError(
                    f"{folder} holds {names[0]} and is no index. Name a new folder."
                )
            sync(os.path.dirname(folder))
        else:
            Snapshot.of(folder)
        with open(os.path.join(folder, _LOCK), "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not os.path.exists(os.path.join(folder, MANIFEST)):
                if any(map(SEGMENT_NAME.fullmatch, os.listdir(folder))):
                    raise raymr.InputError(f"The index {folder} has lost its {MANIFEST}.")
                Snapshot(folder, ()).publish()
            try:
                yield Snapshot.of(folder)
            finally:
                listed = {part.name for part in Snapshot.of(folder).parts}
                for name in filter(SEGMENT_NAME.fullmatch, set(os.listdir(folder)) - listed):
                    shutil.rmtree(os.path.join(folder, name), ignore_errors=True)
    except (OSError, pa.ArrowInvalid) as error:
        raise raymr.JobError(f"Cannot change the index {folder}: {error}") from None


def _look_up(index: Snapshot, column: str, values: Sequence[str]) -> dict[str, Place]:
    # A name that is not UTF-8 is in no index, and Arrow would refuse it.
    possible = [
        value for value in values if value and value.encode(errors="ignore").decode() == value
    ]
    wanted, found = pa.array(possible, pa.string()), dict[str, Place]()
    for number, part in enumerate(index.parts) if len(wanted) else ():
        own = index.segment(part).documents.column(column)
        rows = np.flatnonzero(pc.is_in(own, wanted).to_numpy(False) & ~part.gone)
        found |= {
            value: (number, row) for value, row in zip(own.take(rows).to_pylist(), rows.tolist())
        }
    return found


def _compare(
    index: Snapshot, documents: Sequence[Document], encoding: str | None
) -> tuple[Changes, list[Document], dict[str, Place]]:
    """The documents that must be indexed, by name, and what each of them replaces."""
    origins = [document.origin for document in documents]
    named = _look_up(index, "name", [document.name for document in documents] + origins)
    by_origin = _look_up(index, "origin", origins)
    changes, fresh, stale = Changes(), dict[str, Document](), dict[str, Place]()

    def known(place: Place | None) -> dict[str, Any]:
        if place is None:
            return {}
        table = index.segment(index.parts[place[0]]).documents
        return dict(table.slice(place[1], 1).to_pylist()[0])

    for document in {own.origin or own.name: own for own in documents}.values():
        old = known(place := by_origin.get(document.origin) or named.get(document.name))
        owner = old.get("origin") or (document.name in fresh and fresh[document.name].origin)
        if document.origin and owner and owner != document.origin and os.path.exists(owner):
            # Another file has this name, as it was given from another folder.
            document = replace(document, name=document.origin)
            old = known(place := named.get(document.name))
        if old and _is_same(document, old, encoding):
            changes.unchanged += old["problem"] is None
            changes.left_out |= {old["name"]: old["problem"]} if old["problem"] else {}
            continue
        document = replace(
            document,
            name=old.get("name", document.name),
            origin=document.origin or old.get("origin", ""),
        )
        fresh[document.name] = document
        stale |= {document.name: place} if place else {}
    return changes, [fresh[name] for name in sorted(fresh)], stale


def _is_same(document: Document, old: Mapping[str, Any], encoding: str | None) -> bool:
    used, _, stamp = old["stamp"].partition(" ")
    if used != (encoding or ("utf-8" if old["problem"] else used)):
        return False
    if document.origin not in ("", old["origin"]):
        return False  # It has moved, and must be known by its new path from now on.
    if document.stamp and stamp == document.stamp:
        return True
    with suppress(OSError):
        return bool(document.digest() == old["digest"])
    return False


def _without(index: Snapshot, places: Iterable[Place]) -> tuple[Part, ...]:
    rows, parts = defaultdict(list), list(index.parts)
    for number, row in places:
        rows[number].append(row)
    for number, own in rows.items():
        part, gone = parts[number], parts[number].gone.copy()
        gone[own] = True
        parts[number] = _counted(
            replace(part, deleted=as_deleted(gone)), index.segment(part).documents
        )
    return tuple(part for part in parts if not part.gone.all())


def _counted(part: Part, documents: pa.RecordBatch) -> Part:
    live = documents.column("problem").is_null().to_numpy(False) & ~part.gone
    length = int(documents.column("length").to_numpy()[live].sum())
    return replace(part, documents=int(live.sum()), length=length)


def _build(
    index: Snapshot, documents: list[Document], encoding: str, settings: Mapping[str, Any]
) -> Part:
    job = building.index_job({d.path: number for number, d in enumerate(documents)}, encoding)
    rows = [
        {"name": d.name, "origin": d.origin, "stamp": f"{encoding} {d.stamp}"} for d in documents
    ]
    size = sum(document.size for document in documents)
    return _write(index, job, [document.path for document in documents], size, rows, settings)


def _write(
    index: Snapshot,
    job: raymr.Job,
    files: list[str],
    size: int,
    rows: list[dict[str, Any]],
    settings: Mapping[str, Any],
) -> Part:
    """Runs a job on some files, and stores what it gives as a new segment."""
    os.mkdir(folder := os.path.join(index.folder, name := f"segment-{uuid.uuid4().hex}"))

    def entries() -> Iterator[pa.RecordBatch]:
        source = raymr.read_files(files, binary=True) if files else raymr.from_items([])
        # Starting Ray takes as long as a second core saves on so much.
        with raymr.run(
            job, source, **{"runner": "ray" if size > _WORTH_RAY else "inline", **settings}
        ) as result:
            for table in (t for whole in result.tables() for t in whole.to_batches()):
                cut = segment.starts_with(table, segment.FACTS).true_count
                for key, facts in zip(*table[:cut].to_pydict().values()):
                    rows[int(key[1:], 16)] |= json.loads(facts)
                yield table[cut:]

    firsts = tuple(segment.write_shards(folder, entries()))
    documents = pa.RecordBatch.from_pylist(rows, segment.DOCUMENTS)
    segment.write(os.path.join(folder, "documents.arrow"), documents)
    sync(folder)
    stored = sum(entry.stat().st_size for entry in os.scandir(folder))
    return _counted(Part(name, firsts, len(rows), stored, 0, 0), documents)


def _publish(index: Snapshot, settings: Mapping[str, Any]) -> None:
    """Publishes a change, and then each merge that it calls for."""
    index.publish()
    while chosen := _to_merge(index.parts):
        kept = tuple(part for part in index.parts if part not in chosen)
        index = replace(index, parts=(*kept, _merge(index, chosen, settings)))
        index.publish()


def _to_merge(parts: Sequence[Part]) -> list[Part]:
    tiers = defaultdict(list)
    for part in parts:
        if 2 * part.gone.sum() > part.rows:
            return [part]
        tiers[int(math.log(max(part.size / _SMALLEST_TIER, 1), MERGE_AT))].append(part)
    return next((tier for tier in tiers.values() if len(tier) >= MERGE_AT), [])


def _merge(index: Snapshot, parts: Sequence[Part], settings: Mapping[str, Any]) -> Part:
    rows: list[dict[str, Any]] = []
    renumbering, shards = {}, []
    for part in parts:
        own = index.segment(part)
        renumbering[own.folder] = np.where(part.gone, -1, np.cumsum(~part.gone) - 1 + len(rows))
        rows += own.documents.filter(~part.gone).to_pylist()
        shards += [segment.shard_path(own.folder, number) for number in range(len(part.firsts))]
    size = sum(part.size for part in parts)
    return _write(index, building.merge_job(renumbering), shards, size, rows, settings)
