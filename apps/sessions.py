"""Cuts web logs, in the Common or Combined format, into each visitor's sessions."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

import raymr
from raymr.apps.wordcount import text_of

LINE = (
    r'^(?P<visitor>\S+) \S+ .+? \[(?P<time>[^\]]+)\] "(?P<request>(?:[^"\\]|\\.)*)" '
    r"\d{3} (?P<bytes>\d{1,18}|-)(?:\s|$)"
)
PAGE = r"^[A-Z]+ (?P<page>\S+)"


def instant(stamp: str) -> int | None:
    """Seconds since 1970. Arrow's parser is not used, since it takes 31 February for March."""
    try:
        moment = datetime.strptime(stamp, "%d/%b/%Y:%H:%M:%S %z").astimezone(UTC)
    except (ValueError, OverflowError):
        return None
    return int(moment.timestamp())


def requests(lines: pa.Table) -> pa.Table:
    text = text_of(lines)
    text = text.filter(pc.not_equal(pc.utf8_trim_whitespace(text), ""))
    visitor, stamp, request, size = pc.extract_regex(text, LINE).drop_null().flatten()
    stamps = stamp.combine_chunks().dictionary_encode()
    times = pa.array(map(instant, stamps.dictionary.to_pylist()), pa.int64()).take(stamps.indices)
    page = pc.struct_field(pc.extract_regex(request, PAGE), "page")
    size = pc.replace_substring(size, "-", "0").cast(pa.int64())
    rows = pa.table({"visitor": visitor, "time": times, "page": page, "bytes": size})
    rows = rows.filter(times.is_valid())
    raymr.context().count("requests", len(rows))
    raymr.context().count("unparsable lines", len(text) - len(rows))
    return rows


def job(source: Any, gap: float = 30) -> raymr.Result:
    """Gives each client address's sessions. A pause of over GAP minutes starts a new one.

    Times are given in UTC. Lines that cannot be parsed are counted and left out.
    """
    if not gap >= 0:
        raise raymr.UsageError(f"--gap must be 0 minutes or more, not {gap}.")

    def cut(visitor: str, hits: Iterator[tuple[int, str | None, int]]) -> Iterator[dict[str, Any]]:
        def session() -> dict[str, Any]:
            return {
                "visitor": visitor,
                "start": datetime.fromtimestamp(start, UTC),
                "seconds": end - start,
                "requests": count,
                "bytes": total,
                "first_page": first,
                "last_page": last,
            }

        start, first, total = next(hits)
        end, last, count = start, first, 1
        for time, page, size in hits:
            if (time - end) / 60 > gap:
                yield session()
                start, first, count, total = time, page, 0, 0
            end, last, count, total = time, page, count + 1, total + size
        yield session()

    by_visitor = raymr.Job(
        raymr.batched(requests, mix_files=True),
        cut,
        key="visitor",
        value=("time", "page", "bytes"),
        sort=True,
        sort_values="time",
    )
    result = raymr.run(by_visitor, source)
    if result.counters.get("unparsable lines") and not result.counters.get("requests"):
        result.close()
        raise raymr.InputError(
            "No line is in the Common or Combined log format, such as: "
            '192.0.2.1 - - [01/Mar/2024:09:30:00 +0100] "GET / HTTP/1.1" 200 512'
        )
    return result
