"""Where each neuron's packets go, and how many synapses each one reaches there."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from scipy import sparse

from neurosim.arrays import Ints
from neurosim.deploy.mapping import Mapping
from neurosim.deploy.pipeline import Pipeline
from neurosim.deploy.reservoir import bank_targets, is_in_bank
from neurosim.deploy.signs import has_own_axon
from neurosim.hardware.schema import Hardware
from neurosim.network.algebra import are_equal, have_equal_weights
from neurosim.network.connectivity import Connectivity, Kernel, Sparse
from neurosim.network.model import Population, Projection

Storage = Literal["dense_op", "sparse_op", "conv_op"]
Operation = Storage | Literal["mac"]


def storage(connectivity: Connectivity, hardware: Hardware) -> Storage:
    """How the chip lays out the synapses: as a matrix, as a list for each source, or as a kernel that sources share."""
    if not isinstance(connectivity, Kernel):
        return "sparse_op"
    # Behind a pool, a dense layer is also a convolution that covers the image, and as such shares its axons.
    is_shared = bool(connectivity.unpooled_size) or not connectivity.is_dense
    if is_shared and hardware.core.shared_kernels:
        return "conv_op"
    return "dense_op" if connectivity.is_dense and not connectivity.is_listed else "sparse_op"


def priced_as(connectivity: Connectivity, hardware: Hardware) -> Storage:
    """The event that using one of the synapses is. Sharing axons changes neither a dense layer's price nor a list's."""
    if connectivity.is_listed:
        return "sparse_op"
    return "dense_op" if isinstance(connectivity, Kernel) and connectivity.is_dense else storage(connectivity, hardware)


def skips_zeros(connectivity: Connectivity, hardware: Hardware) -> bool:
    """Whether some of the synapses in its `reach` may cost nothing, because their weights are zero."""
    return hardware.core.synapses_read == "nonzero" or (isinstance(connectivity, Kernel) and connectivity.is_listed)


def stored(projections: Sequence[Projection], hardware: Hardware) -> list[Projection]:
    """Those that take synapse memory. Where axons can share weights, the addends of a sum point to one copy."""
    if not hardware.core.shared_kernels:
        return list(projections)
    by_target: dict[str, list[Projection]] = {}
    # A row of weights keeps the longest delay among its addends.
    for projection in sorted(projections, key=lambda projection: -projection.delay):
        copies = by_target.setdefault(projection.target, [])
        if not any(_repeats(projection, copy, hardware) for copy in copies):
            copies.append(projection)
    return [projection for projection in projections if projection in by_target[projection.target]]


def _repeats(projection: Projection, other: Projection, hardware: Hardware) -> bool:
    if projection.is_added or not (projection.stages and other.stages):
        return False
    if hardware.core.pooling == "expand":
        return are_equal(projection.connectivity, other.connectivity)
    return have_equal_weights(projection.connectivity, other.connectivity)


def incidence(rows: Ints, columns: Ints, shape: tuple[int, int]) -> "sparse.csr_array[np.int64]":
    """How often each pair of a row and a column occurs."""
    return sparse.csr_array((np.ones(len(rows), np.int64), (rows, columns)), shape=shape)


@dataclass(frozen=True, eq=False)
class Fan:
    """One projection's synapses on each endpoint, for each row of its source's `Axons`."""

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
class Axons:
    """A population's outgoing side. Neurons with the same targets share a row, so a kernel is never expanded."""

    endpoint: Ints
    """Where each neuron sits."""
    row: Ints
    fans: tuple[Fan, ...]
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
class Placement:
    """A mapped network. Its endpoints are the cores in use, then the input port, then the output port."""

    pipeline: Pipeline
    hardware: Hardware
    mapping: Mapping

    @property
    def input_port(self) -> int:
        return self.mapping.n_cores

    @property
    def output_port(self) -> int:
        return self.mapping.n_cores + 1

    @property
    def n_endpoints(self) -> int:
        return self.mapping.n_cores + 2

    def on(self, hardware: Hardware) -> "Placement":
        """On a chip with other times, prices or routers, which leave the axon table as it is."""
        other = Placement(self.pipeline, hardware, self.mapping)
        vars(other).update(axons=self.axons, places=self.places)
        return other

    @cached_property
    def places(self) -> Ints:
        """[endpoint, 3]: x, y and the number within the tile. A port comes after the tile's cores.

        A port that carries nothing is put beside a core, so that it does not widen the part of the mesh in use.
        """
        io, port = self.hardware.io, self.hardware.mesh.cores_per_tile
        unused = tuple(self.mapping.places[0, :2])
        entry = io.input_tile if any(self.axons[p.name].fans for p in self.pipeline.entering) else unused
        return np.vstack([self.mapping.places, (*entry, port), (*(io.output_tile or unused), port)])

    @cached_property
    def axons(self) -> dict[str, Axons]:
        return {population.name: self._axons(population) for population in self.pipeline.network.populations}

    def _axons(self, source: Population) -> Axons:
        pipeline, hardware = self.pipeline, self.hardware
        endpoint = np.full(source.size, self.input_port) if source.off_chip else self.mapping.layers[source.name]
        outgoing = [p for p in pipeline.routed if p.source == source.name]
        projections = [p for p in outgoing if not is_in_bank(pipeline, hardware, p)]
        returns = source in returning_layers(pipeline, hardware)
        row, representative = np.zeros(source.size, np.int64), np.zeros(1, np.int64)
        if returns:
            _, representative, row = np.unique(endpoint, return_index=True, return_inverse=True)
        for projection in projections:
            own_weights = skips_zeros(projection.connectivity, hardware)
            combined = row * source.size + (
                np.arange(source.size) if own_weights else projection.connectivity.reach.source_class
            )
            _, representative, row = np.unique(combined, return_index=True, return_inverse=True)
        fans = [self._fan(projection, representative) for projection in projections]
        fans += [self._bank(source, target, len(representative)) for target in bank_targets(pipeline, hardware, source)]
        if returns:
            fans.append(self._return(source, endpoint[representative]))
        if hardware.core.synapses_read == "all":
            fans = self._reading_whole_rows(fans)
        is_read_out = source in self.pipeline.leaving and self.hardware.io.output_tile is not None
        leaving = np.arange(len(representative) * is_read_out)
        to_output = incidence(leaving, leaving * 0 + self.output_port, (len(representative), self.n_endpoints))
        return Axons(endpoint, row, tuple(fans), to_output)

    def _fan(self, projection: Projection, representative: Ints) -> Fan:
        source_class, target_site, class_to_site = projection.connectivity.reach
        cores = self.mapping.layers[projection.target]
        site_to_core = incidence(target_site, cores, (class_to_site.shape[1], self.n_endpoints))
        synapses = (class_to_site @ site_to_core)[source_class[representative]]
        operations = synapses
        if skips_zeros(projection.connectivity, self.hardware):
            operations = projection.connectivity.nonzero_per_part(cores, self.n_endpoints)[representative]
            if isinstance(projection.connectivity, Kernel) and projection.connectivity.is_listed:
                # A core that holds none of a neuron's synapses gets none of its packets.
                operations.eliminate_zeros()
                synapses = operations
        form = "sparse_op" if self.hardware.core.reservoir else priced_as(projection.connectivity, self.hardware)
        is_apart = has_own_axon(self.pipeline, self.hardware, projection)
        return Fan(projection, self._operation(projection.source, form), synapses, operations, has_own_axon=is_apart)

    def _operation(self, source: str, form: Storage) -> Operation:
        return "mac" if self.pipeline.sends_values(source) else form

    def _bank(self, source: Population, target: Population, n_rows: int) -> Fan:
        """Every event reaches every neuron of the `target`."""
        neurons = np.bincount(self.mapping.layers[target.name], minlength=self.n_endpoints)
        synapses = sparse.csr_array(np.ones((n_rows, 1), np.int64)) @ sparse.csr_array(neurons[None])
        operation = self._operation(source.name, "dense_op")
        return Fan(_without_weights(source, target), operation, synapses, synapses, is_readout=not source.off_chip)

    def _return(self, source: Population, own_core: Ints) -> Fan:
        """Every spike comes back to its own core, whether or not it has a target there."""
        axon = incidence(np.arange(len(own_core)), own_core, (len(own_core), self.n_endpoints))
        return Fan(_without_weights(source, source), "dense_op", axon, operations=0 * axon)

    def _reading_whole_rows(self, fans: list[Fan]) -> list[Fan]:
        """An axon visits every neuron of its core once. The first fan that uses the axon is charged."""
        charged: list[Fan] = []
        for fan in fans:
            rows = fan.synapses.sign()
            for earlier in charged:
                if earlier.has_own_axon == fan.has_own_axon:
                    rows = rows - rows.multiply(earlier.synapses.sign())
            charged.append(replace(fan, operations=rows * self.hardware.core.max_neurons))
        return charged


def returning_layers(pipeline: Pipeline, hardware: Hardware) -> list[Population]:
    """The layers whose every spike takes an input axon of its own core. With one switch for all, it is all or none."""
    network = pipeline.network
    if not hardware.core.closed_loop or all(network[p.source].off_chip for p in pipeline.routed):
        return []
    return [layer for layer in network.layers if not pipeline.sends_values(layer.name)]


def _without_weights(source: Population, target: Population) -> Projection:
    """For the synapses that a chip has between two layers whether or not the network does."""
    return Projection(source.name, target.name, Sparse.of(sparse.csr_array((source.size, target.size))))
