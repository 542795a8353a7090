"""The kernels on tables large enough that hash cells collide and sorts take several passes."""

import random

import numpy as np
import pyarrow as pa
import pytest

from raymr.records.columns import to_column, to_python
from raymr.shuffle.gather import Gather
from raymr.shuffle.grouping import Groups
from raymr.shuffle.hashing import hash_partitions, hashes, key_hash
from raymr.shuffle.ordering import sort_indices

ROWS = 30_000


def text(chance, lengths):
    return "".join(chance.choices("ab\0é", k=chance.choice(lengths)))


KEYS = {
    "short and long text": lambda chance: text(chance, [0, 3, 6, 7, 8, 9, 12, 13, 14, 15, 16]),
    "words and a few long ones": lambda chance: (
        "ab" * 4 + text(chance, [0, 1, 2, 3] * 5 + [9, 11]) + "é" * 70 * (chance.random() < 0.02)
    ),
    "urls": lambda chance: f"https://example.com/a/long/way/down/{text(chance, [7])}",
    "codes of one width": lambda chance: f"{chance.randrange(20_000):010}",
    "sparse integers": lambda chance: chance.randrange(-9000, 9000) * 10**15 + chance.randrange(2),
    "dense integers": lambda chance: chance.randrange(5, 20_000),
    "floats": lambda chance: round(chance.gauss(0, 50), 2) + 0.0,
    "tuples": lambda chance: (chance.randrange(300), text(chance, [4]), chance.random() < 0.5),
}


@pytest.fixture(params=KEYS)
def keys(request):
    chance = random.Random(request.param)
    return [KEYS[request.param](chance) for _ in range(ROWS)]


def test_each_row_is_grouped_with_the_first_that_equals_it(keys):
    groups, firsts = Groups.by([to_column(keys)]), {}
    expected = [firsts.setdefault(key, row) for row, key in enumerate(keys)]
    assert groups.firsts[groups.ids].tolist() == expected
    assert len(groups) == len(firsts)


@pytest.mark.parametrize("descending", [False, True])
def test_the_sort_is_pythons(keys, descending):
    expected = sorted(range(ROWS), key=keys.__getitem__, reverse=descending)
    assert sort_indices([(to_column(keys), descending)], ROWS).tolist() == expected


def test_equal_keys_are_left_for_the_next_column(keys):
    few, others = keys[:5000], [row * 7 % 11 for row in range(5000)]
    expected = sorted(range(5000), key=list(zip(few, others)).__getitem__)
    columns = [(to_column(column), False) for column in (few, others)]
    assert sort_indices(columns, 5000).tolist() == expected


def test_hashes_are_those_of_single_keys_and_spread_evenly(keys):
    column = to_column(distinct := list(dict.fromkeys(keys)))
    assert hashes(column).tolist() == list(map(key_hash, distinct))
    sizes = np.bincount(hash_partitions(column, 7).astype(int))
    assert sizes.min() > 0.85 * sizes.mean()


def test_gather_takes_rows_of_a_slice_in_bounded_pieces(keys):
    table = pa.record_batch({"key": to_column(keys)}).slice(100)
    rows = np.random.default_rng(0).permutation(ROWS - 100)
    pieces = list(Gather(table).rows(rows, 10_000))
    assert [key for p in pieces for key in to_python(p["key"])] == [keys[100 + r] for r in rows]
    assert max(piece.nbytes for piece in pieces) <= 20_000
