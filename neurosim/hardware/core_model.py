"""What a core can hold, and what work each step, spike and packet makes for it.

The checker, the engine, the cost model and the mapper all ask a `CoreModel`, so they cannot disagree about a core.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from neurosim.common.arrays import Doubles, Ints, ceil_div
from neurosim.hardware.chip import Chip
from neurosim.hardware.event_kinds import EVENT_KINDS, Unit, kinds
from neurosim.hardware.floorplan import weight_word_bits
from neurosim.hardware.synapse_memory import CrossbarMemory, PlainMemory, RowMemory, Storage, SynapseMemory
from neurosim.hardware.topology import Topology
from neurosim.network.algebra import are_equal, have_equal_weights
from neurosim.network.connectivity import Connectivity, Kernel
from neurosim.network.model import Population, Projection

# What the standard neuron's prices and room include. Equations pay for whatever they need beyond that.
_STANDARD_VALUES = 2  # A potential and an accumulator.
_STANDARD_OPERATIONS = 4  # The decay, the input, the bias and the comparison.
_STANDARD_RESET_OPERATIONS = 1


class Resource(NamedTuple):
    """Something of which a core has a limited amount."""

    key: str
    """The key of its limit, in the `core` section of the YAML."""
    noun: str


RESOURCES = {
    "neurons": Resource("max_neurons", "neurons"),
    "synapse_bits": Resource("synapse_memory", "bits of synapse memory"),
    "input_axons": Resource("max_input_axons", "input axons"),
    "output_axons": Resource("max_output_axons", "output axons"),
    "target_cores": Resource("max_target_cores", "target cores for one neuron"),
    "thresholds": Resource("max_thresholds", "different thresholds"),
    "decays": Resource("max_decays", "different decay settings"),
    "trace_bits": Resource("trace_memory", "bits of traces for learning"),
}


@dataclass(frozen=True, eq=False)
class CoreModel:
    """The cores of one chip. A `resource` is a key of `RESOURCES`, and an `event` is a key of `EVENT_KINDS`."""

    chip: Chip

    @classmethod
    def of(cls, chip: Chip) -> "CoreModel":
        return cls(chip)

    @cached_property
    def kinds(self) -> list["CoreModel"]:
        """The ordinary core, and then each of the variants, if any has costs of its own."""
        return [self, *map(CoreModel.of, self.chip.kinds_of_core[1:])]

    def kinds_at(self, places: Ints) -> Ints:
        """Return the number, among the `kinds`, of the core at each place."""
        kind = np.zeros(len(places), np.int64)
        if len(self.kinds) > 1:
            numbers = Topology.of(self.chip).numbers_on_chip(places)
            for index, variant in enumerate(self.chip.core.variants, start=1):
                kind[np.isin(numbers, variant.cores)] = index
        return kind

    # What a core can hold

    def limit(self, resource: str) -> float:
        """Return how much of the resource an ordinary core has. It is infinite if the chip sets no limit."""
        return getattr(self.chip.core, RESOURCES[resource].key) or math.inf

    def largest_limit(self, resource: str) -> float:
        """Return how much of the resource the roomiest core has."""
        return max([self.limit(resource), *(limit for _, limit in self._variants(resource))])

    def limits(self, resource: str, places: Ints) -> Doubles:
        """Return how much of the resource the core at each place has."""
        limits = np.full(len(places), self.limit(resource), float)
        for cores, limit in self._variants(resource):
            limits[np.isin(Topology.of(self.chip).numbers_on_chip(places), cores)] = limit
        return limits

    @property
    def runs_equations(self) -> bool:
        return "equations" in self.chip.neuron.features

    def room(self, layer: Population) -> int:
        """Return how many of a core's standard neurons make room for one of the layer's."""
        if layer.equations and self.runs_equations:
            return ceil_div(layer.stored_values + layer.n_inputs, _STANDARD_VALUES)
        return layer.compartments

    def _variants(self, resource: str) -> list[tuple[Sequence[int], int]]:
        """Return the numbers of the cores that have a limit of their own, with that limit."""
        key = RESOURCES[resource].key
        variants = self.chip.core.variants
        return [(variant.cores, limit) for variant in variants if (limit := getattr(variant, key, None))]

    @cached_property
    def memory(self) -> SynapseMemory:
        chip = self.chip
        common: dict[str, Any] = {
            "weight_bits": chip.bits.weight,
            "index_bits": chip.bits.synapse_index,
            "shares_kernels": chip.core.shared_kernels,
            "expands_pools": chip.core.pooling == "expand",
            "drops_zero_weights": self.drops_zero_weights,
        }
        if chip.rows.word:
            capacity = self.largest_limit("synapse_bits")
            return RowMemory(**common, rows=chip.rows, word_bits=chip.rows.word, capacity_bits=capacity)
        if chip.crossbar.rows:
            array_bits = chip.crossbar.array_bits(chip.bits.weight)
            return CrossbarMemory(**common, pads_to_power_of_two=False, crossbar=chip.crossbar, array_bits=array_bits)
        return PlainMemory(**common, pads_to_power_of_two=chip.core.power_of_two)

    def memory_of(self, projection: Projection) -> SynapseMemory:
        """Return the `memory` as it holds one projection. Under a reward, each weight has an eligibility beside it."""
        width = self.chip.bits.weight_of(projection.target)
        if projection.rule and projection.rule.needs_reward:
            width += self.chip.learning.eligibility_bits or 0
        if isinstance(self.memory, CrossbarMemory) and not projection.analog:
            return self.memory.digital(width)
        return replace(self.memory, weight_bits=width)

    def weights_by_core(self, connectivity: Connectivity, cores: Ints, n_cores: int) -> Ints:
        """Return how many of the weights each core holds, if the target neurons sit on these `cores`."""
        one_bit_each = PlainMemory(
            weight_bits=1,
            index_bits=0,
            shares_kernels=self.memory.shares_kernels,
            expands_pools=False,
            drops_zero_weights=False,
            pads_to_power_of_two=False,
        )
        return one_bit_each.bits_by_core(connectivity, cores, n_cores)

    @property
    def drops_zero_weights(self) -> bool:
        """Whether a zero weight is no synapse. Rounding the weights then decides which synapses there are."""
        return self.chip.core.synapses_read == "nonzero"

    def stored(self, projections: Sequence[Projection]) -> list[Projection]:
        """Return the projections that take memory."""
        copy_of = self.copies(projections)
        return [projection for projection in projections if copy_of[projection] is projection]

    def copies(self, projections: Sequence[Projection]) -> dict[Projection, Projection]:
        """Return whose weights each projection reads. Where axons share weights, a sum's addends point to one copy."""
        copy_of = {}
        stored: dict[str, list[Projection]] = {}
        # A row of weights keeps the longest delay among its addends.
        for projection in sorted(projections, key=lambda projection: -projection.delay):
            into_target = stored.setdefault(projection.target, [])
            copy_of[projection] = next((own for own in into_target if self._can_point_to(projection, own)), projection)
            if copy_of[projection] is projection:
                into_target.append(projection)
        return copy_of

    def _can_point_to(self, projection: Projection, copy: Projection) -> bool:
        if not self.memory.shares_kernels:
            return False
        if projection.is_added or projection.rule or copy.rule or not (projection.stages and copy.stages):
            return False
        if self.memory.expands_pools:
            return are_equal(projection.connectivity, copy.connectivity)
        return have_equal_weights(projection.connectivity, copy.connectivity)

    def axon_slots(self, n_channels: int) -> int:
        """Return the output axons that a pixel with so many channels takes for each core that it reaches."""
        most_in_one_slot = self.chip.core.shared_axon_channels or math.inf
        return 1 if n_channels <= most_in_one_slot else 2

    # What a core does when it updates its neurons and sends their spikes

    @property
    def has_graded_spikes(self) -> bool:
        """Whether all of a neuron's spikes in one step are sent as one event, which carries their number."""
        return self.chip.neuron.graded_spikes

    @property
    def has_multicast(self) -> bool:
        """Whether an event is one packet, which the routers copy, and not a packet for each target."""
        return self.chip.noc.multicast

    @property
    def most_events_sent(self) -> int | None:
        """The most events that a neuron sends in one step, if there is a limit."""
        return 1 if self.has_graded_spikes else self.chip.neuron.max_spikes

    def events_sent(self, n_spikes: Ints, n_firing_steps: Ints) -> Ints:
        """Return the events that each neuron sends, from its spikes and the number of steps in which it had any."""
        return n_firing_steps if self.has_graded_spikes else n_spikes

    def sending_event(self, layer: Population) -> str:
        """Return the event that each packet of the layer is where it starts."""
        return "input_packet" if layer.off_chip else "packet_send"

    def events_per_step(self, layer: Population) -> dict[str, int]:
        """Return the events that one of the layer's neurons causes in every step, whether or not it is active."""
        if layer.off_chip:
            return {}
        events = {"neuron_update": layer.compartments}
        if layer.equations and self.runs_equations:
            events["neuron_op"] = max(layer.equations.operations[0] - _STANDARD_OPERATIONS, 0)
            events["state_access"] = max(layer.stored_values + layer.n_inputs - _STANDARD_VALUES, 0)
        return events

    def events_per_spike(self, layer: Population, sends_values: bool, n_targets: Ints) -> dict[str, Ints]:
        """Return the events on the sender's side for each spike or value, by neuron. Each reaches `n_targets`."""
        n_packets = np.minimum(n_targets, 1) if self.has_multicast else n_targets
        events = {self.sending_event(layer): n_packets}
        if not layer.off_chip:
            events["spike"] = np.full(len(n_targets), 0 if sends_values else 1)
            if layer.equations and self.runs_equations:
                n_operations = max(layer.equations.operations[1] - _STANDARD_RESET_OPERATIONS, 0)
                events["neuron_op"] = np.full(len(n_targets), n_operations)
        return events

    # What a core does when a packet arrives

    def operation(self, connectivity: Connectivity, of_real_values: bool, is_analog: bool = False) -> str:
        """Return the event that reading one of the synapses is."""
        if is_analog:
            return "cell_op"
        if of_real_values:
            return "mac"
        if connectivity.is_listed or self.chip.core.reservoir:
            return Storage.SPARSE.value
        # A dense layer that shares its axons as a convolution does is still priced as a dense layer.
        if isinstance(connectivity, Kernel) and connectivity.is_dense:
            return Storage.DENSE.value
        return self.memory.storage_form(connectivity).value

    @property
    def whole_row(self) -> int | None:
        """On a crossbar, the synapses that every packet reads: one for each neuron of the core. Otherwise None."""
        return self.chip.core.max_neurons if self.chip.core.synapses_read == "all" else None

    def share_read(self, connectivity: Connectivity) -> float:
        """Return the share of the synapses in its `reach` that are read one by one, and not as a `whole_row`."""
        if self.whole_row:
            return 0.0
        if self.memory.skips_zeros(connectivity):
            return int(np.count_nonzero(connectivity.weights)) / max(connectivity.weights.size, 1)
        return 1.0

    def words_per_synapse(self, projection: Projection) -> float:
        """Return the part of a memory word that one synapse takes, or 0 where no words are counted."""
        if not self.chip.technology or projection.analog:
            return 0.0
        connectivity = projection.connectivity
        has_index = self.memory.skips_zeros(connectivity) or self.memory.storage_form(connectivity) == Storage.SPARSE
        return (self.memory_of(projection).weight_bits + self.memory.index_bits * has_index) / weight_word_bits(
            self.chip
        )

    # How long the work takes

    @property
    def has_shared_unit(self) -> bool:
        """Whether one processor does the work of the neuron unit and the synapse unit, so that their times add up."""
        return self.chip.core.shared_unit

    def cycles(self, event: str) -> float:
        """Return the cycles for which the event keeps its unit busy. Only an operation may take a part of a cycle."""
        return self._cycles.get(event, 0)

    @cached_property
    def _cycles(self) -> dict[str, float]:
        return self.chip.work_cycles()

    def lanes(self, event: str) -> int:
        """Return how many such events their unit does at once."""
        kind = EVENT_KINDS[event]
        if not kind.has_lanes:
            return 1
        return self.chip.core.neuron_lanes if kind.unit is Unit.NEURON else self.chip.core.synapse_lanes

    def unit_cycles(self, unit: Unit, counts: Mapping[str, Any]) -> Any:
        """Return the cycles for which the counted events keep a unit busy, with full lanes. Counts may be arrays."""
        events = [kind.key for kind in kinds(unit=unit) if kind.key in counts]
        return sum(counts[event] * (self.cycles(event) / self.lanes(event)) for event in events)

    def operation_cycles(self, operation: str, is_readout: bool) -> float:
        """Return the cycles of an operation. A reservoir's readout may have a time of its own."""
        has_own_time = is_readout and "readout_op" in self._cycles
        return self.cycles("readout_op" if has_own_time else operation)

    def neuron_cycles(self, layer: Population, sends_values: bool, is_readout: bool) -> tuple[int, int]:
        """Return the cycles of one of the layer's neurons on its lane in every step, and for each spike."""
        if is_readout and "readout_update" in self._cycles:
            return int(self.cycles("readout_update")), 0
        per_spike = self.events_per_spike(layer, sends_values, n_targets=np.zeros(1, np.int64))
        step_cycles = sum(n * self.cycles(event) for event, n in self.events_per_step(layer).items())
        return int(step_cycles), int(sum(n[0] * self.cycles(event) for event, n in per_spike.items()))
