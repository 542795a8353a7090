"""The folders of one job, from its start or its resume until they are removed or kept."""

import hashlib
import os
import uuid
from contextlib import suppress
from dataclasses import dataclass, replace

from raymr.errors import InputError, UsageError
from raymr.formats.manifest import Manifest, read_manifest
from raymr.formats.output import Output, locate
from raymr.formats.source import Demand
from raymr.runners import journal
from raymr.runners.fingerprint import Fingerprint, condense, difference, first_change
from raymr.runners.scratch import PREFIX, Scratch, abandoned
from raymr.scheduling.messages import Finished
from raymr.settings import Settings
from raymr.shuffle.segments import writing

_TICKET = "ticket"


@dataclass(frozen=True)
class Ticket:
    """What a resume needs besides the journal. The same demand on the same input plans alike."""

    job: str
    demand: Demand
    fingerprint: Fingerprint


class Workspace:
    """A job's scratch folder and, beside a named output, its work folder."""

    def __init__(self, scratch: Scratch, ticket: Ticket, resumed: bool = False) -> None:
        self.scratch, self.ticket, self.resumed = scratch, ticket, resumed
        self.demand = replace(ticket.demand, scratch=scratch.path)
        self._output: Output | None = None
        self._work: Scratch | None = None

    @classmethod
    def create(cls, root: str, path: str | None, demand: Demand, found: Fingerprint) -> "Workspace":
        """The folders of a new job, which writes the output at `path`."""
        job = uuid.uuid4().hex[:16]
        return cls(Scratch.create(root, _tag(path) + job), Ticket(job, demand, found))

    def open_for(self, output: Output) -> None:
        """Makes the job one that can be resumed."""
        parent = os.path.dirname(output.path)
        try:
            os.makedirs(parent, exist_ok=True)
            self._output, self._work = output, Scratch(output.work)
        except OSError as error:
            problem = f"Cannot write {output.name} in {parent}: {error.strerror}."
            raise UsageError(f"{problem} Choose another output.") from None
        self.scratch.link(self._work)
        if not self.resumed:
            with writing(path := os.path.join(self.scratch.path, _TICKET)):
                journal.store(path, self.ticket)

    def has_progress(self) -> bool:
        """Whether any task has finished."""
        return any(isinstance(e, Finished) for e in journal.Journal(self.scratch.path).read())

    def remove(self) -> None:
        """Removes both folders."""
        if self._output is not None:
            locate(self._output.path)
        if self._work is not None:
            self._work.close()
        self.scratch.close()

    def keep(self) -> str:
        """Leaves what a resume needs, and returns the sentence that says so."""
        if self._output is not None:
            locate(self._output.path)
        kept = [self.scratch]
        if self._work is not None:
            kept.append(self._work) if self._work.contents() else self._work.close()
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
    for scratch in abandoned(root, start_of_names(path)):
        ticket = journal.load(os.path.join(scratch.path, _TICKET))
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


def clear_leftovers(root: str, path: str) -> None:
    """Removes what dead jobs left for an output, now that it is written."""
    work = os.path.split(Output("", path, "").work)
    for folder in [*abandoned(root, start_of_names(path)), *abandoned(*work)]:
        folder.close()


def start_of_names(path: str) -> str:
    """How the names of the scratch folders for an output start."""
    return PREFIX + _tag(path)


def _tag(path: str | None) -> str:
    return (
        "" if path is None else f"{hashlib.blake2b(os.fsencode(path), digest_size=6).hexdigest()}-"
    )
