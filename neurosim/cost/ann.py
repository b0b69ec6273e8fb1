"""The same network as an ANN: one pass, with a multiply and an add for each synapse."""

from collections.abc import Sequence

from neurosim.hardware.sections import Bits
from neurosim.network.model import Network, Population
from neurosim.result import Ann, AnnMemory

# 32-bit floats at 45 nm and 0.9 V: Horowitz, ISSCC 2014.
MULTIPLY_J = 3.7e-12
ADD_J = 0.9e-12
BASIS = (
    "The ANN's energy is the customary estimate: 32-bit float arithmetic at 45 nm (3.7 pJ a multiply, 0.9 pJ an "
    "add), with no memory access or idle power. The SNN's includes both, so the two are not like for like."
)


def as_ann(network: Network, layers: Sequence[Population], bits: Bits) -> Ann:
    """Weights and activations both have the width of the chip's weights."""
    trained = network.trained_into(layers)
    macs, adds = sum(layer.macs for layer in trained), sum(layer.adds for layer in trained)
    memory = AnnMemory(
        weights=sum(layer.weights for layer in trained) * bits.weight,
        activations=sum(layer.size for layer in layers if not layer.is_added) * bits.weight,
    )
    return Ann(macs=macs, adds=adds, energy_j=macs * MULTIPLY_J + adds * ADD_J, memory_bits=memory)
