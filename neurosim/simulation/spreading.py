"""A data set cut into shards that travel to workers, and their results joined again."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from neurosim.arrays import Ints
from neurosim.data.array_files import groups_of, runs_of
from neurosim.data.encodings import Batch
from neurosim.data.events.binning import Recordings
from neurosim.data.inputs import Inputs
from neurosim.deploy.pipeline import Pipeline
from neurosim.engine.activity import Activity, simulate
from neurosim.engine.fabric import Timing
from neurosim.engine.runner import Progress
from neurosim.engine.sampling import AnyFabric
from neurosim.network.model import Network
from neurosim.simulation.cluster import Cluster

_SHARD_VALUES = 2**24
_SHARDS_PER_THREAD = 4
_Pass = tuple[Activity, list[Timing]]


@dataclass(frozen=True, eq=False)
class _HeldFeed:
    events: Batch
    steps: int
    lengths: Ints

    @cached_property
    def _first_steps(self) -> Ints:
        return np.concatenate([[0], np.cumsum(self.lengths)])

    def batches(self, size: int, indices: Ints) -> Iterator[Callable[[], Batch]]:
        return (partial(self._gather, group) for group in groups_of(indices, size))

    def _gather(self, indices: Ints) -> Batch:
        return Batch.joined([self._cut(run) for run in runs_of(indices)])

    def _cut(self, samples: range) -> Batch:
        starts = self.events.starts[self._first_steps[samples.start] : self._first_steps[samples.stop] + 1]
        own = slice(starts[0], starts[-1])
        return Batch(starts - starts[0], self.events.neuron[own], self.events.value[own])


def batch_size(network: Network, inputs: Inputs) -> int:
    """The samples that can be encoded at once."""
    return max(1, _SHARD_VALUES // (inputs.steps * math.prod(network.input_shape)))


def _holding(inputs: Inputs, events: Batch, lengths: Ints) -> Inputs:
    feed: Any = _HeldFeed(events, inputs.steps, lengths)
    return Inputs(replace(inputs.data, source=Recordings([]), samples=len(lengths), lengths=lengths, accounts={}), feed)


def in_memory(network: Network, inputs: Inputs) -> Inputs:
    """The same input events, with no need of their files."""
    events = Batch.joined(encode() for encode in inputs.batches(batch_size(network, inputs)))
    return _holding(inputs, events, inputs.lengths)


def simulate_on(
    cluster: Cluster, pipeline: Pipeline, inputs: Inputs, progress: Progress | None, *fabrics: AnyFabric
) -> _Pass:
    """What `simulate` gives. The client reads and encodes, a few shards ahead of the workers."""
    size = min(batch_size(pipeline.network, inputs), -(-inputs.samples // (_SHARDS_PER_THREAD * cluster.threads)))
    unlabelled = replace(inputs, data=replace(inputs.data, labels=None))
    shards = (
        (first, _holding(unlabelled, encode(), inputs.lengths[first : first + size]))
        for first, encode in zip(range(0, inputs.samples, size), inputs.batches(size), strict=True)
    )
    joined: _Pass | None = None
    early: dict[int, _Pass] = {}
    n_joined = 0
    for first, (totals, timings) in cluster.map(_simulate_shard, (pipeline, fabrics), shards):
        early[first] = Activity(pipeline, **totals), timings
        while shard := early.pop(n_joined, None):
            joined = _join(joined, shard) if joined else shard
            n_joined = joined[0].samples
        if progress:
            progress(n_joined, inputs.samples)
    assert joined
    return joined


def _simulate_shard(
    shared: tuple[Pipeline, tuple[AnyFabric, ...]], shard: tuple[int, Inputs]
) -> tuple[int, tuple[dict[str, Any], list[Timing]]]:
    (pipeline, fabrics), (first, inputs) = shared, shard
    activity, timings = simulate(pipeline, inputs, 1, None, *(fabric.from_sample(first) for fabric in fabrics))
    # The client has the network, and need not get it back with every shard.
    return first, ({name: value for name, value in vars(activity).items() if name != "pipeline"}, timings)


def _join(earlier: _Pass, later: _Pass) -> _Pass:
    (first, first_timings), (second, second_timings) = earlier, later
    spike_bits = first.pipeline.network.spike_bits
    outcome = _added(
        first.outcome,
        second.outcome,
        outputs=np.concatenate([first.outcome.outputs, second.outcome.outputs]),
        early_classes=np.concatenate([first.outcome.early_classes, second.outcome.early_classes]),
        peak_spikes=max(first.outcome.peak_spikes, second.outcome.peak_spikes, key=lambda peak: peak @ spike_bits),
    )
    timings = [one.then(other) for one, other in zip(first_timings, second_timings, strict=True)]
    return _added(first, second, pipeline=first.pipeline, outcome=outcome, steps=first.steps), timings


def _added(first: Any, second: Any, **others: Any) -> Any:
    """The sum of two dataclasses, field by field, but for the `others`."""
    sums = {name: value + getattr(second, name) for name, value in vars(first).items() if name not in others}
    return replace(first, **sums, **others)
