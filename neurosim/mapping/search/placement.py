"""Which cores of the mesh to use, and the place of each of a partition's cores among them."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from neurosim.common.arrays import Doubles, Floats, Ints
from neurosim.common.messages import Option
from neurosim.errors import InputError, suggest
from neurosim.hardware.chip import Chip
from neurosim.hardware.core_model import RESOURCES
from neurosim.mapping.search.annealing_kernel import HypergraphArrays, swap_places
from neurosim.mapping.search.demands import Matrix, NeuronDemands, matrix
from neurosim.mapping.search.goal import MapperGoal
from neurosim.network.model import Network


def snake(n_cores: int, chip: Chip) -> Ints:
    """[core, 3]: a path through a near-square block of tiles around the input, so that neighbours stay close."""
    mesh = chip.mesh if n_cores <= chip.mesh.n_cores else chip.system
    n_tiles = math.ceil(n_cores / mesh.cores_per_tile)
    height = min(mesh.height, max(math.ceil(math.sqrt(n_tiles)), math.ceil(n_tiles / mesh.width)))
    width = math.ceil(n_tiles / height)
    tile, number = np.divmod(np.arange(n_cores), mesh.cores_per_tile)
    x, y = np.divmod(tile, height)
    y = np.where(x % 2, height - 1 - y, y)
    left, bottom = np.clip(chip.io.input_tile, 0, (max(mesh.width - width, 0), mesh.height - height))
    return np.column_stack([x + left, y + bottom, number])


def pinned_places(goal: MapperGoal, network: Network, chip: Chip) -> dict[str, Ints]:
    """[core, 3] for each pinned layer. Cores are numbered by x, then y, then core, over all chips."""
    mesh, names = chip.system, [layer.name for layer in network.layers]
    for name, cores in goal.pins:
        if name in network.index and network[name].on_host:
            raise InputError(
                Option("pins"), f" {name}: that layer runs on the host, so it takes no core. Leave it out."
            )
        if name not in names:
            raise InputError(Option("pins"), f": no layer of neurons is named '{name}'. {suggest(name, names)}")
        if cores[-1] >= mesh.n_cores:
            raise InputError(
                Option("pins"), f" {name}: {chip.name} has no core {cores[-1]}. Use 0 to {mesh.n_cores - 1}."
            )
    if len(held := {core for _, cores in goal.pins for core in cores}) > goal.available(chip):
        raise InputError(
            Option("pins"),
            f" names {len(held):,} cores, but ",
            Option("max_cores"),
            f" is {goal.max_cores}. Raise it, or pin fewer.",
        )
    shape = (mesh.width, mesh.height, mesh.cores_per_tile)
    return {name: np.column_stack(np.unravel_index(cores, shape)) for name, cores in goal.pins}


@dataclass(frozen=True, eq=False)
class CandidateCores:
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
    def of(cls, n_cores: int, chip: Chip, network: Network, pinned: dict[str, Ints]) -> "CandidateCores":
        """The pinned cores, and the first others along the snake, or the largest where cores differ."""
        places = snake(max(n_cores, chip.mesh.n_cores) if chip.core.variants else n_cores, chip)
        if chip.core.variants:
            limits = np.minimum(_limits(chip, places), 2.0**62)
            places = places[np.argsort(-np.log(limits).sum(axis=0), kind="stable")]
        held = dict.fromkeys(tuple(place) for own in pinned.values() for place in own.tolist())
        if held:
            places = np.array(list(held | dict.fromkeys(map(tuple, places.tolist()))))
        places, number = places[: max(n_cores, len(held))], {place: i for i, place in enumerate(held)}
        limits = _limits(chip, places)
        kind = np.unique(limits, axis=1, return_inverse=True)[1] if chip.core.variants else places[:, 0] * 0
        kind[: len(held)] = len(places) + np.arange(len(held))
        own: list[list[list[int]]] = [pinned[p.name].tolist() if p.name in pinned else [] for p in network.populations]
        choices = np.array([number[tuple(place)] for cores in own for place in cores], np.int64)
        ends = np.cumsum([0, *map(len, own)])
        tile = places[:, 0] * chip.system.height + places[:, 1]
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


def _limits(chip: Chip, places: Ints) -> Doubles:
    names = ("neurons", "synapse_bits", "input_axons", "output_axons")
    return np.array([RESOURCES[name].limits(chip, places) for name in names])


_WORK = 8000
"""Routes that are weighed for each core."""


def place_cores(
    work: NeuronDemands, places: Ints, kind: Ints, graph: HypergraphArrays, core: Ints, seed: int
) -> tuple[Ints, float]:
    """The `places` in a better order, and the mean length of a route as a share of that in a random one."""
    chip, cycles = work.chip, work.costs.cycles
    if (places[:, :2] == places[0, :2]).all():
        return places, 1.0
    routes = _traffic(graph, core, len(places) + 2)
    tiles = np.vstack([places[:, :2], chip.io.input_tile, chip.io.output_tile or (0, 0)])
    # A link costs its share of a packet's time in the network; those between chips are the narrow ones.
    links = np.array([cycles[f"hop_{axis}"] + cycles[f"link_{axis}"] for axis in "xy"], float)
    crossing = np.maximum(cycles["chip_hop"] + cycles.get("chip_link", 0) - links, 0)
    at = tiles * links + tiles // (chip.mesh.width, chip.mesh.height) * crossing
    seat = np.arange(len(places))
    scattered = routes.data.sum() * 1.15 * at[:-2].std(axis=0).sum() + 1e-30
    sweeps = int(np.clip(_WORK * len(seat) // (routes.nnz + 1), 20, 200))
    temperatures = np.geomspace(0.02, 0.0005, sweeps) * scattered / len(seat)
    lists = (routes.indptr.astype(np.int64), routes.indices.astype(np.int64), routes.data.astype(float))
    swap_places(lists, at, seat, kind, temperatures, np.random.default_rng(seed).integers(2**62, size=1))
    sender = np.repeat(np.arange(len(at)), np.diff(routes.indptr))
    length = (np.abs(at[sender] - at[routes.indices]).sum(axis=1) * routes.data).sum()
    return places[seat], float(min(length / scattered, 4))


def _traffic(graph: HypergraphArrays, core: Ints, n_ends: int) -> Matrix:
    """Packets between the cores, the input port and the output port, both ways together."""
    n_nets, feeds = len(graph.nets), graph.feeds
    # The output port is one more net.
    senders = np.concatenate([core[feeds["piece"]], core])
    nets = np.concatenate([feeds["net"], np.full(len(core), n_nets)])
    sent = matrix(np.concatenate([feeds["rate"], graph.pieces["leaving"]]), senders, nets, (n_ends, n_nets + 1))
    piece = np.repeat(np.arange(len(core)), graph.pieces["end_pin"] - graph.pieces["first_pin"])
    reached = matrix(1.0, np.append(graph.pins["net"], n_nets), np.append(core[piece], n_ends - 1), sent.shape[::-1])
    reached.data[:] = 1
    routes = (sent @ reached).tocoo()
    apart = routes.row != routes.col
    ends = np.array([routes.row[apart], routes.col[apart]])
    return matrix(np.tile(routes.data[apart], 2), ends.ravel(), ends[::-1].ravel(), (n_ends, n_ends))


# Which cores share a tile. A swamped core blocks its tile's links, so those that are busy together go apart.


def spread_out(loads: Floats, chip: Chip) -> tuple[Ints, float] | None:
    """For the `loads` [core, frame]: their places, and a route's length as a share of that between packed tiles."""
    per_tile = chip.mesh.cores_per_tile
    if per_tile == 1 or (n_tiles := _roomy_tiles(len(loads), chip)) < 2:
        return None
    tile = _share_tiles(loads, n_tiles)
    within = np.tril(tile[:, None] == tile, -1).sum(axis=1)
    places = snake(n_tiles * per_tile, chip)[tile * per_tile + within]
    return places, math.sqrt(n_tiles / math.ceil(len(loads) / per_tile))


def _roomy_tiles(n_cores: int, chip: Chip) -> int:
    """The most tiles of one chip that the cores can spread over without a longer barrier."""
    mesh = chip.mesh
    fewest, most = math.ceil(n_cores / mesh.cores_per_tile), min(n_cores, mesh.width * mesh.height)
    barrier = chip.barrier_cycles(fewest)
    return max((n for n in range(fewest, most + 1) if chip.barrier_cycles(n) <= barrier), default=0)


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
