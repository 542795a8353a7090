"""The errors that raymr raises, and the wording they share."""

import difflib
import reprlib
from collections.abc import Iterable


class Error(Exception):
    """The base of every error that raymr raises."""


class UsageError(Error):
    """A job, a setting or an output that cannot be used as given."""


class InputError(Error):
    """An input that is missing or cannot be read."""


class JobError(Error):
    """A job that started and failed."""


class StoreError(JobError):
    """An object store failed. That may pass, so the task is tried again."""


class Cancelled(Error):
    """A job that was cancelled before it finished."""


class Terminated(KeyboardInterrupt):
    """The command got SIGTERM. Unlike Ctrl-C, that is seldom the wish of whoever ran the job."""


_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = _brief.maxlong = 80


def show(value: object) -> str:
    """A value as an error quotes it: on one line, and short."""
    try:
        return " ".join(_brief.repr(value).splitlines())
    except ValueError:  # Python refuses to print an integer of thousands of digits.
        return f"<a huge {type(value).__name__}>"


def describe(value: object) -> str:
    """A value with its type, such as "the list [1, 2]"."""
    return "None" if value is None else f"the {type(value).__name__} {show(value)}"


def choices(wrong: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or all of them."""
    names = list(known)
    if near := difflib.get_close_matches(wrong, names, n=1):
        return f"Did you mean {near[0]!r}?"
    return f"There are: {', '.join(names)}." if names else "There are none."
