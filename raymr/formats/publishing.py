"""Publishes an output in a store that has no rename: `_SUCCESS` goes first and comes last."""

import json
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from posixpath import dirname

from raymr.errors import InputError, JobError, StoreError
from raymr.formats.manifest import NAME, Manifest, read_manifest
from raymr.storage import files

MARKER = "_PUBLISHING"
_THREADS = 8
_TICK_SECONDS = 0.5


@dataclass(frozen=True)
class Marker:
    """Says that a job is publishing in a folder, and which files there are raymr's."""

    job: str
    names: list[str]


def read_marker(folder: str) -> Marker | None:
    """The marker of a folder, if it has one that raymr wrote."""
    if not files.is_remote(folder):
        return None
    try:
        return Marker(**json.loads(files.read(f"{folder}/{MARKER}")))
    except (FileNotFoundError, NotADirectoryError, ValueError, TypeError):
        return None
    except OSError as error:
        raise StoreError(f"Cannot read {folder}: {files.reason(error)}.") from None


def previous_of(folder: str) -> str:
    """Where an old output is while a new one takes its place."""
    return files.beside(folder, "raymr-previous")


def half_published(folder: str) -> str:
    """What to say of a folder that has a marker and no whole output of the marker's job."""
    problem = f"holds {MARKER}: a job is publishing there, or stopped while it was."
    with suppress(InputError):
        if read_manifest(previous := previous_of(folder)) is not None:
            return f"{problem} The earlier output is whole in {previous}."
    return problem


def settle(folder: str) -> None:
    """Clears the old output and the marker, if the marker's job has published."""
    with suppress(InputError, StoreError, OSError):
        marker = read_marker(folder)
        if marker and (manifest := read_manifest(folder)) and manifest.job == marker.job:
            _discard(previous_of(folder))
            files.remove(f"{folder}/{MARKER}")


class _Published(Exception):
    """Another attempt of this job has finished."""


@dataclass(frozen=True)
class Publication:
    """One attempt to publish. It leaves the parts in `work`, so it can always be made again."""

    folder: str
    work: str
    manifest: Manifest
    check: Callable[[], Manifest | None]
    """Refuses a folder that is no longer this job's to write, and gives the manifest in it."""
    tick: Callable[[], None]

    def run(self, sources: Mapping[str, str]) -> None:
        """Takes the path in `work` of each name in the output."""
        with suppress(_Published):
            self._run(sources)
        settle(self.folder)

    def _run(self, sources: Mapping[str, str]) -> None:
        folder, job = self.folder, self.manifest.job
        old, marker = self._old(), read_marker(folder)
        if old is not None and (marker is None or marker.job != job):
            _discard(previous_of(folder))
        names = self.manifest.names() | {*(old.names() if old else ())}
        names |= {*(marker.names if marker else ())}
        self._put(MARKER, json.dumps(asdict(Marker(job, sorted(names)))))
        there = files.sizes_below(folder)
        if old is not None:
            self._each(partial(self._keep, there), (old.names() - {NAME}) & there.keys())
            self._keep(there, NAME)
        self._hold()
        if self._old() is not None:
            files.remove(f"{folder}/{NAME}")
        self._each(lambda name: self._copy(sources[name], f"{folder}/{name}"), sources)
        stale = (names & there.keys()) - self.manifest.names()
        self._each(self._remove, stale)
        self._drop_folders(stale)
        there = files.sizes_below(folder)
        self._hold()
        if any(there.get(part.name) != part.size for part in self.manifest.files):
            raise StoreError(f"The parts in {folder} changed while they were published.")
        self._put(NAME, self.manifest.to_json())

    def _old(self) -> Manifest | None:
        if (there := self.check()) is not None and there.job == self.manifest.job:
            raise _Published
        return there

    def _hold(self) -> None:
        """A store has no lock, so each change starts with a look at whose the folder is."""
        if (marker := read_marker(self.folder)) is None or marker.job != self.manifest.job:
            self._old()
            raise JobError(f"Another job began to publish {self.folder} while this one did.")

    def _keep(self, sizes: Mapping[str, int], name: str) -> None:
        # If another attempt has kept it, the name may hold a new part by now.
        if files.size_of(kept := f"{previous_of(self.folder)}/{name}") != sizes.get(name):
            self._copy(f"{self.folder}/{name}", kept)

    def _copy(self, source: str, target: str) -> None:
        self._hold()
        files.copy(source, target)

    def _remove(self, name: str) -> None:
        self._hold()
        files.remove(f"{self.folder}/{name}")

    def _drop_folders(self, removed: Iterable[str]) -> None:
        """Arrow leaves a folder in place when its last file goes, on S3 too."""
        folders = {folder for name in removed for folder in files.folders_of(name)}
        used = {folder for name in self.manifest.names() for folder in files.folders_of(name)}
        for name in sorted(folders - used):
            if not files.sizes_below(path := dirname(f"{self.folder}/{name}")):
                files.remove_folder(path)

    def _put(self, name: str, text: str) -> None:
        files.write_whole(f"{self.folder}/{name}", text.encode(), self.work)

    def _each(self, call: Callable[[str], None], names: Iterable[str]) -> None:
        """Ticks while it waits, since one large copy must not look like a stalled task."""
        # An fsspec store need not be safe to use from several threads.
        pool = ThreadPoolExecutor(1 if self.folder.startswith("fsspec+") else _THREADS)
        try:
            for future in [pool.submit(call, name) for name in sorted(names)]:
                self.tick()
                while not wait([future], _TICK_SECONDS).done:
                    self.tick()
                future.result()
        finally:
            pool.shutdown(cancel_futures=True)


def _discard(previous: str) -> None:
    # The manifest goes first, or half of an output could be taken for a whole one.
    files.remove(f"{previous}/{NAME}")
    files.remove_folder(previous)
    if files.sizes_below(previous):
        raise OSError(f"{previous} cannot be removed")
