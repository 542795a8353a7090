"""A named output: refuses one that is in the way, and publishes a new one in one rename."""

import fcntl
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import islice

from raymr.errors import InputError, JobError, UsageError
from raymr.formats.manifest import NAME, SKIPPED, Manifest, read_manifest
from raymr.formats.parts import PartFile
from raymr.shuffle.segments import Damaged, writing


@dataclass(frozen=True)
class Output:
    """The folder that one job writes."""

    name: str
    """As the user gave it."""
    path: str
    job: str
    replaces: str | None = None
    """The job whose output was there when this one started."""
    fingerprint: Mapping[str, str] = field(default_factory=dict)

    @property
    def work(self) -> str:
        """Where attempts write parts. It lies beside the output, so that moves are renames."""
        return _beside(self.path, f"raymr-{self.job}")

    def published(self) -> Manifest | None:
        """This job's manifest, if it has published its output."""
        with suppress(InputError):
            if (manifest := read_manifest(self.path)) and manifest.job == self.job:
                return manifest
        return None

    def is_taken(self) -> bool:
        """Whether some job, this or another, has published here since this one started."""
        with suppress(InputError):
            if manifest := read_manifest(self.path):
                return manifest.job != self.replaces
        return False

    def publish(
        self,
        files: Sequence[PartFile],
        skipped: str | None,
        manifest: Manifest,
        tick: Callable[[], None],
    ) -> None:
        """Moves the parts into place. After a crash at any point, it can be called again."""
        staging = os.path.join(self.work, "staging")
        targets = [os.path.join(staging, part.name) for part in manifest.files]
        with writing(self.path), _locked(self.work):
            if self.published():
                return
            os.makedirs(staging, exist_ok=True)
            for file, target in zip(files, targets):
                if not (file.is_at(file.path) or file.is_at(target)):
                    raise Damaged(file.path)
            for file, target in zip(files, targets):
                tick()
                if not file.is_at(target):
                    os.makedirs(os.path.dirname(target), exist_ok=True)
                    os.replace(file.path, target)
            with suppress(FileNotFoundError):
                os.remove(os.path.join(staging, SKIPPED))
            if skipped is not None:
                os.replace(skipped, os.path.join(staging, SKIPPED))
            with open(os.path.join(staging, NAME), "w", encoding="utf-8") as success:
                success.write(manifest.to_json())
                success.flush()
                os.fsync(success.fileno())
            for folder, _, _ in os.walk(staging):
                _sync(folder)
            with _locked(os.path.dirname(self.path)):
                self._swap(staging)

    def _swap(self, staging: str) -> None:
        _settle(self.path)
        try:
            there = _earlier(self.name, self.path, overwrite=True)
        except UsageError as error:
            raise JobError(f"While the job ran, {error}") from None
        if there is not None and there.job != self.replaces:
            raise JobError(
                f"Another job wrote {self.name} while this one ran, and its output stays."
            )
        if os.path.exists(self.path):
            shutil.copymode(self.path, staging)
        if there is not None:
            os.rename(self.path, _beside(self.path, "raymr-previous"))
        os.rename(staging, self.path)
        _sync(os.path.dirname(self.path))
        _settle(self.path)


def locate(name: str) -> str:
    """The real path of an output, with any swap that a crash cut short put right."""
    if "://" in name and not name.startswith("file://"):
        raise UsageError(
            f"An output must be a folder on a file system, not a {name.split('://')[0]} URI."
        )
    path = os.path.realpath(os.path.expanduser(name.removeprefix("file://")))
    if os.path.exists(_beside(path, "raymr-previous")):
        with suppress(OSError), _locked(os.path.dirname(path)):
            _settle(path)
    return path


def claim(name: str, path: str, overwrite: bool, inputs: Callable[[], Iterable[str]]) -> str | None:
    """Refuses an output that is in the way. Returns the id of the job whose output is replaced."""
    earlier = _earlier(name, path, overwrite)
    if os.path.ismount(path) or path == os.path.realpath(os.getcwd()):
        raise UsageError(
            f"The output {name} cannot be replaced whole. Name a new folder inside it."
        )
    for file in inputs() if earlier is not None else ():
        if os.path.realpath(file).startswith(os.path.join(path, "")):
            raise UsageError(f"The output {name} holds the input {file}. Choose another output.")
    return None if earlier is None else earlier.job


def _earlier(name: str, path: str, overwrite: bool) -> Manifest | None:
    try:
        entries = set(os.listdir(path))
    except FileNotFoundError:
        return None
    except OSError as error:
        problem = "is a file" if os.path.isfile(path) else f"cannot be used ({error.strerror})"
        raise UsageError(f"The output {name} {problem}. Name a new or empty folder.") from None
    if not entries:
        return None
    manifest = None
    with suppress(InputError):
        manifest = read_manifest(path)
    listed = set() if manifest is None else manifest.names()
    listed |= {name[: n + 1] for name in listed for n, sign in enumerate(name) if sign == "/"}
    if others := list(islice(_unlisted(path, "", listed), 1)):
        raise UsageError(
            f"The output {name} holds {others[0]}, which raymr did not write and will not "
            "overwrite. Move it, or choose another output."
        )
    if not overwrite:
        raise UsageError(
            f"The output {name} already exists. Choose another, or replace it with overwrite=True "
            "(--overwrite)."
        )
    return manifest


def _unlisted(path: str, folder: str, listed: set[str]) -> Iterator[str]:
    for entry in sorted(os.scandir(os.path.join(path, folder)), key=lambda entry: entry.name):
        name = folder + entry.name
        if entry.is_dir(follow_symlinks=False) and f"{name}/" in listed:
            yield from _unlisted(path, f"{name}/", listed)
        elif name not in listed:
            yield name


def _settle(path: str) -> None:
    """Ends a swap: the old output goes if the new one is in place, and comes back if not."""
    previous = _beside(path, "raymr-previous")
    manifest = os.path.join(previous, NAME)
    if os.path.exists(manifest) and not os.path.exists(os.path.join(path, NAME)):
        os.rename(previous, path)
    elif os.path.exists(previous):
        # The manifest goes first, or half of an output could one day come back as a whole.
        with suppress(FileNotFoundError):
            os.remove(manifest)
        shutil.rmtree(previous)


def _beside(path: str, suffix: str) -> str:
    parent, name = os.path.split(path)
    return os.path.join(parent, f".{name}.{suffix}")


@contextmanager
def _locked(folder: str) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        # NFS locks only files open for writing. There, the rename alone settles a race.
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _sync(folder: str) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
