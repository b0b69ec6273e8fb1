"""Neurons that a chip needs beyond the trained ones. Neither kind changes a spike, unless it stretches a loop.

*Partial sums* split a fan-in that no core can take. Each adds some of the inputs, and sends the sum as a real value.

Where all the weights of an axon have one sign, a source that both excites and inhibits needs two axons. The host sends
an input to both, and a neuron gets a *copy* that takes over its negative weights.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import networkx as nx
import numpy as np
from scipy import sparse

from neurosim.common.arrays import Doubles, Ints
from neurosim.common.messages import Message, with_options
from neurosim.deploy.schedule import DeployedNetwork, with_added_layers
from neurosim.hardware.chip import Chip
from neurosim.hardware.core_model import CoreModel
from neurosim.hardware.synapse_memory import Storage
from neurosim.network.algebra import have_equal_weights
from neurosim.network.connectivity import Connectivity, Kernel, Sparse
from neurosim.network.model import Population, Projection
from neurosim.network.neurons import HOLDER

# Sums may feed sums. Each level divides the fan-in, so this only stops a hopeless search.
_MAX_LEVELS = 8
# A loop cannot spare an extra step. Its synapses stay on the neuron if they leave the rest of a core for the sums.
_MOST_LOAD_OF_LOOPS = 0.75


def with_partial_sums(deployed: DeployedNetwork, chip: Chip) -> DeployedNetwork:
    """Return the network with partial sums before each neuron that fits no core, if the chip can send a sum."""
    if not chip.neuron.real_values or chip.core.whole_layers:
        return deployed
    for layer in [layer for layer in deployed.network.layers if not layer.is_operation]:
        for _ in range(_MAX_LEVELS):
            split = _split_fan_in(deployed, CoreModel.of(chip), layer)
            if split is None:
                break
            deployed = split
    return deployed


def _load(inputs: list[Projection], core: CoreModel) -> float:
    """Return the share of its core's tightest limit that the most demanding neuron needs for these inputs."""
    memory = core.memory
    wires = [projection.connectivity for projection in inputs]
    stored = inputs
    if memory.shares_kernels:
        # The addends of a sum point to one copy of their weights.
        stored = [p for i, p in enumerate(inputs) if not any(have_equal_weights(p.connectivity, c) for c in wires[:i])]
    bits = np.max(sum(core.memory_of(p).bits_alone(p.connectivity) for p in stored)) / core.limit("synapse_bits")
    axons = np.max(sum(map(memory.axons_alone, wires))) / core.limit("input_axons")
    fan_in = np.max(sum(map(memory.fan_in, wires))) / (core.chip.core.max_fan_in or math.inf)
    return float(max(bits, axons, fan_in))


def _split_fan_in(deployed: DeployedNetwork, core: CoreModel, layer: Population) -> DeployedNetwork | None:
    """Add one level of partial sums before the layer. Return None if it needs none, or if they cannot help."""
    incoming = [p for p in deployed.on_chip if p.target == layer.name]
    # A plastic synapse must sit beside the neuron whose spikes change it.
    if any(p.rule for p in incoming) or _load(incoming, core) <= 1:
        return None
    downstream = {layer.name, *nx.descendants(deployed.network.wiring, layer.name)}
    moved = incoming
    if _load([p for p in incoming if p.source in downstream], core) <= _MOST_LOAD_OF_LOOPS:
        moved = [p for p in incoming if p.source not in downstream]
    groups: list[list[Projection]] = []
    for projection in sorted(moved, key=lambda projection: projection.port):
        for piece in _pieces(projection, core):
            shares_port = groups and groups[-1][0].port == projection.port
            if not shares_port or _load([piece, *groups[-1]], core) > 1:
                groups.append([])
            groups[-1].append(piece)
    if all(len(group) == 1 and group[0].connectivity.fan_in().max() == 1 for group in groups):
        return None
    n_earlier = sum(name.startswith(f"{layer.name}.part") for name in deployed.network.index)
    names = [f"{layer.name}.part{n_earlier + i}" for i in range(len(groups))]
    parts = [Population(name, layer.shape, HOLDER, is_added=True) for name in names]
    named = dict(zip(names, groups, strict=True))
    wire = Sparse.identity(layer.size)
    added = [replace(p, target=name, port=0) for name, group in named.items() for p in group]
    added += [Projection(name, layer.name, wire, is_added=True, port=group[0].port) for name, group in named.items()]
    note = f"{layer.name}: its fan-in is split over {len(parts)} layers of partial sums."
    return with_added_layers(deployed, parts, added, removed=moved, note=note)


def _pieces(projection: Projection, core: CoreModel) -> Iterator[Projection]:
    """Cut into near-equal pieces that each fit a core, or cannot be cut further."""
    load = _load([projection], core)
    if load <= 1 or projection.connectivity.fan_in().max() == 1:
        yield projection
        return
    for piece in _cut(projection, core, load):
        if piece.n_synapses:
            yield from _pieces(replace(projection, connectivity=piece), core)


def _cut(projection: Projection, core: CoreModel, load: float) -> list[Connectivity]:
    whole = projection.connectivity
    if isinstance(whole, Kernel) and whole.groups == 1:
        n_channels, height, width, _ = whole.weights.shape
        # In crossbars, each entry of a kernel takes an array, however few its channels.
        is_cut_by_entry = projection.analog and whole.n_entries > 1
        if is_cut_by_entry and _load([replace(projection, connectivity=whole.of_channels(0, 1))], core) > 1:
            if height > 1:
                return [whole.of_entries(range(*rows), range(width)) for rows in _ranges(np.arange(height), load)]
            return [whole.of_entries(range(1), range(*columns)) for columns in _ranges(np.arange(width), load)]
        if n_channels > 1:
            return [whole.of_channels(*channels) for channels in _ranges(np.arange(n_channels), load)]
    if core.memory.storage_form(whole) != Storage.SPARSE:
        return [whole.to_sparse()]
    matrix = whole.to_sparse().matrix
    sources = np.arange(matrix.shape[0])
    ranges = _ranges(np.flatnonzero(np.diff(matrix.indptr)), load)
    return [Sparse.of(matrix * ((sources >= start) & (sources < stop))[:, None]) for start, stop in ranges]


def _ranges(sources: Ints, load: float) -> list[tuple[int, int]]:
    return [(part[0], part[-1] + 1) for part in np.array_split(sources, min(math.ceil(load), len(sources)))]


def mixed_sources(deployed: DeployedNetwork) -> list[Population]:
    """Return the populations of which some neuron has weights of both signs on the chip."""
    return [source for source in deployed.network.populations if _count_mixed(deployed, source)]


def second_axons_of_inputs(deployed: DeployedNetwork, chip: Chip) -> int:
    """Return how many inputs take a second axon, on a core that holds all their targets."""
    if chip.core.weight_signs != "two_axons":
        return 0
    return sum(_count_mixed(deployed, source) for source in deployed.entering)


def _count_mixed(deployed: DeployedNetwork, source: Population) -> int:
    excites, inhibits = np.zeros((2, source.size), bool)
    for wires in (p.connectivity for p in deployed.outgoing(source.name)):
        excites |= wires.with_weights(wires.weights > 0).nonzero_fan_out() > 0
        inhibits |= wires.with_weights(wires.weights < 0).nonzero_fan_out() > 0
    return int(np.count_nonzero(excites & inhibits))


def has_own_axon(deployed: DeployedNetwork, chip: Chip, projection: Projection) -> bool:
    """Return whether these are an input's negative weights, which cannot share an axon with its positive ones."""
    if chip.core.weight_signs != "two_axons" or not deployed.network[projection.source].off_chip:
        return False
    return bool((projection.connectivity.weights < 0).all())


def with_axon_for_each_sign(deployed: DeployedNetwork, chip: Chip) -> DeployedNetwork:
    """Return the network with the negative weights of its mixed sources on axons of their own, if the chip asks."""
    mixed = mixed_sources(deployed) if chip.core.weight_signs == "two_axons" else []
    if not mixed:
        return deployed
    network = deployed.network
    copies = {source.name: f"{source.name}.inhibitory" for source in mixed if not source.off_chip}
    split = [p for p in deployed.on_chip if network[p.source] in mixed and (p.connectivity.weights < 0).any()]
    halves = []
    for projection in split:
        halves.append(_of_sign(projection, 1.0))
        halves.append(replace(_of_sign(projection, -1.0), source=copies.get(projection.source, projection.source)))
    halves = [half for half in halves if half.connectivity.n_synapses]
    wiring = [*(p for p in network.projections if p not in split), *halves]
    into_copies = [replace(p, target=copies[p.target], is_added=True) for p in wiring if p.target in copies]
    layers = [replace(network[name], name=copy, is_added=True) for name, copy in copies.items()]
    note = (
        f"{', '.join(source.name for source in mixed)}: an axon's weights have one sign, so the negative ones take a "
        "second axon, and each neuron a copy to drive it."
    )
    return with_added_layers(deployed, layers, [*halves, *into_copies], split, note)


def remedy_for_signs(deployed: DeployedNetwork, chip: Chip) -> str | None:
    """Return what a refusal adds, if second axons are part of the need."""
    mixed = mixed_sources(deployed) if chip.core.weight_signs == "two_axons" else []
    if not mixed:
        return None
    names = ", ".join(f"'{source.name}'" for source in mixed)
    return Message(
        f"An axon has one sign, so a source with weights of both takes two, as in {names}. To save those, train "
        "with one sign for each source. ",
        with_options("{settings:core.weight_signs=stronger} drops the other weights, which changes the network."),
    )


def with_stronger_signs(deployed: DeployedNetwork, chip: Chip) -> tuple[DeployedNetwork, list[str]]:
    """Leave out the weights of each source's weaker sign, if the chip is set up so. Return the network, and a note."""
    mixed = mixed_sources(deployed) if chip.core.weight_signs == "stronger" else []
    if not mixed:
        return deployed, []
    kept: dict[Projection, Projection] = {}
    for source in mixed:
        outgoing = deployed.outgoing(source.name)
        balance = np.sum([p.connectivity.to_sparse().matrix.sum(axis=1) for p in outgoing], axis=0)
        signs = np.where(balance >= 0, 1.0, -1.0)
        # A max pool or a product has no weights.
        kept |= {p: _of_sign(p, signs) for p in outgoing if not deployed.network[p.target].is_operation}
    before = sum(int(projection.connectivity.nonzero_fan_out().sum()) for projection in kept)
    lost = before - sum(projection.connectivity.n_synapses for projection in kept.values())
    note = (
        f"{', '.join(source.name for source in mixed)}: each neuron keeps only the stronger sign of its weights, so "
        f"{lost:,} of {before:,} synapses are lost. Train with one sign for each neuron, or shrink the layers."
    )
    return replace(deployed, network=deployed.network.replacing(kept)), [note]


def _of_sign(projection: Projection, signs: Doubles | float) -> Projection:
    """Return only the synapses whose weights have the sign that is given for their source."""
    synapses = projection.connectivity.to_sparse().matrix.tocoo()
    wanted = np.broadcast_to(signs, synapses.shape[0])[synapses.row]
    weights = np.where(np.sign(synapses.data) == wanted, synapses.data, 0)
    return replace(projection, connectivity=Sparse.of(sparse.coo_array((weights, synapses.coords), synapses.shape)))
