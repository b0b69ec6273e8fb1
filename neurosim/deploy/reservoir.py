"""Chips that are built as input weights, a reservoir of hidden neurons, and a readout.

Only the hidden neurons' synapses onto one another are a list in the synapse memory. The weights from the inputs to
the hidden neurons, and those from the hidden neurons to the readout, are two full matrices in banks of their own. An
event reads its whole row of a bank, whichever of those weights the network has.

An alias copies a hidden neuron's spikes onto the output of one other. So where a layer of weights reads the sum of two
hidden layers, as behind a shortcut, the earlier of them needs no synapses of its own for it.
"""

from neurosim.deploy.pipeline import Pipeline
from neurosim.hardware.schema import Hardware
from neurosim.network.algebra import are_equal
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


def listed_projections(pipeline: Pipeline, hardware: Hardware) -> list[Projection]:
    """The routed projections that neither lie in a bank nor go through an alias."""
    aliased = _aliased(pipeline) if hardware.core.aliases else []
    return [p for p in pipeline.routed if p not in aliased and not is_in_bank(pipeline, hardware, p)]


def _aliased(pipeline: Pipeline) -> list[Projection]:
    hidden = hidden_layers(pipeline)
    outgoing = [[p for p in pipeline.routed if p.source == layer.name] for layer in hidden]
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
