"""Turns an overview into HTML that needs nothing but itself."""

import base64
import hashlib
import math
import time
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup

from raymr.status import wording

_STYLE, _SCRIPT = (
    (files("raymr.status") / "templates" / name).read_text("utf-8")
    for name in ("style.css", "refresh.js")
)


def policy(live: bool) -> str:
    """The content security policy: only our own style and, on the live page, our own script."""
    fixed = f"default-src 'none'; base-uri 'none'; form-action 'none'; style-src {_hash(_STYLE)}"
    return f"{fixed}; img-src data:" + f"; script-src {_hash(_SCRIPT)}; connect-src 'self'" * live


def render(template: str, live: bool = False, query: str = "", **data: Any) -> bytes:
    """A page in UTF-8. `query` ends each link of a live one."""
    page = _TEMPLATES.get_template(template).render(
        data, live=live, query=query, policy=policy(live), now=time.time()
    )
    return page.encode("utf-8", "backslashreplace")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _ticks(seconds: float) -> list[tuple[float, str]]:
    """Round times for an axis, with their labels."""
    unit, name = (3600, "h") if seconds > 18_000 else (60, "min") if seconds > 300 else (1, "s")
    span = seconds / unit
    power = 10 ** math.floor(math.log10(span / 8))
    step = next(n * power for n in (1, 2, 5, 10) if n * power >= span / 8)
    return [(n * step * unit, f"{n * step:g} {name}") for n in range(int(span * 0.95 / step) + 1)]


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("raymr.status"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals.update(style=Markup(_STYLE), script=Markup(_SCRIPT), ticks=_ticks)
_TEMPLATES.filters.update(
    size=wording.size,
    duration=wording.brief_duration,
    share=wording.share,
    counted=wording.counted,
    number="{:,}".format,
    of=lambda part, whole: f"{100 * part / whole if whole else 0:.2f}%",
    clock=lambda when: time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(when)),
)
