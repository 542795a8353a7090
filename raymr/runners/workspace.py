"""The folders of one job, from its start or its resume until they are removed or kept."""

import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from raymr.errors import InputError, StoreError, UsageError
from raymr.formats.manifest import Manifest, read_manifest
from raymr.formats.output import Output, tidy
from raymr.formats.source import Demand
from raymr.runners import journal
from raymr.runners.fingerprint import Fingerprint, condense, difference, first_change
from raymr.runners.scratch import PREFIX, root_for
from raymr.runners.store_scratch import AnyScratch, abandoned, create, hold
from raymr.scheduling.messages import Finished
from raymr.settings import Settings
from raymr.shuffle.segments import writing
from raymr.storage import files

_TICKET = "ticket"


@dataclass(frozen=True)
class Ticket:
    """What a resume needs besides the journal. The same demand on the same input plans alike."""

    job: str
    demand: Demand
    fingerprint: Fingerprint


class Workspace:
    """A job's scratch folder and, beside a named output, its work folder."""

    def __init__(self, scratch: AnyScratch, ticket: Ticket, resumed: bool = False) -> None:
        self.scratch, self.ticket, self.resumed = scratch, ticket, resumed
        self.demand = replace(ticket.demand, scratch=scratch.path)
        self._output: Output | None = None
        self._work: AnyScratch | None = None

    @classmethod
    def create(cls, root: str, path: str | None, demand: Demand, found: Fingerprint) -> "Workspace":
        """The folders of a new job, which writes the output at `path`."""
        job = uuid.uuid4().hex[:16]
        return cls(create(root, _tag(path) + job), Ticket(job, demand, found))

    def open_for(self, output: Output) -> None:
        """Makes the job one that can be resumed."""
        parent = os.path.dirname(output.path)
        try:
            self._output, self._work = output, hold(output.work)
        except OSError as error:
            problem = f"Cannot write {output.name} in {parent}: {files.reason(error)}."
            raise UsageError(f"{problem} Choose another output.") from None
        if not files.is_remote(output.work) and not files.is_remote(self.scratch.path):
            self.scratch.local.link(output.work)
        if not self.resumed:
            with writing(path := os.path.join(self.scratch.path, _TICKET)):
                journal.store(path, self.ticket)

    def has_progress(self) -> bool:
        """Whether any task has finished, or may have."""
        log = journal.Journal(self.scratch.path)
        return any(isinstance(e, Finished) for e in log.read()) or log.failure is not None

    def remove(self) -> None:
        """Removes both folders."""
        if self._output is not None:
            tidy(self._output.path)
        if self._work is not None:
            self._work.close()
        self.scratch.close()

    def let_go(self) -> None:
        """Leaves both folders as they are, for a job that goes on without this process."""
        for folder in (self.scratch.local, self.scratch, self._work):
            if folder is not None:
                folder.keep()

    def keep(self) -> str:
        """Leaves what a resume needs, and returns the sentence that says so."""
        if self._output is not None:
            tidy(self._output.path)
        kept = [self.scratch]
        if self._work is not None:
            used = True
            with suppress(OSError):
                used = bool(self._work.contents())
            kept.append(self._work) if used else self._work.close()
        for folder in kept:
            folder.keep()
        where = " and ".join(folder.path for folder in kept)
        return f"The finished tasks are kept in {where}: resume=True (--resume) goes on from there."


def recover(
    root: str, name: str, path: str, now: Fingerprint, settings: Settings
) -> Workspace | Manifest | None:
    """What `resume` goes on from: this job unfinished, this job finished, or nothing."""
    manifest, refusal = None, None
    with suppress(InputError):
        manifest = read_manifest(path)
    for scratch, ticket in _stopped(root, path):
        if ticket is not None and (manifest is None or manifest.job != ticket.job):
            if (changed := difference(ticket.fingerprint, now)) is None:
                if manifest is None or settings.overwrite:
                    return Workspace(scratch, ticket, resumed=True)
            elif refusal is None:
                refusal = (
                    f"Cannot resume {name}: {changed} has changed. Drop resume to start afresh."
                )
        scratch.keep()
    if manifest is not None:
        changed = first_change(manifest.fingerprint, condense(now))
        if manifest.stats.get("skipped_records", 0) > settings.skip_bad_records:
            changed = changed or "the setting skip_bad_records"
        if changed is None:
            return manifest
        if not settings.overwrite:
            refusal = (
                f"Cannot resume {name}: it is finished, but {changed} has changed since. "
                "Replace it with overwrite=True (--overwrite)."
            )
    if refusal is not None:
        raise UsageError(refusal)
    return None


def _stopped(root: str, path: str) -> Iterator[tuple[AnyScratch, Ticket | None]]:
    try:
        for scratch in abandoned(root, start_of_names(path)):
            try:
                _ = scratch.local  # Its lock shows a job that still runs on this machine.
                ticket = journal.load(os.path.join(scratch.path, _TICKET))
            except BaseException as error:
                scratch.keep()
                if not isinstance(error, BlockingIOError):
                    raise
            else:
                yield scratch, ticket
    except OSError as error:
        raise StoreError(f"Cannot read {root}: {files.reason(error)}.") from None


def clear_leftovers(root: str, path: str) -> None:
    """Removes what dead jobs left for an output, now that it is written."""
    tidy(path)
    roots = {root, root_for(None)} if files.is_remote(root) else {root}
    places = [(root, start_of_names(path)) for root in roots]
    for place in [*places, os.path.split(Output("", path, "").work)]:
        with suppress(OSError):
            for folder in abandoned(*place):
                folder.close()


def start_of_names(path: str) -> str:
    """How the names of the scratch folders for an output start."""
    return PREFIX + _tag(path)


def _tag(path: str | None) -> str:
    return (
        "" if path is None else f"{hashlib.blake2b(os.fsencode(path), digest_size=6).hexdigest()}-"
    )
