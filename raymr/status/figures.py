"""Sums a job's attempts up: stragglers, partition sizes, heavy keys, counters and errors."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median_low
from typing import Any, TypeAlias

from raymr.scheduling.status import Lap, Status

Winners: TypeAlias = dict[tuple[int, int], Lap]
"""By stage and task."""

_SLOW_FACTOR, _SLOW_SECONDS = 3, 1.0
_MOST_STRAGGLERS, _MOST_BARS, _MOST_KEYS, _MOST_COUNTERS, _MOST_ERRORS = 3, 96, 8, 200, 20
_LONGEST_NAME, _LONGEST_ERROR = 200, 10_000


@dataclass(frozen=True)
class Slow:
    """An attempt that took far longer than is usual in its stage, and what is usual."""

    lap: Lap
    seconds: float
    size: int
    first: bool
    """Whether it was its worker's first, which loads the job's code."""


def stage_name(status: Status, stage: int) -> str:
    """A job that failed before its first status has attempts, but no names for its stages."""
    return status.stages[stage].name if stage < len(status.stages) else f"stage {stage}"


def task_name(status: Status, lap: Lap) -> str:
    """An attempt's task, as errors name it."""
    return f"{stage_name(status, lap.stage)} task {lap.task}"


def clipped(text: str, most: int = _LONGEST_ERROR) -> str:
    """Keeps both ends, since a traceback has its cause at the last."""
    return text if len(text) <= most else f"{text[: most // 2]} ... {text[-most // 2 :]}"


def winners(laps: Iterable[Lap]) -> Winners:
    """The attempt that counts for each finished task: the last, if the task ran again."""
    return {(lap.stage, lap.task): lap for lap in laps if lap.outcome == "won"}


def stragglers(laps: Sequence[Lap], won: Winners) -> list[Slow]:
    """The slowest attempt of each of the tasks that were furthest behind their stage."""
    usual = {
        stage: (median_low(a.end - a.start for a in own), median_low(a.size for a in own))
        for stage, own in _by_stage(won).items()
    }
    limits = {s: max(_SLOW_FACTOR * t, t + _SLOW_SECONDS) for s, (t, _) in usual.items()}
    late = [a for a in laps if a.stage in limits and a.end - a.start > limits[a.stage]]
    firsts = {lap.worker: lap for lap in reversed(laps)}
    # A worker's first attempt loads the job's code, so it must also be slow among such attempts.
    warming = sorted((a for a in firsts.values() if a.outcome == "won"), key=_seconds)
    if warming:
        peer = warming[(len(warming) - 1) // 2]
        limit = max(2 * _seconds(peer), _seconds(peer) + _SLOW_SECONDS)
        excused = {id(a) for a in firsts.values() if _seconds(a) <= limit}
        late = [lap for lap in late if id(lap) not in excused or [lap] == warming]
    late.sort(key=lambda lap: usual[lap.stage][0] - (lap.end - lap.start))
    worst: Winners = {}
    for lap in late:
        worst.setdefault((lap.stage, lap.task), lap)
    return [
        Slow(lap, *usual[lap.stage], lap is firsts[lap.worker])
        for lap in list(worst.values())[:_MOST_STRAGGLERS]
    ]


def straggler(status: Status, slow: Slow, won: Winners) -> dict[str, Any]:
    """A straggler, and the worker whose backup beat it, if one did."""
    lap = slow.lap
    winner = won.get((lap.stage, lap.task), lap)
    return {
        "task": task_name(status, lap),
        "worker": lap.worker,
        "outcome": lap.outcome,
        "seconds": lap.end - lap.start,
        "usual_seconds": slow.seconds,
        "bytes": winner.size,
        "usual_bytes": slow.size,
        "first": slow.first,
        "beaten_by": winner.worker if winner is not lap and winner.backup else None,
    }


def partitions(status: Status, won: Winners) -> list[dict[str, Any]]:
    """What each finished reduce task read. Among many, a bar is the largest of its neighbours."""
    found = []
    for stage, own in _by_stage(won).items():
        if (name := stage_name(status, stage)).startswith("reduce"):
            own.sort(key=lambda lap: lap.task)
            step = -(-len(own) // _MOST_BARS)
            bars = [max(own[i : i + step], key=_weight) for i in range(0, len(own), step)]
            found.append(
                {
                    "stage": name,
                    "count": status.stages[stage].tasks,
                    "finished": len(own),
                    "bytes": sum(lap.size for lap in own),
                    "median_bytes": median_low(lap.size for lap in own),
                    "largest": _partition(max(bars, key=_weight)),
                    "per_bar": step,
                    "bars": list(map(_partition, bars)),
                }
            )
    return found


def heavy_keys(status: Status, won: Winners) -> list[dict[str, Any]]:
    """For each stage that shuffles, the keys with the most records. The counts are estimates."""
    found = []
    for stage, own in _by_stage(won).items():
        facts = [lap.facts for lap in own if lap.facts]
        counts: dict[str, int] = defaultdict(int)
        for fact in facts:
            for key, count in fact.heavy_keys:
                counts[key] += count
        if shuffled := sum(fact.shuffled for fact in facts):
            keys = [
                {"key": clipped(key, _LONGEST_NAME), "records": count, "share": count / shuffled}
                for key, count in Counter(counts).most_common(_MOST_KEYS)
            ]
            found.append({"stage": stage_name(status, stage), "records": shuffled, "keys": keys})
    return found


def counters(won: Winners) -> dict[str, Any]:
    """The user's counters, each task counted once."""
    totals: dict[str, int] = defaultdict(int)
    for lap in won.values():
        for name, count in lap.facts.counters.items() if lap.facts else ():
            totals[name] += count
    shown = sorted(totals)[:_MOST_COUNTERS]
    return {
        "counters": {clipped(name, _LONGEST_NAME): totals[name] for name in shown},
        "counters_left_out": len(totals) - len(shown),
    }


def errors(status: Status, laps: Iterable[Lap]) -> dict[str, Any]:
    """The latest different errors, each with its last attempt and how many raised it."""
    alike: dict[str, list[Lap]] = defaultdict(list)
    for lap in laps:
        if lap.error is not None:
            alike[lap.error].append(lap)
    latest = sorted(alike.items(), key=lambda item: -item[1][-1].end)[:_MOST_ERRORS]
    shown = [
        {
            "task": task_name(status, own[-1]),
            "worker": own[-1].worker,
            "count": len(own),
            "message": clipped(message),
        }
        for message, own in latest
    ]
    return {"errors": shown, "errors_left_out": len(alike) - len(shown)}


def _by_stage(won: Winners) -> dict[int, list[Lap]]:
    stages = defaultdict(list)
    for lap in won.values():
        stages[lap.stage].append(lap)
    return dict(sorted(stages.items()))


def _seconds(lap: Lap) -> float:
    return lap.end - lap.start


def _weight(lap: Lap) -> int:
    return lap.size


def _partition(lap: Lap) -> dict[str, int]:
    records = lap.facts.records if lap.facts else 0
    return {"partition": lap.task, "bytes": lap.size, "records": records}
