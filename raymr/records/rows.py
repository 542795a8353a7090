"""Rows whose column names were typed by people, and may be spelt in another way by code."""

import re
import unicodedata
from functools import lru_cache
from typing import Any

_SPACING = re.compile(r"[\s_-]+")


@lru_cache(maxsize=4096)
def folded(name: str) -> str:
    """What two spellings of a name have in common: all but its case and its spacing."""
    return _SPACING.sub("", unicodedata.normalize("NFKC", name).casefold()) or name


@lru_cache(maxsize=4096)
def spelling(name: object, names: tuple[Any, ...]) -> str | None:
    """The one among some names that this is another spelling of, if there is just one."""
    if not isinstance(name, str):
        return None
    found = [other for other in names if isinstance(other, str) and folded(other) == folded(name)]
    return name if name in found else found[0] if len(found) == 1 else None


class Row(dict[str, Any]):
    """A dict in which "order_id" also finds the column "Order ID"."""

    __slots__ = ()

    def __missing__(self, name: str) -> Any:
        if (own := spelling(name, tuple(self))) is None:
            raise KeyError(name)
        return self[own]

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or spelling(name, tuple(self)) is not None

    def __delitem__(self, name: str) -> None:
        super().__delitem__(spelling(name, tuple(self)) or name)

    def setdefault(self, name: str, default: Any = None) -> Any:
        return super().setdefault(spelling(name, tuple(self)) or name, default)

    def get(self, name: str, default: Any = None) -> Any:
        try:
            return self[name]
        except KeyError:
            return default

    def pop(self, name: str, *default: Any) -> Any:
        return super().pop(spelling(name, tuple(self)) or name, *default)

    def copy(self) -> "Row":
        return Row(self)
