"""Finds a report's totals and subtotals. Read as records, they would double every sum."""

import re
from collections.abc import Callable, Iterator

from raymr.formats.csv.header import Line, parse
from raymr.formats.csv.quoting import Dialect

Block = tuple[str, int, int]
"""Whole rows, their weight and the number of their first line."""

# In lower case it is more likely a word in a list of words.
_LABEL = re.compile(r"((Grand|GRAND) )?(Totals?|TOTALS?):?|Grand total:?")
_SUBTOTAL = re.compile(r"S(ub|UB)[- ]?(total|Total|TOTAL)")
_SUBTOTAL_LABEL = re.compile(rf"(.* )?{_SUBTOTAL.pattern}[sS]?( (for|of) .*|:.*)?")
_FIGURE = re.compile(r"[\W\d]*\d[\W\d]*")
_TAIL = 4096


def _trimmed(text: str, dialect: Dialect) -> str:
    return text.rstrip(f" \t\r\n{dialect.delimiter}{dialect.quote or ''}")


def is_blank(text: str, dialect: Dialect) -> bool:
    """Whether some rows have only empty cells."""
    return not _trimmed(text, dialect) and not any(parse(text, dialect))


def with_last(blocks: Iterator[Block], dialect: Dialect) -> Iterator[tuple[Block, bool]]:
    """Each block that is not blank, and whether it is the last."""
    held = None
    for block in blocks:
        if not is_blank(block[0], dialect):
            yield from [(held, False)] if held else ()
            held = block
    yield from [(held, True)] if held else ()


def may_end_in_totals(text: str, dialect: Dialect) -> bool:
    """A quick test, which spares most files a second parse."""
    return bool(_LABEL.search(_trimmed(text, dialect)[-_TAIL:]))


def subtotals(text: str, rows: Callable[[], list[Line]]) -> list[int]:
    """Which rows of a block hold subtotals. `rows` parses it, which most blocks are spared."""
    found = rows() if _SUBTOTAL.search(text) else []
    return [index for index, row in enumerate(found) if is_totals(row, _SUBTOTAL_LABEL)]


def is_totals(row: Line, label: re.Pattern[str] = _LABEL) -> bool:
    """Whether a row has such a label and then only figures."""
    cells = [row.cells[index].strip() for index in row.filled]
    return (
        len(cells) > 1
        and bool(label.fullmatch(cells[0]))
        and all(map(_FIGURE.fullmatch, cells[1:]))
    )
