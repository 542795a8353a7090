"""Input from a real S3 server, through a proxy that counts requests and can spoil them."""

import gzip
import http.client
import pickle
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from s3 import KEY, SECRET

import raymr
from raymr.errors import InputError, StoreError
from raymr.formats.listing import Listing, listed_once
from raymr.formats.source import Demand
from raymr.shuffle.budget import Budget


class Relay(BaseHTTPRequestHandler):
    def do_GET(self):
        proxy, span = self.server, re.findall(r"\d+", self.headers.get("Range", ""))
        fault = proxy.faults.pop(0) if span and proxy.faults else None
        if span:
            proxy.reads.append(int(span[1]) + 1 - int(span[0]))
        if "list-type" in self.path and "max-keys=1&" not in self.path:
            proxy.lists.append(self.path)
        upstream = http.client.HTTPConnection(proxy.upstream)
        upstream.request(self.command, self.path, headers=dict(self.headers))
        answer = upstream.getresponse()
        status, headers, body = answer.status, answer.getheaders(), answer.read()
        upstream.close()
        if "list-type" in self.path:  # As MinIO's, its listings have milliseconds.
            body = body.replace(b".000Z<", b".123Z<")
        if isinstance(fault, int):
            status, headers, body = fault, [("Content-Length", "0")], b""
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if fault == "cut" else body)

    do_HEAD = do_GET


@pytest.fixture
def proxy(s3):
    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        server.upstream = s3.endpoint.removeprefix("http://")
        server.faults, server.reads, server.lists = [], [], []
        server.bucket = replace(s3, endpoint=f"http://127.0.0.1:{server.server_port}")
        server.uri = server.bucket.uri
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def records(source, **settings):
    return list(raymr.run(raymr.Job(), source, runner="inline", workers=1, **settings))


def read(source, memory=256 << 20):
    """As a worker would."""
    demand = Demand(1, has_mapper=False)
    reader = pickle.loads(pickle.dumps(source.reader(demand)))
    return [batch for split in source.splits(demand) for batch in reader(split, Budget(memory))]


def lines(source):
    return [line for batch in read(source) for line in batch.records()]


def parquet(table, **options):
    pq.write_table(table, sink := pa.BufferOutputStream(), **options)
    return sink.getvalue()


def test_every_reader_gives_what_it_gives_on_a_disk(s3, tmp_path):
    text = "k,v\n" + "".join(f'{n},"a\n{n}"\n' for n in range(300))
    for reader, name, data in [
        (raymr.read_text, "a.txt", text.encode()),
        (raymr.read_text, "a.gz", gzip.compress(text.encode())),
        (raymr.read_csv, "a.csv", text.encode()),
        (raymr.read_jsonl, "a.jsonl", b"".join(b'{"n": %d}\n' % n for n in range(300))),
        (raymr.read_parquet, "a.pq", parquet(pa.table({"n": range(300)}), row_group_size=70)),
    ]:
        s3.write(name, data)
        (tmp_path / name).write_bytes(data)
        expected = records(reader(tmp_path / name))
        assert len(expected) >= 300
        assert records(reader(s3.uri(name)), split_size=1500) == expected
    source = raymr.read_files(s3.path("a.txt"), filesystem=s3.filesystem)
    assert records(source) == [(s3.path("a.txt"), text)]


@pytest.mark.parametrize(
    ("group", "memory", "most"),
    [(2000, 256 << 20, 3), (10**6, 256 << 20, 3), (10**6, 32 << 20, 14)],
)
def test_parquet_takes_few_requests_within_the_budget(s3, proxy, group, memory, most):
    table = pa.table(dict(zip("abcd", np.random.default_rng(0).random((4, 150_000)))))
    s3.write("a", parquet(table, row_group_size=group, use_dictionary=False))
    source = raymr.read_parquet(proxy.uri("a"))
    source.splits(Demand(1))
    proxy.reads.clear()
    assert pa.Table.from_batches(batch.table() for batch in read(source, memory)) == table
    assert len(proxy.reads) <= most
    assert max(proxy.reads) <= memory // 16


def test_a_filter_and_columns_fetch_only_what_they_need(s3, proxy):
    table = pa.table({"n": range(100_000), "x": np.random.default_rng(0).random(100_000)})
    s3.write("a", parquet(table, row_group_size=10_000))
    source = raymr.read_parquet(proxy.uri("a"), columns=["n"], filter=[("n", "==", 5)])
    assert records(source) == [{"n": 5}]
    assert len(proxy.reads) == 3
    assert sum(proxy.reads) < 250_000


def test_text_takes_one_request(s3, proxy):
    s3.write("a", b"some words\n" * 300_000)
    assert sum(map(len, read(raymr.read_text(proxy.uri("a"))))) == 300_000
    assert proxy.reads == [3_300_000]


@pytest.mark.slow
def test_a_folder_is_one_listing_of_several_pages(s3, proxy):
    names = [f"in/{n % 7}/{n}" for n in range(1050)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: s3.write(name, b"x"), names))
    files = Listing(proxy.uri("in")).files()
    assert [file.path for file in files] == sorted(map(s3.path, names))
    assert len(proxy.lists) == 2


@pytest.mark.parametrize(
    ("pattern", "expected", "listings"),
    [("in", "abc", 1), ("in/**/*.txt", "ac", 1), ("in/*/a.txt", "a", 1), ("in/x/?.*", "ab", 1)],
)
def test_a_glob_lists_only_what_it_must(s3, proxy, pattern, expected, listings):
    for name in ["in/x/a.txt", "in/x/b.log", "in/y/z/c.txt", "in/_tmp/d.txt", "inn/e.txt"]:
        s3.write(name, name[-5].encode())
    source = raymr.read_text(proxy.uri(pattern))
    proxy.lists.clear()
    with listed_once():
        assert "".join(lines(source)) == expected
    assert len(proxy.lists) == listings


def test_a_job_lists_once_and_the_next_sees_new_files(s3, proxy, tmp_path):
    s3.write("in/a", b"k\n1\n")
    source = raymr.read_csv(proxy.uri("in"))
    with listed_once():
        assert records(source, output=tmp_path / "out") == [{"k": "1"}]
    assert len(proxy.lists) == 1
    s3.write("in/b", b"k\n2\n")
    with listed_once():
        assert records(source) == [{"k": "1"}, {"k": "2"}]


@pytest.mark.parametrize("key", ["a b", "100%", "what?", "a+b", "café", "a#b", "[a]"])
def test_odd_keys(s3, key):
    s3.write(f"in/{key}/{key}.txt", b"x")
    for path in ["in", f"in/{key}/{key}.txt"]:
        found = records(raymr.read_files(s3.uri(path)))
        assert found == [(f"s3://{s3.bucket}/in/{key}/{key}.txt", "x")]


@pytest.mark.parametrize(
    "faults", [[503], ["cut"], pytest.param([503, "cut", 500, "cut"], marks=pytest.mark.slow)]
)
def test_a_worker_retries_even_more_often_than_arrow_would(s3, proxy, faults):
    s3.write("a", b"one\ntwo\n")
    proxy.faults += faults
    source = raymr.read_text(s3.path("a"), filesystem=proxy.bucket.filesystem)
    assert lines(source) == ["one", "two"]
    assert len(proxy.reads) == len(faults) + 1


@pytest.mark.parametrize("name", ["a.txt", "a.gz", "a.pq"])
def test_a_failure_that_the_client_gives_up_on_costs_an_attempt(s3, proxy, name):
    data = {"a.txt": b"x", "a.gz": gzip.compress(b"x"), "a.pq": parquet(pa.table({"n": [1]}))}
    s3.write(name, data[name])
    source = (raymr.read_parquet if name == "a.pq" else raymr.read_text)(proxy.uri(name))
    source.splits(Demand(1))
    proxy.faults.append(400)
    with pytest.raises(StoreError, match=f"Cannot read s3://{s3.bucket}/{name}"):
        read(source)
    proxy.faults.append(400)
    result = raymr.run(raymr.Job(), source, runner="inline")
    assert (len(list(result)), result.stats.retries) == (1, 1)


def test_bad_data_and_a_refusal_are_final(s3, proxy):
    s3.write("a.gz", b"not gzip")
    for faults in [], [403]:
        proxy.reads.clear()
        proxy.faults += faults
        with pytest.raises(InputError, match=f"Cannot read s3://{s3.bucket}/a.gz"):
            records(raymr.read_text(proxy.uri("a.gz")))
        assert len(proxy.reads) == 1


def test_a_missing_key_is_named(s3):
    with pytest.raises(InputError, match=f"^s3://{s3.bucket}/a does not exist"):
        raymr.read_text(s3.uri("a"))
    s3.write("a", b"x")
    source = raymr.read_text(s3.uri("a"))
    with listed_once():
        source.splits(Demand(1))
        s3.filesystem.delete_file(s3.path("a"))
        with pytest.raises(InputError, match="was removed"):
            read(source)


def test_credentials_are_not_shown_or_written_down(s3, tmp_path):
    for name in "ab":
        s3.write(f"in/{name}", name.encode())
    uri = s3.uri("in").replace(SECRET, f"{SECRET}/+x")
    with pytest.raises(InputError) as refused:
        raymr.read_text(f"{uri}&unknown=1")
    source, job = raymr.read_text(uri), raymr.Job(lambda line: [(1 / (line == "a"), 1)])
    with pytest.raises(raymr.Error, match="resume") as failed:
        raymr.run(job, source, tmp_path / "out", runner="inline", scratch=tmp_path / "scratch")
    written = [file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()]
    everything = repr((written, refused.value, failed.value, source.identity()))
    assert written
    assert SECRET not in everything
    assert KEY not in everything


def test_folders_give_csv_rows_their_columns(s3):
    s3.write("in/year=2024/k=x/a.csv", b"k,v\na,1\n")
    s3.write("in/year=__HIVE_DEFAULT_PARTITION__/a.csv", b"k,v\nb,2\n")
    source = raymr.read_csv(s3.uri("in"))
    assert records(source) == [
        {"k": "a", "v": "1", "year": "2024"},
        {"k": "b", "v": "2", "year": None},
    ]
    typed = raymr.read_csv(s3.uri("in"), columns=["year"], types={"year": int})
    assert records(typed) == [{"year": 2024}, {"year": None}]
    job = raymr.Job(key="Year", reducer=raymr.Count())
    assert raymr.run(job, source, runner="inline").to_dict() == {"2024": 1, None: 1}
    with pytest.raises(InputError, match="folder's name: '2024' in the column 'year'"):
        records(raymr.read_csv(s3.uri("in"), types={"year": bool}))
