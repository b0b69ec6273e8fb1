"""What each core of a mapping spends."""

import numpy as np

from neurosim.arrays import Ints
from neurosim.deploy.axons import Axons, Placement, incidence, storage
from neurosim.hardware.schema import Hardware
from neurosim.network.connectivity import Connectivity, Kernel
from neurosim.network.model import Network

Usage = dict[str, Ints]
"""For each resource, what each core in use needs."""


def measure_usage(placement: Placement) -> Usage:
    network, hardware, n = placement.pipeline.network, placement.hardware, placement.n_endpoints
    names = ("neurons", "synapse_bits", "input_axons", "output_axons", "target_cores")
    usage = {resource: np.zeros(n, np.int64) for resource in names}
    for name, cores in placement.mapping.layers.items():
        np.add.at(usage["neurons"], cores, network[name].compartments)
        usage["neurons"][cores[0]] += neuron_words(network, name, hardware) - len(cores)
    for projection in placement.pipeline.routed:
        cores = placement.mapping.layers[projection.target]
        usage["synapse_bits"] += synapse_bits(projection.connectivity, cores, n, hardware)
    for axons in placement.axons.values():
        _add_axons(usage, axons, placement)
        np.maximum.at(usage["target_cores"], axons.endpoint, np.diff(axons.targets.indptr)[axons.row])
    return {resource: need[: placement.mapping.n_cores] for resource, need in usage.items()}


def _next_power_of_two(n: int) -> int:
    return 1 << (n - 1).bit_length()


def neuron_words(network: Network, name: str, hardware: Hardware) -> int:
    """The neurons' worth of memory that a layer takes."""
    shape = network[name].shape
    if not hardware.core.power_of_two:
        return network[name].size
    return shape[0] * int(np.prod([_next_power_of_two(side) for side in shape[1:]]))


def synapse_bits(connectivity: Connectivity, cores: Ints, n_cores: int, hardware: Hardware) -> Ints:
    """What each core stores of a projection whose target neurons sit on `cores`."""
    bits = np.zeros(n_cores, np.int64)
    if not isinstance(connectivity, Kernel) or storage(connectivity, hardware) == "sparse_op":
        listed = connectivity.nonzero_fan_in() if hardware.core.synapses_read == "nonzero" else connectivity.fan_in()
        np.add.at(bits, cores, listed * (hardware.bits.weight + hardware.bits.synapse_index))
        return bits
    channels = connectivity.target_shape[0]
    per_channel = (connectivity.unpooled_size or connectivity.weights.size) // channels
    if hardware.core.pooling == "expand":
        per_channel = max(per_channel, int(connectivity.fan_in().max()))
    channel = np.arange(len(cores)) // connectivity.target_pixels
    held: Ints = incidence(channel, cores, (channels, n_cores)).sign().sum(axis=0)
    if hardware.core.power_of_two:
        # Groups are not known to such a core: it keeps a weight for every source channel.
        sources = len(connectivity.weights)
        per_channel = sources * _next_power_of_two(-(-per_channel * connectivity.groups // sources))
        held = np.array([_next_power_of_two(n) if n else 0 for n in held.tolist()])
    bits += held * per_channel * hardware.bits.weight
    return bits


def least_per_neuron(connectivity: Connectivity, hardware: Hardware) -> tuple[Ints, Ints]:
    """The synapse bits and the input axons that each target neuron would need on a core of its own."""
    synapses = connectivity.fan_in()
    bits = synapse_bits(connectivity, np.arange(len(synapses)), len(synapses), hardware)
    return bits, synapses * (storage(connectivity, hardware) != "conv_op")


def _add_axons(usage: Usage, axons: Axons, placement: Placement) -> None:
    n_neurons, n_rows = len(axons.row), axons.targets.shape[0]
    # Keyed by the number of pixels in the source image; unshared, every neuron is a pixel of its own.
    reached = {n_neurons: axons.to_output}
    for fan in axons.fans:
        kernel, pixels = fan.projection.connectivity, n_neurons
        if isinstance(kernel, Kernel) and storage(kernel, placement.hardware) == "conv_op":
            pixels = kernel.rows.n_source * kernel.columns.n_source
        reached[pixels] = reached[pixels] + fan.synapses if pixels in reached else fan.synapses
    for pixels, targets in reached.items():
        if pixels == n_neurons:
            np.add.at(usage["output_axons"], axons.endpoint, np.diff(targets.indptr)[axons.row])
            usage["input_axons"] += np.asarray(np.bincount(axons.row, minlength=n_rows) @ targets.sign())
            continue
        senders, sender = np.unique(axons.endpoint * pixels + np.arange(n_neurons) % pixels, return_inverse=True)
        shared = (incidence(sender, axons.row, (len(senders), n_rows)).sign() @ targets).sign()
        np.add.at(usage["output_axons"], senders // pixels, np.diff(shared.indptr))
        usage["input_axons"] += shared.sum(axis=0)
