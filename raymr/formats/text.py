"""Reads text: line by line, or one whole file at a time."""

import codecs
import io
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from raymr.errors import InputError, UsageError, show
from raymr.formats.listing import FILE_OVERHEAD, FileSource, InputFile, Listing, opened
from raymr.formats.source import Demand, Piece, Reader, Split, cut, pack
from raymr.records.batch import Batch, Origin, Place, Shape
from raymr.shuffle.budget import Budget

_SCAN = 64 << 10
_COMPRESSED = (b"\x1f\x8b", b"BZh", b"\x28\xb5\x2f\xfd", b"\xfd7zX", b"PK\x03\x04")
_MARKING = "raymr-mark"
_MARK = re.compile("[\udc00-\udcff]")


def _mark(error: UnicodeError) -> tuple[str, int]:
    """Decodes each bad byte as a lone surrogate, which no good byte decodes to."""
    assert isinstance(error, UnicodeDecodeError)
    return "".join(chr(0xDC00 + byte) for byte in error.object[error.start : error.end]), error.end


codecs.register_error(_MARKING, _mark)


@dataclass(frozen=True)
class Encoding:
    """How bytes become text."""

    name: str = "utf-8"
    errors: str = "strict"

    def __post_init__(self) -> None:
        try:
            "a".encode(self.name)
            codecs.lookup_error(self.errors)
        except (LookupError, TypeError) as error:
            given = f"encoding={show(self.name)}, errors={show(self.errors)}"
            raise UsageError(f"Cannot read text with {given}: {error}.") from None

    @property
    def can_start_anywhere(self) -> bool:
        """Whether decoding can start after any newline byte."""
        stateful = codecs.lookup(self.name).name.startswith(("iso2022", "utf-7", "hz"))
        return "\n".encode(self.name) == b"\n" and not stateful

    def for_demand(self, demand: Demand) -> "Encoding":
        """For a job that skips bad records, an encoding that marks bad bytes and goes on."""
        return replace(self, errors=_MARKING) if demand.skips and self.errors == "strict" else self

    def sift(self, batch: Batch, texts: Callable[[], Iterable[str]]) -> Iterator[Batch]:
        """The batch, cut so that each record with a marked byte is an unreadable batch."""
        start = 0
        for index, text in enumerate(texts() if self.errors == _MARKING else ()):
            if not text.isascii() and (mark := _MARK.search(text)):
                batch = batch if start else replace(batch, data=batch.records())
                yield from [batch.part(start, index)] if index > start else ()
                bad, start = batch.part(index, index + 1), index + 1
                assert bad.origin is not None
                problem = f"byte {ord(mark[0]) - 0xDC00:#04x} is not {self.name.upper()}"
                yield replace(bad, origin=replace(bad.origin, unreadable=problem))
        if start < len(batch):
            yield batch.part(start, len(batch)) if start else batch

    def without_bom(self, start: str) -> str:
        """The start of a file's text with no byte-order mark. A codec that writes one drops it."""
        return start if "".encode(self.name) else start.removeprefix("\ufeff")

    def refusal(self, stream: pa.NativeFile, file: InputFile, error: UnicodeError) -> InputError:
        """The error for a file that does not decode, with the line of its first bad byte."""
        if stream.read_at(4, 0).startswith(_COMPRESSED):
            return InputError(f"{file.name} is compressed, not text. Unpack it first.")
        stream.seek(0)
        name = codecs.lookup(self.name).name.upper()
        decoder, line, what = self.decoder(), 1, "it"
        try:
            while block := stream.read(_SCAN):
                state = decoder.getstate()
                try:
                    line += decoder.decode(block).count("\n")
                except UnicodeError:
                    decoder.setstate(state)
                    for index in range(len(block)):
                        line += decoder.decode(block[index : index + 1]).count("\n")
            decoder.decode(b"", final=True)
        except UnicodeError as first:
            line, error = line + decoder.getstate()[1] % 2, first  # A lone CR is still pending.
        if isinstance(error, UnicodeDecodeError):
            what = f"byte {error.object[error.start]:#04x}"
        example = "utf-16" if what in ("byte 0xff", "byte 0xfe") else "cp1252"
        return InputError(
            f"{file.name}, line {line:,}: {what} is not {name}. "
            f'Name the file\'s encoding, such as encoding="{example}" (--encoding).'
        )

    def decoder(self, errors: str | None = None) -> io.IncrementalNewlineDecoder:
        """A decoder that turns every line ending into a newline."""
        decoder = codecs.getincrementaldecoder(self.name)(errors or self.errors)
        return io.IncrementalNewlineDecoder(decoder, translate=True)


class TextSource(FileSource):
    """Lines. A line belongs to the split that holds the newline byte before it."""

    shape = Shape.LINE
    _encoding: Encoding

    def __init__(self, listing: Listing, encoding: Encoding) -> None:
        super().__init__(listing)
        self._encoding = encoding

    def column_names(self) -> list[str]:
        return ["text"]

    def splits(self, demand: Demand) -> list[Split]:
        whole = [Piece(f, 0, f.size, f.size + FILE_OVERHEAD) for f in self._listing.files()]
        if not self._encoding.can_start_anywhere:
            return pack(whole, demand)
        if demand.split_size is not None:
            whole = [Piece(piece.file, 0, piece.stop, piece.stop) for piece in whole]
        size = demand.size_for(sum(piece.weight for piece in whole))
        # Cutting a big file finer than a split lets the splits come out even.
        fine = demand.split_size or size / 8
        largest = demand.split_size or size * 1.5
        return pack(
            [p for w in whole for p in (cut(w, fine) if w.weight > largest else [w])], demand
        )

    def reader(self, demand: Demand) -> Reader:
        return partial(read_lines, self._listing.stores, self._encoding.for_demand(demand))


def read_lines(
    stores: list[Any], encoding: Encoding, split: Split, budget: Budget
) -> Iterator[Batch]:
    """The lines of a split."""
    for piece in split:
        with opened(stores, piece.file) as stream:
            try:
                yield from _read_piece(stores, stream, piece, encoding, budget)
            except UnicodeError as error:
                raise encoding.refusal(stream, piece.file, error) from None


def _read_piece(
    stores: list[Any], stream: pa.NativeFile, piece: Piece, encoding: Encoding, budget: Budget
) -> Iterator[Batch]:
    file = piece.file
    start = _line_start(stream, piece.start, piece.stop)
    if start is None:
        return
    stop = _line_start(stream, piece.stop, file.size) or file.size
    stream.seek(start)
    decoder, position, lines, weight = encoding.decoder(), start, 0, 0
    lines_before = cache(partial(_count_lines, stores, file, encoding, start))
    unfinished: list[str] = []
    # At least 16 blocks a piece, so that progress shows however slow the mapper is.
    block_size = max(4096, min(budget.batch, (stop - start) // 16))
    while position < stop and (block := stream.read(min(block_size, stop - position))):
        first, position, weight = position == 0, position + len(block), weight + len(block)
        text = decoder.decode(block, final=position == stop)
        text = encoding.without_bom(text) if first else text
        head, newline, tail = text.rpartition("\n")
        if position == stop and (tail or (any(unfinished) and not newline)):
            head, newline, tail = text, "\n", ""
        if newline:
            locate = partial(_locate, file.name, lines_before, lines)
            origin = Origin(locate, _newlines(head) + 1, weight, [file.name])
            batch = Batch(Shape.LINE, "".join([*unfinished, head]), origin)
            lines, unfinished, weight = lines + len(batch), [], 0
            yield from encoding.sift(batch, batch.records)
        unfinished.append(tail)


def _newlines(text: str) -> int:
    """Five times as fast as `str.count`."""
    return int(
        np.count_nonzero(np.frombuffer(text.encode("utf-8", "surrogatepass"), np.uint8) == 10)
    )


def _line_start(stream: pa.NativeFile, offset: int, limit: int) -> int | None:
    """Where the line starts after the first newline byte from `offset` up to `limit`."""
    if offset == 0:
        return 0
    while offset < limit and (block := stream.read_at(min(_SCAN, limit - offset), offset)):
        if (index := block.find(b"\n")) >= 0:
            return int(offset + index + 1)
        offset += len(block)
    return None


def _locate(name: str, lines_before: Callable[[], int], lines: int, index: int) -> Place:
    return Place.in_file(name, "line", lines_before() + lines, index)


def _count_lines(stores: list[Any], file: InputFile, encoding: Encoding, stop: int) -> int:
    """Counting the lines before a split is slow, so it waits until an error needs the number."""
    decoder, lines = encoding.decoder("replace"), 0
    with opened(stores, file) as stream:
        for offset in range(0, stop, _SCAN):
            lines += _newlines(decoder.decode(stream.read(min(_SCAN, stop - offset))))
    return lines


class WholeFileSource(FileSource):
    """Pairs of a file's path and its contents."""

    shape = Shape.PAIR
    _encoding: Encoding | None

    def __init__(self, listing: Listing, encoding: Encoding | None) -> None:
        super().__init__(listing)
        self._encoding = encoding

    def splits(self, demand: Demand) -> list[Split]:
        files = self._listing.files()
        return pack([Piece(f, 0, f.size, f.size + FILE_OVERHEAD) for f in files], demand)

    def reader(self, demand: Demand) -> Reader:
        return partial(
            _read_files, self._listing.stores, self._encoding and self._encoding.for_demand(demand)
        )


def _read_files(
    stores: list[Any], encoding: Encoding | None, split: Split, budget: Budget
) -> Iterator[Batch]:
    records, weight = [], 0
    for piece in split:
        with opened(stores, piece.file) as stream:
            contents = stream.read()
            if encoding is not None:
                try:
                    contents = encoding.without_bom(contents.decode(encoding.name, encoding.errors))
                except UnicodeError as error:
                    raise encoding.refusal(stream, piece.file, error) from None
        records.append((piece.file.name, contents))
        weight += piece.weight
        if weight >= budget.batch or piece is split[-1]:
            names = [name for name, _ in records]
            places = [Place(name, name) for name in names]
            batch = Batch(
                Shape.PAIR, records, Origin(places.__getitem__, len(names), weight, names)
            )
            texts = partial(map, itemgetter(1), records)
            yield from [batch] if encoding is None else encoding.sift(batch, texts)
            records, weight = [], 0
