"""The flags, properties and protocol of `raymr stream` that Hadoop's manual has no example of."""

import bz2
import os
import zipfile
import zlib

import pytest
from stream_cli import _stream, java_hash, write  # noqa: F401

LIB = "org.apache.hadoop.mapred.lib"
COMPARATOR = f"-D mapred.output.key.comparator.class={LIB}.KeyFieldBasedComparator"


@pytest.mark.parametrize(
    ("inputs", "read"),
    [
        ("-input d/a,d/c", b"ac"),
        ("-input d/a d/b", b"ab"),
        ("-input d/{a,{c,missing}},d/b", b"abc"),
        ("-input d/{a,[ab]}", b"ab"),
        ("-input d/[^a]", b"bc"),
        ("-input d -input d/a", b"aabc"),
        ("-input odd,{name}", b"o"),
        ("-input file:$PWD/d/b", b"b"),
    ],
)
def test_inputs(stream, inputs, read):
    for name in ("d/a", "d/b", "d/c", "d/_log", "odd,{name}"):
        write(name, os.path.basename(name)[0])
    [part] = stream(inputs.replace("$PWD", os.getcwd()) + " -mapper cat")
    assert b"".join(part.split()) == read


@pytest.mark.parametrize(
    ("flags", "parts"),
    [
        ("", 1),
        ("-Dmapred.reduce.tasks=2", 2),
        ("-jobconf mapred.reduce.tasks=2 -D mapreduce.job.reduces=3", 3),
        ("-numReduceTasks 2 -D mapreduce.job.reduces=3", 2),
        ("--numReduceTasks=2", 2),
        ("-conf job.xml", 4),
        ("-D mapred.reduce.tasks=2 -conf job.xml", 2),
        ("-numReduceTasks 3 -reducer NONE", 1),
    ],
)
def test_the_number_of_parts(stream, flags, parts):
    entry = "<property><name>mapreduce.job.reduces</name><value>4</value></property>"
    write("job.xml", f"<configuration>{entry}</configuration>")
    assert len(stream(f"-mapper cat {flags}", b"a\n")) == parts


def test_a_map_only_job_runs_no_combiner_or_reducer(stream):
    line = "-numReduceTasks 0 -mapper cat -combiner false -reducer false"
    assert stream(line, b"b\na\n") == [b"b\t\na\t\n"]


def test_identity_classes(stream):
    line = f"-mapper {LIB}.IdentityMapper -reducer {LIB}.IdentityReducer"
    assert stream(line, b"bbbbbbbb\nc\na\n") == stream("") == [b"0\tbbbbbbbb\n9\tc\n11\ta\n"]
    assert stream("-reducer cat") == [b"a\t\nbbbbbbbb\t\nc\t\n"]


def test_key_value_input(stream):
    line = "-inputformat KeyValueTextInputFormat -D key.value.separator.in.input.line=,"
    assert stream(line, b"b,1,2\na\n") == [b"a\t\nb\t1,2\n"]
    assert stream(f"{line} -D stream.map.input.ignoreKey=true -mapper cat") == [b"\t\n1,2\t\n"]


def test_lines_for_each_map(stream):
    line = "-inputformat NLineInputFormat -D mapred.line.input.format.linespermap=2 -reducer NONE"
    assert stream(f"{line} -mapper cat", b"a\nb\r\nc") == [b"0\ta\n2\tb\n", b"5\tc\n"]


@pytest.mark.parametrize("flag", ["-D mapred.map.tasks=3", "-D mapred.max.split.size=40"])
def test_splits_share_out_the_lines(stream, flag):
    data = b"".join(b"%02d\tx\n" % number for number in range(24))
    parts = stream(f"{flag} -mapper cat -reducer NONE", data)
    assert (len(parts), b"".join(parts)) == (3, data)


def test_bytes_pass_unchanged_and_go_where_hadoop_sends_them(stream):
    keys = [b"\xff\xfe", b"caf\xc3\xa9", b"a\\tb", b'"q', b"\0", b"Z", b"a", b"", b"\xe9"]
    expected = [b""] * 3
    for key in sorted(keys):
        expected[java_hash(key, 1) % 3] += key + b"\t\x80\t\\n\n"
    data = b"".join(key + b"\t\x80\t\\n\n" for key in keys)
    assert stream("-mapper cat -reducer cat -numReduceTasks 3", data) == expected


@pytest.mark.parametrize(
    "fields", ["num.key.fields.for.partition=1", "mapred.text.key.partitioner.options=-k1,1"]
)
def test_a_secondary_sort_in_the_old_spellings(stream, fields):
    line = (
        f"-D stream.num.map.output.key.fields=2 {COMPARATOR} -D {fields} -D mapred.reduce.tasks=2 "
        "-D 'mapred.text.key.comparator.options=-k1,1 -k2,2nr' -mapper cat -reducer cat "
        f"-partitioner {LIB}.KeyFieldBasedPartitioner"
    )
    parts = stream(line, b"a\t9\tx\nb\t1\ty\na\t10\tz\nb\t2\tw\n")
    assert parts == [b"b\t2\tw\nb\t1\ty\n", b"a\t10\tz\na\t9\tx\n"]


def test_a_combiner_keeps_a_key_of_two_fields(stream):
    write("in/b.txt", "a\t1\ty\n")
    line = "-D stream.num.map.output.key.fields=2 -mapper cat -combiner cat -reducer cat"
    assert stream(line, b"a\t2\tx\n") == [b"a\t1\ty\na\t2\tx\n"]


@pytest.mark.parametrize("rest", ["-reducer cat", "-reducer NONE", "", "-combiner cat"])
def test_the_output_separator(stream, rest):
    line = f"-D mapred.textoutputformat.separator=, -mapper cat {rest}"
    assert stream(line, b"a\tb\tc\n") == [b"a,b\tc\n"]


@pytest.mark.parametrize(
    ("codec", "suffix", "unpack"),
    [
        ("", "deflate", zlib.decompress),
        ("org.apache.hadoop.io.compress.BZip2Codec", "bz2", bz2.decompress),
    ],
)
def test_compressed_output_is_input_again(stream, codec, suffix, unpack):
    line = f"-D mapred.output.compress=true -D mapred.output.compression.codec={codec} -mapper cat"
    assert unpack(*stream(line, b"a\t1\n")) == b"a\t1\n"
    os.rename("out", "first")
    assert stream(f"-input first/part-00000.{suffix} -mapper cat") == [b"a\t1\n"]


def test_each_packed_file_is_named_to_its_mapper(stream):
    names = "abcdefghijklmnopqrst"
    for name in names:
        write(f"in/{name}", name)
    write("name.awk", '{ print $0, ENVIRON["map_input_file"], ENVIRON["mapreduce_job_maps"] }')
    [part] = stream("-mapper 'awk -f name.awk' --workers 1")
    rows = [line.split() for line in part.decode().splitlines()]
    assert [row[:2] for row in rows] == [[n, f"file:{os.getcwd()}/in/{n}"] for n in names]
    assert int(rows[0][2]) < len(names)


def test_aggregate_takes_the_key_as_the_map_cut_it(stream):
    line = "-D stream.map.output.field.separator=, -D stream.num.map.output.key.fields=2"
    data = b"LongValueSum:a,x,1\nLongValueSum:a,y,2\nLongValueSum:a,x,4\n"
    assert stream(f"{line} -mapper cat -reducer Aggregate", data) == [b"a,x\t5\na,y\t2\n"]


def test_properties_reach_the_commands(stream):
    names = "my_own_class mapreduce_job_name io_sort_mb A B mapred_output_dir"
    line = (
        "-D 'my.own.class=x = y' -D mapred.job.name=n -D io.sort.mb=5 -D mapred.child.env=A=1,B=2 "
        f"-cmdenv B=3=4 -mapper 'printenv {names}' -reducer NONE -libjars x.jar"
    )
    [part] = stream(line, b"a\n")
    assert part.decode().split("\t\n") == [
        "x = y",
        "n",
        "5",
        "1",
        "3=4",
        f"file:{os.getcwd()}/out",
        "",
    ]
    assert "only tunes Hadoop: -libjars, io.sort.mb.\n" in stream.said


def test_verbose_lists_properties_but_no_secret(stream):
    stream("-verbose -D mapred.job.name=mine -D db.password=hunter2 -mapper cat", b"a\n")
    assert "mapreduce.job.name=mine\n" in stream.said
    assert "hunter2" not in stream.said


def test_a_command_has_quotes_no_shell_and_a_folder_of_its_own(stream):
    write("src/a", "")
    write("src/b", "")
    with zipfile.ZipFile("c.zip", "w") as archive:
        archive.writestr("inner", "")
    line = "-file src/a src/b -cacheFile src/a#d -cacheArchive c.zip#e -mapper ls -reducer NONE"
    assert stream(line, b"")[0].split() == [b"a", b"b", b"d", b"e"]
    assert stream("""-mapper "echo 'a  b' $HOME *" """) == [b"a  b $HOME *\t\n"]


def test_a_script_named_like_a_class_is_a_script(stream):
    write("word.Count", "#!/bin/sh\nwc -l\n")
    assert stream("-mapper word.Count", b"a\nb\n") == [b"2\t\n"]


def test_a_failure_shows_the_end_of_stderr(stream):
    line = """-mapper cat -reducer "sh -c 'echo no such column >&2; exit 3'" --attempts 1"""
    assert stream(line, b"a\n", code=1) == []
    assert "no such column" in stream.said.partition("raymr: ")[2]


def test_an_output_in_the_way_is_kept(stream):
    stream("-mapper cat", b"a\n")
    assert stream("-mapper rev -output out", b"bc\n", code=2) == [b"a\t\n"]


def test_help_lists_both_kinds_of_flag(stream, capsys):
    with pytest.raises(SystemExit, match="0"):
        stream("-help")
    assert {"-numReduceTasks", "--workers"} <= set(capsys.readouterr().out.split())


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("-maper cat", "-mapper"),
        ("-map cat", "-map"),
        ("--wokers 2", "--workers"),
        ("-mapper grep x", "x belongs to no flag"),
        ("-input in/{x,y}", "in/x does not exist"),
        ("-numReduceTasks many", "-numReduceTasks takes a whole number"),
        ("-D mapred.reduce.tasks=-1", "mapred.reduce.tasks takes a whole number"),
        ("-D mapred.output.compress=yes", "mapred.output.compress takes true or false"),
        ("-D stream.map.output.field.separator=", "separator cannot be empty"),
        ("-D lonely", "-D takes name=value"),
        ("-cmdenv lonely", "-cmdenv takes name=value"),
        ("-conf in/a.txt", "Cannot read the properties in in/a.txt"),
        ("-file missing.py -mapper cat", "missing.py"),
        ("-io typedbytes", "-io typedbytes"),
        ("-D stream.map.output=rawbytes", "stream.map.output would change"),
        ("-D textinputformat.record.delimiter=;", "textinputformat.record.delimiter"),
        ("-D mapred.output.value.groupfn.class=X", "mapred.output.value.groupfn.class"),
        ("-D mapreduce.map.failures.maxpercent=5", "mapreduce.map.failures.maxpercent"),
        ("-D mapred.output.key.comparator.class=a.Mine", "class a.Mine"),
        (f"{COMPARATOR} -D mapred.text.key.comparator.options=-k1,1f", "-k1,1f"),
        (f"-partitioner {LIB}.TotalOrderPartitioner", "TotalOrderPartitioner"),
        (f"-partitioner {LIB}.KeyFieldBasedPartitioner", "keys are offsets"),
        ("-inputformat SequenceFileAsTextInputFormat", "SequenceFileAsTextInputFormat"),
        ("-D mapred.output.compress=true -D mapred.output.compression.codec=SnappyCodec", "Snappy"),
        ("--output-format parquet", "--output-format"),
    ],
)
def test_refusals_name_their_cause(stream, line, named):
    assert named in stream.refusal(line)
