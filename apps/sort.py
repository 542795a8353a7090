"""Sorts lines by code point, or rows by some columns. Equal records keep their order."""

import raymr


def job(key: str = "text", descending: bool = False) -> raymr.Job:
    """Sorts lines or, with --key, rows by those columns (a,b,...)."""
    return raymr.Job(key=key.split(",") if "," in key else key, sort=True, descending=descending)
