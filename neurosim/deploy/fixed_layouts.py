"""Which projections a core's synapse memory holds, and the chips whose fixed layout keeps some elsewhere."""

import math
from dataclasses import replace

import numpy as np

from neurosim.deploy.schedule import DeployedNetwork
from neurosim.hardware.chip import Chip
from neurosim.hardware.core_model import stored_projections
from neurosim.network.algebra import are_equal
from neurosim.network.connectivity import Connectivity, Kernel, Sparse, Taps
from neurosim.network.model import Network, Population, Projection, TrainedLayer

# Chips on which each core is one convolution, its neurons, and a pool on the way to each target.
#
# Such a core has no other form for a layer of weights, so a dense layer is a kernel as large as the map that it reads.


ImageShape = tuple[int, int, int]


def trained_stages(network: Network, projection: Projection) -> list[TrainedLayer]:
    by_name = {trained.name: trained for trained in network.trained_layers}
    return [by_name[name] for name in projection.stages]


def is_pool(stage: TrainedLayer) -> bool:
    return "pool_side" in stage.geometry


def is_convolution(stage: TrainedLayer) -> bool:
    return "kernel_side" in stage.geometry


def pool_side(network: Network, projection: Projection) -> int:
    """Pools that follow one another act as one."""
    return math.prod(stage.geometry["pool_side"] for stage in trained_stages(network, projection) if is_pool(stage))


def image_shape(network: Network, name: str) -> ImageShape:
    """A population's channels, height and width. Without sides, each neuron is a channel."""
    for projection in network.into(name):
        kernel = projection.connectivity
        if isinstance(kernel, Kernel) and kernel.target_pixels > 1:
            return kernel.target_shape
    shape = network[name].shape
    if len(shape) == 1 or not network[name].off_chip:
        return network[name].size, 1, 1
    return math.prod(shape[:-2]), shape[-2], shape[-1]


def dense_kernel_shape(network: Network, projection: Projection) -> ImageShape | None:
    """The map that a dense layer reads, behind its pools. None for any other projection."""
    weights = [stage for stage in trained_stages(network, projection) if not is_pool(stage)]
    if len(weights) != 1 or is_convolution(weights[0]):
        return None
    channels, height, width = image_shape(network, projection.source)
    side = pool_side(network, projection)
    return channels, max(height // side, 1), max(width // side, 1)


def as_kernels(network: Network, projections: list[Projection]) -> list[Projection]:
    """The one kernel of each layer, in the shape in which its core keeps it. Its values are left out."""
    kernels = {}
    for projection in projections:
        if shape := dense_kernel_shape(network, projection):
            weights = np.broadcast_to(np.float32(1), (*shape, network[projection.target].size))
            projection = replace(projection, connectivity=Kernel(weights, Taps.whole(shape[1]), Taps.whole(shape[2])))
        kernels[projection.target] = projection
    return list(kernels.values())


# Chips that are built as input weights, a reservoir of hidden neurons, and a readout.
#
# Only the hidden neurons' synapses onto one another are a list in the synapse memory. The weights from the inputs to
# the hidden neurons, and those from the hidden neurons to the readout, are two full matrices in banks of their own. An
# event reads its whole row of a bank, whichever of those weights the network has.
#
# An alias copies a hidden neuron's spikes onto the output of one other. So where a layer of weights reads the sum of
# two hidden layers, as behind a shortcut, the earlier of them needs no synapses of its own for it.


def readout_layers(deployed: DeployedNetwork, chip: Chip) -> list[Population]:
    """None on a chip that is built otherwise."""
    return deployed.leaving if chip.core.reservoir else []


def hidden_layers(deployed: DeployedNetwork) -> list[Population]:
    return [layer for layer in deployed.network.layers if layer not in deployed.leaving]


def bank_targets(deployed: DeployedNetwork, chip: Chip, source: Population) -> list[Population]:
    """The layers that an event of the `source` reaches through a bank."""
    if not chip.core.reservoir or source in deployed.leaving:
        return []
    if source.off_chip:
        return hidden_layers(deployed) if source in deployed.entering else []
    return deployed.leaving


def is_in_bank(deployed: DeployedNetwork, chip: Chip, projection: Projection) -> bool:
    network = deployed.network
    return network[projection.target] in bank_targets(deployed, chip, network[projection.source])


def listed_projections(deployed: DeployedNetwork, chip: Chip) -> list[Projection]:
    """The routed projections that neither lie in a bank nor go through an alias."""
    aliased = _aliased(deployed) if chip.core.aliases else []
    return [p for p in deployed.routed if p not in aliased and not is_in_bank(deployed, chip, p)]


def _aliased(deployed: DeployedNetwork) -> list[Projection]:
    hidden = hidden_layers(deployed)
    outgoing = [[p for p in deployed.routed if p.source == layer.name] for layer in hidden]
    aliased: list[Projection] = []
    for i, own in enumerate(outgoing):
        # Each layer has one alias, so it takes the one that saves most.
        choices = [_repeated(own, later) for later in outgoing[i + 1 :]]
        aliased.extend(max([[], *choices], key=lambda repeats: len(repeats)))
    return aliased


def _repeated(own: list[Projection], other: list[Projection]) -> list[Projection]:
    """The projections of one layer that equal those of another. None unless all of the other's have their like."""
    repeats = []
    for theirs in other:
        alike = [p for p in own if p.target == theirs.target and are_equal(p.connectivity, theirs.connectivity)]
        if not alike:
            return []
        repeats.append(alike[0])
    return repeats


def in_synapse_memory(deployed: DeployedNetwork, chip: Chip) -> list[Projection]:
    """The projections that a core's synapse memory holds, each with its delay on the chip."""
    held = listed_projections(deployed, chip)
    if chip.layer.one_convolution:
        held = as_kernels(deployed.network, held)
    held = stored_projections([replace(projection, delay=deployed.chip_delay(projection)) for projection in held], chip)
    return _with_delays_joined(held) if chip.rows.word else held


def _with_delays_joined(projections: list[Projection]) -> list[Projection]:
    """A network has a projection for each delay between two layers, but a row keeps each synapse with its own delay."""
    joined = []
    by_route: dict[tuple[str, str], list[Projection]] = {}
    for projection in projections:
        wires = projection.connectivity
        if isinstance(wires, Sparse) or (wires.is_dense and not wires.unpooled_size):
            by_route.setdefault((projection.source, projection.target), []).append(projection)
        else:
            joined.append(projection)
    for parallel in by_route.values():
        union = _union([p.connectivity.to_sparse() for p in parallel]) if len(parallel) > 1 else None
        if union is None:
            joined += parallel
        else:
            joined.append(replace(parallel[0], connectivity=union, delay=max(p.delay for p in parallel)))
    return joined


def _union(lists: list[Sparse]) -> Connectivity | None:
    """The synapses of them all, without their weights. None if two of them join the same neurons."""
    first, *others = (own.with_weights(np.ones(own.n_synapses)).matrix for own in lists)
    union = Sparse(sum(others, first))
    if union.n_synapses < sum(own.n_synapses for own in lists):
        return None
    n_sources, n_targets = union.shape
    is_full = union.n_synapses == n_sources * n_targets
    return Kernel.dense(np.ones((n_targets, n_sources), np.float32)) if is_full else union


def returning_layers(deployed: DeployedNetwork, chip: Chip) -> list[Population]:
    network = deployed.network
    if not chip.core.closed_loop or all(network[p.source].off_chip for p in deployed.routed):
        return []
    return [layer for layer in network.layers if not deployed.sends_values(layer.name)]
