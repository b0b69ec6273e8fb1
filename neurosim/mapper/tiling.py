"""Which cores share a tile. A swamped core blocks its tile's links, so those that are busy together go apart."""

import math

import numpy as np

from neurosim.arrays import Floats, Ints
from neurosim.hardware.schema import Hardware
from neurosim.mapper.floorplan import snake


def spread_out(loads: Floats, hardware: Hardware) -> tuple[Ints, float] | None:
    """For the `loads` [core, frame]: their places, and a route's length as a share of that between packed tiles."""
    per_tile = hardware.mesh.cores_per_tile
    if per_tile == 1 or (n_tiles := _roomy_tiles(len(loads), hardware)) < 2:
        return None
    tile = _share_tiles(loads, n_tiles)
    within = np.tril(tile[:, None] == tile, -1).sum(axis=1)
    places = snake(n_tiles * per_tile, hardware)[tile * per_tile + within]
    return places, math.sqrt(n_tiles / math.ceil(len(loads) / per_tile))


def _roomy_tiles(n_cores: int, hardware: Hardware) -> int:
    """The most tiles of one chip that the cores can spread over without a longer barrier."""
    mesh = hardware.mesh
    fewest, most = math.ceil(n_cores / mesh.cores_per_tile), min(n_cores, mesh.width * mesh.height)
    barrier = hardware.barrier_cycles(fewest)
    return max((n for n in range(fewest, most + 1) if hardware.barrier_cycles(n) <= barrier), default=0)


def _share_tiles(loads: Floats, n_tiles: int) -> Ints:
    """The tile of each core. No tile has two cores more than another."""
    most = loads.max(axis=0) + 1
    # Whole numbers, so that no machine's order of summing changes the mapping.
    urgency = np.rint(256 * (loads / most) ** 2 * np.sqrt(most / most.max())).astype(np.int64)
    clash = urgency @ urgency.T
    np.fill_diagonal(clash, 0)
    tile, cores = np.arange(len(loads)) % n_tiles, np.arange(len(loads))
    with_tile = clash @ np.eye(n_tiles, dtype=np.int64)[tile]
    for _ in range(4 * len(loads)):
        gain = with_tile[cores, tile][:, None] - with_tile[:, tile] + clash
        gain = (gain + gain.T) * (tile[:, None] != tile)
        a, b = np.unravel_index(gain.argmax(), gain.shape)
        if gain[a, b] <= 0:
            break
        with_tile[:, tile[a]] += clash[b] - clash[a]
        with_tile[:, tile[b]] += clash[a] - clash[b]
        tile[[a, b]] = tile[[b, a]]
    return tile
