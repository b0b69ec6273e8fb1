"""Neurons that a chip needs beyond the trained ones: for partial sums, and for weights of both signs."""

from collections.abc import Iterator
from dataclasses import replace

import networkx as nx
import numpy as np
from scipy import sparse

from neurosim.common.arrays import Doubles, Ints
from neurosim.common.messages import Message, with_options
from neurosim.deploy.schedule import DeployedNetwork, with_added_layers
from neurosim.hardware.chip import Chip
from neurosim.hardware.core_model import storage_form
from neurosim.hardware.synapse_memory import least_per_neuron
from neurosim.network.algebra import have_equal_weights
from neurosim.network.connectivity import Connectivity, Kernel, Sparse
from neurosim.network.model import HOLDER, Population, Projection

# Splitting a fan-in that no core can take.
#
# Neurons without memory each sum some of the inputs and pass the sum on as a real value. They hold the chip's integers
# exactly, so the outputs stay the same, unless the extra step stretches a loop.


_MAX_LEVELS = 8


def with_partial_sums(deployed: DeployedNetwork, chip: Chip) -> DeployedNetwork:
    """The network itself, if every neuron fits a core or the chip cannot send a sum."""
    if not chip.neuron.real_values or chip.core.whole_layers:
        return deployed
    for layer in deployed.network.layers:
        for _ in range(0 if layer.takes_max else _MAX_LEVELS):
            incoming = [p for p in deployed.on_chip if p.target == layer.name]
            if _load([p.connectivity for p in incoming], chip) <= 1:
                break
            if (split := _split(deployed, chip, layer, incoming)) is None:
                break
            deployed = split
    return deployed


def _load(inputs: list[Connectivity], chip: Chip) -> float:
    """The share of its core's tightest limit that the most demanding neuron needs."""
    core, skips = chip.core, chip.core.synapses_read == "nonzero"
    limits = (core.synapse_memory, core.max_input_axons, core.max_fan_in)
    needs = [(*least_per_neuron(c, chip), c.nonzero_fan_in() if skips else c.fan_in()) for c in inputs]
    for i, connectivity in enumerate(inputs if core.shared_kernels else ()):
        if any(have_equal_weights(connectivity, earlier) for earlier in inputs[:i]):
            # The addends of a sum point to one copy of their weights.
            bits, axons, fan_in = needs[i]
            needs[i] = (0 * bits, axons, fan_in)
    return float((np.sum(needs, axis=0).max(axis=1) / [limit or np.inf for limit in limits]).max()) if inputs else 0.0


def _split(
    deployed: DeployedNetwork, chip: Chip, layer: Population, incoming: list[Projection]
) -> DeployedNetwork | None:
    network = deployed.network
    downstream = nx.descendants(nx.DiGraph((p.source, p.target) for p in network.projections), layer.name)
    # A loop cannot spare the extra step, so its synapses stay on the neuron if they leave room for the sums.
    kept = [p for p in incoming if p.source == layer.name or p.source in downstream]
    kept = kept if _load([p.connectivity for p in kept], chip) <= 0.75 else []
    groups: list[list[Projection]] = []
    for projection in incoming:
        for piece in _pieces(projection.connectivity, chip) if projection not in kept else ():
            if not groups or _load([piece, *(p.connectivity for p in groups[-1])], chip) > 1:
                groups.append([])
            groups[-1].append(replace(projection, connectivity=piece))
    if all(len(group) == 1 and group[0].connectivity.fan_in().max() == 1 for group in groups):
        return None
    taken = sum(name.startswith(f"{layer.name}.part") for name in network.index)
    names = [f"{layer.name}.part{taken + i}" for i in range(len(groups))]
    parts = [Population(name, layer.shape, HOLDER, is_added=True) for name in names]
    added = [replace(p, target=name) for name, group in zip(names, groups, strict=True) for p in group]
    added += [Projection(name, layer.name, Sparse.one_to_one(np.ones(layer.size)), is_added=True) for name in names]
    note = f"{layer.name}: its fan-in is split over {len(parts)} layers of partial sums."
    return with_added_layers(deployed, parts, added, [p for p in incoming if p not in kept], note)


def _pieces(connectivity: Connectivity, chip: Chip) -> Iterator[Connectivity]:
    """Cut by source into near-equal pieces that each fit a core, or cannot be cut further."""
    load = _load([connectivity], chip)
    if load <= 1 or connectivity.fan_in().max() == 1:
        yield connectivity
    elif isinstance(connectivity, Kernel) and connectivity.groups == 1 and len(connectivity.weights) > 1:
        for start, stop in _ranges(np.arange(len(connectivity.weights)), load):
            yield from _pieces(connectivity.of_channels(start, stop), chip)
    elif storage_form(connectivity, chip) != "sparse_op":
        yield from _pieces(connectivity.to_sparse(), chip)
    else:
        matrix = connectivity.to_sparse().matrix
        for start, stop in _ranges(np.flatnonzero(np.diff(matrix.indptr)), load):
            sources = np.arange(matrix.shape[0])
            yield from _pieces(Sparse.of(matrix * ((sources >= start) & (sources < stop))[:, None]), chip)


def _ranges(sources: Ints, load: float) -> list[tuple[int, int]]:
    return [(part[0], part[-1] + 1) for part in np.array_split(sources, min(int(np.ceil(load)), len(sources)))]


# Chips on which all the weights of one axon have the same sign.
#
# A source that both excites and inhibits then needs two axons. The host sends an input to both, and a neuron gets a
# copy that takes over its negative weights. A user who has no room for that may keep only each source's stronger sign.


_COPY = ".inhibitory"


def mixed_sources(deployed: DeployedNetwork) -> list[Population]:
    """The populations of which some neuron has weights of both signs on the chip."""
    return [source for source in deployed.network.populations if _count_mixed(deployed, source)]


def second_axons_of_inputs(deployed: DeployedNetwork, chip: Chip) -> int:
    """On a core that holds all their targets."""
    if chip.core.weight_signs != "two_axons":
        return 0
    return sum(_count_mixed(deployed, source) for source in deployed.entering)


def _count_mixed(deployed: DeployedNetwork, source: Population) -> int:
    excites, inhibits = np.zeros((2, source.size), bool)
    for wires in (p.connectivity for p in deployed.on_chip if p.source == source.name):
        excites |= wires.with_weights(wires.weights > 0).nonzero_fan_out() > 0
        inhibits |= wires.with_weights(wires.weights < 0).nonzero_fan_out() > 0
    return int(np.count_nonzero(excites & inhibits))


def has_own_axon(deployed: DeployedNetwork, chip: Chip, projection: Projection) -> bool:
    """Whether these are an input's negative weights, which cannot share an axon with its positive ones."""
    if chip.core.weight_signs != "two_axons" or not deployed.network[projection.source].off_chip:
        return False
    return bool((projection.connectivity.weights < 0).all())


def with_axon_for_each_sign(deployed: DeployedNetwork, chip: Chip) -> DeployedNetwork:
    """The network itself, if no source needs a second axon. The spikes stay as they are."""
    mixed = mixed_sources(deployed) if chip.core.weight_signs == "two_axons" else []
    if not mixed:
        return deployed
    copies = {source.name: f"{source.name}{_COPY}" for source in mixed if not source.off_chip}
    split = [
        projection
        for projection in deployed.on_chip
        if deployed.network[projection.source] in mixed and (projection.connectivity.weights < 0).any()
    ]
    halves = []
    for projection in split:
        halves.append(_of_sign(projection, 1.0))
        halves.append(replace(_of_sign(projection, -1.0), source=copies.get(projection.source, projection.source)))
    halves = [half for half in halves if half.connectivity.n_synapses]
    wiring = [*(p for p in deployed.network.projections if p not in split), *halves]
    into_copies = [replace(p, target=copies[p.target], is_added=True) for p in wiring if p.target in copies]
    layers = [replace(deployed.network[name], name=copy, is_added=True) for name, copy in copies.items()]
    note = (
        f"{', '.join(source.name for source in mixed)}: an axon's weights have one sign, so the negative ones take a "
        "second axon, and each neuron a copy to drive it."
    )
    return with_added_layers(deployed, layers, [*halves, *into_copies], split, note)


def remedy_for_signs(deployed: DeployedNetwork, chip: Chip) -> str | None:
    """What a refusal adds, if second axons are part of the need."""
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
    """With the weights of each source's weaker sign left out, if the chip is set up so; and a note on it."""
    mixed = mixed_sources(deployed) if chip.core.weight_signs == "stronger" else []
    if not mixed:
        return deployed, []
    kept: dict[Projection, Projection] = {}
    for source in mixed:
        outgoing = [p for p in deployed.on_chip if p.source == source.name]
        balance = np.sum([p.connectivity.to_sparse().matrix.sum(axis=1) for p in outgoing], axis=0)
        signs = np.where(balance >= 0, 1.0, -1.0)
        # A max pool has windows, not weights.
        kept |= {p: _of_sign(p, signs) for p in outgoing if not deployed.network[p.target].takes_max}
    before = sum(int(projection.connectivity.nonzero_fan_out().sum()) for projection in kept)
    lost = before - sum(projection.connectivity.n_synapses for projection in kept.values())
    note = (
        f"{', '.join(source.name for source in mixed)}: each neuron keeps only the stronger sign of its weights, so "
        f"{lost:,} of {before:,} synapses are lost. Train with one sign for each neuron, or shrink the layers."
    )
    network = replace(deployed.network, projections=tuple(kept.get(p, p) for p in deployed.network.projections))
    return replace(deployed, network=network), [note]


def _of_sign(projection: Projection, signs: Doubles | float) -> Projection:
    """Only the synapses whose weights have the sign that is given for their source."""
    synapses = projection.connectivity.to_sparse().matrix.tocoo()
    wanted = np.broadcast_to(signs, synapses.shape[0])[synapses.coords[0]]
    weights = np.where(np.sign(synapses.data) == wanted, synapses.data, 0)
    return replace(projection, connectivity=Sparse.of(sparse.coo_array((weights, synapses.coords), synapses.shape)))
