"""The settings of a whole process that a job's code may change, each read and set as one value."""

import csv
import decimal
import gc
import locale
import logging
import os
import random
import signal
import socket
import sys
import threading
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from cloudpickle import cloudpickle as cloudpickle_core

_SIGNALS = sorted(signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP})


def _umask() -> int:
    os.umask(mask := os.umask(0o077))
    return mask


def _set_handlers(handlers: list[Any]) -> None:
    for number, handler in zip(_SIGNALS, handlers):
        if handler is not signal.getsignal(number):
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def _attribute(owner: Any, name: str, copy: Callable[[Any], Any] = lambda value: value) -> Any:
    return lambda: copy(getattr(owner, name)), lambda value: setattr(owner, name, copy(value))


_SWITCHES: list[tuple[Callable[[], Any], Callable[[Any], Any]]] = [
    (_umask, os.umask),
    (sys.getrecursionlimit, sys.setrecursionlimit),
    (sys.get_int_max_str_digits, sys.set_int_max_str_digits),
    (sys.gettrace, sys.settrace),
    (sys.getprofile, sys.setprofile),
    (gc.isenabled, lambda enabled: gc.enable() if enabled else gc.disable()),
    (lambda: decimal.getcontext().copy(), lambda context: decimal.setcontext(context.copy())),
    (partial(locale.setlocale, locale.LC_ALL), partial(locale.setlocale, locale.LC_ALL)),
    (socket.getdefaulttimeout, socket.setdefaulttimeout),
    (csv.field_size_limit, csv.field_size_limit),
    (random.getstate, random.setstate),
    (np.random.get_state, np.random.set_state),
    (np.geterr, lambda handling: np.seterr(**handling)),
    (lambda: logging.root.level, logging.root.setLevel),
    (lambda: logging.root.manager.disable, logging.disable),
    _attribute(logging.root, "handlers", list),
    _attribute(warnings, "filters", list),
    _attribute(cloudpickle_core, "_PICKLE_BY_VALUE_MODULES", set),
    *(_attribute(sys, name) for name in ("stdin", "stdout", "stderr")),
]
_OF_THE_MAIN_THREAD = [
    (lambda: list(map(signal.getsignal, _SIGNALS)), _set_handlers),
    (
        partial(signal.getitimer, signal.ITIMER_REAL),
        lambda timer: signal.setitimer(signal.ITIMER_REAL, *timer),
    ),
]


def _switches() -> list[Any]:
    is_main = threading.current_thread() is threading.main_thread()
    return _SWITCHES + _OF_THE_MAIN_THREAD * is_main


def read() -> list[Any]:
    """How they all stand."""
    return [get() for get, _ in _switches()]


def restore(values: list[Any]) -> None:
    """Sets them as `read` found them."""
    for (_, put), value in zip(_switches(), values):
        put(value)


def reseed() -> None:
    """Jobs that start from the same settings must not draw the same numbers."""
    random.seed()
    np.random.seed(random.getrandbits(32))
