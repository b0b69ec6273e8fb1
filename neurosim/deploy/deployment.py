"""From the trained network to the one that the chip runs, one cause of loss at a time."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from neurosim.deploy.branches import skew_on_chip
from neurosim.deploy.host import split_at_ports
from neurosim.deploy.neuron_model import nearest_neurons, with_compartments
from neurosim.deploy.neuron_settings import with_merged_settings
from neurosim.deploy.partial_sums import with_partial_sums
from neurosim.deploy.pipeline import Pipeline
from neurosim.deploy.quantisation import quantise
from neurosim.deploy.signs import with_axon_for_each_sign, with_stronger_signs
from neurosim.hardware.schema import Hardware
from neurosim.network.connectivity import Kernel
from neurosim.network.model import Network, Projection

Numerics = Literal["chip", "float"]


@dataclass(frozen=True, eq=False)
class Deployment:
    pipeline: Pipeline
    """What the chip runs."""
    stages: dict[str, Pipeline]
    """The network as `trained`, and after the `neuron_model`, the `weights` and the `state` have each been
    made the chip's. Where a step changes nothing, it has the same object as the one before."""
    notes: tuple[str, ...]


def deploy(network: Network, hardware: Hardware, real_input: bool, numerics: Numerics = "chip") -> Deployment:
    """Raises a `DoesNotFitError` if the network needs something that the chip lacks."""
    network = split_at_ports(network, hardware, real_input)
    network, notes = with_compartments(network, hardware.neuron)
    modelled, changes = nearest_neurons(network, hardware)
    if numerics == "float":
        modelled = network
        changes = [f"Run as trained, and so not as {hardware.name} would run it. {change}" for change in changes]
    notes += changes
    skewed = skew_on_chip(modelled, hardware, real_input)
    networks = dict.fromkeys(("neuron_model", "weights", "state"), skewed.network)
    if numerics == "chip":
        signed, dropped = with_stronger_signs(skewed, hardware)
        quantised = quantise(signed, hardware)
        integer, merges = with_merged_settings(quantised.integer, hardware)
        networks |= {"weights": quantised.rounded_weights, "state": integer}
        notes += [*dropped, *quantised.notes, *merges]
    final = networks["state"]
    # A max pool has windows, not weights, and the engine walks them only as a kernel.
    stored = (p if final[p.target].takes_max else _smallest_form(p, hardware) for p in final.projections)
    pruned = replace(final, projections=tuple(stored))
    pipelines = {id(network): Pipeline.unskewed(network, real_input)}
    pipelines |= {id(stage): replace(skewed, network=stage) for stage in networks.values()}
    pipelines[id(final)] = replace(skewed, network=pruned)
    stages = {name: pipelines[id(stage)] for name, stage in {"trained": network, **networks}.items()}
    with_copies = with_axon_for_each_sign(stages["state"], hardware)
    return Deployment(with_partial_sums(with_copies, hardware), stages, tuple(notes))


def _smallest_form(projection: Projection, hardware: Hardware) -> Projection:
    """A chip that skips zero weights stores a dense layer as a list, if that is smaller."""
    kernel, bits = projection.connectivity, hardware.bits
    if hardware.core.synapses_read != "nonzero" or hardware.core.whole_layers:
        return projection
    if not isinstance(kernel, Kernel) or not kernel.is_dense or kernel.unpooled_size:
        return projection
    is_smaller = np.count_nonzero(kernel.weights) * (bits.weight + bits.synapse_index) < kernel.n_synapses * bits.weight
    return replace(projection, connectivity=kernel.to_sparse()) if is_smaller else projection
