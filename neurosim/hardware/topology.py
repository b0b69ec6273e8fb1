"""The geometry of the interconnect: where the cores lie, and which links join them.

Tiles form a two-dimensional mesh that may span several chips. Each tile has one router and one or more cores.
A *place* is a row (x, y, core within the tile), with x and y counted over all the chips.
Packets take XY routes: first along x, then along y. On a torus, each row and column is a ring, which they take the
shorter way round.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from neurosim.common.arrays import Doubles, Flags, Ints
from neurosim.hardware.chip import Chip

# A router's ports: four links, then one for each endpoint of its tile. An input is named by the way that its packets
# travel, so that a link joins two ports of the same number.
EAST, WEST, NORTH, SOUTH, FIRST_LOCAL = range(5)
# The axis of each link, and its step along that axis.
_DIRECTIONS = {EAST: (0, 1), WEST: (0, -1), NORTH: (1, 1), SOUTH: (1, -1)}


TIE_BREAKS = 4

_Coordinate = TypeVar("_Coordinate", int, Ints)


def route_offset(here: _Coordinate, there: _Coordinate, ring: Any, ties_go_down: Any) -> _Coordinate:
    """Return the signed links from one coordinate to another, on a `ring` of so many tiles, or on a line if that is 0.

    Half-way round is a tie. A neuron's *tie break* is its number in its layer, modulo `TIE_BREAKS`: the lower bit sends
    its ties downwards along x, and the higher along y. Both ways thus share the load.
    """
    offset = there - here
    offset = offset + ring * (offset < 0)
    return offset - ring * (2 * offset + ties_go_down > ring)  # type: ignore[no-any-return]


def route_lengths(starts: Ints | Doubles, ends: Ints | Doubles, periods: Doubles) -> Doubles:
    """Return the length of each route between (x, y) coordinates that repeat with the `periods`."""
    direct = np.abs(starts - ends)
    return np.asarray(np.minimum(direct, periods - direct).sum(axis=1))


Tile = tuple[int, int]


def _port_tiles(chip: Chip, first: Tile | None, ports: int | tuple[Tile, ...]) -> tuple[Tile, ...]:
    """A number of ports take the tiles from the `first` northwards, and go on at the foot of the next column."""
    if first is None:
        return ()
    if not isinstance(ports, int):
        return ports
    height = chip.mesh.height * chip.chips.height
    n_tiles = chip.mesh.width * chip.chips.width * height
    return tuple(divmod((first[0] * height + first[1] + port) % n_tiles, height) for port in range(ports))


class LinkTiming(NamedTuple):
    """The cycles that a packet takes to cross a link, and those between one packet and the next."""

    latency: int
    interval: int


class LinkTable(NamedTuple):
    """The links of a rectangle of routers, as arrays [x, y, EAST ... SOUTH]. Routers are numbered by x, then y."""

    upstream: Ints  # The router that feeds this input.
    downstream: Ints  # The router that this output feeds.
    latency: Ints
    interval: Ints


class RoutedArea(NamedTuple):
    """A rectangle of tiles. Each field has a value for x and one for y."""

    origin: Ints
    sides: Ints
    rings: Ints  # The side, if routes may go round the back of it, and else 0.


@dataclass(frozen=True)
class Topology:
    """The mesh of all of a system's chips. Sizes are in tiles."""

    width: int
    height: int
    chip_width: int
    chip_height: int
    cores_per_tile: int
    input_tiles: tuple[Tile, ...]
    output_tiles: tuple[Tile, ...]  # None at all on a chip whose outputs send no packets.
    on_chip_links: tuple[LinkTiming, LinkTiming]  # Along x, and along y.
    border_link: LinkTiming  # Between two chips.
    reserved_cores: int = 0  # On each chip.
    is_torus: bool = False

    @classmethod
    def of(cls, chip: Chip) -> "Topology":
        cycles = chip.event_cycles()
        along_x = LinkTiming(cycles["hop_x"], cycles["link_x"])
        along_y = LinkTiming(cycles["hop_y"], cycles["link_y"])
        return cls(
            width=chip.mesh.width * chip.chips.width,
            height=chip.mesh.height * chip.chips.height,
            chip_width=chip.mesh.width,
            chip_height=chip.mesh.height,
            cores_per_tile=chip.mesh.cores_per_tile,
            input_tiles=_port_tiles(chip, chip.io.input_tile, chip.io.input_ports),
            output_tiles=_port_tiles(chip, chip.io.output_tile, chip.io.output_ports),
            on_chip_links=(along_x, along_y),
            # Only a single chip may leave these times out, and no packet leaves it.
            border_link=LinkTiming(cycles.get("chip_hop", 0), cycles.get("chip_link", 0)),
            reserved_cores=chip.mesh.reserved_cores,
            is_torus=chip.noc.topology == "torus",
        )

    @property
    def shape(self) -> tuple[int, int, int]:
        """The number of values that each column of a place can take."""
        return self.width, self.height, self.cores_per_tile

    @property
    def rings(self) -> Ints:
        """The tiles on a ring along x and along y, or zeros on a mesh."""
        return np.array([self.width, self.height] if self.is_torus else [0, 0])

    def routed_area(self, tiles: Ints) -> RoutedArea:
        """Return the smallest rectangle that holds all the routes between some tiles or places."""
        origin = tiles[:, :2].min(axis=0)
        sides = np.ptp(tiles[:, :2], axis=0) + 1
        wraps = self.is_torus & (2 * (sides - 1) >= self.rings)
        return RoutedArea(np.where(wraps, 0, origin), np.where(wraps, self.rings, sides), self.rings * wraps)

    def offsets(self, senders: Ints, targets: Ints, tie_break: Ints) -> Ints:
        """Return the signed links along x and along y of the route from each sender's place to its target's."""
        return route_offset(senders[:, :2], targets[:, :2], self.rings, tie_break[:, None] >> np.arange(2) & 1)

    @property
    def n_cores(self) -> int:
        return math.prod(self.shape)

    @property
    def usable_cores(self) -> int:
        """The most cores that a network may take. Even a chip that was cut down to a few cores keeps one for it."""
        return max(self.cores_per_chip - self.reserved_cores, 1) * self.n_chips

    @property
    def tiles_per_chip(self) -> int:
        return self.chip_width * self.chip_height

    @property
    def cores_per_chip(self) -> int:
        return self.tiles_per_chip * self.cores_per_tile

    @property
    def n_chips(self) -> int:
        return self.n_cores // self.cores_per_chip

    def tiles_for(self, n_cores: int) -> int:
        """Return the fewest tiles that hold so many cores."""
        return math.ceil(n_cores / self.cores_per_tile)

    def places(self, numbers: Ints | None = None) -> Ints:
        """Return the places of the given cores, or of all. Cores are numbered by x, then y, then within the tile."""
        if numbers is None:
            numbers = np.arange(self.n_cores)
        return np.column_stack(np.unravel_index(numbers, self.shape))

    def tile_numbers(self, places: Ints) -> Ints:
        """Return the number of each place's tile, counted by x and then y."""
        return places[:, 0] * self.height + places[:, 1]

    def numbers_on_chip(self, places: Ints) -> Ints:
        """Return each core's number within its own chip, as `core.variants` counts them."""
        tile = places[:, 0] % self.chip_width * self.chip_height + places[:, 1] % self.chip_height
        return tile * self.cores_per_tile + places[:, 2]

    def chips_of(self, tiles: Ints) -> Ints:
        """Return the (x, y) of the chip that holds each tile or place."""
        return np.asarray(tiles[:, :2] // (self.chip_width, self.chip_height))

    def n_chips_with(self, places: Ints) -> int:
        """Return the number of chips that hold any of the places."""
        return len(np.unique(self.tile_numbers(self.chips_of(places))))

    def contains(self, places: Ints) -> Flags:
        return np.asarray(((places >= 0) & (places < self.shape)).all(axis=1))

    def compact_places(self, n_cores: int) -> Ints:
        """Return places along a snake through a near-square block of tiles, so that neighbours stay close.

        The block lies as near to the input tile as it can, and on the first chip if it fits there.
        """
        on_one_chip = n_cores <= self.cores_per_chip
        room_x, room_y = (self.chip_width, self.chip_height) if on_one_chip else (self.width, self.height)
        n_tiles = self.tiles_for(n_cores)
        square_side = math.ceil(math.sqrt(n_tiles))
        height = min(room_y, max(square_side, math.ceil(n_tiles / room_x)))
        width = math.ceil(n_tiles / height)
        tile, core = np.divmod(np.arange(n_cores), self.cores_per_tile)
        x, y = np.divmod(tile, height)
        y = np.where(x % 2, height - 1 - y, y)
        left, bottom = np.clip(np.min(self.input_tiles, axis=0), 0, (max(room_x - width, 0), room_y - height))
        return np.column_stack([x + left, y + bottom, core])

    def distance(self, tiles: Ints, other: Doubles) -> Doubles:
        """Return the links between each tile or place and the point `other`."""
        return route_lengths(tiles[:, :2], other[:2], np.where(self.is_torus, self.rings, np.inf))

    def mean_hops(self, n_tiles: int) -> float:
        """Return the mean distance between two random tiles of a square block: (s - 1/s) / 3 along each side s."""
        side = math.sqrt(n_tiles)
        return min(2 / 3 * (side - 1 / side), self._most_mean_hops)

    def rough_hops(self, n_cores: int) -> float:
        """Return the limit of `mean_hops` on a large block. Unlike that, it needs no whole number of tiles."""
        return min(2 / 3 * math.sqrt(n_cores / self.cores_per_tile), self._most_mean_hops)

    @property
    def _most_mean_hops(self) -> float:
        """Random tiles of a ring are a quarter of it apart."""
        return (self.width + self.height) / 4 if self.is_torus else math.inf

    def busiest_link_cycles(self, n_tiles: int) -> float:
        """Return the cycles for which a packet between random tiles of a square block holds its busiest link.

        A quarter of such packets cross the middle in one direction, over `side` links. One tile has no links.
        Where the block fills a torus, half of them go round the back.
        """
        side = math.sqrt(n_tiles)
        n_ways = 2 if self.is_torus and side > max(self.width, self.height) - 1 else 1
        mean_interval = sum(link.interval for link in self.on_chip_links) / 2
        return mean_interval * (side - 1) / (4 * n_ways * side**2)

    def route_coordinates(self, tiles: Ints) -> Doubles:
        """Return (x, y) coordinates in which a route's two lengths add up to the cycles that its links cost."""
        return self._weighted(tiles[:, :2], self.chips_of(tiles))

    def route_periods(self) -> Doubles:
        """Return the length of a ring along x and along y in `route_coordinates`, which is infinite on a mesh."""
        if not self.is_torus:
            return np.full(2, np.inf)
        # With one chip along an axis, the link that closes the ring crosses no border.
        n_chips = self.rings // (self.chip_width, self.chip_height)
        return self._weighted(self.rings, np.where(n_chips > 1, n_chips, 0))

    def _weighted(self, n_links: Ints, n_borders: Ints) -> Doubles:
        on_chip = np.array([link.latency + link.interval for link in self.on_chip_links], float)
        extra_at_border = np.maximum(self.border_link.latency + self.border_link.interval - on_chip, 0)
        return np.asarray(n_links * on_chip + n_borders * extra_at_border)

    def links(self, area: RoutedArea) -> LinkTable:
        origin = area.origin
        shape = tuple(area.sides)
        router = np.arange(math.prod(shape)).reshape(shape)
        position = np.indices(shape)
        table = LinkTable(*np.zeros((4, *shape, FIRST_LOCAL), np.int64))
        for port, (axis, step) in _DIRECTIONS.items():
            # Links wrap at the edges, where only the packets of a ring go.
            table.upstream[..., port] = router.take(np.arange(shape[axis]) - step, axis, mode="wrap")
            table.downstream[..., port] = router.take(np.arange(shape[axis]) + step, axis, mode="wrap")
            chip_side = (self.chip_width, self.chip_height)[axis]
            here = origin[axis] + position[axis]
            there = origin[axis] + (position[axis] + step) % shape[axis]
            leaves_chip = there // chip_side != here // chip_side
            on_chip = self.on_chip_links[axis]
            table.latency[..., port] = np.where(leaves_chip, self.border_link.latency, on_chip.latency)
            table.interval[..., port] = np.where(leaves_chip, self.border_link.interval, on_chip.interval)
        return table
