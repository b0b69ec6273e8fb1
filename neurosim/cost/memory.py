"""The memory of the model as trained, and what each core really stores."""

from collections.abc import Sequence

import numpy as np

from neurosim.deploy.axons import Placement
from neurosim.deploy.usage import Usage
from neurosim.hardware.sections import Bits
from neurosim.network.model import Network, Population
from neurosim.result import Memory


def model_memory(network: Network, layers: Sequence[Population], peak_spikes: dict[str, int], bits: Bits) -> Memory:
    """`peak_spikes` holds each layer's spikes in the network's busiest step."""
    trained_neurons = [layer for layer in layers if not layer.is_added]
    return Memory(
        weights=sum(trained.weights for trained in network.trained_into(layers)) * bits.weight,
        potentials=sum(layer.size for layer in trained_neurons) * bits.potential,
        spikes=sum(peak_spikes[layer.name] * layer.address_bits for layer in trained_neurons),
    )


def core_memory(placement: Placement, usage: Usage) -> list[Memory]:
    hardware = placement.hardware
    states = np.zeros(placement.mapping.n_cores, np.int64)
    for layer in placement.pipeline.network.layers:
        has_current = layer.neuron is not None and layer.neuron.syn_decay is not None
        np.add.at(states, placement.mapping.layers[layer.name], layer.compartments + has_current)
    return [
        Memory(
            weights=synapse_bits,
            potentials=n_states * hardware.bits.potential,
            spikes=hardware.noc.buffer_packets * max(axons - 1, 0).bit_length(),
        )
        for synapse_bits, n_states, axons in zip(
            usage["synapse_bits"].tolist(), states.tolist(), usage["input_axons"].tolist(), strict=True
        )
    ]
