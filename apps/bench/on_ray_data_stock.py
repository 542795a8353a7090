"""The workloads on Ray Data with its default shuffle, and four partitions for each CPU."""

from ray.data.context import ShuffleStrategy

from .on_ray_data import Jobs, started

__all__ = ["JOBS", "started"]

JOBS = Jobs(ShuffleStrategy.SHUFFLE_V2, partitions_per_cpu=4).by_name()
