"""From the trained network to the one that the chip runs, one cause of loss at a time."""

from dataclasses import dataclass, replace
from typing import Literal

from neurosim.deploy.branches import skew_on_chip
from neurosim.deploy.forms import CHEAPEST, Form, in_form, notes_on_form
from neurosim.deploy.host import split_at_ports
from neurosim.deploy.neuron_model import nearest_neurons, with_compartments
from neurosim.deploy.neuron_settings import with_merged_settings
from neurosim.deploy.partial_sums import with_partial_sums
from neurosim.deploy.pipeline import Pipeline
from neurosim.deploy.quantisation import quantise
from neurosim.deploy.signs import with_axon_for_each_sign, with_stronger_signs
from neurosim.deploy.sparsity import as_stored, notes_on_storage
from neurosim.hardware.schema import Hardware
from neurosim.network.model import Network

Numerics = Literal["chip", "float"]


@dataclass(frozen=True, eq=False)
class Deployment:
    pipeline: Pipeline
    """What the chip runs."""
    stages: dict[str, Pipeline]
    """The network as `trained`, and after the `neuron_model`, the `weights` and the `state` have each been
    made the chip's. Where a step changes nothing, it has the same object as the one before."""
    notes: tuple[str, ...]
    form: Form

    def after(self, *notes: str) -> "Deployment":
        """With these notes before its own."""
        return replace(self, notes=(*notes, *self.notes))

    def with_numerics(self, numerics: Numerics, hardware: Hardware) -> "Deployment":
        """The same layers, with or without the chip's arithmetic."""
        trained = self.stages["trained"]
        form = Form(kept=frozenset(trained.network.index), only_kept=True, storage=self.form.storage)
        return deploy(trained.network, hardware, trained.real_input, numerics, form)


def in_stored_form(network: Network, hardware: Hardware, real_input: bool, form: Form) -> Network:
    """The same function, with the layers and the storage that the chip will have."""
    network = split_at_ports(in_form(network, real_input, hardware, form), hardware, real_input)
    return as_stored(network, real_input, hardware, form.storage or hardware.core.synapse_storage)


def deploy(
    network: Network, hardware: Hardware, real_input: bool, numerics: Numerics = "chip", form: Form = CHEAPEST
) -> Deployment:
    """Raises a `DoesNotFitError` if the network needs something that the chip lacks."""
    written = network
    network, notes = with_compartments(in_stored_form(written, hardware, real_input, form), hardware.neuron)
    modelled, changes = nearest_neurons(network, hardware)
    if numerics == "float":
        modelled = network
        changes = [f"Run as trained, and so not as {hardware.name} would run it. {change}" for change in changes]
    notes += changes
    skewed = skew_on_chip(modelled, hardware, real_input)
    networks = dict.fromkeys(("neuron_model", "weights", "state"), skewed.network)
    final = skewed.network
    if numerics == "chip":
        signed, dropped = with_stronger_signs(skewed, hardware)
        quantised = quantise(signed, hardware)
        final, merges = with_merged_settings(quantised.integer, hardware)
        networks |= {"weights": quantised.rounded_weights, "state": final}
        notes += [*dropped, *quantised.notes, *merges]
    pipelines = {id(network): Pipeline.unskewed(network, real_input)}
    pipelines |= {id(stage): replace(skewed, network=stage) for stage in networks.values()}
    if hardware.core.synapses_read == "nonzero" and networks["weights"] is not skewed.network:
        # Rounding has made more zeros, which this chip does not read.
        stored = as_stored(final, real_input, hardware, form.storage or hardware.core.synapse_storage)
        pipelines[id(final)] = replace(skewed, network=stored)
    stages = {name: pipelines[id(stage)] for name, stage in {"trained": network, **networks}.items()}
    notes = [*notes_on_form(written, network), *notes_on_storage(stages["state"], hardware), *notes]
    with_copies = with_axon_for_each_sign(stages["state"], hardware)
    return Deployment(with_partial_sums(with_copies, hardware), stages, tuple(notes), form)
