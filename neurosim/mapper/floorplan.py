"""Which cores of the mesh to use, and in what order."""

import math

import numpy as np

from neurosim.arrays import Ints
from neurosim.hardware.schema import Hardware


def snake(n_cores: int, hardware: Hardware) -> Ints:
    """[core, 3]: a path through a near-square block of tiles around the input, so that neighbours stay close."""
    mesh = hardware.mesh if n_cores <= hardware.mesh.n_cores else hardware.system
    n_tiles = math.ceil(n_cores / mesh.cores_per_tile)
    height = min(mesh.height, max(math.ceil(math.sqrt(n_tiles)), math.ceil(n_tiles / mesh.width)))
    width = math.ceil(n_tiles / height)
    tile, number = np.divmod(np.arange(n_cores), mesh.cores_per_tile)
    x, y = np.divmod(tile, height)
    y = np.where(x % 2, height - 1 - y, y)
    left, bottom = np.clip(hardware.io.input_tile, 0, (max(mesh.width - width, 0), mesh.height - height))
    return np.column_stack([x + left, y + bottom, number])
