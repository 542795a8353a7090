"""Progress and Results as HTML, for notebooks."""

import sys
from collections.abc import Iterable, Sequence
from html import escape

from raymr.errors import show

_LONGEST_CELL = 200


def in_notebook() -> bool:
    """Whether this process is a Jupyter kernel."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    return hasattr(shell, "kernel")


def table(caption: str, names: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A table in which all text stays text."""
    head = "".join(f"<th>{_text(name)}</th>" for name in names)
    body = "".join("<tr>" + "".join(f"<td>{_text(c)}</td>" for c in row) + "</tr>" for row in rows)
    # The classes keep MathJax from reading what stands between two dollar signs.
    return (
        '<div class="tex2jax_ignore mathjax_ignore"><table>'
        f"<thead><tr>{head}</tr></thead><tbody>{body}</tbody></table><p>{escape(caption)}</p></div>"
    )


def bars(stages: Iterable[tuple[str, float, Sequence[str]]], note: str) -> str:
    """A bar for each stage, with its name, how far it is, and its figures."""
    rows = (
        f'<tr><td>{escape(name)}</td><td><progress value="{fraction:.3f}"></progress></td>'
        + "".join(f"<td>{escape(cell)}</td>" for cell in cells)
        + "</tr>"
        for name, fraction, cells in stages
    )
    return f"<table>{''.join(rows)}</table>{escape(note)}"


def _text(value: object) -> str:
    text = value if isinstance(value, str) else show(value)
    text = text[:_LONGEST_CELL] + "..." * (len(text) > _LONGEST_CELL)
    return escape(text.encode("utf-8", "backslashreplace").decode())
