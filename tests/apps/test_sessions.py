"""sessions, against an answer in plain Python."""

import gzip
import random
from datetime import UTC, datetime, timedelta, timezone

import pytest

import raymr
from raymr.apps import sessions

pytestmark = pytest.mark.usefixtures("inline")

START = datetime(2024, 2, 29, 20, tzinfo=UTC)
BAD = [
    "not a log line",
    'a - - [31/Feb/2024:00:00:00 +0000] "GET / HTTP/1.1" 200 1',
    'a - - [01/Feb/2024:00:00:00] "GET / HTTP/1.1" 200 1',
    'a - - [01/Feb/2024:00:00:00 +0000] "GET / HT',
]


def read(tmp_path, *files):
    for number, lines in enumerate(files):
        (tmp_path / f"{number}.log.gz").write_bytes(gzip.compress("\n".join(lines).encode()))
    return raymr.read_text(tmp_path)


@pytest.mark.parametrize("gap", [30, 0])
def test_unordered_logs_from_several_time_zones(tmp_path, gap):
    pick = random.Random(1).choice
    hits, lines = [], []
    for n in range(200):
        visitor = pick(["192.0.2.1", "2001:db8::1", "host"])
        time = START + timedelta(minutes=10 * pick(range(150)))
        page, size = pick([f"/{n}", f'/\\"{n}', None]), pick([0, n])
        local = time.astimezone(timezone(timedelta(minutes=pick([0, -210, 345]))))
        request, tail = f"GET {page} HTTP/1.1" if page else "-", pick(["", ' "-" "Bot [1]"'])
        hits.append((visitor, time, page, size))
        lines.append(
            f'{visitor} - a b [{local:%d/%b/%Y:%H:%M:%S %z}] "{request}" 200 {size or "-"}{tail}'
        )
    groups = []
    for hit in sorted(hits, key=lambda hit: hit[:2]):
        last = groups[-1][-1] if groups else [None]
        if last[0] != hit[0] or hit[1] - last[1] > timedelta(minutes=gap):
            groups.append([])
        groups[-1].append(hit)

    found = sessions.job(read(tmp_path, [*lines[:90], "", *BAD], BAD, [" "], lines[90:]), gap)

    assert list(found) == [
        {
            "visitor": group[0][0],
            "start": group[0][1],
            "seconds": (group[-1][1] - group[0][1]).total_seconds(),
            "requests": len(group),
            "bytes": sum(hit[3] for hit in group),
            "first_page": group[0][2],
            "last_page": group[-1][2],
        }
        for group in groups
    ]
    assert found.counters == {"requests": 200, "unparsable lines": 8}


def test_an_empty_log_has_no_sessions(tmp_path):
    assert list(sessions.job(read(tmp_path, []))) == []


def test_another_format_is_refused(tmp_path):
    with pytest.raises(raymr.InputError, match="No line is in the Common or Combined"):
        sessions.job(read(tmp_path, BAD[:1]))
