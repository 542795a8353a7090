"""The raw format: lines of bytes as they are, in files with no extension, as Hadoop writes them."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from raymr.errors import JobError
from raymr.formats import cells
from raymr.formats.format import LineFormat, Sheet
from raymr.records.batch import Shape
from raymr.records.columns import string_parts


class RawFormat(LineFormat):
    """Each record is one line."""

    extension = ""

    def render(self, sheet: Sheet, tables: Iterator[pa.RecordBatch]) -> Iterator[Any]:
        for table in filter(len, tables):
            lines = table.column(0)
            plain = sheet.shape is Shape.LINE and lines.type in (pa.string(), pa.binary())
            if not plain or lines.null_count or b"\n" in string_parts(lines)[1].to_pybytes():
                raise JobError('The raw format holds only lines. Use output_format="text".')
            yield string_parts(pc.binary_join_element_wise(lines.view(pa.binary()), b"", b"\n"))[1]

    def read(
        self, stream: pa.NativeFile, sheet: Sheet, start: int, stop: int
    ) -> Iterator[pa.RecordBatch]:
        for lines in cells.lines_of(stream, start, stop, sheet.budget.batch):
            texts = pc.binary_slice(pa.array(lines, pa.binary()), 0, -1)
            yield pa.record_batch([texts.cast(sheet.schema.types[0])], schema=sheet.schema)
