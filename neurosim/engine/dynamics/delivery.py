"""The delivery of events through the tables of `synapses` into the targets' accumulators.

Neighbouring events with one footprint form a *group*. They are delivered together, so that their targets' sums stay in
registers.
"""

from typing import NamedTuple

import numpy as np

from neurosim.common.arrays import Floats, Indices
from neurosim.engine.dynamics.neurons import ONE_EVENT, ActivityWords
from neurosim.engine.dynamics.synapses import (
    TOUCH,
    UNTOUCHED,
    VECTOR,
    WIDE_VECTOR,
    Footprint,
    ProjectionRecord,
    SynapseTables,
    is_touched,
)
from neurosim.engine.jit import i64, inlined, u64
from neurosim.engine.jit.vectors import add_scaled, add_to_each, first_lanes, list_above, load, store

_MEDIUM_VECTOR = 2 * VECTOR
_BLOCK_GROUPS = 64  # Their sums and the weights of one tap share the first-level cache.


class DeliveryBuffers(NamedTuple):
    """Room to work in, one longer than the largest population."""

    senders: Indices
    spikes_of_sender: Floats  # All zero between deliveries.
    pooled_values: Floats
    offsets: Indices  # Where each event's weights begin.
    group_starts: Indices  # The first event of each group, and then the number of events.
    group_footprints: Indices

    @classmethod
    def of_length(cls, length: int) -> "DeliveryBuffers":
        senders, offsets, group_starts, group_footprints = np.zeros((4, length), np.uint32)
        spikes_of_sender, pooled_values = np.zeros((2, length), np.float32)
        return cls(senders, spikes_of_sender, pooled_values, offsets, group_starts, group_footprints)


@inlined
def deliver(
    tables: SynapseTables,
    projection: ProjectionRecord,
    slots: Indices,
    values: Floats,
    are_spikes: bool,
    sums: Floats,
    buffers: DeliveryBuffers,
) -> None:
    """Add the events of the source `slots`, times their weights, to the target's `sums`.

    The sums must be followed by a vector's worth of memory, which is read and written back.
    """
    if projection.is_sparse:
        _deliver_sparse(tables, projection, slots, values, sums)
        return
    sender_of_slot = tables.sender_of_slot[projection.first_source :]
    senders = buffers.senders
    # Within a pool's window only spikes are added up: a sum of real values would round in another way.
    if projection.first_sum or (projection.n_pooled_senders and are_spikes):
        room = sums[projection.first_sum :] if projection.first_sum else buffers.spikes_of_sender
        of_sender = room[: projection.n_pooled_senders]
        for event in range(len(slots)):
            of_sender[sender_of_slot[slots[event]]] += values[event]
        if projection.waits:
            return
        are_spikes &= not projection.has_real_values
        n_senders = list_above(of_sender, np.float32(0), senders) if are_spikes else _list_nonzero(of_sender, senders)
        values = buffers.pooled_values
        for event in range(n_senders):
            values[event] = of_sender[senders[event]]
            of_sender[senders[event]] = 0
    else:
        n_senders = len(slots)
        for event in range(n_senders):
            senders[event] = sender_of_slot[slots[event]]
    n_groups = _group(tables, projection, senders[:n_senders], buffers)
    # A negative value times a zero weight is -0.0, which would leave the sum untouched.
    touch = UNTOUCHED if are_spikes else TOUCH
    for tile in range(projection.n_tiles):
        weights = tables.weights[projection.first_weight + tile * projection.tile_weights :]
        own_sums = sums[tile * projection.tile_channels :]
        if projection.most_row_runs:
            _deliver_by_tap(tables, projection, n_groups, buffers, values, touch, weights, own_sums)
        else:
            _deliver_by_group(tables, projection, n_groups, buffers, values, touch, weights, own_sums)


@inlined
def _list_nonzero(values: Floats, found: Indices) -> int:
    count = u64(0)
    for index in range(len(values)):
        found[count] = index
        count += u64(values[index] != 0)
    return i64(count)


@inlined
def _deliver_sparse(
    tables: SynapseTables, projection: ProjectionRecord, slots: Indices, values: Floats, sums: Floats
) -> None:
    starts = tables.sparse_starts[projection.first_sparse_source :]
    targets = tables.list_targets[projection.own_list]
    weights = tables.list_weights[projection.own_list]
    first_weight = projection.first_weight
    for event in range(len(slots)):
        sender = tables.sender_of_slot[u64(projection.first_source) + slots[event]]
        value = values[event]
        for synapse in range(starts[sender], starts[sender + 1]):
            weight = weights[u64(first_weight + synapse)]
            sums[targets[u64(synapse)]] += weight * value + TOUCH


@inlined
def _group(tables: SynapseTables, projection: ProjectionRecord, senders: Indices, buffers: DeliveryBuffers) -> int:
    """Fill the buffers' offsets and groups, and return the number of groups."""
    footprint_of_sender = tables.footprint_of_sender[projection.first_sender :]
    weight_of_sender = tables.weight_of_sender[projection.first_sender :]
    n_groups = u64(0)
    last = -1
    for event in range(u64(len(senders))):
        footprint = i64(footprint_of_sender[senders[event]])
        buffers.offsets[event] = weight_of_sender[senders[event]]
        # Every event writes the next group's place, and only one with a new footprint keeps it. That needs no branch.
        buffers.group_starts[n_groups] = event
        buffers.group_footprints[n_groups] = footprint
        n_groups += u64(footprint != last)
        last = footprint
    buffers.group_starts[n_groups] = len(senders)
    return i64(n_groups)


@inlined
def _deliver_by_group(
    tables: SynapseTables,
    projection: ProjectionRecord,
    n_groups: int,
    buffers: DeliveryBuffers,
    values: Floats,
    touch: np.float32,
    weights: Floats,
    sums: Floats,
) -> None:
    """Take each group through all its runs."""
    footprints = tables.footprints[projection.first_footprint :]
    for group in range(u64(n_groups)):
        first = u64(buffers.group_starts[group])
        end = u64(buffers.group_starts[group + u64(1)])
        footprint: Footprint = footprints[buffers.group_footprints[group]]
        for column in range(footprint.first_column_run, footprint.end_column_run):
            column_target = footprint.target + tables.runs[column].target
            column_weight = tables.runs[column].weight
            length = tables.runs[column].length
            for row in range(footprint.first_row_run, footprint.end_row_run):
                target = column_target + tables.runs[row].target
                weight = column_weight + tables.runs[row].weight
                _add_run(sums, target, length, weights, weight, buffers.offsets[first:end], values[first:end], touch)


@inlined
def _deliver_by_tap(
    tables: SynapseTables,
    projection: ProjectionRecord,
    n_groups: int,
    buffers: DeliveryBuffers,
    values: Floats,
    touch: np.float32,
    weights: Floats,
    sums: Floats,
) -> None:
    """Take a block of groups through their first run, then through their second, and so on.

    Away from the edges of the image they meet the same tap, whose weights then stay in the first-level cache.
    """
    footprints = tables.footprints[projection.first_footprint :]
    for block in range(0, n_groups, _BLOCK_GROUPS):
        for tap in range(projection.most_row_runs * projection.most_column_runs):
            nth_row, nth_column = divmod(tap, projection.most_column_runs)
            for group in range(u64(block), u64(min(block + _BLOCK_GROUPS, n_groups))):
                footprint: Footprint = footprints[buffers.group_footprints[group]]
                row = u64(footprint.first_row_run) + u64(nth_row)
                column = u64(footprint.first_column_run) + u64(nth_column)
                if row < footprint.end_row_run and column < footprint.end_column_run:
                    target = tables.runs[row].target + tables.runs[column].target
                    weight = tables.runs[row].weight + tables.runs[column].weight
                    first = u64(buffers.group_starts[group])
                    end = u64(buffers.group_starts[group + u64(1)])
                    lanes = load(sums, target, WIDE_VECTOR)
                    lanes = _add_events(lanes, weights, weight, buffers.offsets[first:end], values[first:end], touch)
                    store(sums, target, lanes)


@inlined
def _add_run(
    sums: Floats,
    target: int,
    length: int,
    weights: Floats,
    weight: int,
    offsets: Indices,
    values: Floats,
    touch: np.float32,
) -> None:
    """For each event, add its value times `length` weights from `weight + offset` to the sums from `target`."""
    end = target + length
    while target + u64(WIDE_VECTOR) <= end:
        store(sums, target, _add_events(load(sums, target, WIDE_VECTOR), weights, weight, offsets, values, touch))
        target += u64(WIDE_VECTOR)
        weight += u64(WIDE_VECTOR)
    if target + u64(_MEDIUM_VECTOR) <= end:
        store(sums, target, _add_events(load(sums, target, _MEDIUM_VECTOR), weights, weight, offsets, values, touch))
        target += u64(_MEDIUM_VECTOR)
        weight += u64(_MEDIUM_VECTOR)
    while target < end:
        before = load(sums, target, VECTOR)
        after = _add_events(before, weights, weight, offsets, values, touch)
        store(sums, target, first_lanes(end - target, after, before))
        target += u64(VECTOR)
        weight += u64(VECTOR)


@inlined
def _add_events(
    lanes: Floats, weights: Floats, weight: int, offsets: Indices, values: Floats, touch: np.float32
) -> Floats:
    for event in range(u64(len(offsets))):
        lanes = add_scaled(weights, weight + offsets[event], values[event], lanes)
    return add_to_each(touch, lanes)


@inlined
def deliver_largest(
    tables: SynapseTables, projection: ProjectionRecord, slots: Indices, values: Floats, largest: Floats
) -> None:
    """Deliver events to a max pool, each of whose accumulators keeps the largest value that reaches it."""
    sender_of_slot = tables.sender_of_slot[projection.first_source :]
    footprint_of_sender = tables.footprint_of_sender[projection.first_sender :]
    footprints = tables.footprints[projection.first_footprint :]
    runs = tables.runs
    for event in range(u64(len(slots))):
        value = values[event] + TOUCH
        footprint: Footprint = footprints[footprint_of_sender[sender_of_slot[slots[event]]]]
        for column in range(footprint.first_column_run, footprint.end_column_run):
            first = footprint.target + runs[column].target
            # A run is nearly always one target, so its loop goes outside, where the compiler does not vectorise it.
            for target in range(first, first + runs[column].length):
                for row in range(footprint.first_row_run, footprint.end_row_run):
                    slot = target + runs[row].target
                    # A positive value beats the mark, so a spike needs no test that the processor would guess wrong.
                    largest[slot] = max(largest[slot], value) if value > 0 or is_touched(largest[slot]) else value


@inlined
def deliver_largest_by_pixel(
    tables: SynapseTables, projection: ProjectionRecord, activity: ActivityWords, largest: Floats
) -> None:
    """As `deliver_largest` for spikes, where a vector of channels is quicker than their events one by one."""
    n_channels = projection.pool_channels
    for pixel in range(len(activity) // n_channels):
        words = activity[pixel * n_channels :][:n_channels]
        sender = tables.sender_of_slot[projection.first_source + pixel * n_channels]
        index = projection.first_footprint + tables.footprint_of_sender[projection.first_sender + sender]
        footprint: Footprint = tables.footprints[index]
        for column in range(footprint.first_column_run, footprint.end_column_run):
            for row in range(footprint.first_row_run, footprint.end_row_run):
                window = largest[tables.runs[column].target + tables.runs[row].target :]
                for channel in range(len(words)):
                    spikes = np.float32(words[channel] // ONE_EVENT)
                    window[channel] = spikes if spikes > window[channel] else window[channel]
