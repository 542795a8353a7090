"""The workloads on Ray Data with its default shuffle, and 8 partitions in place of 200."""

from ray.data.context import ShuffleStrategy

from .on_ray_data import Jobs, started

__all__ = ["JOBS", "started"]

JOBS = Jobs(ShuffleStrategy.SHUFFLE_V2, partitions=lambda _: 8).by_name()
