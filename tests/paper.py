"""The scheduler at the MapReduce paper's scale, and in its two experiments, all simulated.

`python tests/paper.py` prints the figures in docs/faults.md, which states the model.
"""

import random
import resource
import statistics
import sys

from simulator import Cluster

from raymr.scheduling.messages import Finished, JobSpec, StageSpec

SLOW_SHARE, SLOWDOWN = 0.005, (2, 5)


class Datacentre(Cluster):
    """Tasks vary by a fifth either way, and one machine in 200 is 2 to 5 times slower."""

    beat_seconds = tick_seconds = 2.0
    poll_seconds = 8.0
    start_seconds = 5.0
    traces_lineage = False

    def __init__(self, maps, reduces, workers, seconds, seed=0, backups=True):
        stages = (
            StageSpec("map", [b""] * maps),
            StageSpec("reduce", [b""] * reduces, (0,)),
            StageSpec("commit", [b""], (0, 1), exclusive=True),
        )
        super().__init__(
            JobSpec("job", stages, {"": workers}, backup_after=10 if backups else None), seed
        )
        chance, self.usual = random.Random(seed), (*seconds, 1)
        slow = chance.sample(range(workers), round(SLOW_SHARE * workers))
        self.slowness = {machine: chance.uniform(*SLOWDOWN) for machine in slow}

    def seconds_for(self, worker, attempt):
        slowness = self.slowness.get(worker.machine, 1)
        return self.usual[attempt.stage] * self.chance.uniform(0.8, 1.2) * slowness

    def wipe(self, count):
        """Kills workers along with the map outputs on their machines, and starts new ones."""
        victims = self.chance.sample(list(self.workers.values()), count)
        machines = {victim.machine for victim in victims}
        maps = [e.output for e in self.journal if isinstance(e, Finished) and e.attempt.stage == 0]
        self.delete(name for name in maps if self.files[name].machine in machines)
        for victim in victims:
            self.kill(victim.name)


def at_scale():
    """Events a second in the scheduler, and the peak megabytes of the whole simulation."""
    cluster = Datacentre(200_000, 5_000, 2_000, seconds=(5, 60))
    assert cluster.run(deadline=10_000).state == "done"
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    return cluster.events, cluster.events / cluster.busy_seconds, peak / 1e6


def sort_seconds(seed, backups=True, killed=0):
    """The paper's sort: its maps take about 200 s in all, and the job about 900."""
    cluster = Datacentre(15_000, 4_000, 1_746, (22, 240), seed, backups)
    if killed:
        cluster.after(180, cluster.wipe, killed)
    assert cluster.run(deadline=10_000).state == "done"
    return cluster.now


def main():
    events, rate, megabytes = at_scale()
    print(f"at scale: {events:,} events, {rate:,.0f} a second, {megabytes:.0f} MB")
    usual = [sort_seconds(seed) for seed in range(5)]
    print(f"sort: {statistics.median(usual):.0f} s")
    for name, options in {"no backups": {"backups": False}, "200 killed": {"killed": 200}}.items():
        longer = sorted(sort_seconds(seed, **options) / base - 1 for seed, base in enumerate(usual))
        print(
            f"{name}: {statistics.median(longer):.0%} longer ({longer[0]:.0%} to {longer[-1]:.0%})"
        )


if __name__ == "__main__":
    main()
