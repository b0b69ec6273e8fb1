"""Chips on which each core is one convolution, its neurons, and a pool on the way to each target.

Such a core has no other form for a layer of weights, so a dense layer is a kernel as large as the map that it reads.
"""

import math
from dataclasses import replace

import numpy as np

from neurosim.network.connectivity import Kernel, Taps
from neurosim.network.model import Network, Projection, TrainedLayer

ImageShape = tuple[int, int, int]


def trained_stages(network: Network, projection: Projection) -> list[TrainedLayer]:
    by_name = {trained.name: trained for trained in network.trained_layers}
    return [by_name[name] for name in projection.stages]


def is_pool(stage: TrainedLayer) -> bool:
    return "pool_side" in stage.geometry


def is_convolution(stage: TrainedLayer) -> bool:
    return "kernel_side" in stage.geometry


def pool_side(network: Network, projection: Projection) -> int:
    """Pools that follow one another act as one."""
    return math.prod(stage.geometry["pool_side"] for stage in trained_stages(network, projection) if is_pool(stage))


def image_shape(network: Network, name: str) -> ImageShape:
    """A population's channels, height and width. Without sides, each neuron is a channel."""
    for projection in network.into(name):
        kernel = projection.connectivity
        if isinstance(kernel, Kernel) and kernel.target_pixels > 1:
            return kernel.target_shape
    shape = network[name].shape
    if len(shape) == 1 or not network[name].off_chip:
        return network[name].size, 1, 1
    return math.prod(shape[:-2]), shape[-2], shape[-1]


def dense_kernel_shape(network: Network, projection: Projection) -> ImageShape | None:
    """The map that a dense layer reads, behind its pools. None for any other projection."""
    weights = [stage for stage in trained_stages(network, projection) if not is_pool(stage)]
    if len(weights) != 1 or is_convolution(weights[0]):
        return None
    channels, height, width = image_shape(network, projection.source)
    side = pool_side(network, projection)
    return channels, max(height // side, 1), max(width // side, 1)


def as_kernels(network: Network, projections: list[Projection]) -> list[Projection]:
    """The one kernel of each layer, in the shape in which its core keeps it. Its values are left out."""
    kernels = {}
    for projection in projections:
        if shape := dense_kernel_shape(network, projection):
            weights = np.broadcast_to(np.float32(1), (*shape, network[projection.target].size))
            projection = replace(projection, connectivity=Kernel(weights, Taps.whole(shape[1]), Taps.whole(shape[2])))
        kernels[projection.target] = projection
    return list(kernels.values())
