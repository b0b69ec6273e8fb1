"""What each core of a mapping spends."""

from typing import NamedTuple

import numpy as np

from neurosim.common.arrays import Doubles, Ints
from neurosim.deploy.added_neurons import has_own_axon
from neurosim.deploy.fixed_layouts import image_shape, in_synapse_memory
from neurosim.deploy.neuron_fallback import table_entries
from neurosim.deploy.schedule import DeployedNetwork
from neurosim.hardware.chip import Chip
from neurosim.hardware.core_model import axon_slots, storage_form
from neurosim.hardware.synapse_memory import next_power_of_two, synapse_bits
from neurosim.mapping.axon_table import AxonTable, MappedNetwork
from neurosim.network.connectivity import Kernel, incidence
from neurosim.network.model import Network, Projection

CoreUsage = dict[str, Ints]
"""For each resource, what each core in use needs."""


class AxonKind(NamedTuple):
    """The projections of a source reach a core through the same axons if they are of one kind."""

    pixels: int
    """Of the source, whose neurons share their axons. Without sharing, every neuron is a pixel."""
    target: str | None = None
    """Where an axon points to a row, which is one layer's."""
    is_inhibitory: bool = False
    """Where an axon has one sign."""


def measure_usage(mapped: MappedNetwork) -> CoreUsage:
    chip, n = mapped.chip, mapped.n_endpoints
    names = ("neurons", "synapse_bits", "input_axons", "output_axons", "target_cores")
    usage = {resource: np.zeros(n, np.int64) for resource in names}
    usage["neurons"] = _neurons(mapped)
    for projection in in_synapse_memory(mapped.deployed, chip):
        cores = mapped.mapping.layers[projection.target]
        usage["synapse_bits"] += synapse_bits(projection.connectivity, cores, n, chip, projection.delay)
    for axons in mapped.axons.values():
        _add_axons(usage, axons, mapped)
        np.maximum.at(usage["target_cores"], axons.endpoint, np.diff(axons.targets.indptr)[axons.row])
    usage |= _table_usage(mapped)
    return {resource: need[: mapped.mapping.n_cores] for resource, need in usage.items()}


def neuron_words(network: Network, name: str, chip: Chip) -> int:
    """The neurons' worth of memory that a layer takes."""
    if not chip.core.power_of_two:
        return network[name].size
    shape = image_shape(network, name) if chip.layer.one_convolution else network[name].shape
    return shape[0] * int(np.prod([next_power_of_two(side) for side in shape[1:]]))


def delay_factors(deployed: DeployedNetwork, chip: Chip) -> dict[str, int]:
    """For each layer, how many neurons' room one neuron takes on a core that holds any of that layer.

    Input waits in a ring of slots, one for the present step and one for each step of delay. All the rings of a core
    have one length, which doubles until the longest delay fits.
    """
    factors = dict.fromkeys((layer.name for layer in deployed.network.layers), 1)
    if slots := chip.core.delay_slots:
        for projection in deployed.routed:
            factor = next_power_of_two(deployed.chip_delay(projection) // slots + 1)
            factors[projection.target] = max(factors[projection.target], factor)
    return factors


def _neurons(mapped: MappedNetwork) -> Ints:
    network, chip = mapped.deployed.network, mapped.chip
    factors = delay_factors(mapped.deployed, chip)
    neurons = np.zeros(mapped.n_endpoints, np.int64)
    core_factor = np.ones(mapped.n_endpoints, np.int64)
    for name, cores in mapped.mapping.layers.items():
        np.add.at(neurons, cores, network[name].compartments)
        neurons[cores[0]] += neuron_words(network, name, chip) - len(cores)
        core_factor[cores] = np.maximum(core_factor[cores], factors[name])
    return neurons * core_factor


def _table_usage(mapped: MappedNetwork) -> CoreUsage:
    """The different thresholds and decay settings on each core, where the chip limits them."""
    needed: dict[str, list[Doubles]] = {}
    for name, cores in mapped.mapping.layers.items():
        for table, entries in table_entries(mapped.deployed.network[name], mapped.chip).items():
            if (entries == entries[0]).all():
                holders = np.flatnonzero(np.bincount(cores))
                rows = np.column_stack([holders, entries[:1].repeat(len(holders), axis=0)])
            else:
                rows = np.column_stack([cores, entries])
            needed.setdefault(table, []).append(rows)
    distinct = {table: np.unique(np.vstack(rows), axis=0) for table, rows in needed.items()}
    return {
        table: np.bincount(rows[:, 0].astype(np.int64), minlength=mapped.n_endpoints)
        for table, rows in distinct.items()
    }


def _add_axons(usage: CoreUsage, axons: AxonTable, mapped: MappedNetwork) -> None:
    chip = mapped.chip
    n_neurons, n_rows = len(axons.row), axons.targets.shape[0]
    reached = {AxonKind(n_neurons): axons.to_output}
    for fan in axons.fans:
        kind = axon_kind(mapped.deployed, chip, fan.projection)
        reached[kind] = reached[kind] + fan.synapses if kind in reached else fan.synapses
    for (pixels, _, _), targets in reached.items():
        if pixels == n_neurons:
            np.add.at(usage["output_axons"], axons.endpoint, np.diff(targets.indptr)[axons.row])
            usage["input_axons"] += np.asarray(np.bincount(axons.row, minlength=n_rows) @ targets.sign())
            continue
        senders, sender = np.unique(axons.endpoint * pixels + np.arange(n_neurons) % pixels, return_inverse=True)
        shared = (incidence(sender, axons.row, (len(senders), n_rows)).sign() @ targets).sign()
        slots = axon_slots(n_neurons // pixels, chip)
        np.add.at(usage["output_axons"], senders // pixels, np.diff(shared.indptr) * slots)
        if chip.rows.word:
            # An input axon only points to a row, so it serves a pixel's neurons on whichever cores they sit.
            shared = (incidence(senders % pixels, np.arange(len(senders)), (pixels, len(senders))) @ shared).sign()
        usage["input_axons"] += shared.sum(axis=0)


def axon_kind(deployed: DeployedNetwork, chip: Chip, projection: Projection) -> AxonKind:
    wires = projection.connectivity
    pixels = deployed.network[projection.source].size
    if isinstance(wires, Kernel) and storage_form(wires, chip) == "conv_op":
        pixels = wires.rows.n_source * wires.columns.n_source
    target = projection.target if chip.rows.word else None
    return AxonKind(pixels, target, has_own_axon(deployed, chip, projection))
