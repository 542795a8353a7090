"""All that is known of how one job has run: what the page, a report and `raymr status` show."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from raymr.scheduling.status import Lap, Status


@dataclass
class History:
    """One job. Its times are those of `time.time`."""

    id: str
    title: str
    output: str | None
    submitted: float = field(default_factory=time.time)
    ended: float | None = None
    status: Status = field(default_factory=Status)
    laps: list[Lap] = field(default_factory=list)
    """The attempts that are over, in the order in which they ended."""
    live: tuple[Lap, ...] = ()

    def note(self, status: Status) -> None:
        """Takes the job's latest status, and the laps in it."""
        self.laps += [lap for lap in status.laps if lap.outcome != "running"]
        self.live = tuple(lap for lap in status.laps if lap.outcome == "running")
        self.status = replace(status, laps=(), stages=status.stages or self.status.stages)
        self.ended = (self.ended or time.time()) if status.ended else None

    def snapshot(self) -> tuple[Status, list[Lap]]:
        """The status and all attempts, each once, even while another thread calls `note`."""
        # The reverse of the order in which `note` writes, so that no attempt is missed.
        status, live, laps = self.status, self.live, list(self.laps)
        running = {(lap.stage, lap.task, lap.number, lap.worker): lap for lap in live}
        for lap in laps if running else ():
            running.pop((lap.stage, lap.task, lap.number, lap.worker), None)
        return status, [*laps, *running.values()]


def dated(laps: Iterable[Lap], now: float) -> tuple[Lap, ...]:
    """Laps by the wall clock, from those by a scheduler's clock that reads `now`."""
    shift = time.time() - now
    return tuple(replace(lap, start=lap.start + shift, end=lap.end + shift) for lap in laps)
