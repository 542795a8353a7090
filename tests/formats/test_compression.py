"""Compressed inputs and outputs."""

import bz2
import gzip
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import raymr
from raymr import Job

pytestmark = pytest.mark.usefixtures("inline")

PACK = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}
each_codec = pytest.mark.parametrize("suffix", PACK)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(name, data, reader=raymr.read_text, **settings):
    Path(name).write_bytes(data)
    return list(raymr.run(Job(), reader(name), **settings))


@each_codec
def test_members_joined_in_the_middle_of_a_line_give_every_line(suffix):
    data = b"".join(map(PACK[suffix], [b"one\ntw\xc3", b"", b"\xb6\r", b"\nthree"]))
    assert read(f"a.{suffix}", data, split_size=1) == ["one", "twö", "three"]


@each_codec
@pytest.mark.parametrize("kept", [1, 12, -30, -4, -1])
def test_a_cut_off_file_is_named(suffix, kept):
    data = PACK[suffix](b"".join(b"%d\n" % n for n in range(500)))
    for before in (b"", data):
        with pytest.raises(raymr.Error, match=f"Cannot read a.{suffix}"):
            read(f"a.{suffix}", before + data[:kept])


@each_codec
def test_a_file_that_is_not_what_its_name_says_is_named(suffix):
    with pytest.raises(raymr.Error, match=f"Cannot read a.{suffix}"):
        read(f"a.{suffix}", b"plain text, with no compression\n")
    with pytest.raises(raymr.Error, match=r"a.txt is compressed"):
        read("a.txt", PACK[suffix](bytes(range(256))))


@each_codec
def test_every_reader_of_text_unpacks(suffix):
    pack, name = PACK[suffix], f"A.{suffix.upper()}"
    assert read(name, pack(b'{"a": 1}\n'), raymr.read_jsonl) == [{"a": 1}]
    assert read(name, pack(b"a,b\n1,x\n"), raymr.read_csv) == [{"a": "1", "b": "x"}]
    assert read(name, pack(b"x\ny"), raymr.read_files) == [(name, "x\ny")]


def test_an_error_has_the_line_of_the_unpacked_text():
    with pytest.raises(raymr.Error, match=r"a.gz, line 5,001: byte 0xe9"):
        read("a.gz", gzip.compress(b"line\n" * 5000 + b"caf\xe9\n"))


@pytest.mark.parametrize(
    ("output_format", "name", "text"),
    [("text", "txt", b"a\n1\n"), ("csv", "csv", b"a\n1\n"), ("jsonl", "jsonl", b'{"a":1}\n')],
)
@pytest.mark.parametrize(("codec", "suffix"), [("gzip", "gz"), ("bzip2", "bz2"), ("zstd", "zst")])
def test_an_output_is_compressed(output_format, name, text, codec, suffix):
    rows, job = raymr.from_items([{"a": 1}]), Job(partitions=2)
    result = raymr.run(job, rows, "out", output_format=output_format, compression=codec)
    assert [Path(f).name for f in result.files] == [f"part-0000{n}.{name}.{suffix}" for n in (0, 1)]
    assert text in [pa.input_stream(file).read() for file in result.files]
    assert list(raymr.read_result("out")) == [{"a": 1}]


@pytest.mark.parametrize(("codec", "stored"), [("zstd", "ZSTD"), ("none", "UNCOMPRESSED")])
def test_parquet_is_compressed_inside(codec, stored):
    result = raymr.run(Job(partitions=1), raymr.from_items([{"a": 1}]), "out", compression=codec)
    assert pq.read_metadata(result.files[0]).row_group(0).column(0).compression == stored


@pytest.mark.parametrize(("output_format", "codec"), [("parquet", "bzip2"), ("csv", "snappy")])
def test_a_compression_that_the_format_lacks_is_refused(output_format, codec):
    with pytest.raises(raymr.UsageError, match=f"zstd.* not {codec}"):
        rows = raymr.from_items([1])
        raymr.run(Job(), rows, "out", output_format=output_format, compression=codec)
