"""Ray Data's shuffle options: the fastest known for each workload, and those that --tune tries.

An option is a strategy, then for a hash shuffle a colon and its partitions for each CPU.
"""

_ALL = (
    "shuffle_v2:1",
    "shuffle_v2:2",
    "shuffle_v2:4",
    "hash_shuffle:1",
    "hash_shuffle:4",
    "sort_shuffle_pull_based",
    "sort_shuffle_push_based",
)
# The older shuffle sorts faster than the default one, though it aggregates far slower.
_BEST = {"sort": "sort_shuffle_pull_based", "median": "shuffle_v2:4", "index": "shuffle_v2:4"}


def shuffles(workload: str) -> list[str]:
    """Every option, the fastest known first."""
    return list(dict.fromkeys([_BEST.get(workload, _ALL[0]), *_ALL]))
