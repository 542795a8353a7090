"""Whether two engines gave the same records: floats up to rounding, order where the job sorts."""

import json
import math
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

import raymr
from raymr.job import each, names

from .own_job_forms import FORM_FILE, Form

Canonical = tuple[str, list[float]]


def difference(job: raymr.Job, ours: Path, theirs: Path) -> str | None:
    """How Ray Data's output differs from raymr's, if it does. `job` is the last of its chain."""
    result = raymr.read_result(str(ours))
    form = Form(**json.loads((theirs / FORM_FILE).read_text()))
    tables = [pq.read_table(part) for part in sorted(theirs.glob("*.parquet"))]
    # Python takes minutes over the outputs that Arrow finds equal in seconds.
    with suppress(pa.ArrowException, ValueError, raymr.Error):
        if _equal(job, result.to_arrow(), pa.concat_tables(tables)):
            return None
    records = [form.record(row) for table in tables for row in table.to_pylist()]
    return records_difference(job, list(result), records)


def records_difference(job: raymr.Job, ours: list[Any], theirs: list[Any]) -> str | None:
    if len(ours) != len(theirs):
        return f"raymr gave {len(ours):,} records and Ray Data {len(theirs):,}"
    # Ray Data does not keep a key's values in input order.
    bags = any(isinstance(part, raymr.Collect) for part in each(job.reducer))
    sides = [sorted(((_canonical(r, bags), r) for r in s), key=_first) for s in (ours, theirs)]
    for (one, our), (other, their) in zip(*sides):
        if not _close(one, other):
            return f"raymr gave {our!r:.200} where Ray Data gave {their!r:.200}"
    for place, both in enumerate(zip(ours, theirs) if job.sort else (), 1):
        if not _close(*(_canonical(_sort_key(job, record), bags) for record in both)):
            return f"the order differs at record {place:,}"
    return None


def _equal(job: raymr.Job, ours: pa.Table, theirs: pa.Table) -> bool:
    keys = [name for name in _sorted_by(job) if name in ours.column_names] or ours.column_names
    if not ours.schema.equals(theirs.schema):
        return False
    if job.sort and not ours.select(keys).equals(theirs.select(keys)):
        return False
    by = [(name, "ascending") for name in ours.column_names]
    return bool(ours.sort_by(by).equals(theirs.sort_by(by)))


def _sorted_by(job: Any) -> list[str]:
    if job.key is None:
        return ["key", "value"] if job.sort_values and job.reducer is None else ["key"]
    within = job.value if job.sort_values is True else job.sort_values or None
    return [*names(job.key), *(name.removeprefix("-") for name in names(within) if not job.reducer)]


def _sort_key(job: raymr.Job, record: Any) -> Any:
    """What the order is checked on. Records with equal keys may come either way."""
    if isinstance(record, tuple):
        return record if job.sort_values and job.reducer is None else record[0]
    found = [record[n] for n in _sorted_by(job) if isinstance(record, dict) and n in record]
    return found or record


def _canonical(record: Any, bags: bool) -> Canonical:
    """A record as its exact parts, and its floats."""
    if isinstance(record, float | Decimal):
        return ("nan", []) if math.isnan(record) else ("float", [float(record)])
    if isinstance(record, dict):
        # A column cannot tell a missing field from a null one.
        return _joined(_canonical(i, bags) for i in sorted(record.items()) if i[1] is not None)
    if isinstance(record, list | tuple):
        parts = [_canonical(item, bags) for item in record]
        return _joined(sorted(parts) if bags and isinstance(record, list) else parts)
    return repr(record), []


def _joined(parts: Iterable[Canonical]) -> Canonical:
    listed = list(parts)
    return f"[{','.join(map(_first, listed))}]", [x for _, floats in listed for x in floats]


def _first(pair: tuple[Any, Any]) -> Any:
    return pair[0]


def _close(one: Canonical, other: Canonical) -> bool:
    floats = zip(one[1], other[1])
    return one[0] == other[0] and all(math.isclose(a, b, abs_tol=1e-12) for a, b in floats)
