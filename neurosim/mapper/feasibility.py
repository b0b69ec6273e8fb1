"""Needs that no mapping can avoid, so that a hopeless network is refused at once."""

import numpy as np

from neurosim.deploy.axons import storage
from neurosim.deploy.limits import RESOURCES, fan_in, synapse_bits
from neurosim.deploy.pipeline import Pipeline
from neurosim.errors import DoesNotFitError
from neurosim.hardware.schema import Hardware


def refuse_hopeless(pipeline: Pipeline, hardware: Hardware, n_cores: int) -> None:
    totals: dict[str, dict[str, int]] = {"neurons": {}, "synapse_bits": {}}
    for layer in pipeline.network.layers:
        incoming = [p for p in pipeline.routed if p.target == layer.name]
        alone, together = np.arange(layer.size), np.zeros(layer.size, np.int64)
        totals["neurons"][layer.name] = layer.size
        totals["synapse_bits"][layer.name] = sum(
            int(synapse_bits(p.connectivity, together, 1, hardware)[0]) for p in incoming
        )
        bits = sum((synapse_bits(p.connectivity, alone, layer.size, hardware) for p in incoming), together)
        _refuse_neuron(layer.name, "synapse_bits", int(bits.max()), hardware)
        # Parallel projections from one source may share their axons, so only the widest of each counts.
        senders = {p.source: together for p in incoming}
        for p in incoming:
            if storage(p.connectivity, hardware) != "conv_op":
                senders[p.source] = np.maximum(senders[p.source], fan_in(p.connectivity))
        _refuse_neuron(layer.name, "input_axons", int(sum(senders.values(), together).max()), hardware)
    for name, by_layer in totals.items():
        resource, need = RESOURCES[name], sum(by_layer.values())
        if (limit := resource.limit(hardware)) and need > limit * n_cores:
            largest = max(by_layer, key=by_layer.__getitem__)
            raise DoesNotFitError(
                f"The network does not fit {hardware.name}: it needs {need:,} {resource.noun} ({by_layer[largest]:,} "
                f"for '{largest}'), and the limit is {limit * n_cores:,}, on {n_cores:,} core(s) of {limit:,} "
                f"(core.{resource.key}). Give it at least {-(-need // limit):,} cores, or raise the limit."
            )


def _refuse_neuron(layer: str, name: str, need: int, hardware: Hardware) -> None:
    resource = RESOURCES[name]
    if (limit := resource.limit(hardware)) and need > limit:
        raise DoesNotFitError(
            f"The network does not fit {hardware.name}: one neuron of '{layer}' needs {need:,} {resource.noun}, and "
            f"a core's limit (core.{resource.key}) is {limit:,}. More cores cannot help: lower the layer's fan-in, "
            "or raise the limit."
        )
