"""Chips that are built as input weights, a reservoir of hidden neurons, and a readout.

Only the hidden neurons' synapses onto one another are a list in the synapse memory. The weights from the inputs to
the hidden neurons, and those from the hidden neurons to the readout, are two full matrices in banks of their own. An
event reads its whole row of a bank, whichever of those weights the network has.
"""

from neurosim.deploy.pipeline import Pipeline
from neurosim.hardware.schema import Hardware
from neurosim.network.model import Population, Projection


def readout_layers(pipeline: Pipeline, hardware: Hardware) -> list[Population]:
    """None on a chip that is built otherwise."""
    return pipeline.leaving if hardware.core.reservoir else []


def hidden_layers(pipeline: Pipeline) -> list[Population]:
    return [layer for layer in pipeline.network.layers if layer not in pipeline.leaving]


def bank_targets(pipeline: Pipeline, hardware: Hardware, source: Population) -> list[Population]:
    """The layers that an event of the `source` reaches through a bank."""
    if not hardware.core.reservoir or source in pipeline.leaving:
        return []
    if source.off_chip:
        return hidden_layers(pipeline) if source in pipeline.entering else []
    return pipeline.leaving


def is_in_bank(pipeline: Pipeline, hardware: Hardware, projection: Projection) -> bool:
    network = pipeline.network
    return network[projection.target] in bank_targets(pipeline, hardware, network[projection.source])
