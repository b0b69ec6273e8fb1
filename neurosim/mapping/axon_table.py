"""A mapped network and its axon tables: where each neuron's packets go, and how many synapses each reaches there.

An *endpoint* is anything that sends or receives packets: a core in use, an input port or an output port.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from neurosim.common.arrays import Doubles, Ints, alike, ceil_div
from neurosim.common.matrices import narrowed, pattern, row_blocks, rows_between, with_entries
from neurosim.deploy.added_neurons import has_own_axon
from neurosim.deploy.fixed_layouts import bank_targets, is_in_bank, returning_layers
from neurosim.deploy.schedule import DeployedNetwork
from neurosim.hardware.chip import Chip
from neurosim.hardware.core_model import CoreModel
from neurosim.hardware.topology import Topology
from neurosim.mapping.core_mapping import CoreMapping
from neurosim.mapping.turns import TurnPlan
from neurosim.network.connectivity import CountMatrix, Kernel, Sparse, incidence
from neurosim.network.model import Population, Projection


@dataclass(frozen=True, eq=False)
class FanOut:
    """One projection's part of an axon table. Its matrices are [row of the table, endpoint]."""

    projection: Projection
    operation: str
    """The event that reading one of the synapses is."""
    synapses: CountMatrix
    operations: CountMatrix
    """The synapses that the chip reads for one event."""
    is_readout: bool = False
    """The synapses lie in the bank of a reservoir's readout."""
    has_own_axon: bool = False
    """They cannot share an axon with the source's other synapses on a core."""

    def whole_cycles(self, mapped: "MappedNetwork", first_row: int = 0, end_row: int | None = None) -> CountMatrix:
        """Return the cycles that the operations of one packet take, rounded up. The lanes work in step."""
        operations = rows_between(self.operations, first_row, self.operations.shape[0] if end_row is None else end_row)
        lanes = mapped.by_endpoint(lambda core: core.lanes(self.operation))
        n_rounds = ceil_div(operations.data, lanes[operations.indices])
        cycles = np.ceil(n_rounds * mapped.core.operation_cycles(self.operation, self.is_readout)).astype(np.int64)
        whole: CountMatrix = with_entries(operations, cycles)
        return whole

    def words(self, mapped: "MappedNetwork") -> CountMatrix:
        """Return the memory words that one packet reads. Its synapses begin a new word."""
        per_synapse = mapped.by_endpoint(lambda core: core.words_per_synapse(self.projection))
        most = math.ceil(self.operations.data.max(initial=0) * per_synapse.max())
        # Rounding keeps a float's error from adding a word to one that is just full.
        n_words = [
            np.ceil(np.round(block.data * per_synapse[block.indices], 9)).astype(np.min_scalar_type(-most - 1))
            for block in row_blocks(self.operations)
        ]
        words: CountMatrix = with_entries(self.operations, np.concatenate(n_words))
        return words


@dataclass(frozen=True, eq=False)
class AxonTable:
    """A population's outgoing side. Neurons with the same targets share a row, so a kernel is never expanded."""

    endpoint: Ints
    """Where each neuron sits."""
    row: Ints
    """Each neuron's row."""
    fans: tuple[FanOut, ...]
    to_output: CountMatrix
    """[row, endpoint]: 1 at the output port, if the population's events go there."""

    @cached_property
    def to_cores(self) -> CountMatrix:
        """[row, endpoint]: 1 at each core that an event must reach."""
        if not self.fans:
            return sparse.csr_array(self.to_output.shape, dtype=np.int64)
        return _union([fan.synapses for fan in self.fans])

    @cached_property
    def targets(self) -> CountMatrix:
        """[row, endpoint]: 1 wherever an event must go."""
        return _union([self.to_cores, self.to_output]) if self.to_output.nnz else self.to_cores

    @property
    def n_targets(self) -> Ints:
        """For each neuron, the number of endpoints that its events must reach."""
        return np.diff(self.targets.indptr).astype(np.int64)[self.row]


@dataclass(frozen=True, eq=False)
class MappedNetwork:
    """A deployed network on its cores. The endpoints are numbered: the cores, the input ports, the output ports.

    The axon tables also hold for a chip with other times, prices or routers, so such a chip may replace `chip`.
    """

    deployed: DeployedNetwork
    chip: Chip
    mapping: CoreMapping
    axons: Mapping[str, AxonTable]
    """By the population's name."""
    turns: TurnPlan | None = None
    """None if the cores hold the whole network. Otherwise every layer has all their room in its turns."""

    @classmethod
    def of(cls, deployed: DeployedNetwork, chip: Chip, mapping: CoreMapping) -> "MappedNetwork":
        unwired = cls(deployed, chip, mapping, axons={})
        return replace(unwired, axons={p.name: _axon_table(unwired, p) for p in deployed.network.populations})

    @cached_property
    def core(self) -> CoreModel:
        return CoreModel.of(self.chip)

    @cached_property
    def _topology(self) -> Topology:
        return Topology.of(self.chip)

    @property
    def input_ports(self) -> Ints:
        return self.mapping.n_cores + np.arange(len(self._topology.input_tiles))

    @property
    def output_ports(self) -> Ints:
        """A chip without an output port has one here that takes nothing."""
        return int(self.input_ports[-1]) + 1 + np.arange(max(len(self._topology.output_tiles), 1))

    @cached_property
    def n_endpoints(self) -> int:
        return int(self.output_ports[-1]) + 1

    @cached_property
    def places(self) -> Ints:
        """[endpoint, 3]: x, y and the number within the tile. A port comes after the tile's cores."""
        # A port that carries nothing is put beside a core, so that it does not widen the part of the mesh in use.
        beside_a_core = tuple(self.mapping.places[0, :2])
        has_input_packets = any(self.axons[source.name].fans for source in self.deployed.entering)
        input_tiles = self._topology.input_tiles if has_input_packets else [beside_a_core] * len(self.input_ports)
        tiles = [*input_tiles, *(self._topology.output_tiles or [beside_a_core])]
        return np.vstack([self.mapping.places, *((*tile, self.chip.mesh.cores_per_tile) for tile in tiles)])

    @cached_property
    def kind_of_endpoint(self) -> Ints:
        """Each endpoint's number among the `core.kinds`. A port counts as an ordinary core."""
        return np.pad(self.core.kinds_at(self.mapping.places), (0, self.n_endpoints - self.mapping.n_cores))

    def by_endpoint(self, ask: Callable[[CoreModel], Any], core: CoreModel | None = None) -> Any:
        """Return for each endpoint what its kind of core answers: a number, or an array over all the endpoints.

        Another `core` may stand in for the chip's, if it has the same kinds.
        """
        ordinary, *variants = (core or self.core).kinds
        answers = np.full(self.n_endpoints, ask(ordinary))
        for number, variant in enumerate(variants, start=1):
            answers = np.where(self.kind_of_endpoint == number, ask(variant), answers)
        return answers

    def event_cycles(self, event: str) -> Doubles:
        """Return the cycles that an event takes on each endpoint, with full lanes."""
        return np.asarray(self.by_endpoint(lambda core: core.cycles(event) / core.lanes(event)))


def _union(matrices: list[CountMatrix]) -> CountMatrix:
    """Return 1 wherever any of the matrices has an entry."""
    first, *others = (narrowed(with_entries(matrix, np.ones(matrix.nnz, bool))) for matrix in matrices)
    union: CountMatrix = pattern(sum(others, first))
    return union


def _port_of_each_neuron(ports: Ints, layer: Population) -> Ints:
    """The ports take the pixels by turns, so that they share any part of an image, and a pixel's channels one axon."""
    n_pixels = math.prod(layer.shape[1:]) if len(layer.shape) == 3 else layer.size
    return ports[np.arange(layer.size) % n_pixels % len(ports)]


def _axon_table(mapped: MappedNetwork, source: Population) -> AxonTable:
    deployed, chip = mapped.deployed, mapped.chip
    endpoint = (
        _port_of_each_neuron(mapped.input_ports, source) if source.off_chip else mapped.mapping.layers[source.name]
    )
    output_port = _port_of_each_neuron(mapped.output_ports, source)
    is_read_out = source in deployed.leaving and chip.io.output_tile is not None
    projections = [p for p in deployed.routed if p.source == source.name and not is_in_bank(deployed, chip, p)]
    returns = source in returning_layers(deployed, chip)

    labels = [endpoint] if returns else []
    if is_read_out and len(mapped.output_ports) > 1:
        labels.append(output_port - mapped.output_ports[0])
    for projection in projections:
        # Sources of one class have their zero weights in different places.
        has_own_zeros = mapped.core.memory.skips_zeros(projection.connectivity)
        labels.append(np.arange(source.size) if has_own_zeros else projection.connectivity.reach.source_class)
    first_of_row, row = alike(labels, source.size)
    shape = (len(first_of_row), mapped.n_endpoints)

    fans = [_fan_of_projection(mapped, projection, first_of_row) for projection in projections]
    fans += [_fan_of_bank(mapped, source, target, shape[0]) for target in bank_targets(deployed, chip, source)]
    if returns:
        # Every spike comes back to its own core, whether or not it has a target there.
        to_own_core = incidence(np.arange(shape[0]), endpoint[first_of_row], shape)
        fans.append(FanOut(_without_weights(source, source), "dense_op", to_own_core, operations=0 * to_own_core))
    if mapped.core.whole_row:
        fans = _reading_whole_rows(fans, mapped.core.whole_row)

    read_out = np.arange(shape[0] if is_read_out else 0)
    to_output = incidence(read_out, output_port[first_of_row[read_out]], shape)
    return AxonTable(endpoint, row, tuple(fans), to_output)


def _fan_of_projection(mapped: MappedNetwork, projection: Projection, first_of_row: Ints) -> FanOut:
    connectivity = projection.connectivity
    reach = connectivity.reach
    cores = mapped.mapping.layers[projection.target]
    synapses = operations = _rows(reach.synapses_by_core(cores, mapped.n_endpoints), reach.source_class[first_of_row])
    if mapped.core.memory.skips_zeros(connectivity):
        operations = _rows(connectivity.nonzeros_by_core(cores, mapped.n_endpoints), first_of_row)
        if isinstance(connectivity, Kernel) and connectivity.is_listed:
            # A core that holds none of a neuron's synapses gets none of its packets.
            operations.eliminate_zeros()
            synapses = operations
    if projection.is_written:
        operations = operations.sign()
    operation = mapped.core.operation(connectivity, mapped.deployed.multiplies(projection), bool(projection.analog))
    is_apart = has_own_axon(mapped.deployed, mapped.chip, projection)
    return FanOut(projection, operation, synapses, operations, has_own_axon=is_apart)


def _rows(matrix: CountMatrix, wanted: Ints) -> CountMatrix:
    """Return the wanted rows, each with its entries in order. Others share these, so SciPy must never move them."""
    rows = matrix if np.array_equal(wanted, np.arange(matrix.shape[0])) else matrix[wanted]
    rows.sort_indices()
    return rows


def _fan_of_bank(mapped: MappedNetwork, source: Population, target: Population, n_rows: int) -> FanOut:
    """Return the synapses of a reservoir's bank, in which every event reaches every neuron of the target."""
    n_neurons = np.bincount(mapped.mapping.layers[target.name], minlength=mapped.n_endpoints)
    synapses = sparse.csr_array(np.ones((n_rows, 1), np.int64)) @ sparse.csr_array(n_neurons[None])
    operation = "mac" if mapped.deployed.sends_values(source.name) else "dense_op"
    return FanOut(_without_weights(source, target), operation, synapses, synapses, is_readout=not source.off_chip)


def _reading_whole_rows(fans: list[FanOut], row_length: int) -> list[FanOut]:
    """Charge each axon of a crossbar for one whole row, in the first fan that uses the axon."""
    charged: list[FanOut] = []
    for fan in fans:
        new_axons = fan.synapses.sign()
        for earlier in charged:
            if earlier.has_own_axon == fan.has_own_axon:
                new_axons = new_axons - new_axons.multiply(earlier.synapses.sign())
        charged.append(replace(fan, operations=new_axons * row_length))
    return charged


def _without_weights(source: Population, target: Population) -> Projection:
    """Return an empty projection, to stand for synapses that the chip has whether or not the network does."""
    return Projection(source.name, target.name, Sparse.of(sparse.csr_array((source.size, target.size))))
