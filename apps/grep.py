"""Keeps the lines that match a regular expression, in input order."""

import pyarrow as pa
import pyarrow.compute as pc

import raymr
from raymr.apps.wordcount import text_of


def job(pattern: str, ignore_case: bool = False, invert: bool = False) -> raymr.Job:
    """Keeps the lines that match PATTERN (RE2 syntax) or, with --invert, those that do not."""

    def matching(lines: pa.Table) -> pa.Table:
        found = pc.match_substring_regex(text_of(lines), pattern, ignore_case=ignore_case)
        return lines.filter(pc.invert(found) if invert else found)

    try:
        matching(pa.table({"text": [""]}))
    except pa.ArrowInvalid as error:
        raise raymr.UsageError(f"Cannot use the pattern {pattern!r}. {error}") from None
    return raymr.Job(raymr.batched(matching, mix_files=True))
