"""Counts words. A word is a run of Unicode letters with their combining marks, case kept."""

import pyarrow as pa
import pyarrow.compute as pc
import regex

import raymr

WORD = regex.compile(r"\p{L}[\p{L}\p{M}]*")
BLANKS = bytes(byte if byte > 127 or chr(byte).isalpha() else 32 for byte in range(256))


def text_of(lines: pa.Table) -> pa.ChunkedArray:
    """The text in a table of lines, or of rows with a `text` column."""
    if "text" not in lines.column_names:
        raise raymr.InputError(
            f"This app needs lines, or rows with a 'text' column, and got {lines.column_names}. "
            "To read a file as lines, add --input-format text."
        )
    kind = lines["text"].type
    if kind not in (pa.string(), pa.large_string(), pa.null()):
        raise raymr.InputError(f"The 'text' column must hold text, and it holds {kind}.")
    return lines["text"].cast(pa.string())


def find_words(lines: pa.Table) -> pa.Array:
    """The words in a table of lines. Arrow splits ASCII; only the rest needs the slow pattern."""
    texts = text_of(lines).drop_null().combine_chunks()
    [whole] = pc.binary_join(pa.ListArray.from_arrays([0, len(texts)], texts), " ")
    text = whole.as_buffer().to_pybytes().translate(BLANKS).strip()
    tokens = pc.ascii_split_whitespace(pa.array([text], pa.string())).flatten()
    if text and text.isascii():
        return tokens
    plain = pc.and_(pc.string_is_ascii(tokens), pc.not_equal(tokens, ""))
    others = WORD.findall(" ".join(tokens.filter(pc.invert(plain)).to_pylist()))
    return pa.concat_arrays([tokens.filter(plain), pa.array(others, pa.string())])


def count_words(lines: pa.Table) -> pa.Table:
    words = find_words(lines)
    return pa.table({"key": words, "value": pa.repeat(1, len(words))})


job = raymr.Job(raymr.batched(count_words, mix_files=True), raymr.Sum(), sort=True)
