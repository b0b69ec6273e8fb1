"""Giving each of a partition's cores its place in the mesh."""

import numpy as np

from neurosim.arrays import Ints
from neurosim.mapper.state_kernel import Graph
from neurosim.mapper.swapping_kernel import swap_places
from neurosim.mapper.workload import Matrix, Workload, matrix

_WORK = 8000
"""Routes that are weighed for each core."""


def place_cores(work: Workload, places: Ints, kind: Ints, graph: Graph, core: Ints, seed: int) -> tuple[Ints, float]:
    """The `places` in a better order, and the mean length of a route as a share of that in a random one."""
    hardware, cycles = work.hardware, work.tariff.cycles
    if (places[:, :2] == places[0, :2]).all():
        return places, 1.0
    routes = _traffic(graph, core, len(places) + 2)
    tiles = np.vstack([places[:, :2], hardware.io.input_tile, hardware.io.output_tile or (0, 0)])
    # A link costs its share of a packet's time in the network; those between chips are the narrow ones.
    links = np.array([cycles[f"hop_{axis}"] + cycles[f"link_{axis}"] for axis in "xy"], float)
    crossing = np.maximum(cycles["chip_hop"] + cycles.get("chip_link", 0) - links, 0)
    at = tiles * links + tiles // (hardware.mesh.width, hardware.mesh.height) * crossing
    seat = np.arange(len(places))
    scattered = routes.data.sum() * 1.15 * at[:-2].std(axis=0).sum() + 1e-30
    sweeps = int(np.clip(_WORK * len(seat) // (routes.nnz + 1), 20, 200))
    temperatures = np.geomspace(0.02, 0.0005, sweeps) * scattered / len(seat)
    lists = (routes.indptr.astype(np.int64), routes.indices.astype(np.int64), routes.data.astype(float))
    swap_places(lists, at, seat, kind, temperatures, np.random.default_rng(seed).integers(2**62, size=1))
    sender = np.repeat(np.arange(len(at)), np.diff(routes.indptr))
    length = (np.abs(at[sender] - at[routes.indices]).sum(axis=1) * routes.data).sum()
    return places[seat], float(min(length / scattered, 4))


def _traffic(graph: Graph, core: Ints, n_ends: int) -> Matrix:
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
