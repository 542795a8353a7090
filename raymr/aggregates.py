"""The built-in reducers, which run on columns and combine on the map side by themselves."""

from dataclasses import dataclass

from raymr.errors import UsageError, describe


class Aggregate:
    """The base of the built-in reducers."""


@dataclass(frozen=True)
class ColumnAggregate(Aggregate):
    """An aggregate of one column, or of the whole value if none is named."""

    column: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.column, str | None):
            name = type(self).__name__
            raise UsageError(f"{name} takes a column name, not {describe(self.column)}.")


class Sum(ColumnAggregate):
    """The sum, exact for integers and decimals. Skips nulls; None if there are only nulls."""


class Count(ColumnAggregate):
    """The number of records or, with a column, of those where it is not null."""


class Min(ColumnAggregate):
    """The first value in key order. Skips nulls."""


class Max(ColumnAggregate):
    """The last value in key order. Skips nulls."""


class Mean(ColumnAggregate):
    """The arithmetic mean. Skips nulls."""


class CountDistinct(ColumnAggregate):
    """The exact number of different values, compared as keys are. Skips nulls."""


class Collect(ColumnAggregate):
    """A list of the values in input order. Keeps nulls, as SQL's ARRAY_AGG does."""


@dataclass(frozen=True)
class Top(Aggregate):
    """A list of the `n` largest whole values, or of those largest in the column `by`.

    Ties come in input order. Nulls are skipped.
    """

    n: int
    by: str | None = None

    def __post_init__(self) -> None:
        if type(self.n) is not int or self.n < 1:
            raise UsageError(f"Top takes a count of 1 or more, not {describe(self.n)}.")
        if not isinstance(self.by, str | None):
            raise UsageError(f"Top's by= takes a column name, not {describe(self.by)}.")
