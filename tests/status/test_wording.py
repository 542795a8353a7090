"""Sizes, times and the closing summary."""

import raymr
from raymr.status.wording import duration, size, summary


def test_sizes_round_up_into_the_next_unit():
    counts = [0, 999, 1000, 999_499, 999_500, 2.5e12]

    assert list(map(size, counts)) == ["0 B", "999 B", "1 kB", "999 kB", "1 MB", "2.5 TB"]


def test_durations():
    assert list(map(duration, [0.04, 99, 150.1, 7500])) == ["0.0 s", "99.0 s", "3 min", "2 h 5 min"]


def test_a_summary_has_counters_and_escapes_their_names(inline, tmp_path):
    def mapper(line):
        raymr.context().count("\x1b[2J", 1000)
        yield line, 1

    (tmp_path / "a").write_text("abc\n")
    result = raymr.run(raymr.Job(mapper), raymr.read_text(tmp_path / "a"))

    assert summary(result, None, 1.0, whole=True).splitlines() == [
        "Done in 1.0 s: read 1 record (4 B), wrote 1 record.",
        "  \\x1b[2J: 1,000",
    ]
