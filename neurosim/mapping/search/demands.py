"""What each neuron asks of a core in time, energy, memory and axons, as far as that is known before it is placed.

Which events there are and how long they take comes from the chip's `CoreModel`, and their energy from `SearchCosts`.
Rates are events, and times are cycles, in a mean step. A reservoir's banks and its readout's own times are left to the
rehearsal.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from neurosim.common.arrays import Doubles, Ints
from neurosim.common.matrices import Matrix
from neurosim.deploy.fixed_layouts import in_synapse_memory
from neurosim.deploy.neuron_fallback import table_share
from neurosim.deploy.schedule import DeployedNetwork
from neurosim.hardware.chip import Chip
from neurosim.hardware.core_model import CoreModel
from neurosim.hardware.event_kinds import Unit
from neurosim.hardware.synapse_memory import CrossbarMemory, RowMemory, Storage
from neurosim.hardware.topology import Topology
from neurosim.mapping.array_table import ArrayWork
from neurosim.mapping.resources import delay_factors
from neurosim.mapping.search.goal import Objective, SearchCosts, whole_cycles
from neurosim.mapping.search.profile import Scenarios
from neurosim.network.connectivity import Kernel
from neurosim.network.model import Population, Projection


class CoreTraits(NamedTuple):
    """A kind of core beside the ordinary one, in whose cycles all loads are given."""

    synapse_slowness: float
    neuron_slowness: float
    energy_per_synapse_cycle: float  # These two are on top of the ordinary core's, and may be negative.
    energy_per_neuron_cycle: float


def matrix(values: Doubles | float, rows: Ints, columns: Ints, shape: tuple[int, int]) -> Matrix:
    """Return a float32 sparse matrix, in which entries at one position add up."""
    return sparse.csr_array((np.full(len(rows), values, np.float32), (rows, columns)), shape=shape)


class NeuronDemands:
    """The demands of a whole network. Neurons are numbered over all populations, inputs included."""

    def __init__(self, deployed: DeployedNetwork, chip: Chip, objective: Objective, scenarios: Scenarios) -> None:
        self.deployed = deployed
        self.network = deployed.network
        self.chip = chip
        self.core = CoreModel.of(chip)
        self.topology = Topology.of(chip)
        self.costs = SearchCosts.of(chip, objective)
        self.scenarios = scenarios
        populations = self.network.populations
        factors = delay_factors(deployed, chip)

        # For each population.
        self.off_chip = np.array([p.off_chip for p in populations])
        self.compartments = np.array([self.core.room(p) for p in populations])  # Of one neuron.
        self.delay_factors = np.array([factors.get(p.name, 1) for p in populations], float)
        self.table_shares = self._table_shares()
        self.send_cycles = np.zeros(len(populations))  # These three are for each core that one event reaches.
        self.receive_cycles = np.full(len(populations), float(self.core.cycles("packet_receive")))
        self.packet_energy = np.full(len(populations), self.costs.event_energy["packet_receive"])
        # Its dense rows, on a core that has 0, 1, 2, ... of its neurons.
        self.dense_bits = [np.zeros(1 if p.off_chip else p.size + 1) for p in populations]
        # What a core stores for each of its channels of which the core has any neuron.
        self.channel_bits = {p.name: np.zeros(self.network.channels_and_pixels(p.name)[0]) for p in self.network.layers}

        # For each neuron.
        self.layer = np.repeat(np.arange(len(populations), dtype=np.int32), np.diff(self.network.starts))
        self.on_chip = ~self.off_chip[self.layer]
        self.is_output = np.zeros(len(self.layer), bool)  # It sends to the output port.
        self.synapse_cycles = np.zeros(len(self.layer))  # Of the synapses into it.
        self.neuron_cycles = np.zeros(len(self.layer))
        self.read_together = np.zeros(len(self.layer))  # The neurons that one read of its crossbar serves, if any.
        self.own_bits = np.zeros(len(self.layer))  # The synapse memory that it shares with no other neuron.
        self.usual_bits = np.zeros(len(self.layer))  # With its part of the dense rows of a well-filled core.

        # For the whole network, on any mapping.
        self.fixed_energy = self.costs.event_energy["barrier"]
        self.output_port_cycles = 0.0
        self.routed_events = 0.0

        self._operations: list[tuple[Projection, str, float]] = []
        self._neuron_events: list[tuple[str, float]] = []
        self.cycles_per_synapse = {projection: self._add_operations(projection) for projection in deployed.routed}
        # By source and target: what the rows of each source neuron may take on a core, beyond their synapses.
        self.row_bits: dict[tuple[str, str | None], Ints] = {}
        for projection in in_synapse_memory(deployed, chip):
            self._add_memory(projection)
        self.usual_bits += self.own_bits
        for population in populations:
            self._add_neurons(population)

    @cached_property
    def all_dense_bits(self) -> Doubles:
        """The tables of `dense_bits` end to end."""
        return np.concatenate(self.dense_bits)

    @cached_property
    def _total_cycles(self) -> tuple[float, float, float]:
        """Those of all synapses, of all neurons, and of the neurons on the chip."""
        return self.synapse_cycles.sum(), self.neuron_cycles.sum(), self.neuron_cycles[self.on_chip].sum()

    @cached_property
    def traits(self) -> list[CoreTraits]:
        """For each kind of core, how it differs from the ordinary one on this network's work."""
        objective = self.costs.objective
        synapse_j, neuron_j = np.transpose([self._energy_on(kind, objective) for kind in self.core.kinds])
        extra_per_synapse_cycle = (synapse_j - synapse_j[0]) / (self.synapse_cycles.sum() or 1.0)
        extra_per_neuron_cycle = (neuron_j - neuron_j[0]) / (self.neuron_cycles[self.on_chip].sum() or 1.0)
        synapse_slowness = [self.core.lanes("dense_op") / kind.lanes("dense_op") for kind in self.core.kinds]
        neuron_slowness = [self.core.lanes("neuron_update") / kind.lanes("neuron_update") for kind in self.core.kinds]
        return list(map(CoreTraits, synapse_slowness, neuron_slowness, extra_per_synapse_cycle, extra_per_neuron_cycle))

    def _energy_on(self, kind: CoreModel, objective: Objective) -> tuple[float, float]:
        """Return the energy of all the synapses' and of all the neurons' work, on cores of one kind."""
        costs = self.costs if kind is self.core else SearchCosts.of(kind.chip, objective)
        energy = costs.event_energy
        synapses = sum(
            n * (energy[operation] + kind.words_per_synapse(projection) * energy["weight_word"])
            for projection, operation, n in self._operations
        )
        return synapses, sum(n * energy[event] for event, n in self._neuron_events)

    def scores_by_kind(self, n_cores: int) -> list[float]:
        """Return for each kind the score of so many such cores, with perfect balance. Only size counts for `cores`."""
        if self.costs.objective == "cores":
            return [0.0] * len(self.traits)
        return [self._score_on(traits, n_cores, packet_energy=0.0, input_port_cycles=0.0) for traits in self.traits]

    def _table_shares(self) -> Doubles:
        """Return the share of a core's tables that each layer takes wherever it is. All 0 if no core could run out."""
        shares = np.zeros(len(self.network.populations))
        for layer in self.network.layers:
            shares[self.network.index[layer.name]] = table_share(layer, self.chip)
        return shares if shares.sum() > 1 else np.zeros_like(shares)

    def _add_operations(self, projection: Projection) -> float | Doubles:
        """Add the time and energy of the projection's synapses, and return the mean cycles of one, or at each site."""
        connectivity = projection.connectivity
        operation = self.core.operation(connectivity, self.deployed.multiplies(projection), bool(projection.analog))
        energy = self.costs.event_energy
        source = self.network.index[projection.source]
        n_lanes = self.core.lanes(operation)
        cycles = whole_cycles(self.core, operation) / n_lanes
        words = self.core.words_per_synapse(projection)
        # On average, half of a packet's last round of the lanes is idle, and half of its last word is not needed.
        idle_cycles = cycles * (n_lanes - 1) / 2
        self.receive_cycles[source] = max(self.receive_cycles[source], self.core.cycles("packet_receive") + idle_cycles)
        self.packet_energy[source] = energy["packet_receive"] + energy["weight_word"] * (1 - words) / 2
        if self.core.whole_row:
            row_cycles = self.core.cycles("packet_receive") + self.core.whole_row * cycles
            self.receive_cycles[source] = max(self.receive_cycles[source], row_cycles)
        share_read = self.core.share_read(connectivity)
        if projection.is_written:
            # One write serves all of a core's pixels.
            share_read /= self.network.channels_and_pixels(projection.target)[1]
        operations = connectivity.reach.received(self.scenarios.rate[self.network.span(projection.source)]) * share_read
        self.synapse_cycles[self.network.span(projection.target)] += operations * cycles
        self._operations.append((projection, operation, float(operations.sum())))
        self.fixed_energy += operations.sum() * (energy[operation] + words * energy["weight_word"])
        if projection.analog:
            return self._add_array_reads(projection, operations)
        return float(share_read * cycles)

    def _add_array_reads(self, projection: Projection, operations: Doubles) -> Doubles:
        """Add the time and energy of a crossbar's reads, and return for each site a synapse's share of their cycles."""
        _, target_site, class_to_site = projection.connectivity.reach
        spikes_at_site = np.zeros(class_to_site.shape[1])
        spikes_at_site[target_site] = operations
        work = ArrayWork.expected(projection, self.core, spikes_at_site)
        self.fixed_energy += sum(n * self.costs.event_energy[event] for event, n in work.events.items())
        n_channels, n_pixels = self.network.channels_and_pixels(projection.target)
        # All the arrays of one site work at once, so only its pixels gain by being spread over more cores.
        if n_pixels == 1:
            return np.zeros(1)
        span = self.network.span(projection.target)
        self.read_together[span] = n_channels
        self.synapse_cycles[span] += work.cycles[target_site] / n_channels
        return work.cycles / n_channels / np.where(spikes_at_site > 0, spikes_at_site, 1)

    def _add_memory(self, projection: Projection) -> None:
        if self.core.limit("synapse_bits") == math.inf and not self.chip.core.variants:
            return
        memory = self.core.memory_of(projection)
        connectivity = projection.connectivity
        target = projection.target
        neurons = np.arange(self.network[target].size)
        n_channels, n_pixels = self.network.channels_and_pixels(target)
        if isinstance(memory, RowMemory):
            self._add_rows(projection, memory)
        elif isinstance(memory, CrossbarMemory) and memory.is_in_crossbars(connectivity):
            self._add_arrays(projection, memory)
        elif memory.storage_form(connectivity) == Storage.SHARED and n_pixels > 1:
            self.channel_bits[target] += memory.bits_by_core(connectivity, neurons // n_pixels, n_channels)
        else:
            self.own_bits[self.network.span(target)] += memory.bits_by_core(connectivity, neurons, len(neurons))

    def _add_arrays(self, projection: Projection, memory: CrossbarMemory) -> None:
        """A dense layer's arrays are exact. A convolution is taken to leave a whole array's columns spare on a core."""
        kernel = projection.connectivity
        assert isinstance(kernel, Kernel)
        target = self.network[projection.target]
        by_neurons = self.dense_bits[self.network.index[target.name]]
        if kernel.is_dense:
            by_neurons += memory.dense_bits(kernel, np.arange(target.size + 1))
            self.usual_bits[self.network.span(target.name)] += memory.least_bits(kernel) / target.size
            # The neurons that share an array stay together, unless so few arrays would leave little to balance.
            if by_neurons[-1] > 2 * self.core.limit("synapse_bits"):
                self.read_together[self.network.span(target.name)] = np.count_nonzero(by_neurons == by_neurons[1])
        else:
            self.channel_bits[target.name] += memory.bits_per_column(kernel)
            by_neurons[1:] += memory.dense_bits(kernel, np.array(1)) - memory.bits_per_column(kernel)

    def _add_rows(self, projection: Projection, memory: RowMemory) -> None:
        """A dense layer's rows are exact. Others depend on which neurons meet on a core, and are taken at most."""
        connectivity = projection.connectivity
        target = self.network[projection.target]
        span = self.network.span(target.name)
        is_listed = memory.storage_form(connectivity) == Storage.SPARSE
        if isinstance(connectivity, Kernel) and connectivity.is_dense and not is_listed:
            by_neurons = memory.dense_bits(connectivity, np.arange(target.size + 1), projection.delay)
            self.dense_bits[self.network.index[target.name]] += by_neurons
            self.usual_bits[span] += memory.least_bits(connectivity, projection.delay) / target.size
        else:
            per_target, per_source = memory.most_bits(connectivity, projection.delay)
            route = (projection.source, projection.target)
            self.row_bits[route] = per_source + self.row_bits.get(route, 0)
            self.own_bits[span] += per_target

    def _add_neurons(self, population: Population) -> None:
        """Add the work of updating the population's neurons, and of sending their events."""
        core = self.core
        energy = self.costs.event_energy
        span = self.network.span(population.name)
        rate = self.scenarios.rate[span]
        is_output = population in self.deployed.leaving and bool(self.topology.output_tiles)
        is_routed = any(projection.source == population.name for projection in self.deployed.routed)
        self.is_output[span] = is_output
        self.routed_events += rate.sum() * is_routed

        # The search has one input port, which does the work of all.
        n_senders = len(self.topology.input_tiles) if population.off_chip else 1
        # Without multicast an event is a packet for each core that it reaches, which only the mapping tells.
        if not core.has_multicast:
            index = self.network.index[population.name]
            self.send_cycles[index] = core.cycles(core.sending_event(population)) / n_senders
            self.packet_energy[index] += energy[core.sending_event(population)]
        sure_targets = np.full(population.size, int(is_output or (is_routed and core.has_multicast)))

        per_spike = core.events_per_spike(population, self.deployed.sends_values(population.name), sure_targets)
        counts = {event: rate * each for event, each in per_spike.items()}
        for event, each_step in core.events_per_step(population).items():
            counts[event] = counts.get(event, np.zeros(population.size)) + each_step
        counts["active_update"] = self.scenarios.active[span] * self.on_chip[span]
        self.neuron_cycles[span] = core.unit_cycles(Unit.NEURON, counts) / n_senders
        counts["output_packet"] = rate * is_output
        per_port = counts["output_packet"].sum() / max(len(self.topology.output_tiles), 1)
        self.output_port_cycles += core.unit_cycles(Unit.SYNAPSE, {"output_packet": per_port})
        self._neuron_events += [(event, float(amounts.sum())) for event, amounts in counts.items()]
        self.fixed_energy += sum(amounts.sum() * energy[event] for event, amounts in counts.items())

    def ideal_score(self, n_cores: int) -> float:
        """Return the score with perfect balance and no packets, which no mapping on so many cores can beat."""
        return self._balanced_score(n_cores, packet_energy=0.0, input_port_cycles=0.0)

    def likely_score(self, n_cores: int) -> float:
        """Return the score with perfect balance, and with those packets that no partition can avoid."""
        if self.core.has_multicast:
            return self.ideal_score(n_cores)
        all_cycles = self._total_cycles[0] or 1.0
        packets = input_packets = 0.0
        for projection in self.deployed.routed:
            connectivity = projection.connectivity
            # The targets of a convolution can be kept together. Those of other layers fall on their cores at random.
            if isinstance(connectivity, Kernel) and not connectivity.is_dense:
                continue
            source = self.network[projection.source]
            target_cycles = self.synapse_cycles[self.network.span(projection.target)].sum()
            target_cores = max(n_cores * target_cycles / all_cycles, 1)
            cores_reached = -target_cores * math.expm1(-connectivity.n_synapses / source.size / target_cores)
            sent = cores_reached * self.scenarios.rate[self.network.span(source.name)].sum()
            packets += sent
            input_packets += sent * source.off_chip
        energy = self.costs.event_energy
        hops = self.topology.rough_hops(n_cores)
        per_packet = energy["packet_send"] + energy["packet_receive"] + hops * energy["hop_x"]
        input_port_cycles = input_packets * self.core.cycles("input_packet") / len(self.topology.input_tiles)
        return self._balanced_score(n_cores, packets * per_packet, input_port_cycles)

    def _balanced_score(self, n_cores: int, packet_energy: float, input_port_cycles: float) -> float:
        return min(self._score_on(traits, n_cores, packet_energy, input_port_cycles) for traits in self.traits)

    def _score_on(self, traits: CoreTraits, n_cores: int, packet_energy: float, input_port_cycles: float) -> float:
        synapses, neurons, neurons_on_chip = self._total_cycles
        busiest_unit = max(synapses * traits.synapse_slowness, neurons * traits.neuron_slowness) / n_cores
        cycles = max(busiest_unit, input_port_cycles) + self.chip.barrier_cycles(self.topology.tiles_for(n_cores))
        extra = synapses * traits.energy_per_synapse_cycle
        extra += neurons_on_chip * traits.energy_per_neuron_cycle
        return self.costs.score(self.fixed_energy + extra + packet_energy, max(cycles, self.costs.tick), n_cores)
