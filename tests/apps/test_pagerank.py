"""pagerank, against NetworkX."""

import random

import networkx
import numpy
import pytest

import raymr
from raymr.apps import pagerank

pytestmark = pytest.mark.usefixtures("inline")


@pytest.mark.parametrize("damping", [0.85, 0.5])
def test_dangling_nodes_loops_repeated_edges_and_comments(tmp_path, damping):
    pick = random.Random(1).randrange
    edges = [(f"n{pick(25)}", f"n{pick(5, 30)}") for _ in range(150)] + [("n1", "n1")] * 3
    lines = ["# from to", "", " % note", *(f"{a} \t{b}" for a, b in edges)]
    (tmp_path / "edges").write_text("\n".join(lines))
    graph = networkx.DiGraph(edges)
    limit = numpy.linalg.matrix_power(networkx.google_matrix(graph, damping), 1024)
    expected = dict(zip(graph, limit[0]))

    found = pagerank.job(raymr.read_text(tmp_path / "edges"), damping)

    assert found.to_dict() == pytest.approx(expected, abs=1e-6)
    assert [rank for _, rank in found] == sorted(found.to_dict().values(), reverse=True)


def test_rows_as_edges_and_no_edges():
    found = pagerank.job(raymr.from_items([{"a": 0, "b": 1}, {"a": 1, "b": 0}]))

    assert list(found) == [(0, 0.5), (1, 0.5)]
    assert found.counters == {"rounds": 1}
    assert list(pagerank.job(raymr.from_items(["# nothing"]))) == []


@pytest.mark.parametrize(
    ("text", "flags", "problem"),
    [
        ("a b\na b 3\n", {}, r"(?s)line 2.*two nodes, FROM and TO, not 'a b 3'"),
        ("a b\n", {"max_rounds": 2}, "Raise --max-rounds"),
        ("a b\n", {"damping": 85}, "--damping must be"),
    ],
)
def test_errors(tmp_path, text, flags, problem):
    (tmp_path / "edges").write_text(text)

    with pytest.raises(raymr.Error, match=problem):
        pagerank.job(raymr.read_text(tmp_path / "edges"), **flags)
