"""Jobs for mrjob, which ships this file to its tasks. $JOB names the one that they run."""

import os

from mrjob.compat import jobconf_from_env
from mrjob.job import MRJob
from mrjob.protocol import PickleProtocol
from mrjob.step import MRStep


class Spectrum(MRJob):
    """How many words occur once, twice and so on, for the even counts."""

    def steps(self):
        return [
            MRStep(mapper=self.words, combiner=self.add, reducer=self.invert),
            MRStep(combiner=self.add, reducer=self.add),
            MRStep(mapper=self.evens),
        ]

    def words(self, _, line):
        self.increment_counter("input", "lines")
        self.set_status("reading")
        return ((word, 1) for word in line.split())

    def add(self, key, counts):
        yield key, sum(counts)

    def invert(self, word, counts):
        self.increment_counter("words", "letters, all told", len(word))
        yield sum(counts), 1

    def evens(self, count, words):
        self.increment_counter("counts", "odd" if count % 2 else "even")
        if not count % 2:
            yield count, words


class Index(MRJob):
    """The words of each set of files, in the order that a secondary sort gives them."""

    SORT_VALUES = True
    INTERNAL_PROTOCOL = PickleProtocol
    JOBCONF = {"index.shortest": "3"}  # noqa: RUF012

    def steps(self):
        return [
            MRStep(mapper=self.words, combiner=self.distinct, reducer=self.invert),
            MRStep(reducer=self.listed),
        ]

    def words(self, _, line):
        name = os.path.basename(jobconf_from_env("mapreduce.map.input.file"))
        shortest = int(jobconf_from_env("index.shortest"))
        return ((word, name) for word in line.split() if len(word) >= shortest)

    def distinct(self, word, names):
        return ((word, name) for name in set(names))

    def invert(self, word, names):
        self.increment_counter("words", "distinct")
        yield " ".join(sorted(set(names))), word

    def listed(self, names, words):
        yield names, list(words)


if __name__ == "__main__":
    globals()[os.environ["JOB"]].run()
