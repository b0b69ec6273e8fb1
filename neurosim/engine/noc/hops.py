"""The links that packets cross, which follow from the routes alone, and need no timing."""

import numpy as np

from neurosim.common.arrays import Ints
from neurosim.engine.jit import kernel
from neurosim.engine.noc.mesh import Place, RouterMesh, build_mesh, mark_tree, sum_link_loads
from neurosim.engine.noc.packets import CoreTables
from neurosim.hardware.topology import Topology
from neurosim.mapping.axon_table import MappedNetwork

HOP_X, HOP_Y, CHIP_HOP = range(3)


def hops_by_class(mapped: MappedNetwork, cores: CoreTables) -> Ints:
    """Return [class, HOP_X ... CHIP_HOP]: the links that the packets of one event cross."""
    hops, _ = _traced(mapped, cores, np.zeros(len(cores.class_row), np.int64))
    return hops


def packets_by_link(mapped: MappedNetwork, cores: CoreTables, n_events: Ints) -> Ints:
    """Return [EAST ... SOUTH, x, y]: the packets that leave each tile, given the events that each slot sends."""
    class_events = np.zeros(len(cores.class_row), np.int64)
    np.add.at(class_events, cores.class_of_slot, n_events)
    _, link_loads = _traced(mapped, cores, class_events)
    left, bottom = Topology.of(mapped.chip).routed_area(mapped.places).origin
    return np.pad(np.moveaxis(link_loads, 2, 0), ((0, 0), (left, 0), (bottom, 0)))


def _traced(mapped: MappedNetwork, cores: CoreTables, class_events: Ints) -> tuple[Ints, Ints]:
    mesh = build_mesh(mapped.places, mapped.chip)
    hops = np.zeros((len(class_events), CHIP_HOP + 1), np.int64)
    _trace_routes(cores, mesh, class_events, hops)
    return hops, mesh.link_loads


@kernel
def _trace_routes(cores: CoreTables, mesh: RouterMesh, class_events: Ints, hops: Ints) -> None:
    # The last class sends nothing.
    for own in range(len(class_events) - 1):
        sender: Place = mesh.places[cores.class_endpoint[own]]
        row = cores.class_row[own]
        first, end = cores.axon_starts[row], cores.axon_starts[row + 1]
        per_packet = max(end - first, 1) if cores.has_multicast else 1
        n_packets = class_events[own]
        for axon in range(first, end, per_packet):
            tree = mark_tree(mesh, sender, cores.axon_target, axon, axon + per_packet, n_packets, cores.tie_break[row])
            for kind in range(CHIP_HOP + 1):
                hops[own, kind] += tree[kind]
    sum_link_loads(mesh)
