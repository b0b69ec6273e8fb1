"""The one judge of whether a network, and a mapping of it, keep the chip's limits."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from neurosim.common.arrays import Doubles, Ints
from neurosim.deploy.added_neurons import second_axons_of_inputs
from neurosim.deploy.fixed_layouts import (
    dense_kernel_shape,
    hidden_layers,
    in_synapse_memory,
    listed_projections,
    pool_side,
    returning_layers,
)
from neurosim.deploy.schedule import DeployedNetwork, in_loops
from neurosim.errors import DoesNotFitError
from neurosim.hardware.chip import Chip
from neurosim.hardware.core_model import RESOURCES
from neurosim.hardware.synapse_memory import least_bits, least_per_neuron
from neurosim.mapping.axon_table import MappedNetwork
from neurosim.mapping.core_mapping import CoreMapping
from neurosim.mapping.relays import can_relay, with_relays
from neurosim.mapping.resources import CoreUsage, delay_factors, measure_usage
from neurosim.network.model import Population, Projection
from neurosim.results.schema import Fit, ResourceNeed


def limit_shares(usage: CoreUsage, chip: Chip, places: Ints) -> dict[str, Doubles]:
    """Need over limit, for each resource and core."""
    return {name: need / RESOURCES[name].limits(chip, places) for name, need in usage.items()}


def refuse_unmet(subject: str, needs: list[ResourceNeed], chip: Chip) -> None:
    if unmet := sorted((need for need in needs if need.use > 1), key=lambda need: -need.use):
        reasons = " Also, ".join(need.explain() for need in unmet[:3])
        raise DoesNotFitError(f"The {subject} does not fit {chip.name}: {reasons}", needs)


def mapping_needs(mapped: MappedNetwork, usage: CoreUsage) -> list[ResourceNeed]:
    """Each resource on the core where it is tightest, and the cores themselves."""
    chip, mapping = mapped.chip, mapped.mapping
    needs = [ResourceNeed.of("cores", "mesh", "the network", mapping.n_cores, chip.system.n_cores, "Add cores")]
    for name, share in limit_shares(usage, chip, mapping.places).items():
        key, noun = RESOURCES[name]
        core = int((share if share.any() else usage[name]).argmax())
        limit = RESOURCES[name].limits(chip, mapping.places[core : core + 1])[0]
        remedy = "Move neurons to other cores"
        needs.append(ResourceNeed.of(noun, f"core.{key}", mapping.describe(core), usage[name][core], limit, remedy))
    if chip.core.whole_layers:
        held = {name: np.unique(cores) for name, cores in mapping.layers.items()}
        widest, layers = max(held, key=lambda name: len(held[name])), np.bincount(np.concatenate(list(held.values())))
        key, remedy = "core.whole_layers", "Give each layer a core of its own"
        needs.append(ResourceNeed.of("cores for one layer", key, f"'{widest}'", len(held[widest]), 1, remedy))
        needs.append(
            ResourceNeed.of("layers on one core", key, mapping.describe(int(layers.argmax())), layers.max(), 1, remedy)
        )
    return needs


def network_needs(deployed: DeployedNetwork, chip: Chip) -> list[ResourceNeed]:
    """What no mapping changes, each where it is greatest."""
    worst: dict[str, ResourceNeed] = {}
    for need in (
        *_delay_needs(deployed, chip),
        *_connection_needs(deployed, chip),
        *_room_needs(deployed, chip),
        *_refractory_needs(deployed, chip),
        *_port_needs(deployed, chip),
        *_shape_needs(deployed, chip),
    ):
        worst[need.key] = max(worst.get(need.key, need), need, key=lambda need: (need.use, need.need))
    return list(worst.values())


def _delay_needs(deployed: DeployedNetwork, chip: Chip) -> Iterator[ResourceNeed]:
    key, longest = "core.max_delay_steps", chip.core.max_delay_steps
    is_untimed = chip.core.short_branches == "untimed"
    loops = in_loops(deployed.network) if is_untimed else []
    for projection in deployed.routed:
        route = f"'{projection.source}' -> '{projection.target}'"
        if not is_untimed or longest is None or projection in loops:
            remedy = "Shorten the delay, or the branch that it must wait for"
            yield ResourceNeed.of("steps of delay", key, route, deployed.chip_delay(projection), longest, remedy)
        else:
            # Without steps a packet takes none, so no branch waits, and every trained delay must be held in full.
            remedy = "The chip has no steps: train without the delay"
            yield ResourceNeed.of("steps of delay", key, route, projection.delay, longest - 1, remedy)


def _refractory_needs(deployed: DeployedNetwork, chip: Chip) -> Iterator[ResourceNeed]:
    for layer in deployed.network.layers:
        if (longest := chip.neuron.max_refractory_steps) and layer.neuron and layer.neuron.refractory_steps:
            key, steps = "neuron.max_refractory_steps", layer.neuron.refractory_steps
            yield ResourceNeed.of(
                "refractory steps", key, f"'{layer.name}'", steps, longest, "Train with a longer step"
            )


def _room_needs(deployed: DeployedNetwork, chip: Chip) -> Iterator[ResourceNeed]:
    """Where some neurons cannot use all of the chip's room, or take the inputs' too."""
    core, n_cores = chip.core, chip.system.n_cores
    if core.reservoir and (hidden := hidden_layers(deployed)):
        room = (core.max_neurons - (chip.io.max_outputs or 0)) * n_cores
        key = "core.max_neurons less io.max_outputs"
        yield ResourceNeed.of("hidden neurons", key, "the network", _neurons(hidden), room, _shrink(hidden))
    if core.max_input_axons and (returning := returning_layers(deployed, chip)):
        sources = [*deployed.entering, *returning]
        noun, room = "rows for its inputs and spiking neurons", core.max_input_axons * n_cores
        rows = _neurons(sources) + (second_axons_of_inputs(deployed, chip) if n_cores == 1 else 0)
        yield ResourceNeed.of(noun, "core.max_input_axons in all", "the network", rows, room, _shrink(sources))


def _neurons(populations: list[Population]) -> int:
    return sum(population.size * population.compartments for population in populations)


def _shrink(populations: list[Population]) -> str:
    largest = max(populations, key=lambda population: population.size)
    return f"Shrink '{largest.name}', which has {largest.size:,}"


def _connection_needs(deployed: DeployedNetwork, chip: Chip) -> Iterator[ResourceNeed]:
    core, skips = chip.core, chip.core.synapses_read == "nonzero"
    fans_in: dict[str, Ints] = {}
    fans_out: dict[str, Ints] = {}
    listed = set(listed_projections(deployed, chip))
    for p in deployed.routed:
        wires = p.connectivity
        fans_in[p.target] = fans_in.get(p.target, 0) + (wires.nonzero_fan_in() if skips else wires.fan_in())
        # The host can send an input as often as it likes.
        if not deployed.network[p.source].off_chip and p in listed:
            fans_out[p.source] = fans_out.get(p.source, 0) + (wires.nonzero_fan_out() if skips else wires.fan_out())
    for side, fans, limit in (("in", fans_in, core.max_fan_in), ("out", fans_out, core.max_fan_out)):
        for name, synapses in fans.items():
            where, remedy = f"one neuron of '{name}'", "More cores cannot help: prune or narrow the layers"
            yield ResourceNeed.of(
                f"synapses of fan-{side}", f"core.max_fan_{side}", where, synapses.max(), limit, remedy
            )


def _port_needs(deployed: DeployedNetwork, chip: Chip) -> Iterator[ResourceNeed]:
    io = chip.io
    ports = (("inputs", deployed.entering, io.max_inputs), ("outputs", deployed.leaving, io.max_outputs))
    for side, crossing, limit in ports:
        if limit is None:
            continue
        where = "the network"
        if deployed.network.host_layers:
            names = ", ".join(f"'{population.name}'" for population in crossing)
            where = f"beside the layers on the host, the port for {names}"
        size = sum(population.size for population in crossing)
        yield ResourceNeed.of(side, f"io.max_{side}", where, size, limit, f"Use fewer {side}")


def _shape_needs(deployed: DeployedNetwork, chip: Chip) -> Iterator[ResourceNeed]:
    network = deployed.network
    for layer in network.trained_into(network.layers):
        for name, value in layer.geometry.items():
            yield from _size_needs(chip, name.removeprefix("least_"), value, f"'{layer.name}'")
    for projection in deployed.routed if chip.layer.one_convolution else ():
        route = f"'{projection.source}' -> '{projection.target}'"
        yield from _size_needs(chip, "pool_side", pool_side(network, projection), route)
        if shape := dense_kernel_shape(network, projection):
            channels, height, width = shape
            where = (
                f"{route}, a dense layer that runs as a convolution over its whole {channels} x {height} x {width} map,"
            )
            remedy = "Put a pool or a strided convolution before it"
            yield from _size_needs(chip, "kernel_side", max(height, width), where, remedy)
            yield from _size_needs(chip, "channels", max(channels, network[projection.target].size), where)


def _size_needs(
    chip: Chip, name: str, value: int, where: str, remedy: str = "Reshape the layer"
) -> Iterator[ResourceNeed]:
    """One size of a layer, if the YAML's `layer` section has a bound or a list for it."""
    noun = f"as its {name.replace('_', ' ')}"
    if (limit := getattr(chip.layer, f"max_{name}", None)) is not None:
        yield ResourceNeed.of(noun, f"layer.max_{name}", where, value, limit, remedy)
    elif (allowed := getattr(chip.layer, f"{name}s", None)) and value not in allowed:
        below = max((choice for choice in allowed if choice < value), default=0)
        yield ResourceNeed.of(noun, f"layer.{name}s", where, value, below, f"Use one of {list(allowed)}")


@dataclass(frozen=True)
class FittedNetwork:
    mapped: MappedNetwork
    usage: CoreUsage
    fit: Fit
    notes: tuple[str, ...] = ()
    """From `fit_network`: what `run` would note before it simulates."""

    @property
    def mapping(self) -> CoreMapping:
        return self.mapped.mapping


def check_mapping(
    deployed: DeployedNetwork, chip: Chip, mapping: CoreMapping, subject: str = "mapping", max_cores: int | None = None
) -> FittedNetwork:
    """The same checker judges a given mapping and the mapper's, with any relays that it needs."""
    own = mapping.of_layers(deployed.network)
    own.check_covers(deployed.network, chip.system)
    mapped = with_relays(MappedNetwork(deployed, chip, own), max_cores, mapping)
    mapped.mapping.check_covers(mapped.deployed.network, chip.system)
    usage = measure_usage(mapped)
    needs = [*mapping_needs(mapped, usage), *network_needs(mapped.deployed, chip)]
    refuse_unmet(subject, needs, chip)
    return FittedNetwork(mapped, usage, Fit.of(needs))


def refuse_hopeless(deployed: DeployedNetwork, chip: Chip, n_cores: int) -> int:
    """Returns a lower bound on the cores."""
    least, fixed = list(_least_needs(deployed, chip, n_cores)), network_needs(deployed, chip)
    # Relays may yet cure a fan-out.
    fixed = [need for need in fixed if need.key != "core.max_fan_out" or not can_relay(chip)]
    refuse_unmet("network", [*least, *fixed], chip)
    variants, fewest = chip.core.variants, 1
    for need, key in zip(least, ("max_neurons", "synapse_memory"), strict=False):
        if usual := getattr(chip.core, key):
            fewest = max(fewest, -(-need.need // max([usual, *(getattr(variant, key) or 0 for variant in variants)])))
    return min(fewest, n_cores)


def _least_needs(deployed: DeployedNetwork, chip: Chip, n_cores: int) -> Iterator[ResourceNeed]:
    mesh = chip.system
    places = np.argwhere(np.ones((mesh.width, mesh.height, mesh.cores_per_tile)))
    limits = {name: np.sort(resource.limits(chip, places))[-n_cores:] for name, resource in RESOURCES.items()}
    stored, factors = in_synapse_memory(deployed, chip), delay_factors(deployed, chip)
    by_layer = {layer.name: _layer_needs(layer, stored, factors[layer.name], chip) for layer in deployed.network.layers}
    for name in ("neurons", "synapse_bits"):
        (key, noun), totals = RESOURCES[name], {layer: whole[name] for layer, (whole, _) in by_layer.items()}
        need, largest = sum(totals.values()), max(totals, key=totals.__getitem__)
        fewest = np.ceil(need / limits[name][-1])
        remedy = f"'{largest}' takes {totals[largest]:,}. Shrink it, or use a chip of at least {fewest:,.0f} cores"
        yield ResourceNeed.of(noun, f"core.{key}, on {n_cores:,} core(s)", "it", need, limits[name].sum(), remedy)
    for name in ("synapse_bits", "input_axons"):
        (key, noun), widest = RESOURCES[name], max(by_layer, key=lambda layer: by_layer[layer][1][name])
        where, remedy = f"one neuron of '{widest}'", "More cores cannot help: lower the layer's fan-in"
        yield ResourceNeed.of(
            f"{noun} on its core", f"core.{key}", where, by_layer[widest][1][name], limits[name][-1], remedy
        )


def _layer_needs(
    layer: Population, stored: list[Projection], delay_factor: int, chip: Chip
) -> tuple[dict[str, int], dict[str, int]]:
    """The least of the whole layer, and those of its most demanding neuron on a core of its own."""
    incoming = [p for p in stored if p.target == layer.name]
    together = np.zeros(layer.size, np.int64)
    total_bits = sum(least_bits(p.connectivity, chip, p.delay) for p in incoming)
    bits, senders = together, {p.source: together for p in incoming}
    for p in incoming:
        own_bits, axons = least_per_neuron(p.connectivity, chip, p.delay)
        # Parallel projections from one source may share their axons, so only the widest of each counts.
        bits, senders[p.source] = bits + own_bits, np.maximum(senders[p.source], axons)
    neuron = {"synapse_bits": int(bits.max()), "input_axons": int(sum(senders.values(), together).max())}
    return {"neurons": layer.size * layer.compartments * delay_factor, "synapse_bits": total_bits}, neuron
