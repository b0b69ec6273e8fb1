"""What each core of a mapping spends."""

from typing import NamedTuple

import numpy as np

from neurosim.arrays import Doubles, Ints
from neurosim.deploy.axons import Axons, Placement, incidence, storage
from neurosim.deploy.convolution_cores import image_shape
from neurosim.deploy.neuron_settings import table_entries
from neurosim.deploy.pipeline import Pipeline
from neurosim.deploy.signs import has_own_axon
from neurosim.deploy.synapse_memory import bits_alone, in_synapse_memory, next_power_of_two, synapse_bits
from neurosim.hardware.schema import Hardware
from neurosim.network.connectivity import Connectivity, Kernel
from neurosim.network.model import Network, Projection

Usage = dict[str, Ints]
"""For each resource, what each core in use needs."""


class AxonKind(NamedTuple):
    """The projections of a source reach a core through the same axons if they are of one kind."""

    pixels: int
    """Of the source, whose neurons share their axons. Without sharing, every neuron is a pixel."""
    target: str | None = None
    """Where an axon points to a row, which is one layer's."""
    is_inhibitory: bool = False
    """Where an axon has one sign."""


def measure_usage(placement: Placement) -> Usage:
    hardware, n = placement.hardware, placement.n_endpoints
    names = ("neurons", "synapse_bits", "input_axons", "output_axons", "target_cores")
    usage = {resource: np.zeros(n, np.int64) for resource in names}
    usage["neurons"] = _neurons(placement)
    for projection in in_synapse_memory(placement.pipeline, hardware):
        cores = placement.mapping.layers[projection.target]
        usage["synapse_bits"] += synapse_bits(projection.connectivity, cores, n, hardware, projection.delay)
    for axons in placement.axons.values():
        _add_axons(usage, axons, placement)
        np.maximum.at(usage["target_cores"], axons.endpoint, np.diff(axons.targets.indptr)[axons.row])
    usage |= _table_usage(placement)
    return {resource: need[: placement.mapping.n_cores] for resource, need in usage.items()}


def neuron_words(network: Network, name: str, hardware: Hardware) -> int:
    """The neurons' worth of memory that a layer takes."""
    if not hardware.core.power_of_two:
        return network[name].size
    shape = image_shape(network, name) if hardware.layer.one_convolution else network[name].shape
    return shape[0] * int(np.prod([next_power_of_two(side) for side in shape[1:]]))


def delay_factors(pipeline: Pipeline, hardware: Hardware) -> dict[str, int]:
    """For each layer, how many neurons' room one neuron takes on a core that holds any of that layer.

    Input waits in a ring of slots, one for the present step and one for each step of delay. All the rings of a core
    have one length, which doubles until the longest delay fits.
    """
    factors = dict.fromkeys((layer.name for layer in pipeline.network.layers), 1)
    if slots := hardware.core.delay_slots:
        for projection in pipeline.routed:
            factor = next_power_of_two(pipeline.chip_delay(projection) // slots + 1)
            factors[projection.target] = max(factors[projection.target], factor)
    return factors


def least_per_neuron(connectivity: Connectivity, hardware: Hardware, delay: int = 1) -> tuple[Ints, Ints]:
    """The synapse bits and the input axons that each target neuron would need on a core of its own."""
    axons = connectivity.fan_in() * (storage(connectivity, hardware) != "conv_op")
    return bits_alone(connectivity, hardware, delay), axons


def _neurons(placement: Placement) -> Ints:
    network, hardware = placement.pipeline.network, placement.hardware
    factors = delay_factors(placement.pipeline, hardware)
    neurons = np.zeros(placement.n_endpoints, np.int64)
    core_factor = np.ones(placement.n_endpoints, np.int64)
    for name, cores in placement.mapping.layers.items():
        np.add.at(neurons, cores, network[name].compartments)
        neurons[cores[0]] += neuron_words(network, name, hardware) - len(cores)
        core_factor[cores] = np.maximum(core_factor[cores], factors[name])
    return neurons * core_factor


def _table_usage(placement: Placement) -> Usage:
    """The different thresholds and decay settings on each core, where the chip limits them."""
    needed: dict[str, list[Doubles]] = {}
    for name, cores in placement.mapping.layers.items():
        for table, entries in table_entries(placement.pipeline.network[name], placement.hardware).items():
            if (entries == entries[0]).all():
                holders = np.flatnonzero(np.bincount(cores))
                rows = np.column_stack([holders, entries[:1].repeat(len(holders), axis=0)])
            else:
                rows = np.column_stack([cores, entries])
            needed.setdefault(table, []).append(rows)
    distinct = {table: np.unique(np.vstack(rows), axis=0) for table, rows in needed.items()}
    return {
        table: np.bincount(rows[:, 0].astype(np.int64), minlength=placement.n_endpoints)
        for table, rows in distinct.items()
    }


def _add_axons(usage: Usage, axons: Axons, placement: Placement) -> None:
    hardware = placement.hardware
    n_neurons, n_rows = len(axons.row), axons.targets.shape[0]
    reached = {AxonKind(n_neurons): axons.to_output}
    for fan in axons.fans:
        kind = axon_kind(placement.pipeline, hardware, fan.projection)
        reached[kind] = reached[kind] + fan.synapses if kind in reached else fan.synapses
    for (pixels, _, _), targets in reached.items():
        if pixels == n_neurons:
            np.add.at(usage["output_axons"], axons.endpoint, np.diff(targets.indptr)[axons.row])
            usage["input_axons"] += np.asarray(np.bincount(axons.row, minlength=n_rows) @ targets.sign())
            continue
        senders, sender = np.unique(axons.endpoint * pixels + np.arange(n_neurons) % pixels, return_inverse=True)
        shared = (incidence(sender, axons.row, (len(senders), n_rows)).sign() @ targets).sign()
        slots = axon_slots(n_neurons // pixels, hardware)
        np.add.at(usage["output_axons"], senders // pixels, np.diff(shared.indptr) * slots)
        if hardware.rows.word:
            # An input axon only points to a row, so it serves a pixel's neurons on whichever cores they sit.
            shared = (incidence(senders % pixels, np.arange(len(senders)), (pixels, len(senders))) @ shared).sign()
        usage["input_axons"] += shared.sum(axis=0)


def axon_kind(pipeline: Pipeline, hardware: Hardware, projection: Projection) -> AxonKind:
    wires = projection.connectivity
    pixels = pipeline.network[projection.source].size
    if isinstance(wires, Kernel) and storage(wires, hardware) == "conv_op":
        pixels = wires.rows.n_source * wires.columns.n_source
    target = projection.target if hardware.rows.word else None
    return AxonKind(pixels, target, has_own_axon(pipeline, hardware, projection))


def axon_slots(channels: int, hardware: Hardware) -> int:
    """The output axons that the `channels` of a pixel take for each core that they reach."""
    return 2 if channels > (hardware.core.shared_axon_channels or channels) else 1
