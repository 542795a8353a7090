"""The service and its jobs as `raymr status` prints them."""

from collections.abc import Iterable, Sequence
from typing import Any

from raymr.status.wording import counted, duration, faults, printable, share, size


def of_service(service: dict[str, Any]) -> str:
    """What `overview.of_service` gave."""
    workers = counted(len(service["workers"]) + service["workers_left_out"], "worker")
    head = f"The service {service['name']} has {workers}, {service['busy_workers']:,} busy."
    if service["page"]:
        head += f" Its page is {service['page']}"
    jobs = [
        (job["id"], job["state"], _tasks(job), duration(job["seconds"]), job["title"])
        for job in service["jobs"]
    ]
    table = _table(("JOB", "STATE", "TASKS", "TIME", "TITLE"), jobs)
    return _joined([head], table or ["It has no jobs."])


def of_job(job: dict[str, Any]) -> str:
    """What `overview.of_job` gave."""
    facts = [job["state"], duration(job["seconds"]), faults(job["retries"], job["backups"])]
    head = [f"{job['id']}  {job['title']}", ", ".join(filter(None, facts))]
    stages = [
        (stage["name"], _tasks(stage), size(stage["bytes"]), duration(stage["seconds"]))
        for stage in job["stages"]
    ]
    keys = [
        (stage["stage"], share(key["share"]), key["key"])
        for stage in job["heavy_keys"]
        for key in stage["keys"][:3]
    ]
    errors = [error["message"] for error in job["errors"]]
    return _joined(
        head + ([f"Output: {job['output']}"] if job["output"] else []),
        [f"{finding['headline']}. {finding['detail']}" for finding in job["findings"]],
        _table(("STAGE", "TASKS", "READ", "TIME"), stages),
        _table(("STAGE", "ABOUT", "HEAVY KEY"), keys),
        _table(("COUNTER", "COUNT"), [(name, f"{n:,}") for name, n in job["counters"].items()]),
        (job["failure"] or (f"The latest error: {errors[0]}" if errors else "")).splitlines(),
    )


def _tasks(of: dict[str, Any]) -> str:
    return f"{of['done']:,}/{of['tasks']:,}"


def _table(names: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    cells = [list(map(printable, row)) for row in (names, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells] if cells[1:] else []


def _joined(*blocks: list[str]) -> str:
    return "\n\n".join("\n".join(map(printable, block)) for block in blocks if block)
