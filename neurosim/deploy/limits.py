"""What each core spends, and the one judge of whether a mapping keeps the chip's limits."""

from typing import NamedTuple

import numpy as np

from neurosim.arrays import Doubles, Ints
from neurosim.deploy.axons import Axons, Placement, incidence, storage
from neurosim.deploy.pipeline import Pipeline
from neurosim.errors import DoesNotFitError
from neurosim.hardware.schema import Hardware
from neurosim.network.connectivity import Connectivity, Kernel


class Resource(NamedTuple):
    key: str
    """Its limit in the `core` section of the YAML."""
    noun: str

    def limit(self, hardware: Hardware) -> int | None:
        limit: int | None = getattr(hardware.core, self.key)
        return limit


RESOURCES = {
    "neurons": Resource("max_neurons", "neurons"),
    "synapse_bits": Resource("synapse_memory", "bits of synapse memory"),
    "input_axons": Resource("max_input_axons", "input axons"),
    "output_axons": Resource("max_output_axons", "output axons"),
}
Usage = dict[str, Ints]
"""For each of `RESOURCES`, what each core in use needs."""


def measure_usage(placement: Placement) -> Usage:
    usage = {resource: np.zeros(placement.n_endpoints, np.int64) for resource in RESOURCES}
    for cores in placement.mapping.layers.values():
        np.add.at(usage["neurons"], cores, 1)
    for projection in placement.pipeline.routed:
        cores = placement.mapping.layers[projection.target]
        usage["synapse_bits"] += synapse_bits(projection.connectivity, cores, placement.n_endpoints, placement.hardware)
    for axons in placement.axons.values():
        _add_axons(usage, axons, placement)
    return {resource: need[: placement.mapping.n_cores] for resource, need in usage.items()}


def shares(usage: Usage, hardware: Hardware) -> dict[str, Doubles]:
    """Need over limit, for each resource and core."""
    return {name: usage[name] / (resource.limit(hardware) or np.inf) for name, resource in RESOURCES.items()}


def check_usage(placement: Placement, usage: Usage) -> None:
    for name, share in shares(usage, placement.hardware).items():
        if share.max() > 1:
            resource, core = RESOURCES[name], int(share.argmax())
            raise DoesNotFitError(
                f"The mapping does not fit {placement.hardware.name}: {placement.mapping.describe(core)} needs "
                f"{usage[name][core]:,} {resource.noun}, and the limit (core.{resource.key}) is "
                f"{resource.limit(placement.hardware):,}. Move neurons to other cores, raise the limit, or leave "
                "out --mapping."
            )


def check_delays(pipeline: Pipeline, hardware: Hardware) -> None:
    limit = hardware.core.max_delay_steps
    for projection in pipeline.routed:
        if limit is not None and pipeline.chip_delay(projection) > limit:
            raise DoesNotFitError(
                f"The network does not fit {hardware.name}: '{projection.source}' -> '{projection.target}' needs a "
                f"delay of {pipeline.chip_delay(projection)} steps, with the pipeline's skew, and the limit "
                f"(core.max_delay_steps) is {limit}. Shorten the delay or the longer branch, or raise the limit."
            )


def fan_in(connectivity: Connectivity) -> Ints:
    source_class, target_site, class_to_site = connectivity.reach
    per_site: Ints = np.asarray(np.bincount(source_class, minlength=class_to_site.shape[0]) @ class_to_site)
    return per_site[target_site]


def synapse_bits(connectivity: Connectivity, cores: Ints, n_cores: int, hardware: Hardware) -> Ints:
    """What each core stores of a projection whose target neurons sit on `cores`."""
    bits = np.zeros(n_cores, np.int64)
    if not isinstance(connectivity, Kernel) or storage(connectivity, hardware) == "sparse_op":
        np.add.at(bits, cores, fan_in(connectivity) * (hardware.bits.weight + hardware.bits.synapse_index))
        return bits
    channels = connectivity.target_shape[0]
    per_channel = (connectivity.unpooled_size or connectivity.weights.size) // channels
    if hardware.core.pooling == "expand":
        per_channel = max(per_channel, int(fan_in(connectivity).max()))
    channel = np.arange(len(cores)) // connectivity.target_pixels
    held: Ints = incidence(channel, cores, (channels, n_cores)).sign().sum(axis=0)
    bits += held * per_channel * hardware.bits.weight
    return bits


def _add_axons(usage: Usage, axons: Axons, placement: Placement) -> None:
    n_neurons, n_rows = len(axons.row), axons.targets.shape[0]
    # Keyed by the number of pixels in the source image; unshared, every neuron is a pixel of its own.
    reached = {n_neurons: axons.to_output}
    for fan in axons.fans:
        kernel, pixels = fan.projection.connectivity, n_neurons
        if isinstance(kernel, Kernel) and storage(kernel, placement.hardware) == "conv_op":
            pixels = kernel.rows.n_source * kernel.columns.n_source
        reached[pixels] = reached[pixels] + fan.synapses if pixels in reached else fan.synapses
    for pixels, targets in reached.items():
        if pixels == n_neurons:
            np.add.at(usage["output_axons"], axons.endpoint, np.diff(targets.indptr)[axons.row])
            usage["input_axons"] += np.asarray(np.bincount(axons.row, minlength=n_rows) @ targets.sign())
            continue
        senders, sender = np.unique(axons.endpoint * pixels + np.arange(n_neurons) % pixels, return_inverse=True)
        shared = (incidence(sender, axons.row, (len(senders), n_rows)).sign() @ targets).sign()
        np.add.at(usage["output_axons"], senders // pixels, np.diff(shared.indptr))
        usage["input_axons"] += shared.sum(axis=0)
