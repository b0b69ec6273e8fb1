"""Projections as the tables through which events are delivered.

A kernel's source neurons that have the same synapses, as those of one pooling window do, are one *unit*. Units
that have the same targets, as the channels of one pixel do, share a *place*. A place lists *runs* along the
rows and along the columns; each pair of them is a stretch of accumulators and a stretch of weights.
"""

from itertools import pairwise

import numpy as np

from neurosim.arrays import Ints, Records
from neurosim.engine.tables import Table, record
from neurosim.network.connectivity import Kernel, Sparse, Taps
from neurosim.network.model import Projection

ROUTE = record(integers="target delay fan_outs weights spans unit_of units places n_units", flags="is_sparse")
"""Most fields are offsets into the tables of the same name. `n_units` is 0 where no neurons share a unit."""

CHANNELS, FIRST_ROW, LAST_ROW, FIRST_COLUMN, LAST_COLUMN = range(5)
VECTOR = 16
"""The floats that may be read past the end of a run."""

# Added to a weight of -0.0, this gives +0.0, which marks an accumulator as reached. -0.0 is then free for "no synapse".
_TOUCH = np.float32(0)


class Routes:
    def __init__(self) -> None:
        self.routes, self.weights, self.fan_outs = Table(ROUTE), Table(np.float32), Table(np.uint32)
        self.spans, self.sparse_targets = Table(np.int64), Table(np.uint32)
        self.unit_of, self.unit_places, self.unit_weights = Table(np.uint32), Table(np.uint32), Table(np.uint32)
        self.places, self.runs = Table(np.uint32, 5), Table(np.uint64, 3)

    def add(self, projection: Projection, target: int, delay: int, target_slots: Ints) -> None:
        connectivity = projection.connectivity
        route = np.zeros(1, ROUTE)
        route["target"], route["delay"] = target, delay
        route["fan_outs"] = self.fan_outs.append(connectivity.nonzero_fan_out() * (not projection.is_added))
        if isinstance(connectivity, Sparse):
            self._add_sparse(route, connectivity, target_slots)
        else:
            self._add_kernel(route, connectivity, target_slots)
        self.weights.append(np.zeros(VECTOR + -self.weights.length % VECTOR))
        self.routes.append(route)

    def _add_sparse(self, route: Records, connectivity: Sparse, target_slots: Ints) -> None:
        first = self.sparse_targets.append(target_slots[connectivity.matrix.indices])
        route["is_sparse"], route["spans"] = (
            True,
            self.spans.append(first + connectivity.matrix.indptr.astype(np.int64)),
        )
        route["weights"] = self.weights.append(connectivity.weights) - first

    def _add_kernel(self, route: Records, kernel: Kernel, target_slots: Ints) -> None:
        entries, column_runs = _column_runs(kernel.columns, may_merge=kernel.groups == 1)
        weights = (
            kernel.weights if kernel.weights.shape[2] == len(entries) == 1 else kernel.weights.take(entries, axis=2)
        )
        if kernel.is_dense and (np.diff(target_slots) < 0).any():
            weights = weights.take(np.argsort(target_slots), axis=3)
        weights = np.where(weights == 0, -_TOUCH, weights) if kernel.is_listed else weights + _TOUCH
        route["weights"] = self.weights.append(weights.ravel())
        (_, height, width), (target_channels, _, target_width) = kernel.source_shape, kernel.target_shape
        channels = len(weights)
        rows, per_group, per_channel = kernel.rows, weights.shape[3], weights[0].size
        row_runs = np.column_stack([rows.source, rows.target * target_width, rows.entry * len(entries), rows.entry * 0])
        row_kind, row_spans = self._add_runs(row_runs * (1, target_channels, per_group, per_group), height)
        column_kind, column_spans = self._add_runs(column_runs * (1, target_channels, per_group, per_group), width)

        row, column, group = np.indices((len(row_spans), len(column_spans), kernel.groups)).reshape(3, -1)
        route["places"] = self.places.append(np.column_stack([group * per_group, row_spans[row], column_spans[column]]))
        # The last place has no runs, and the last unit holds the sources that have no synapses.
        self.places.append(np.zeros((1, 5)))
        unit = np.arange(len(row_spans) * len(column_spans) * channels + 1)
        route["units"] = self.unit_places.append(unit // (channels // kernel.groups))
        self.unit_weights.append(unit % channels * per_channel)
        pixel = (row_kind[:, None] * len(column_spans) + column_kind).ravel()
        unit_of = kernel.over_all_sources((pixel * channels + np.arange(channels)[:, None]).ravel(), unit[-1])
        route["unit_of"] = self.unit_of.append(unit_of)
        route["n_units"] = len(unit) if len(unit) <= channels * height * width // 2 else 0

    def _add_runs(self, runs: Ints, n_source: int) -> tuple[Ints, Ints]:
        """Each source position's kind, and each kind's span of runs. Neighbours with equal runs are of a kind."""
        bounds = np.searchsorted(runs[:, 0], np.arange(n_source + 1))
        own = [runs[start:end, 1:].tobytes() for start, end in pairwise(bounds)]
        is_new = np.array([True, *(before != after for before, after in pairwise(own))])
        spans = self.runs.append(runs[:, 1:]) + np.column_stack([bounds[:-1], bounds[1:]])
        return np.cumsum(is_new) - 1, spans[is_new]


def _column_runs(taps: Taps, may_merge: bool) -> tuple[list[int], Ints]:
    """Merge taps onto neighbouring targets into runs: [source, first target, first entry, length].

    Also gives the order of kernel entries in which each run's weights are neighbours too.
    """
    continues = (np.diff(taps.source) == 0) & (np.diff(taps.target) == 1) & may_merge
    firsts = np.flatnonzero(np.concatenate([[True], ~continues]))
    patterns = [tuple(part.tolist()) for part in np.split(taps.entry, firsts[1:])]
    entries: list[int] = []
    place = {}
    for pattern in sorted(dict.fromkeys(patterns), key=len, reverse=True):
        found = (i for i in range(len(entries)) if tuple(entries[i : i + len(pattern)]) == pattern)
        place[pattern] = next(found, len(entries))
        if place[pattern] == len(entries):
            entries += pattern
    places = [place[pattern] for pattern in patterns]
    return entries, np.column_stack([taps.source[firsts], taps.target[firsts], places, list(map(len, patterns))])
