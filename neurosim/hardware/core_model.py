"""What a core does with a projection, and which of its resources are limited."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from neurosim.common.arrays import Doubles, Ints
from neurosim.hardware.chip import Chip
from neurosim.network.algebra import are_equal, have_equal_weights
from neurosim.network.connectivity import Connectivity, Kernel
from neurosim.network.model import Projection

Storage = Literal["dense_op", "sparse_op", "conv_op"]
Operation = Storage | Literal["mac"]


def storage_form(connectivity: Connectivity, chip: Chip) -> Storage:
    """How the chip lays out the synapses: as a matrix, as a list for each source, or as a kernel that sources share."""
    if not isinstance(connectivity, Kernel):
        return "sparse_op"
    # Behind a pool, a dense layer is also a convolution that covers the image, and as such shares its axons.
    is_shared = bool(connectivity.unpooled_size) or not connectivity.is_dense
    if is_shared and chip.core.shared_kernels:
        return "conv_op"
    return "dense_op" if connectivity.is_dense and not connectivity.is_listed else "sparse_op"


def priced_as(connectivity: Connectivity, chip: Chip) -> Storage:
    """The event that using one of the synapses is. Sharing axons changes neither a dense layer's price nor a list's."""
    if connectivity.is_listed:
        return "sparse_op"
    return (
        "dense_op" if isinstance(connectivity, Kernel) and connectivity.is_dense else storage_form(connectivity, chip)
    )


def skips_zeros(connectivity: Connectivity, chip: Chip) -> bool:
    """Whether some of the synapses in its `reach` may cost nothing, because their weights are zero."""
    return chip.core.synapses_read == "nonzero" or (isinstance(connectivity, Kernel) and connectivity.is_listed)


def stored_projections(projections: Sequence[Projection], chip: Chip) -> list[Projection]:
    """Those that take synapse memory. Where axons can share weights, the addends of a sum point to one copy."""
    if not chip.core.shared_kernels:
        return list(projections)
    by_target: dict[str, list[Projection]] = {}
    # A row of weights keeps the longest delay among its addends.
    for projection in sorted(projections, key=lambda projection: -projection.delay):
        copies = by_target.setdefault(projection.target, [])
        if not any(_repeats(projection, copy, chip) for copy in copies):
            copies.append(projection)
    return [projection for projection in projections if projection in by_target[projection.target]]


def _repeats(projection: Projection, other: Projection, chip: Chip) -> bool:
    if projection.is_added or not (projection.stages and other.stages):
        return False
    if chip.core.pooling == "expand":
        return are_equal(projection.connectivity, other.connectivity)
    return have_equal_weights(projection.connectivity, other.connectivity)


def axon_slots(channels: int, chip: Chip) -> int:
    """The output axons that the `channels` of a pixel take for each core that they reach."""
    return 2 if channels > (chip.core.shared_axon_channels or channels) else 1


class Resource(NamedTuple):
    key: str
    """Its limit in the `core` section of the YAML."""
    noun: str

    def limits(self, chip: Chip, places: Ints) -> Doubles:
        """For each core; infinite where there is none."""
        mesh = chip.mesh
        limits = np.full(len(places), getattr(chip.core, self.key) or np.inf, float)
        x, y, core = places.T
        number = (x % mesh.width * mesh.height + y % mesh.height) * mesh.cores_per_tile + core
        for variant in chip.core.variants:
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
