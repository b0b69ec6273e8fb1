"""A mapped network and its axon table: where each neuron's packets go, and how many synapses each reaches there."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from neurosim.common.arrays import Ints
from neurosim.deploy.added_neurons import has_own_axon
from neurosim.deploy.fixed_layouts import bank_targets, is_in_bank
from neurosim.deploy.schedule import DeployedNetwork
from neurosim.hardware.chip import Chip
from neurosim.hardware.core_model import Operation, Storage, priced_as, skips_zeros
from neurosim.mapping.core_mapping import CoreMapping
from neurosim.network.connectivity import Kernel, Sparse, incidence
from neurosim.network.model import Population, Projection


@dataclass(frozen=True, eq=False)
class FanOut:
    """One projection's synapses on each endpoint, for each row of its source's `AxonTable`."""

    projection: Projection
    operation: Operation
    synapses: "sparse.csr_array[np.int64]"
    operations: "sparse.csr_array[np.int64]"
    """The synapses that the chip reads for one event."""
    is_readout: bool = False
    """They lie in the bank of a reservoir's readout."""
    has_own_axon: bool = False
    """They cannot share an axon with the source's other synapses on a core."""

    def cycles(self, times: dict[str, float]) -> "sparse.csr_array[np.int64]":
        """The whole cycles that those synapses take, from a chip's `work_cycles`."""
        each = times["readout_op" if self.is_readout and "readout_op" in times else self.operation]
        cycles = self.operations.copy()
        cycles.data = np.ceil(cycles.data * each).astype(np.int64)
        return cycles


@dataclass(frozen=True, eq=False)
class AxonTable:
    """A population's outgoing side. Neurons with the same targets share a row, so a kernel is never expanded."""

    endpoint: Ints
    """Where each neuron sits."""
    row: Ints
    fans: tuple[FanOut, ...]
    to_output: "sparse.csr_array[np.int64]"

    @cached_property
    def targets(self) -> "sparse.csr_array[np.int64]":
        """[row, endpoint]: 1 where a spike sends a packet."""
        return self.to_cores + self.to_output if self.to_output.nnz else self.to_cores

    @cached_property
    def to_cores(self) -> "sparse.csr_array[np.int64]":
        reached = [fan.synapses for fan in self.fans] or [sparse.csr_array(self.to_output.shape, dtype=np.int64)]
        return sum(reached[1:], reached[0]).sign()


@dataclass(frozen=True, eq=False)
class MappedNetwork:
    """A mapped network. Its endpoints are the cores in use, then the input port, then the output port."""

    deployed: DeployedNetwork
    chip: Chip
    mapping: CoreMapping

    @property
    def input_port(self) -> int:
        return self.mapping.n_cores

    @property
    def output_port(self) -> int:
        return self.mapping.n_cores + 1

    @property
    def n_endpoints(self) -> int:
        return self.mapping.n_cores + 2

    def on(self, chip: Chip) -> "MappedNetwork":
        """On a chip with other times, prices or routers, which leave the axon table as it is."""
        other = MappedNetwork(self.deployed, chip, self.mapping)
        vars(other).update(axons=self.axons, places=self.places)
        return other

    @cached_property
    def places(self) -> Ints:
        """[endpoint, 3]: x, y and the number within the tile. A port comes after the tile's cores.

        A port that carries nothing is put beside a core, so that it does not widen the part of the mesh in use.
        """
        io, port = self.chip.io, self.chip.mesh.cores_per_tile
        unused = tuple(self.mapping.places[0, :2])
        entry = io.input_tile if any(self.axons[p.name].fans for p in self.deployed.entering) else unused
        return np.vstack([self.mapping.places, (*entry, port), (*(io.output_tile or unused), port)])

    @cached_property
    def axons(self) -> dict[str, AxonTable]:
        return {population.name: self._axons(population) for population in self.deployed.network.populations}

    def _axons(self, source: Population) -> AxonTable:
        deployed, chip = self.deployed, self.chip
        endpoint = np.full(source.size, self.input_port) if source.off_chip else self.mapping.layers[source.name]
        outgoing = [p for p in deployed.routed if p.source == source.name]
        projections = [p for p in outgoing if not is_in_bank(deployed, chip, p)]
        returns = source in returning_layers(deployed, chip)
        row, representative = np.zeros(source.size, np.int64), np.zeros(1, np.int64)
        if returns:
            _, representative, row = np.unique(endpoint, return_index=True, return_inverse=True)
        for projection in projections:
            own_weights = skips_zeros(projection.connectivity, chip)
            combined = row * source.size + (
                np.arange(source.size) if own_weights else projection.connectivity.reach.source_class
            )
            _, representative, row = np.unique(combined, return_index=True, return_inverse=True)
        fans = [self._fan(projection, representative) for projection in projections]
        fans += [self._bank(source, target, len(representative)) for target in bank_targets(deployed, chip, source)]
        if returns:
            fans.append(self._return(source, endpoint[representative]))
        if chip.core.synapses_read == "all":
            fans = self._reading_whole_rows(fans)
        is_read_out = source in self.deployed.leaving and self.chip.io.output_tile is not None
        leaving = np.arange(len(representative) * is_read_out)
        to_output = incidence(leaving, leaving * 0 + self.output_port, (len(representative), self.n_endpoints))
        return AxonTable(endpoint, row, tuple(fans), to_output)

    def _fan(self, projection: Projection, representative: Ints) -> FanOut:
        source_class, target_site, class_to_site = projection.connectivity.reach
        cores = self.mapping.layers[projection.target]
        site_to_core = incidence(target_site, cores, (class_to_site.shape[1], self.n_endpoints))
        synapses = (class_to_site @ site_to_core)[source_class[representative]]
        operations = synapses
        if skips_zeros(projection.connectivity, self.chip):
            operations = projection.connectivity.nonzero_per_part(cores, self.n_endpoints)[representative]
            if isinstance(projection.connectivity, Kernel) and projection.connectivity.is_listed:
                # A core that holds none of a neuron's synapses gets none of its packets.
                operations.eliminate_zeros()
                synapses = operations
        form = "sparse_op" if self.chip.core.reservoir else priced_as(projection.connectivity, self.chip)
        is_apart = has_own_axon(self.deployed, self.chip, projection)
        return FanOut(projection, self._operation(projection.source, form), synapses, operations, has_own_axon=is_apart)

    def _operation(self, source: str, form: Storage) -> Operation:
        return "mac" if self.deployed.sends_values(source) else form

    def _bank(self, source: Population, target: Population, n_rows: int) -> FanOut:
        """Every event reaches every neuron of the `target`."""
        neurons = np.bincount(self.mapping.layers[target.name], minlength=self.n_endpoints)
        synapses = sparse.csr_array(np.ones((n_rows, 1), np.int64)) @ sparse.csr_array(neurons[None])
        operation = self._operation(source.name, "dense_op")
        return FanOut(_without_weights(source, target), operation, synapses, synapses, is_readout=not source.off_chip)

    def _return(self, source: Population, own_core: Ints) -> FanOut:
        """Every spike comes back to its own core, whether or not it has a target there."""
        axon = incidence(np.arange(len(own_core)), own_core, (len(own_core), self.n_endpoints))
        return FanOut(_without_weights(source, source), "dense_op", axon, operations=0 * axon)

    def _reading_whole_rows(self, fans: list[FanOut]) -> list[FanOut]:
        """An axon visits every neuron of its core once. The first fan that uses the axon is charged."""
        charged: list[FanOut] = []
        for fan in fans:
            rows = fan.synapses.sign()
            for earlier in charged:
                if earlier.has_own_axon == fan.has_own_axon:
                    rows = rows - rows.multiply(earlier.synapses.sign())
            charged.append(replace(fan, operations=rows * self.chip.core.max_neurons))
        return charged


def returning_layers(deployed: DeployedNetwork, chip: Chip) -> list[Population]:
    """The layers whose every spike takes an input axon of its own core. With one switch for all, it is all or none."""
    network = deployed.network
    if not chip.core.closed_loop or all(network[p.source].off_chip for p in deployed.routed):
        return []
    return [layer for layer in network.layers if not deployed.sends_values(layer.name)]


def _without_weights(source: Population, target: Population) -> Projection:
    """For the synapses that a chip has between two layers whether or not the network does."""
    return Projection(source.name, target.name, Sparse.of(sparse.csr_array((source.size, target.size))))
