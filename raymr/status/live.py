"""Live progress on stderr."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from raymr.scheduling.status import StageStatus, Status
from raymr.status import notebook
from raymr.status.wording import duration, faults, size

_PLAIN_EVERY, _HTML_EVERY = 2.0, 0.25
_BOOKKEEPING = ("ranges", "align", "commit")


@contextmanager
def showing(status: Callable[[], Status], wanted: bool | None) -> Iterator[None]:
    """Shows a job's progress while it runs: by default, only on a terminal or in a notebook."""
    interactive = (sys.stderr is not None and sys.stderr.isatty()) or notebook.in_notebook()
    if not (interactive if wanted is None else wanted):
        yield
    elif interactive:
        with _html(status) if notebook.in_notebook() else _bars(status):
            yield
    else:
        with _lines(status):
            yield


def _shown(status: Status) -> list[StageStatus]:
    return [s for s in status.stages if s.running or not s.name.startswith(_BOOKKEEPING)]


def _cells(stage: StageStatus) -> list[str]:
    cells = [f"{stage.done:,}/{stage.tasks:,} tasks", "", "", ""]
    if stage.bytes and stage.seconds:
        cells[1:3] = size(stage.bytes), f"{size(stage.bytes / stage.seconds)}/s"
    if stage.done == stage.tasks:
        cells[3] = duration(stage.seconds)
    elif stage.fraction:
        cells[3] = f"{duration(stage.seconds * (1 - stage.fraction) / stage.fraction)} left"
    return cells


@contextmanager
def _bars(status: Callable[[], Status]) -> Iterator[None]:
    from rich.console import Console, Group
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table

    started = time.monotonic()

    def render() -> Group:
        now, grid = status(), Table.grid(padding=(0, 2))
        for stage in _shown(now):
            grid.add_row(stage.name, ProgressBar(1, stage.fraction, width=20), *_cells(stage))
        if not now.stages:
            grid.add_row("starting", duration(time.monotonic() - started))
        return Group(grid, *filter(None, [faults(now.retries, now.backups)]))

    # What user code prints passes through the console, to land above the bars, and is not markup.
    console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
    shared = sys.stdout is not None and sys.stdout.isatty()
    with Live(get_renderable=render, console=console, transient=True, redirect_stdout=shared):
        yield


@contextmanager
def _html(status: Callable[[], Status]) -> Iterator[None]:
    display = sys.modules["IPython"].display

    def render() -> object:
        now = status()
        stages = [(stage.name, stage.fraction, _cells(stage)) for stage in _shown(now)]
        note = faults(now.retries, now.backups) if now.stages else "starting"
        return display.HTML(notebook.bars(stages, note))

    shown = display.display(render(), display_id=True)
    with _repeating(lambda: shown.update(render()), _HTML_EVERY):
        yield


def _lines(status: Callable[[], Status]) -> AbstractContextManager[None]:
    def report() -> None:
        now = status()
        stages = ["  ".join([s.name, *filter(None, _cells(s))]) for s in _shown(now) if s.seconds]
        parts = [*stages, faults(now.retries, now.backups)]
        print("; ".join(filter(None, parts)) or "starting", file=sys.stderr)

    return _repeating(report, _PLAIN_EVERY)


@contextmanager
def _repeating(report: Callable[[], None], seconds: float) -> Iterator[None]:
    over = threading.Event()

    def repeat() -> None:
        while not over.wait(seconds):
            report()

    (thread := threading.Thread(target=repeat, daemon=True)).start()
    try:
        yield
    finally:
        over.set()
        thread.join()
    report()
