"""Says in plain words what stands out in a job."""

from collections.abc import Iterator, Mapping
from statistics import median
from typing import Any

from raymr.status.wording import brief_duration, counted, share, size

_HOT_SHARE, _LEAST_RECORDS = 0.1, 100
_SKEW_FACTOR, _LEAST_BYTES = 3, 10_000
_LONG_WAIT = 2.0
_FAULTS = {
    "raised": "raised an error",
    "crashed": "ended when a worker died",
    "lost input": "found an input lost",
}


def of(job: dict[str, Any], outcomes: Mapping[Any, int]) -> list[dict[str, str]]:
    """Each finding has a kind, a headline and a detail."""
    found = [*map(_straggler, job["stragglers"]), *_hot_keys(job), *_skews(job)]
    if (waited := job["timeline"]["waited"]) > max(_LONG_WAIT, job["seconds"] / 2):
        headline = f"The first task began after {brief_duration(waited)}"
        found.append(
            ("wait", headline, "Ray or its workers were starting, or busy with other jobs.")
        )
    if parts := [
        f"{counted(outcomes[outcome], 'attempt')} {words}"
        for outcome, words in _FAULTS.items()
        if outcomes.get(outcome)
    ]:
        total = sum(outcomes.get(outcome, 0) for outcome in _FAULTS)
        found.append(("faults", f"{counted(total, 'attempt')} failed", f"{', '.join(parts)}."))
    return [dict(zip(("kind", "headline", "detail"), finding)) for finding in found]


def _straggler(slow: dict[str, Any]) -> tuple[str, str, str]:
    verb = "has run for" if slow["outcome"] == "running" else "ran for"
    detail = (
        f"It {verb} {brief_duration(slow['seconds'])}; "
        f"the usual task of its stage takes {brief_duration(slow['usual_seconds'])}."
    )
    if slow["bytes"] > 2 * slow["usual_bytes"]:
        detail += f" It read more: {size(slow['bytes'])} against {size(slow['usual_bytes'])}."
    elif slow["first"]:
        detail += " It was its worker's first, which also loads the job's code."
    elif slow["outcome"] == "won":
        detail += " The size of its input does not explain that."
    if slow["beaten_by"]:
        detail += f" A backup on {slow['beaten_by']} finished first."
    return "straggler", f"{slow['task']} is a straggler, on worker {slow['worker']}", detail


def _hot_keys(job: dict[str, Any]) -> Iterator[tuple[str, str, str]]:
    for stage in job["heavy_keys"]:
        shares = [key["share"] for key in stage["keys"]]
        if not shares or shares[0] < _HOT_SHARE or stage["records"] < _LEAST_RECORDS:
            continue
        # Among a few keys of equal weight, none is hot.
        if shares[1:] and sum(shares) > 0.75 and shares[0] < _SKEW_FACTOR * median(shares[1:]):
            continue
        yield (
            "hot key",
            f"The key {stage['keys'][0]['key']} has about {share(shares[0])} of the records",
            f"{stage['stage']} gave {counted(stage['records'], 'record')}. All those of a key go "
            "to one reduce task, unless an aggregate or a combiner shrinks them first.",
        )


def _skews(job: dict[str, Any]) -> Iterator[tuple[str, str, str]]:
    for stage in job["partitions"]:
        largest = stage["largest"]
        if largest["bytes"] > max(_SKEW_FACTOR * stage["median_bytes"], _LEAST_BYTES):
            so_far = " so far" * (stage["finished"] < stage["count"])
            yield (
                "skew",
                f"Partition {largest['partition']} has {share(largest['bytes'] / stage['bytes'])} "
                f"of what {stage['stage']} read{so_far}",
                f"It holds {size(largest['bytes'])}; the median of "
                f"{counted(stage['finished'], 'partition')} is {size(stage['median_bytes'])}.",
            )
