"""Numbers in CSV text are summed exactly, and never ordered or joined as text by accident."""

import decimal
import tempfile
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import raymr
from raymr import Collect, InputError, Job, Max, Mean, Min, Sum, Top

pytestmark = pytest.mark.usefixtures("inline")


@pytest.fixture
def column(tmp_path):
    """A source whose column `v` has these cells, all under one key."""

    def read(*cells, **options):
        (path := tmp_path / "in.csv").write_text("k,v\n" + "".join(f'a,"{c}"\n' for c in cells))
        return raymr.read_csv(path, **options)

    return read


NUMBERS = st.one_of(
    st.from_regex(r"-?[0-9]{1,4}(\.[0-9]{1,3})?", fullmatch=True),
    st.from_regex(r" ?[+-]?([0-9]{1,22}\.?|[0-9]?\.[0-9]{1,12})(e-?[0-9])?", fullmatch=True),
    st.sampled_from(["", " ", "9" * 18, "-" + "9" * 17, "-0.5"]),
)


@given(st.lists(st.tuples(st.sampled_from("ab"), NUMBERS), min_size=1), st.integers(8, 200))
def test_sum_and_mean_agree_with_decimal(cells, split_size):
    job = Job(key="k", reducer={"sum": Sum("v"), "mean": Mean("v")})
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "in.csv")).write_text("k,v\n" + "\n".join(map(",".join, cells)))
        found = list(raymr.run(job, raymr.read_csv(path), split_size=split_size))
    assert sorted(row["k"] for row in found) == sorted({key for key, _ in cells})
    for row in found:
        numbers = [Decimal(cell) for key, cell in cells if key == row["k"] and cell.strip()]
        if not numbers:
            assert row["sum"] is row["mean"] is None
            continue
        with decimal.localcontext(prec=100):
            assert row["sum"] == sum(numbers)
            assert float(row["mean"]) == pytest.approx(float(sum(numbers) / len(numbers)), 1e-14)


@pytest.mark.parametrize("split_size", [None, 8])
@pytest.mark.parametrize(
    ("cells", "total"), [(["07", "", "3"], 10), (["0.1", "1", "0.20"], Decimal("1.30"))]
)
def test_a_total_has_the_digits_of_its_finest_number(column, split_size, cells, total):
    result = raymr.run(Job(key="k", reducer=Sum("v")), column(*cells), split_size=split_size)
    assert repr(result.to_dict()["a"]) == repr(total)


@pytest.mark.parametrize("cell", ["n/a", "0x10", "1.-5", "1.2.3", "-", ".", "1,5", "$4", "1 000"])
def test_summing_other_text_names_the_line(column, cell):
    with pytest.raises(raymr.Error, match=r"in\.csv, line 3") as raised:
        raymr.run(Job(key="k", reducer=Sum("v")), column("1", cell))
    assert repr(cell) in str(raised.value)


def test_decimal_commas(column):
    job = Job(key="k", reducer=Sum("v"))
    assert raymr.run(job, column("1,5", "2", decimal=",")).to_dict() == {"a": Decimal("3.5")}
    with pytest.raises(InputError, match=r"line 2: '1\.500'"):
        raymr.run(job, column("1.500", decimal=","))


def pairs(row):
    yield row["k"], row["v"]


ORDERING = {
    "Min": Job(key="k", reducer=Min("v")),
    "Max": Job(key="k", reducer={"most": Max("v")}),
    "Top": Job(key="k", reducer=Top(1, by="v")),
    "sort": Job(key=("k", "v"), sort=True),
    "sort_values": Job(key="k", reducer=Collect("v"), sort_values="-v"),
}


@pytest.mark.parametrize("user", ORDERING)
def test_digits_are_not_ordered_as_text(column, user):
    for split_size in None, 8:
        with pytest.raises(InputError, match=f"'v' holds numbers.* {user} would.*types="):
            raymr.run(ORDERING[user], column("9", "", "n/a", "10"), split_size=split_size)


@pytest.mark.parametrize("gap", ["NA", "n/a", "NULL", "-", " ", "\\N"])
def test_marks_for_missing_values_do_not_hide_digits(column, gap):
    with pytest.raises(InputError, match="types="):
        raymr.run(ORDERING["Min"], column("9", "10", gap, gap, gap))


@pytest.mark.parametrize("form", ["${}", "£{}", "€{}", "{} €", "{}%"])
def test_amounts_are_not_ordered_as_text(column, form):
    with pytest.raises(InputError, match="10 before 9"):
        raymr.run(ORDERING["Max"], column(form.format(9), form.format(10)))


def test_digits_that_a_mapper_passes_on_are_not_ordered_as_text(column):
    with pytest.raises(InputError, match="types=") as raised:
        raymr.run(Job(pairs, Max()), column("9", "10"))
    assert '{"value"' not in str(raised.value)
    assert raymr.run(Job(pairs, Max()), column("9", "10", types={"v": int})).to_dict() == {"a": 10}


@pytest.mark.parametrize(
    ("cells", "types", "least"),
    [
        (["9", "10"], {"v": int}, 9),
        (["9", "10"], {"V": int}, 9),
        (["9", "10"], {"v": str}, "10"),
        (["9", "10"], str, "10"),
        (["2024-10-01", "2024-09-30"], None, "2024-09-30"),
        (["1984", "Emma", "Ulysses"], None, "1984"),
        (["10.0.0.2", "10.0.0.1"], None, "10.0.0.1"),
    ],
)
def test_no_false_alarm(column, cells, types, least):
    result = raymr.run(ORDERING["Min"], column(*cells, types=types), split_size=8)
    assert result.to_dict() == {"a": least}


def sizes(key, values):
    yield key, len(list(values))


def test_digits_are_not_joined_with_numbers(column):
    job, numbers = Job(key="v", reducer=sizes), raymr.from_items([{"v": 7}])
    with pytest.raises(InputError, match=r"a join.*types="):
        raymr.run(job, {"csv": column("7"), "other": numbers})
    typed = {"csv": column("7", types={"v": int}), "other": numbers}
    texts = {"csv": column("7"), "other": raymr.from_items([{"v": "7"}])}
    assert raymr.run(job, typed).to_dict() == {7: 2}
    assert raymr.run(job, texts).to_dict() == {"7": 2}
