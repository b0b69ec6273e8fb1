"""Needs that no mapping can avoid, so that a hopeless network is refused at once."""

from collections.abc import Iterator

import numpy as np

from neurosim.deploy.limits import RESOURCES, network_needs, refuse_unmet
from neurosim.deploy.pipeline import Pipeline
from neurosim.deploy.relays import can_relay
from neurosim.deploy.synapse_memory import in_synapse_memory, least_bits
from neurosim.deploy.usage import delay_factors, least_per_neuron
from neurosim.hardware.schema import Hardware
from neurosim.network.model import Population, Projection
from neurosim.result import Need


def refuse_hopeless(pipeline: Pipeline, hardware: Hardware, n_cores: int) -> int:
    """Returns a lower bound on the cores."""
    least, fixed = list(_least_needs(pipeline, hardware, n_cores)), network_needs(pipeline, hardware)
    # Relays may yet cure a fan-out.
    fixed = [need for need in fixed if need.key != "core.max_fan_out" or not can_relay(hardware)]
    refuse_unmet("network", [*least, *fixed], hardware)
    variants, fewest = hardware.core.variants, 1
    for need, key in zip(least, ("max_neurons", "synapse_memory"), strict=False):
        if usual := getattr(hardware.core, key):
            fewest = max(fewest, -(-need.need // max([usual, *(getattr(variant, key) or 0 for variant in variants)])))
    return min(fewest, n_cores)


def _least_needs(pipeline: Pipeline, hardware: Hardware, n_cores: int) -> Iterator[Need]:
    mesh = hardware.system
    places = np.argwhere(np.ones((mesh.width, mesh.height, mesh.cores_per_tile)))
    limits = {name: np.sort(resource.limits(hardware, places))[-n_cores:] for name, resource in RESOURCES.items()}
    stored, factors = in_synapse_memory(pipeline, hardware), delay_factors(pipeline, hardware)
    by_layer = {
        layer.name: _layer_needs(layer, stored, factors[layer.name], hardware) for layer in pipeline.network.layers
    }
    for name in ("neurons", "synapse_bits"):
        (key, noun), totals = RESOURCES[name], {layer: whole[name] for layer, (whole, _) in by_layer.items()}
        need, largest = sum(totals.values()), max(totals, key=totals.__getitem__)
        fewest = np.ceil(need / limits[name][-1])
        remedy = f"'{largest}' takes {totals[largest]:,}. Shrink it, or use a chip of at least {fewest:,.0f} cores"
        yield Need.of(noun, f"core.{key}, on {n_cores:,} core(s)", "it", need, limits[name].sum(), remedy)
    for name in ("synapse_bits", "input_axons"):
        (key, noun), widest = RESOURCES[name], max(by_layer, key=lambda layer: by_layer[layer][1][name])
        where, remedy = f"one neuron of '{widest}'", "More cores cannot help: lower the layer's fan-in"
        yield Need.of(f"{noun} on its core", f"core.{key}", where, by_layer[widest][1][name], limits[name][-1], remedy)


def _layer_needs(
    layer: Population, stored: list[Projection], delay_factor: int, hardware: Hardware
) -> tuple[dict[str, int], dict[str, int]]:
    """The least of the whole layer, and those of its most demanding neuron on a core of its own."""
    incoming = [p for p in stored if p.target == layer.name]
    together = np.zeros(layer.size, np.int64)
    total_bits = sum(least_bits(p.connectivity, hardware, p.delay) for p in incoming)
    bits, senders = together, {p.source: together for p in incoming}
    for p in incoming:
        own_bits, axons = least_per_neuron(p.connectivity, hardware, p.delay)
        # Parallel projections from one source may share their axons, so only the widest of each counts.
        bits, senders[p.source] = bits + own_bits, np.maximum(senders[p.source], axons)
    neuron = {"synapse_bits": int(bits.max()), "input_axons": int(sum(senders.values(), together).max())}
    return {"neurons": layer.size * layer.compartments * delay_factor, "synapse_bits": total_bits}, neuron
