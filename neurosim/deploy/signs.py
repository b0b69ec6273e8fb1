"""Chips on which all the weights of one axon have the same sign.

A source that both excites and inhibits then needs two axons. The host sends an input to both, and a neuron gets a
copy that takes over its negative weights. A user who has no room for that may keep only each source's stronger sign.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from neurosim.arrays import Doubles
from neurosim.deploy.pipeline import Pipeline, with_added
from neurosim.hardware.schema import Hardware
from neurosim.network.connectivity import Sparse
from neurosim.network.model import Population, Projection

_COPY = ".inhibitory"


def mixed_sources(pipeline: Pipeline) -> list[Population]:
    """The populations of which some neuron has weights of both signs on the chip."""
    return [source for source in pipeline.network.populations if _count_mixed(pipeline, source)]


def second_axons_of_inputs(pipeline: Pipeline, hardware: Hardware) -> int:
    """On a core that holds all their targets."""
    if hardware.core.weight_signs != "two_axons":
        return 0
    return sum(_count_mixed(pipeline, source) for source in pipeline.entering)


def _count_mixed(pipeline: Pipeline, source: Population) -> int:
    excites, inhibits = np.zeros((2, source.size), bool)
    for wires in (p.connectivity for p in pipeline.on_chip if p.source == source.name):
        excites |= wires.with_weights(wires.weights > 0).nonzero_fan_out() > 0
        inhibits |= wires.with_weights(wires.weights < 0).nonzero_fan_out() > 0
    return int(np.count_nonzero(excites & inhibits))


def has_own_axon(pipeline: Pipeline, hardware: Hardware, projection: Projection) -> bool:
    """Whether these are an input's negative weights, which cannot share an axon with its positive ones."""
    if hardware.core.weight_signs != "two_axons" or not pipeline.network[projection.source].off_chip:
        return False
    return bool((projection.connectivity.weights < 0).all())


def with_axon_for_each_sign(pipeline: Pipeline, hardware: Hardware) -> Pipeline:
    """The pipeline itself, if no source needs a second axon. The spikes stay as they are."""
    mixed = mixed_sources(pipeline) if hardware.core.weight_signs == "two_axons" else []
    if not mixed:
        return pipeline
    copies = {source.name: f"{source.name}{_COPY}" for source in mixed if not source.off_chip}
    split = [
        projection
        for projection in pipeline.on_chip
        if pipeline.network[projection.source] in mixed and (projection.connectivity.weights < 0).any()
    ]
    halves = []
    for projection in split:
        halves.append(_of_sign(projection, 1.0))
        halves.append(replace(_of_sign(projection, -1.0), source=copies.get(projection.source, projection.source)))
    halves = [half for half in halves if half.connectivity.n_synapses]
    wiring = [*(p for p in pipeline.network.projections if p not in split), *halves]
    into_copies = [replace(p, target=copies[p.target], is_added=True) for p in wiring if p.target in copies]
    layers = [replace(pipeline.network[name], name=copy, is_added=True) for name, copy in copies.items()]
    note = (
        f"{', '.join(source.name for source in mixed)}: an axon's weights have one sign, so the negative ones take a "
        "second axon, and each neuron a copy to drive it."
    )
    return with_added(pipeline, layers, [*halves, *into_copies], split, note)


def remedy_for_signs(pipeline: Pipeline, hardware: Hardware) -> str | None:
    """What a refusal adds, if second axons are part of the need."""
    mixed = mixed_sources(pipeline) if hardware.core.weight_signs == "two_axons" else []
    if not mixed:
        return None
    names = ", ".join(f"'{source.name}'" for source in mixed)
    return (
        f"An axon has one sign, so a source with weights of both takes two, as in {names}. To save those, train with "
        "one sign for each source. --set core.weight_signs=stronger drops the other weights, which changes the network."
    )


def with_stronger_signs(pipeline: Pipeline, hardware: Hardware) -> tuple[Pipeline, list[str]]:
    """With the weights of each source's weaker sign left out, if the chip is set up so; and a note on it."""
    mixed = mixed_sources(pipeline) if hardware.core.weight_signs == "stronger" else []
    if not mixed:
        return pipeline, []
    kept: dict[Projection, Projection] = {}
    for source in mixed:
        outgoing = [p for p in pipeline.on_chip if p.source == source.name]
        balance = np.sum([p.connectivity.to_sparse().matrix.sum(axis=1) for p in outgoing], axis=0)
        signs = np.where(balance >= 0, 1.0, -1.0)
        # A max pool has windows, not weights.
        kept |= {p: _of_sign(p, signs) for p in outgoing if not pipeline.network[p.target].takes_max}
    before = sum(int(projection.connectivity.nonzero_fan_out().sum()) for projection in kept)
    lost = before - sum(projection.connectivity.n_synapses for projection in kept.values())
    note = (
        f"{', '.join(source.name for source in mixed)}: each neuron keeps only the stronger sign of its weights, so "
        f"{lost:,} of {before:,} synapses are lost. Train with one sign for each neuron, or shrink the layers."
    )
    network = replace(pipeline.network, projections=tuple(kept.get(p, p) for p in pipeline.network.projections))
    return replace(pipeline, network=network), [note]


def _of_sign(projection: Projection, signs: Doubles | float) -> Projection:
    """Only the synapses whose weights have the sign that is given for their source."""
    synapses = projection.connectivity.to_sparse().matrix.tocoo()
    wanted = np.broadcast_to(signs, synapses.shape[0])[synapses.coords[0]]
    weights = np.where(np.sign(synapses.data) == wanted, synapses.data, 0)
    return replace(projection, connectivity=Sparse.of(sparse.coo_array((weights, synapses.coords), synapses.shape)))
