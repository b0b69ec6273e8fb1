"""Measuring a job at two sizes, and Markdown tables that flag whatever grows faster than its work."""

import multiprocessing
import resource
import time
from typing import NamedTuple

from common import NEUROSIM, megabytes, run_command

MOST_GROWTH = 1.5
"""Of time or memory, for each unit of work. Larger arrays leave the processor's caches, which explains some."""
LEAST_SECONDS, LEAST_MB = 0.05, 50
"""Below these, a difference is noise."""
_ENOUGH_SECONDS, _MOST_CALLS = 0.3, 5
flagged = []


class Measure(NamedTuple):
    seconds: float
    peak_mb: float
    work: float
    size: float | None = None
    """What the memory may grow with, if that is not the work."""


def call(job, work=None, size=None):
    """In a forked process: the best time of a few calls, and the memory that the first one adds.

    Without `work`, the job returns a dict of the fields that it knows better.
    """

    def measure():
        before, runs = _peak_mb(), []
        while len(runs) < _MOST_CALLS and sum(spent for spent, _ in runs) < _ENOUGH_SECONDS:
            started = time.perf_counter()
            given = job()
            spent = time.perf_counter() - started
            own = Measure(spent, _peak_mb() - before, work, size)
            runs.append((spent, own if work else own._replace(**given)))
        sender.send(runs[0][1]._replace(seconds=min(own.seconds for _, own in runs)))

    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=measure)
    process.start()
    sender.close()
    try:
        return receiver.recv()
    finally:
        process.join()


def _peak_mb():
    return megabytes(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)


def command(arguments, work, size=None):
    done = run_command([*NEUROSIM, *arguments])
    return Measure(done.seconds, done.peak_mb, work, size)


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.2g}" if value < 10 else f"{value:.0f}"


def duration(seconds):
    scale, unit = next((own for own in ((1, "s"), (1e-3, "ms"), (1e-6, "µs")) if seconds >= own[0]), (1e-9, "ns"))
    return f"{figure(seconds / scale)} {unit}"


class Pair(NamedTuple):
    """A cell is `small → large`, and bold if it grows faster than its work."""

    name: str
    small: Measure
    large: Measure

    @property
    def work(self):
        return f"{self.small.work:,.0f} → {self.large.work:,.0f}"

    @property
    def seconds(self):
        return f"{duration(self.small.seconds)} → {duration(self.large.seconds)}"

    @property
    def per_unit(self):
        small, large = (own.seconds / own.work for own in self[1:])
        growth = large / small if self.large.seconds > LEAST_SECONDS else 0
        return self._cell(f"{duration(small)} → {duration(large)}", "time", growth)

    @property
    def memory(self):
        small, large = (max(own.peak_mb, LEAST_MB / 10) / (own.size or own.work) for own in self[1:])
        growth = large / small if self.large.peak_mb > LEAST_MB else 0
        return self._cell(f"{self.small.peak_mb:,.0f} → {self.large.peak_mb:,.0f}", "memory", growth)

    def _cell(self, text, what, growth):
        if growth <= MOST_GROWTH:
            return text
        flagged.append(f"{self.name}: {what}, {growth:.1f} times")
        return f"**{text}**"


def print_table(title, header, rows):
    """Each row appears as soon as it is measured."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def print_pairs(title, jobs):
    """A job is a name, the unit of its work, and its two measures."""
    pairs = ((Pair(name, *measures), unit) for name, unit, measures in jobs)
    rows = ((own.name, f"{own.work} {unit}", own.seconds, own.per_unit, own.memory) for own, unit in pairs)
    print_table(title, ("Job", "Work", "Time", "For each", "MB"), rows)
