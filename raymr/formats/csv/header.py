"""Finds a CSV file's delimiter and its header, below any title, or says what is in doubt."""

import csv
import io
import re
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice, pairwise, zip_longest
from typing import Any

from raymr.errors import InputError, show
from raymr.formats.blocks import SCAN, Extent
from raymr.formats.csv.options import Options
from raymr.formats.csv.quoting import Dialect
from raymr.formats.csv.types import GROUPED
from raymr.formats.listing import InputFile
from raymr.records.columns import HIDDEN
from raymr.records.rows import spelling
from raymr.records.tables import MOST_COLUMNS
from raymr.shuffle.numerals import NUMBER

_DELIMITERS = ",;\t|"
_SAMPLE_ROWS = 60
_DECLARED = re.compile(r'"?sep=([^\w"])"?[\r\n]', re.IGNORECASE)


@dataclass(frozen=True)
class Header:
    """How one file is laid out."""

    dialect: Dialect
    names: tuple[str, ...]
    """An empty name is that of a column which may well be empty too."""
    lines: int
    """How many lines come before the first row."""
    has_newlines: bool
    found_after: int | None = None
    """How many lines come before the header, unless the user has said how the file is laid out."""
    may_group: frozenset[int] = frozenset()
    """The columns where the point in 1.234 may separate thousands, as is usual with semicolons."""


@dataclass(frozen=True)
class Line:
    """One row as Python's parser reads it."""

    start: int
    stop: int
    cells: list[str]
    error: str | None = None

    @property
    def as_names(self) -> tuple[str, ...]:
        """The names that it gives as a header."""
        return tuple(cell.strip().lstrip("\ufeff") for cell in self.cells)

    @property
    def filled(self) -> list[int]:
        """Which of its cells have text."""
        return [index for index, cell in enumerate(self.cells) if cell.strip()]


def parse(text: str, dialect: Dialect, strict: bool = True) -> Iterator[Line]:
    """The rows of some text that are not blank, each with the numbers of its lines, from 0."""
    csv.field_size_limit(sys.maxsize)
    reader = csv.reader(
        io.StringIO(text, newline=""),
        delimiter=dialect.delimiter,
        quotechar=dialect.quote,
        quoting=csv.QUOTE_MINIMAL if dialect.quote else csv.QUOTE_NONE,
        skipinitialspace=dialect.spaced,
        strict=strict,
    )
    while True:
        start = reader.line_num
        try:
            if "".join(cells := next(reader)).strip():
                yield Line(start, reader.line_num, cells)
        except StopIteration:
            return
        except csv.Error as error:
            yield Line(start, reader.line_num, [], str(error))


def read_header(
    stores: list[Any], file: InputFile, options: Options, named: tuple[str, ...]
) -> Header:
    """The header of a file. The names that a job expects settle which line it is."""
    # A bad byte is reported when its row is read.
    strict = options.encoding.errors == "strict" or options.encoding.marks
    encoding = replace(options.encoding, errors="surrogateescape") if strict else options.encoding
    sample, skipped = "", options.skip_rows or 0
    for text, _ in Extent(stores, file, encoding, 0, file.size).lines(SCAN, translate=False):
        sample += text
        lines = sample.count("\n") or sample.count("\r")
        if lines > skipped + _SAMPLE_ROWS or (len(sample) > 16 * SCAN and lines > skipped + 2):
            break
    delimiter = options.delimiter
    if (declared := _DECLARED.match(sample)) and declared[1].isascii():
        delimiter, skipped = delimiter or declared[1], max(skipped, 1)
    text = "".join(islice(io.StringIO(sample, newline=""), skipped, None))
    dialect = _dialect(file, text, options.quote, delimiter, named)
    rows, has_newlines = _sample(text, dialect), "\n" in sample
    may_group = _without_fractions(rows if dialect.delimiter == ";" and not options.decimal else [])
    if options.names is not None or not rows:
        return Header(dialect, options.names or (), skipped, has_newlines, may_group=may_group)
    row = rows[0]
    if options.skip_rows is None:
        row = _header_row(file, rows, dialect, skipped, named)
    if (strict and any(encoding.problems(row.cells))) or "\0" in "".join(row.cells):
        for _ in Extent(stores, file, replace(encoding, errors="strict"), 0, file.size).lines(SCAN):
            break
    names = row.as_names
    _check_names(f"{file.name}, line {skipped + row.start + 1}", names)
    found_after = skipped + row.start if options.skip_rows is None else None
    return Header(dialect, names, skipped + row.stop, has_newlines, found_after, may_group)


def _sample(text: str, dialect: Dialect) -> list[Line]:
    return list(islice(parse(text, dialect, strict=False), _SAMPLE_ROWS))


def _without_fractions(rows: list[Line]) -> frozenset[int]:
    """The columns in which no number has a point that can only be a decimal mark."""

    def is_fraction(cell: str) -> bool:
        return "." in cell and bool(NUMBER.fullmatch(cell.strip())) and not re.match(GROUPED, cell)

    columns = zip_longest(*(row.cells for row in rows), fillvalue="")
    return frozenset(n for n, cells in enumerate(columns) if not any(map(is_fraction, cells)))


def _dialect(
    file: InputFile, text: str, quote: str | None, delimiter: str | None, named: tuple[str, ...]
) -> Dialect:
    given = delimiter or [d for d in _DELIMITERS if d in text] or ","
    dialects = [Dialect(d, quote) for d in given]
    dialects = [replace(d, spaced=_is_spaced(text, d)) for d in dialects]
    samples = {dialect: _sample(text, dialect) for dialect in dialects}
    if len(dialects) == 1 and (delimiter or not samples[dialects[0]]):
        return dialects[0]
    firsts = [rows[0].cells for rows in samples.values() if rows]
    widths = {d: {len(row.cells) for row in rows} for d, rows in samples.items()}
    if all(len(cells) == 1 for cells in firsts) and firsts and spelling(firsts[0][0], named):
        return Dialect(",", quote)
    split = [dialect for dialect in dialects if max(widths[dialect], default=0) > 1]
    likely = [dialect for dialect in split if len(widths[dialect]) == 1] or split
    knowing = [d for d in likely if any(spelling(cell, named) for cell in samples[d][0].cells)]
    likely = knowing or likely
    if len(likely) < 2:
        return likely[0] if likely else Dialect(",", quote)
    lines = samples[likely[0]][-1].stop
    scores = _scores("".join(islice(io.StringIO(text, newline=""), lines)), likely)
    first, second = sorted(likely, key=scores.__getitem__, reverse=True)[:2]
    if scores[first] == scores[second] or len(widths[first]) == len(widths[second]) == 1:
        raise InputError(
            f"{file.name} may be separated by {first.delimiter!r} or by {second.delimiter!r}. "
            "Name one with delimiter= (--delimiter)."
        )
    return first


def _scores(text: str, dialects: list[Dialect]) -> dict[Dialect, float]:
    """How like a table the text is in each dialect."""
    from clevercsv.consistency import ConsistencyDetector
    from clevercsv.dialect import SimpleDialect

    theirs = {own: SimpleDialect(own.delimiter, own.quote or "", "") for own in dialects}
    text = text.encode("utf-8", "replace").decode().replace("\0", " ")
    scores = ConsistencyDetector(skip=False).compute_consistency_scores(text, list(theirs.values()))
    return {own: scores[dialect].Q or 0.0 for own, dialect in theirs.items()}


def _is_spaced(text: str, dialect: Dialect) -> bool:
    """Whether the delimiters have a space after them: all in the first row, and most below."""
    if dialect.delimiter == " " or f"{dialect.delimiter} " not in text:
        return False
    rows, bare = _sample(text, dialect), _sample(text, replace(dialect, spaced=True))
    if [len(row.cells) for row in rows] != [len(row.cells) for row in bare]:
        return len({len(row.cells) for row in bare}) < len({len(row.cells) for row in rows})
    spaces = [[cell[0] == " " for cell in row.cells[1:] if cell] for row in rows]
    first, every = next(filter(None, spaces), []), list(chain.from_iterable(spaces))
    return all(first) and 2 * sum(every) > len(every)


def _header_row(
    file: InputFile, rows: list[Line], dialect: Dialect, skipped: int, named: tuple[str, ...]
) -> Line:
    """The first row, unless what comes first is plainly a title."""

    def knows(row: Line) -> bool:
        return any(spelling(cell, named) for cell in row.cells)

    width = Counter(row.filled[-1] + 1 for row in reversed(rows)).most_common(1)[0][0]
    wide = next(n for n, row in enumerate(rows) if row.filled[-1] + 1 >= width)
    header, above = rows[wide], rows[:wide]
    numbers = [bool(NUMBER.fullmatch(header.cells[n].strip())) for n in header.filled]
    # One column of "Smith, John" under its name looks like two under a title.
    lone = len(rows[0].cells) == 1 < width and dialect.delimiter == ","
    if knows(rows[0]) and (not above or not knows(header)):
        return rows[0]
    if not above:
        if all(numbers):
            raise InputError(
                f"{file.name} starts with numbers, not with a header. Name its columns with names= "
                "(--names) or, if that line is the header, give skip_rows=0 (--skip-rows)."
            )
        gaps = [row for row, after in pairwise(rows) if after.start > row.stop]
        if width > 1 or gaps[:1] != [header]:
            return header
        header = rows[1]
    else:
        apart = header.start > above[-1].stop
        spaced = dialect.spaced or all(cell.startswith(" ") for cell in header.cells[1:])
        titles = all(row.filled == [0] for row in above) and not (lone and spaced)
        if knows(header) or ((titles or apart) and not any(numbers)):
            return header
    if knows(header):
        return header
    first, other = skipped + rows[0].start, skipped + header.start
    raise InputError(
        f"{file.name}, line {other + 1}: either this or line {first + 1} may be the header. Say "
        "how many lines come before the "
        f"header with skip_rows={first} or skip_rows={other} (--skip-rows)."
        + ' If it has one column, with commas in its text, give delimiter=";" (--delimiter).'
        * lone
    )


def _check_names(place: str, names: tuple[str, ...]) -> None:
    if len(names) > MOST_COLUMNS:
        raise InputError(f"{place}: it has over {MOST_COLUMNS:,} columns, which is the limit.")
    for name, count in Counter(filter(None, names)).items():
        if "\0" in name:
            raise InputError(f'{place}: it holds NUL. If it is UTF-16, give encoding="utf-16-le".')
        if name.startswith(HIDDEN) or re.search("[\ud800-\udfff]", name):
            raise InputError(f"{place}: {show(name)} cannot be a column's name. Check encoding=.")
        if count > 1:
            raise InputError(
                f"{place}: {count} columns are named {name!r}. Rename them, or give names= "
                "(--names) with skip_rows= past the header."
            )
