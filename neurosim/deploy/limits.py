"""The one judge of whether a network, and a mapping of it, keep the chip's limits."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from neurosim.arrays import Doubles, Ints
from neurosim.deploy.axons import Placement, returning_layers
from neurosim.deploy.branches import in_loops
from neurosim.deploy.convolution_cores import dense_kernel_shape, pool_side
from neurosim.deploy.pipeline import Pipeline
from neurosim.deploy.reservoir import hidden_layers, listed_projections
from neurosim.deploy.signs import second_axons_of_inputs
from neurosim.deploy.usage import Usage
from neurosim.errors import DoesNotFitError
from neurosim.hardware.schema import Hardware
from neurosim.network.model import Population
from neurosim.result import Need


class Resource(NamedTuple):
    key: str
    """Its limit in the `core` section of the YAML."""
    noun: str

    def limits(self, hardware: Hardware, places: Ints) -> Doubles:
        """For each core; infinite where there is none."""
        mesh = hardware.mesh
        limits = np.full(len(places), getattr(hardware.core, self.key) or np.inf, float)
        x, y, core = places.T
        number = (x % mesh.width * mesh.height + y % mesh.height) * mesh.cores_per_tile + core
        for variant in hardware.core.variants:
            if own := getattr(variant, self.key, None):
                limits[np.isin(number, variant.cores)] = own
        return limits


RESOURCES = {
    "neurons": Resource("max_neurons", "neurons"),
    "synapse_bits": Resource("synapse_memory", "bits of synapse memory"),
    "input_axons": Resource("max_input_axons", "input axons"),
    "output_axons": Resource("max_output_axons", "output axons"),
    "target_cores": Resource("max_target_cores", "target cores for one neuron"),
    "thresholds": Resource("max_thresholds", "different thresholds"),
    "decays": Resource("max_decays", "different decay settings"),
}


def shares(usage: Usage, hardware: Hardware, places: Ints) -> dict[str, Doubles]:
    """Need over limit, for each resource and core."""
    return {name: need / RESOURCES[name].limits(hardware, places) for name, need in usage.items()}


def refuse_unmet(subject: str, needs: list[Need], hardware: Hardware) -> None:
    if unmet := sorted((need for need in needs if need.use > 1), key=lambda need: -need.use):
        reasons = " Also, ".join(need.explain() for need in unmet[:3])
        raise DoesNotFitError(f"The {subject} does not fit {hardware.name}: {reasons}", needs)


def mapping_needs(placement: Placement, usage: Usage) -> list[Need]:
    """Each resource on the core where it is tightest, and the cores themselves."""
    hardware, mapping = placement.hardware, placement.mapping
    needs = [Need.of("cores", "mesh", "the network", mapping.n_cores, hardware.system.n_cores, "Add cores")]
    for name, share in shares(usage, hardware, mapping.places).items():
        key, noun = RESOURCES[name]
        core = int((share if share.any() else usage[name]).argmax())
        limit = RESOURCES[name].limits(hardware, mapping.places[core : core + 1])[0]
        remedy = "Move neurons to other cores"
        needs.append(Need.of(noun, f"core.{key}", mapping.describe(core), usage[name][core], limit, remedy))
    if hardware.core.whole_layers:
        held = {name: np.unique(cores) for name, cores in mapping.layers.items()}
        widest, layers = max(held, key=lambda name: len(held[name])), np.bincount(np.concatenate(list(held.values())))
        key, remedy = "core.whole_layers", "Give each layer a core of its own"
        needs.append(Need.of("cores for one layer", key, f"'{widest}'", len(held[widest]), 1, remedy))
        needs.append(
            Need.of("layers on one core", key, mapping.describe(int(layers.argmax())), layers.max(), 1, remedy)
        )
    return needs


def network_needs(pipeline: Pipeline, hardware: Hardware) -> list[Need]:
    """What no mapping changes, each where it is greatest."""
    worst: dict[str, Need] = {}
    for need in (
        *_delay_needs(pipeline, hardware),
        *_connection_needs(pipeline, hardware),
        *_room_needs(pipeline, hardware),
        *_refractory_needs(pipeline, hardware),
        *_port_needs(pipeline, hardware),
        *_shape_needs(pipeline, hardware),
    ):
        worst[need.key] = max(worst.get(need.key, need), need, key=lambda need: (need.use, need.need))
    return list(worst.values())


def _delay_needs(pipeline: Pipeline, hardware: Hardware) -> Iterator[Need]:
    key, longest = "core.max_delay_steps", hardware.core.max_delay_steps
    is_untimed = hardware.core.short_branches == "untimed"
    loops = in_loops(pipeline.network) if is_untimed else []
    for projection in pipeline.routed:
        route = f"'{projection.source}' -> '{projection.target}'"
        if not is_untimed or longest is None or projection in loops:
            remedy = "Shorten the delay, or the branch that it must wait for"
            yield Need.of("steps of delay", key, route, pipeline.chip_delay(projection), longest, remedy)
        else:
            # Without steps a packet takes none, so no branch waits, and every trained delay must be held in full.
            remedy = "The chip has no steps: train without the delay"
            yield Need.of("steps of delay", key, route, projection.delay, longest - 1, remedy)


def _refractory_needs(pipeline: Pipeline, hardware: Hardware) -> Iterator[Need]:
    for layer in pipeline.network.layers:
        if (longest := hardware.neuron.max_refractory_steps) and layer.neuron and layer.neuron.refractory_steps:
            key, steps = "neuron.max_refractory_steps", layer.neuron.refractory_steps
            yield Need.of("refractory steps", key, f"'{layer.name}'", steps, longest, "Train with a longer step")


def _room_needs(pipeline: Pipeline, hardware: Hardware) -> Iterator[Need]:
    """Where some neurons cannot use all of the chip's room, or take the inputs' too."""
    core, n_cores = hardware.core, hardware.system.n_cores
    if core.reservoir and (hidden := hidden_layers(pipeline)):
        room = (core.max_neurons - (hardware.io.max_outputs or 0)) * n_cores
        key = "core.max_neurons less io.max_outputs"
        yield Need.of("hidden neurons", key, "the network", _neurons(hidden), room, _shrink(hidden))
    if core.max_input_axons and (returning := returning_layers(pipeline, hardware)):
        sources = [*pipeline.entering, *returning]
        noun, room = "rows for its inputs and spiking neurons", core.max_input_axons * n_cores
        rows = _neurons(sources) + (second_axons_of_inputs(pipeline, hardware) if n_cores == 1 else 0)
        yield Need.of(noun, "core.max_input_axons in all", "the network", rows, room, _shrink(sources))


def _neurons(populations: list[Population]) -> int:
    return sum(population.size * population.compartments for population in populations)


def _shrink(populations: list[Population]) -> str:
    largest = max(populations, key=lambda population: population.size)
    return f"Shrink '{largest.name}', which has {largest.size:,}"


def _connection_needs(pipeline: Pipeline, hardware: Hardware) -> Iterator[Need]:
    core, skips = hardware.core, hardware.core.synapses_read == "nonzero"
    fans_in: dict[str, Ints] = {}
    fans_out: dict[str, Ints] = {}
    listed = set(listed_projections(pipeline, hardware))
    for p in pipeline.routed:
        wires = p.connectivity
        fans_in[p.target] = fans_in.get(p.target, 0) + (wires.nonzero_fan_in() if skips else wires.fan_in())
        # The host can send an input as often as it likes.
        if not pipeline.network[p.source].off_chip and p in listed:
            fans_out[p.source] = fans_out.get(p.source, 0) + (wires.nonzero_fan_out() if skips else wires.fan_out())
    for side, fans, limit in (("in", fans_in, core.max_fan_in), ("out", fans_out, core.max_fan_out)):
        for name, synapses in fans.items():
            where, remedy = f"one neuron of '{name}'", "More cores cannot help: prune or narrow the layers"
            yield Need.of(f"synapses of fan-{side}", f"core.max_fan_{side}", where, synapses.max(), limit, remedy)


def _port_needs(pipeline: Pipeline, hardware: Hardware) -> Iterator[Need]:
    io = hardware.io
    ports = (("inputs", pipeline.entering, io.max_inputs), ("outputs", pipeline.leaving, io.max_outputs))
    for side, crossing, limit in ports:
        if limit is None:
            continue
        where = "the network"
        if pipeline.network.host_layers:
            names = ", ".join(f"'{population.name}'" for population in crossing)
            where = f"beside the layers on the host, the port for {names}"
        size = sum(population.size for population in crossing)
        yield Need.of(side, f"io.max_{side}", where, size, limit, f"Use fewer {side}")


def _shape_needs(pipeline: Pipeline, hardware: Hardware) -> Iterator[Need]:
    network = pipeline.network
    for layer in network.trained_into(network.layers):
        for name, value in layer.geometry.items():
            yield from _size_needs(hardware, name.removeprefix("least_"), value, f"'{layer.name}'")
    for projection in pipeline.routed if hardware.layer.one_convolution else ():
        route = f"'{projection.source}' -> '{projection.target}'"
        yield from _size_needs(hardware, "pool_side", pool_side(network, projection), route)
        if shape := dense_kernel_shape(network, projection):
            channels, height, width = shape
            where = (
                f"{route}, a dense layer that runs as a convolution over its whole {channels} x {height} x {width} map,"
            )
            remedy = "Put a pool or a strided convolution before it"
            yield from _size_needs(hardware, "kernel_side", max(height, width), where, remedy)
            yield from _size_needs(hardware, "channels", max(channels, network[projection.target].size), where)


def _size_needs(
    hardware: Hardware, name: str, value: int, where: str, remedy: str = "Reshape the layer"
) -> Iterator[Need]:
    """One size of a layer, if the YAML's `layer` section has a bound or a list for it."""
    noun = f"as its {name.replace('_', ' ')}"
    if (limit := getattr(hardware.layer, f"max_{name}", None)) is not None:
        yield Need.of(noun, f"layer.max_{name}", where, value, limit, remedy)
    elif (allowed := getattr(hardware.layer, f"{name}s", None)) and value not in allowed:
        below = max((choice for choice in allowed if choice < value), default=0)
        yield Need.of(noun, f"layer.{name}s", where, value, below, f"Use one of {list(allowed)}")
