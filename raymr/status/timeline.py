"""A job's attempts by worker, with ordinary ones merged where there are too many to draw."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from raymr.scheduling.status import Lap, Status
from raymr.status.figures import stage_name

_MOST_ROWS, _SLOTS, _MOST_UNMERGED = 40, 80, 400


def timeline(
    status: Status, laps: Sequence[Lap], slow: Sequence[Lap], submitted: float
) -> dict[str, Any]:
    """A row for each worker. Among many, those with stragglers and faults, then the busiest."""
    origin = min((lap.start for lap in laps), default=submitted)
    span = max(max((lap.end for lap in laps), default=origin) - origin, 0.001)
    by_worker: dict[str, list[Lap]] = defaultdict(list)
    for lap in laps:
        by_worker[lap.worker].append(lap)
    busy = {name: sum(lap.end - lap.start for lap in own) for name, own in by_worker.items()}
    lagging, troubled = {lap.worker for lap in slow}, {a.worker for a in laps if _is_fault(a)}
    ranked = sorted(busy, key=lambda name: (name not in lagging, name not in troubled, -busy[name]))
    names = sorted(ranked[:_MOST_ROWS], key=_natural)

    def bar(own: list[Lap]) -> dict[str, Any]:
        lap, alone = own[0], len(own) == 1
        return {
            "stage": stage_name(status, lap.stage),
            "task": lap.task if alone else None,
            "attempts": len(own),
            "start": round(min(a.start for a in own) - origin, 4),
            "end": round(max(a.end for a in own) - origin, 4),
            "outcome": lap.outcome,
            "backup": lap.backup,
            "retry": _is_retry(lap),
            "straggler": alone and any(lap is other for other in slow),
        }

    rows = []
    for name in names:
        own = by_worker[name]
        groups = _merged(own, slow, origin, span, max(_SLOTS, _MOST_UNMERGED // len(names)))
        rows.append(
            {
                "worker": name,
                "attempts": len(own),
                "faults": sum(lap.outcome in ("raised", "crashed", "lost input") for lap in own),
                "busy_seconds": busy[name],
                "bytes": sum(lap.size for lap in own),
                "bars": list(map(bar, groups)),
            }
        )
    return {
        "waited": max(0.0, origin - submitted),
        "seconds": span,
        "workers": rows,
        "workers_left_out": len(busy) - len(names),
    }


def _merged(
    laps: list[Lap], slow: Sequence[Lap], origin: float, span: float, most: int
) -> list[list[Lap]]:
    """Only attempts that look the same merge, so a fault never hides among ordinary ones."""
    if len(laps) <= most:
        return [[lap] for lap in laps]
    marked = set(map(id, slow))
    groups: dict[tuple[Any, ...], list[Lap]] = defaultdict(list)
    for lap in laps:
        slot = int((lap.start - origin) / span * _SLOTS)
        apart = id(lap) if id(lap) in marked else 0
        look = _is_fault(lap), lap.outcome, lap.backup, lap.number > 0, lap.stage
        groups[apart, look, slot].append(lap)
    # Stragglers and faults come last, to be drawn on top.
    return [groups[key] for key in sorted(groups)]


def _is_retry(lap: Lap) -> bool:
    return lap.number > 0 and not lap.backup


def _is_fault(lap: Lap) -> bool:
    return lap.outcome not in ("won", "running") or lap.backup or lap.number > 0


def _natural(name: str) -> list[tuple[int, str]]:
    return [(len(p) if p.isdigit() else 0, p) for p in re.split(r"(\d+)", name)]
