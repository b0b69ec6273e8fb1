"""Which cores of the mesh to use, and in what order."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from neurosim.arrays import Doubles, Ints
from neurosim.deploy.limits import RESOURCES
from neurosim.errors import InputError, suggest
from neurosim.hardware.schema import Hardware
from neurosim.mapper.goal import Goal
from neurosim.network.model import Network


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


def pinned_places(goal: Goal, network: Network, hardware: Hardware) -> dict[str, Ints]:
    """[core, 3] for each pinned layer. Cores are numbered by x, then y, then core, over all chips."""
    mesh, names = hardware.system, [layer.name for layer in network.layers]
    for name, cores in goal.pins:
        if name in network.index and network[name].on_host:
            raise InputError(f"--pin {name}: that layer runs on the host, so it takes no core. Leave it out.")
        if name not in names:
            raise InputError(f"--pin: no layer of neurons is named '{name}'. {suggest(name, names)}")
        if cores[-1] >= mesh.n_cores:
            raise InputError(f"--pin {name}: {hardware.name} has no core {cores[-1]}. Use 0 to {mesh.n_cores - 1}.")
    if len(held := {core for _, cores in goal.pins for core in cores}) > goal.available(hardware):
        raise InputError(
            f"--pin names {len(held):,} cores, but --max-cores is {goal.max_cores}. Raise it, or pin fewer."
        )
    shape = (mesh.width, mesh.height, mesh.cores_per_tile)
    return {name: np.column_stack(np.unravel_index(cores, shape)) for name, cores in goal.pins}


@dataclass(frozen=True, eq=False)
class Floor:
    """The cores that one attempt may use."""

    places: Ints
    limits: Doubles
    """[neurons, bits, input axons, output axons; core]"""
    tile: Ints
    kind: Ints
    """Cores of one kind may trade places."""
    choices: Ints
    choice_spans: Ints
    """[population, 2]: where the cores that it is pinned to lie in `choices`."""

    @classmethod
    def of(cls, n_cores: int, hardware: Hardware, network: Network, pinned: dict[str, Ints]) -> "Floor":
        """The pinned cores, and the first others along the snake, or the largest where cores differ."""
        places = snake(max(n_cores, hardware.mesh.n_cores) if hardware.core.variants else n_cores, hardware)
        if hardware.core.variants:
            limits = np.minimum(_limits(hardware, places), 2.0**62)
            places = places[np.argsort(-np.log(limits).sum(axis=0), kind="stable")]
        held = dict.fromkeys(tuple(place) for own in pinned.values() for place in own.tolist())
        if held:
            places = np.array(list(held | dict.fromkeys(map(tuple, places.tolist()))))
        places, number = places[: max(n_cores, len(held))], {place: i for i, place in enumerate(held)}
        limits = _limits(hardware, places)
        kind = np.unique(limits, axis=1, return_inverse=True)[1] if hardware.core.variants else places[:, 0] * 0
        kind[: len(held)] = len(places) + np.arange(len(held))
        own: list[list[list[int]]] = [pinned[p.name].tolist() if p.name in pinned else [] for p in network.populations]
        choices = np.array([number[tuple(place)] for cores in own for place in cores], np.int64)
        ends = np.cumsum([0, *map(len, own)])
        tile = places[:, 0] * hardware.system.height + places[:, 1]
        return cls(places, limits, tile, kind, choices, np.column_stack([ends[:-1], ends[1:]]))

    def packed(self, used: Ints) -> Ints:
        """The first cores of each kind, in place of those `used`: gaps would only lengthen routes and the barrier."""
        cores = np.empty_like(used)
        for kind in set(self.kind[used].tolist()):
            own = self.kind[used] == kind
            cores[own] = np.flatnonzero(self.kind == kind)[: own.sum()]
        return cores

    @cached_property
    def n_tiles(self) -> int:
        return len(set(self.tile.tolist()))


def _limits(hardware: Hardware, places: Ints) -> Doubles:
    names = ("neurons", "synapse_bits", "input_axons", "output_axons")
    return np.array([RESOURCES[name].limits(hardware, places) for name in names])
