"""What the page, a report and `raymr status` show, as data that JSON can hold."""

from dataclasses import asdict
from typing import Any

from raymr.status.history import History


def of_service(about: dict[str, Any], histories: list[History]) -> dict[str, Any]:
    """The service, with a line for each job."""
    return about | {"jobs": list(map(_brief, histories))}


def of_job(history: History) -> dict[str, Any]:
    """All about one job."""
    return _brief(history) | {"stages": list(map(asdict, history.status.stages))}


def _brief(history: History) -> dict[str, Any]:
    return {"id": history.id, "title": history.title, "state": history.status.state}
