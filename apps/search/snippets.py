"""Cuts the text around a term out of a block, and says where the query's terms are in it."""

from collections.abc import Sequence

from .terms import RUN, normal

_BEFORE, _AFTER = 60, 120


def snippet(block: str, term: str, terms: Sequence[str]) -> tuple[str, list[list[int]]]:
    """One line of text, and the start and end of each of the terms in it, in code points."""
    first, last = _find(block, term)
    start, stop = max(first - _BEFORE, 0), last + _AFTER
    # A word that is cut off could be taken for another.
    before, after = block[start:first], block[last:stop]
    if start and (cut := RUN.match(before)):
        before = before[cut.end() :]
    if stop < len(block) and (cut := RUN.match(after[::-1])):
        after = after[: -cut.end()]
    words = (before + block[first:last] + after).split()
    text = " ".join(["…"] * bool(start) + words + ["…"] * (stop < len(block)))
    if not text.isprintable():
        text = "".join(sign if sign.isprintable() else " " for sign in text)
    return text, [list(run.span()) for run in RUN.finditer(text) if normal(run[0]) in terms]


def _find(block: str, term: str) -> tuple[int, int]:
    lowered, at = block.lower(), -1
    while len(lowered) == len(block) and (at := lowered.find(term, at + 1)) >= 0:
        run = RUN.match(block, at)
        if run and normal(run[0]) == term and not (at and RUN.match(block, at - 1)):
            return run.span()
    return next(run.span() for run in RUN.finditer(block) if normal(run[0]) == term)
