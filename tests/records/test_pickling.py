"""Objects come back as pickle itself would give them, by whichever way they went."""

import datetime
import enum
import pickle
from collections import OrderedDict, deque
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import pytest

from raymr.records.pickling import dumps, loads, snapshot


@dataclass
class Plain:
    name: object
    size: object = 0


@dataclass(frozen=True)
class Frozen:
    size: int


@dataclass(slots=True)
class Slotted:
    size: int


class Named(NamedTuple):
    name: str
    size: object


class Colour(enum.Enum):
    RED = 1


class Text(str):
    pass


class Items(list):
    pass


@dataclass
class Restored:
    size: int

    def __setstate__(self, state):
        self.size = state["size"] + 1


@dataclass
class Trimmed:
    size: int

    def __getstate__(self):
        return {"size": min(self.size, 5)}


class Keyworded(int):
    def __new__(cls, *, size):
        return super().__new__(cls, size)

    def __getnewargs_ex__(self):
        return (), {"size": int(self)}


VALUES = [
    *(Plain("a", 1.5), Plain(None), Plain([1], Plain("b")), Frozen(1), Slotted(2), Colour.RED),
    *(Named("a", 1), Named("a", [2]), Text("a"), Items([1]), Restored(1), Trimmed(9)),
    *(Keyworded(size=3), OrderedDict(a=1), deque([1], 2), Fraction(1, 3), {1, 2}, 1j, b"", 0),
]


def told(value):
    return type(value), repr(value), getattr(value, "__dict__", None)


def test_values_of_every_kind_come_back_side_by_side():
    expected = [pickle.loads(pickle.dumps(value)) for value in VALUES]

    assert list(map(told, loads(map(dumps, VALUES)))) == list(map(told, expected))


@pytest.mark.parametrize("value", [Plain("a"), Named("a", 1), Slotted(1)], ids=repr)
def test_a_snapshot_can_lie_inside_another_pickle(value):
    assert loads([dumps([snapshot(value)[0], {1}]), None]) == [[value, {1}], None]


def test_equal_values_share_nothing():
    first, second = loads([dumps(Plain("a"))] * 2)
    first.name = "b"

    assert second == Plain("a")


def test_a_time_zone_may_be_of_a_class_that_cannot_be_imported():
    class Zone(datetime.tzinfo):
        def utcoffset(self, _):
            return datetime.timedelta(hours=1)

    noon = datetime.datetime(2024, 1, 1, 12, tzinfo=Zone())
    values = [noon, noon.timetz(), Plain(noon), Named("a", noon)]

    assert loads(map(dumps, values)) == values


def test_a_time_zone_of_the_main_module_travels_inside_an_object(monkeypatch):
    zone = type("Zone", (datetime.tzinfo,), {"__module__": "__main__"})
    with monkeypatch.context() as driver:
        driver.setattr("__main__.Zone", zone, raising=False)
        data = dumps(Plain(datetime.time(12, tzinfo=zone())))

    assert type(loads([data])[0].name.tzinfo) is zone
