"""What a network asks of a chip, neuron by neuron, and what some cores could achieve, before anything is placed."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from neurosim.common.arrays import Doubles, Ints
from neurosim.deploy.fixed_layouts import in_synapse_memory
from neurosim.deploy.neuron_fallback import table_share
from neurosim.deploy.schedule import DeployedNetwork
from neurosim.hardware.chip import Chip
from neurosim.hardware.core_model import axon_slots, priced_as, skips_zeros, storage_form
from neurosim.hardware.synapse_memory import dense_bits, least_bits, most_bits, synapse_bits
from neurosim.mapping.resources import AxonKind, axon_kind, delay_factors
from neurosim.mapping.search.goal import SearchCosts
from neurosim.mapping.search.profile import Scenarios
from neurosim.network.connectivity import Kernel
from neurosim.network.model import Population, Projection

Matrix = Any
"""A SciPy CSR array."""
_NO_TIME = 1e-6
"""Keeps a synapse in a sparse matrix when it takes no time."""


def matrix(values: Doubles | float, rows: Ints, columns: Ints, shape: tuple[int, int]) -> Matrix:
    """Entries at one place add up."""
    return sparse.csr_array((np.full(len(rows), values, np.float32), (rows, columns)), shape=shape)


def _joined(parts: list[Any]) -> Any:
    return np.concatenate([np.zeros(0, np.int64), *parts])


class NeuronDemands:
    """Neurons are numbered over the whole network; classes and sites (see `Reach`) over all its projections.

    A *sender* is a neuron with some of its projections. The first of each neuron has them all, and carries its
    packets. Where those keep their axons in different ways, each way has a further sender, which carries none.
    """

    def __init__(self, deployed: DeployedNetwork, chip: Chip, costs: SearchCosts, scenarios: Scenarios) -> None:
        self.deployed, self.chip, self.costs, self.scenarios = deployed, chip, costs, scenarios
        self.network = network = deployed.network
        self.layer = np.repeat(np.arange(len(network.populations)), np.diff(network.starts))
        self.off_chip = np.array([p.off_chip for p in network.populations])
        """For each population, like `room` and `table_shares`."""
        factors = delay_factors(deployed, chip)
        self.room = np.array([p.compartments * factors.get(p.name, 1) for p in network.populations])
        """The neurons' worth of a core that each of its neurons takes."""
        self.table_shares = self._table_shares(factors)
        self.on_chip = ~self.off_chip[self.layer]
        """For each neuron."""
        self.synapse_cycles, self.walk_cycles, self.own_bits, self.leaves = np.zeros((4, len(self.layer)))
        self.channel_bits = {
            layer.name: np.zeros(network.channels_and_pixels(layer.name)[0]) for layer in network.layers
        }
        """What a core stores for each channel of which it has any neuron."""
        self.dense_bits = [np.zeros(1 if p.off_chip else p.size + 1) for p in network.populations]
        """For each population, the rows of its dense projections on a core that has 0, 1, ... of its neurons."""
        self.usual_bits = np.zeros(len(self.layer))
        """A neuron's `own_bits`, and its part of the `dense_bits` of a well-filled core."""
        self._row_bits: dict[tuple[str, str | None], Ints] = {}
        self.packet_cycles = np.full(len(network.populations), float(costs.cycles["packet_receive"]))
        self.fixed_energy = self.port_cycles = self.events = 0.0
        self._first_class: dict[Projection, int] = {}
        self._add_synapses()
        for projection in in_synapse_memory(deployed, chip):
            self._add_memory(projection)
        self.usual_bits += self.own_bits
        self._add_senders()
        for population in network.populations:
            self._add_neurons(population)

    def _table_shares(self, factors: dict[str, int]) -> Doubles:
        """What a layer takes of the tables of any core that it touches. All 0 if no core could run out."""
        shares = np.zeros(len(self.network.populations))
        for layer in self.network.layers:
            # Long delays would cost its neighbours' room too, so such a layer has its cores to itself.
            has_long_delays = factors[layer.name] > 1
            shares[self.network.index[layer.name]] = 1 if has_long_delays else table_share(layer, self.chip)
        return shares if shares.sum() > 1 else np.zeros_like(shares)

    def _add_synapses(self) -> None:
        classes, sites, cycles, held, neurons, n_classes, n_sites = [], [], [], [], [], 0, 0
        for projection in self.deployed.routed:
            _, target_site, reach = projection.connectivity.reach
            self._first_class[projection] = n_classes
            classes.append(n_classes + np.repeat(np.arange(reach.shape[0]), np.diff(reach.indptr)))
            sites.append(n_sites + reach.indices.astype(np.int64))
            cycles.append(reach.data * max(self._add_operations(projection), _NO_TIME))
            held.append(n_sites + target_site)
            neurons.append(self.network.span(projection.target).start + np.arange(len(target_site)))
            n_classes, n_sites = n_classes + reach.shape[0], n_sites + reach.shape[1]
        self.class_to_site = matrix(_joined(cycles), _joined(classes), _joined(sites), (n_classes, n_sites))
        self.site, self.site_neuron = _joined(held), _joined(neurons)

    def _add_operations(self, projection: Projection) -> float:
        """Returns the mean cycles of one of its synapses."""
        wires, core, costs = projection.connectivity, self.chip.core, self.costs
        event = "mac" if self.deployed.sends_values(projection.source) else priced_as(wires, self.chip)
        read = 1.0
        if core.synapses_read != "all" and skips_zeros(wires, self.chip):
            read = np.count_nonzero(wires.weights) / max(wires.weights.size, 1)
        elif core.synapses_read == "all":
            read, source = 0.0, self.network.index[projection.source]
            fixed = costs.cycles["packet_receive"] + core.max_neurons * costs.cycles[event]
            self.packet_cycles[source] = max(self.packet_cycles[source], fixed)
        source_class, target_site, reach = wires.reach
        rate = np.bincount(source_class, self.scenarios.rate[self.network.span(projection.source)], reach.shape[0])
        operations = np.asarray(rate @ reach)[target_site] * read
        self.synapse_cycles[self.network.span(projection.target)] += operations * costs.cycles[event]
        self.fixed_energy += operations.sum() * costs.energy[event]
        return float(read * costs.cycles[event])

    def _add_memory(self, projection: Projection) -> None:
        if self.chip.core.synapse_memory is None and not self.chip.core.variants:
            return
        wires, name = projection.connectivity, projection.target
        neuron, (channels, pixels) = np.arange(self.network[name].size), self.network.channels_and_pixels(name)
        if self.chip.rows.word:
            self._add_rows(projection)
        elif storage_form(wires, self.chip) == "conv_op" and pixels > 1:
            self.channel_bits[name] += synapse_bits(wires, neuron // pixels, channels, self.chip)
        else:
            self.own_bits[self.network.span(name)] += synapse_bits(wires, neuron, len(neuron), self.chip)

    def _add_rows(self, projection: Projection) -> None:
        """A dense layer's are exact. Others depend on which neurons meet on a core, and are taken at their most."""
        wires, target = projection.connectivity, self.network[projection.target]
        span = self.network.span(target.name)
        if isinstance(wires, Kernel) and wires.is_dense and storage_form(wires, self.chip) != "sparse_op":
            counts = np.arange(target.size + 1)
            table = self.dense_bits[self.network.index[target.name]]
            table += dense_bits(wires, counts, self.chip, projection.delay)
            self.usual_bits[span] += least_bits(wires, self.chip, projection.delay) / target.size
        else:
            per_target, per_source = most_bits(wires, self.chip, projection.delay)
            route = projection.source, projection.target
            self._row_bits[route] = per_source + self._row_bits.get(route, 0)
            self.own_bits[span] += per_target

    def _add_senders(self) -> None:
        neurons, axons, slots, bits, carries, senders, classes = [], [], [], [], [], [], []
        n_senders = 0
        for source in self.network.populations:
            start, own = self.network.span(source.name).start, np.arange(source.size)
            for i, (way, projections) in enumerate(self._ways_out(source)):
                neurons.append(start + own)
                axons.append(start + own % way.pixels if way.pixels else np.full(source.size, -1))
                channels = source.size // (way.pixels or source.size)
                slots.append(np.full(source.size, axon_slots(channels, self.chip)))
                bits.append(self._row_bits.get((source.name, way.target), np.zeros_like(own)))
                carries.append(np.full(source.size, i == 0))
                senders += [n_senders + own] * len(projections)
                classes += [self._first_class[p] + p.connectivity.reach.source_class for p in projections]
                n_senders += source.size
        self.sender_neuron, self.sender_carries = _joined(neurons), _joined(carries).astype(bool)
        self.sender_axon = _joined(axons)
        """Senders on one core share an axon if they have the same number here; -1 takes none."""
        self.sender_slots = _joined(slots)
        """The output axons that its axon takes."""
        self.sender_bits = _joined(bits)
        """What its rows may take, beyond their synapses, on each core that it reaches."""
        shape = (n_senders, self.class_to_site.shape[0])
        self.sender_to_class = matrix(1.0, _joined(senders), _joined(classes), shape)

    def _ways_out(self, source: Population) -> Iterator[tuple[AxonKind, list[Projection]]]:
        """Its projections by their kind of axon. A kind of 0 pixels takes no axons."""
        core = self.chip.core
        has_few_axons = core.max_input_axons or core.max_output_axons or core.variants
        ways: dict[AxonKind, list[Projection]] = {}
        for projection in self.deployed.routed:
            if projection.source == source.name:
                kind = axon_kind(self.deployed, self.chip, projection)
                ways.setdefault(kind if has_few_axons else kind._replace(pixels=0), []).append(projection)
        if len(ways) > 1:
            yield AxonKind(pixels=0), [projection for way in ways.values() for projection in way]
        yield from ways.items()

    def _add_neurons(self, population: Population) -> None:
        span, multicast = self.network.span(population.name), self.chip.noc.multicast
        leaves = population in self.deployed.leaving and self.chip.io.output_tile is not None
        routed = any(p.source == population.name for p in self._first_class)
        rate = self.scenarios.rate[span]
        # Without multicast, the packets to cores depend on the mapping, and are added there.
        events = {"input_packet" if population.off_chip else "packet_send": rate * (leaves or (multicast and routed))}
        if not population.off_chip:
            events["neuron_update"] = np.full(len(rate), float(population.compartments))
            events["active_update"] = self.scenarios.active[span]
            events["spike"] = rate * (not self.deployed.sends_values(population.name))
        for event, counts in events.items():
            self.walk_cycles[span] += counts * self.costs.cycles[event]
            self.fixed_energy += counts.sum() * self.costs.energy[event]
        self.leaves[span] = leaves
        self.events += rate.sum() * routed
        self.port_cycles += rate.sum() * leaves * self.costs.cycles["output_packet"]
        self.fixed_energy += rate.sum() * leaves * self.costs.energy["output_packet"]


def ideal_score(work: NeuronDemands, n_cores: int) -> float:
    """With perfect balance and no packets."""
    return _score(work, n_cores, 0.0, 0.0)


def likely_score(work: NeuronDemands, n_cores: int) -> float:
    """With perfect balance, and the packets into dense and sparse layers, whose targets cannot be kept together."""
    network, energy, cycles = work.network, work.costs.energy, work.costs.cycles
    total, packets, from_port = work.synapse_cycles.sum() or 1.0, 0.0, 0.0
    for projection in () if work.chip.noc.multicast else work.deployed.routed:
        wires, source = projection.connectivity, network[projection.source]
        if not isinstance(wires, Kernel) or wires.is_dense:
            cores = max(n_cores * work.synapse_cycles[network.span(projection.target)].sum() / total, 1)
            reached = -cores * math.expm1(-wires.n_synapses / source.size / cores)
            own = reached * work.scenarios.rate[network.span(source.name)].sum()
            packets, from_port = packets + own, from_port + own * source.off_chip
    hops = 2 / 3 * math.sqrt(n_cores / work.chip.mesh.cores_per_tile)
    per_packet = energy["packet_send"] + energy["packet_receive"] + hops * energy["hop_x"]
    return _score(work, n_cores, packets * per_packet, from_port * cycles["input_packet"])


def _score(work: NeuronDemands, n_cores: int, packet_energy: float, port_cycles: float) -> float:
    busy = max(work.synapse_cycles.sum() / n_cores, work.walk_cycles.sum() / n_cores, port_cycles)
    barrier = work.chip.barrier_cycles(math.ceil(n_cores / work.chip.mesh.cores_per_tile))
    return work.costs.score(work.fixed_energy + packet_energy, max(busy + barrier, work.costs.tick), n_cores)
