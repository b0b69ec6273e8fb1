"""Delivery through analog crossbars: each group of rows is summed apart, converted by an ADC, and then added."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from neurosim.common.arrays import Floats, Indices, Ints, Records
from neurosim.engine.dynamics.cells import programmed_slices
from neurosim.engine.dynamics.delivery import DeliveryBuffers, deliver
from neurosim.engine.dynamics.slots import by_slot
from neurosim.engine.dynamics.synapses import TOUCH, UNTOUCHED, VECTOR, SynapseTableBuilder, SynapseTables, is_touched
from neurosim.engine.jit import i64, inlined, u64
from neurosim.engine.jit.arrays import ArrayBuilder, Float32, Record
from neurosim.network.analog import row_groups
from neurosim.network.connectivity import Kernel
from neurosim.network.model import Projection


class Converter(Record):
    """The ADCs behind one slice of a projection. A digital projection has a record of zeros."""

    n_groups: int
    first_source: int  # In `group_of_slot`.
    first_target: int  # In `level_of_target`.
    n_targets: int
    n_columns: int  # The targets that a source reaches together. They are neighbouring slots.
    step: Float32  # With the next, as in `AnalogErrors`.
    top: Float32
    is_integer: bool  # Whether the targets' state is.


class ConverterTables(NamedTuple):
    converters: Records  # For each of `SynapseTables.projections`.
    group_of_slot: Indices
    level_of_target: Floats  # By slot.


class ConverterBuffers(NamedTuple):
    """Room to work in."""

    group_ends: Ints
    slots: Indices  # With the next, the events in the order of their groups.
    values: Floats
    currents: Floats  # All untouched between reads.

    @classmethod
    def of(cls, tables: ConverterTables, n_neurons: int) -> "ConverterBuffers":
        """Return room for populations of up to so many neurons."""
        most_groups = tables.converters["n_groups"].max(initial=0)
        size = n_neurons if most_groups else 0
        events = (np.zeros(size, np.uint32), np.zeros(size, np.float32))
        return cls(np.zeros(most_groups + 1, np.int64), *events, np.full(size + VECTOR, UNTOUCHED))


class ConverterTableBuilder:
    def __init__(self, synapses: SynapseTableBuilder) -> None:
        self._synapses = synapses
        self._converters: dict[int, Records] = {}
        self._slices: dict[tuple[Kernel, tuple[int, ...]], list[Kernel]] = {}  # By the seed of their noise.
        self._groups = ArrayBuilder(np.uint32)
        self._levels = ArrayBuilder(np.float32)

    def add(self, projection: Projection, target: int, delay: int, target_slots: Ints, is_integer: bool) -> None:
        """Add an analog projection to the synapse tables, as one projection for each slice."""
        kernel = projection.connectivity
        assert isinstance(kernel, Kernel) and projection.analog and projection.analog.errors
        errors = projection.analog.errors
        groups = row_groups(kernel, projection.analog.active_rows)
        first_source = self._groups.append(by_slot(self._synapses.network, projection.source, groups))
        # The addends of a sum share their cells, and so their tables.
        if (kernel, errors.seed) not in self._slices:
            self._slices[kernel, errors.seed] = programmed_slices(kernel, errors)
        level = by_slot(self._synapses.network, projection.target, errors.level)
        for number, cells in enumerate(self._slices[kernel, errors.seed]):
            self._converters[self._synapses.projections.length] = Converter.from_columns(
                n_groups=groups.max() + 1,
                first_source=first_source,
                first_target=self._levels.append(level * 2.0 ** (number * errors.cell_bits)),
                n_targets=len(target_slots),
                n_columns=kernel.targets_per_group,
                step=errors.adc_step,
                top=errors.adc_top,
                is_integer=is_integer,
            )
            # Only the first slice counts as reaching the trained weights.
            self._synapses.add(replace(projection, is_added=number > 0), target, delay, target_slots, through=cells)

    def tables(self) -> ConverterTables:
        converters = Converter.zeros(self._synapses.projections.length)
        for index, converter in self._converters.items():
            converters[index] = converter
        return ConverterTables(converters, self._groups.array(), self._levels.array())


@inlined
def deliver_and_convert(
    synapses: SynapseTables,
    tables: ConverterTables,
    index: int,
    slots: Indices,
    values: Floats,
    are_spikes: bool,
    sums: Floats,
    buffers: DeliveryBuffers,
    room: ConverterBuffers,
) -> None:
    """As `deliver`, for the projection of this `index`. A digital one is a single group, with nothing to convert."""
    converter: Converter = tables.converters[index]
    is_analog = converter.n_groups > 0
    room.group_ends[0] = len(slots)
    currents = sums
    if is_analog:
        _sort_by_group(tables.group_of_slot[converter.first_source :], converter.n_groups, slots, values, room)
        slots = room.slots
        values = room.values
        currents = room.currents
    first = 0
    for group in range(max(converter.n_groups, 1)):
        end = room.group_ends[group]
        # Without events of its own, a last addend must still pass on those of the others.
        if end > first or not is_analog:
            projection = synapses.projections[index]
            deliver(synapses, projection, slots[first:end], values[first:end], are_spikes, currents, buffers)
            if is_analog:
                _convert(converter, tables.level_of_target[converter.first_target :], currents, sums)
        first = end


@inlined
def _sort_by_group(group_of: Indices, n_groups: int, slots: Indices, values: Floats, room: ConverterBuffers) -> None:
    """A counting sort. Each entry of `group_ends` starts where its group begins, and moves on with each event."""
    ends = room.group_ends
    ends[: n_groups + 1] = 0
    for event in range(len(slots)):
        ends[i64(group_of[slots[event]]) + 1] += 1
    for group in range(n_groups):
        ends[group + 1] += ends[group]
    for event in range(len(slots)):
        group = group_of[slots[event]]
        room.slots[ends[group]] = slots[event]
        room.values[ends[group]] = values[event]
        ends[group] += 1


@inlined
def _convert(converter: Converter, levels: Floats, currents: Floats, sums: Floats) -> None:
    """Add the converted `currents` of one read to the `sums`, and clear them."""
    step = converter.step
    top = converter.top
    is_integer = converter.is_integer
    for first in range(0, converter.n_targets, converter.n_columns):
        if not is_touched(currents[first]):
            continue
        for slot in range(u64(first), u64(first + converter.n_columns)):
            code = np.rint(min(max(currents[slot] / step, -top), top))
            weight = code * step * levels[slot]
            sums[slot] += (np.rint(weight) if is_integer else weight) + TOUCH
            currents[slot] = UNTOUCHED
