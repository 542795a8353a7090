"""Runs a feature on a peer, with the functions in that peer's module."""

from types import ModuleType

from .features import App, Copy, Feature, MapReduce, Totals


def run_on(peer: ModuleType, feature: Feature, folders: list[str], output: str) -> None:
    """`peer` has `read`, `write`, `map_reduce`, `totals` and a function for each named job."""
    job, tables = feature.job, [peer.read(feature, folder) for folder in folders]
    if isinstance(job, MapReduce):
        rows = peer.map_reduce(job, *tables, items=feature.reads == "items")
    elif isinstance(job, Totals):
        rows = peer.totals(job, *tables)
    elif isinstance(job, Copy):
        [rows] = tables
    elif isinstance(job, App) and job.name == "pagerank":
        # Its ranks end up in the driver, which writes them.
        peer.pagerank(*tables, output)
        return
    else:
        rows = getattr(peer, job.name)(*tables)
    peer.write(feature, rows, output)
