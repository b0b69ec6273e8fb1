"""Where each neuron's packets travel: their hops, and the traffic that they put on each link."""

import numpy as np

from neurosim.arrays import Ints
from neurosim.deploy.axons import Placement
from neurosim.engine.cores import Cores
from neurosim.engine.jit import inlined, kernel
from neurosim.engine.mesh import EAST, NORTH, SOUTH, WEST

HOP_X, HOP_Y, CHIP_HOP = range(3)


def follow_packets(placement: Placement, cores: Cores, sent: Ints) -> tuple[Ints, Ints]:
    """From each slot's events: the hops of one of them, as [slot, HOP_X ... CHIP_HOP], and the packets that leave
    each tile, as [EAST ... SOUTH, x, y]."""
    places, mesh = placement.places, placement.hardware.mesh
    hops, marks = np.zeros((len(sent), 3), np.int64), np.zeros((4, *(places[:, :2].max(axis=0) + 1)), np.int64)
    _walk(cores, np.ascontiguousarray(places, np.int64), mesh.width, mesh.height, sent, hops, marks)
    links = [marks[EAST].cumsum(0), marks[WEST, ::-1].cumsum(0)[::-1]]
    return hops, np.stack([*links, marks[NORTH].cumsum(1), marks[SOUTH, :, ::-1].cumsum(1)[:, ::-1]])


@kernel
def _walk(cores: Cores, places: Ints, width: int, height: int, sent: Ints, hops: Ints, marks: Ints) -> None:
    for sender in range(len(places)):
        first, end = cores.starts[sender], cores.starts[sender + 1]
        packets = 0
        # Neighbours with the same targets, as in a dense layer, share one walk.
        for neuron in range(first, end):
            packets += sent[cores.slot[neuron]]
            if neuron + 1 < end and cores.row[neuron + 1] == cores.row[neuron]:
                continue
            own = _tree(cores, places, sender, cores.row[neuron], width, height, packets, marks)
            for alike in range(first, neuron + 1):
                slot = cores.slot[alike]
                hops[slot, HOP_X], hops[slot, HOP_Y], hops[slot, CHIP_HOP] = own
            first, packets = neuron + 1, 0


@inlined
def _tree(
    cores: Cores, places: Ints, sender: int, row: int, width: int, height: int, packets: int, marks: Ints
) -> tuple[int, int, int]:
    west = east = column = own_x = places[sender, 0]
    south = north = own_y = places[sender, 1]
    hops_x = hops_y = borders = 0
    for axon in range(cores.axon_starts[row], cores.axon_starts[row + 1]):
        x, y = places[cores.axon_target[axon], 0], places[cores.axon_target[axon], 1]
        if not cores.multicast:
            west = east = own_x
        if not cores.multicast or x != column:
            column, south, north = x, own_y, own_y
        # Each branch starts from the nearest point that the tree has reached.
        from_x, from_y = min(max(x, west), east), min(max(y, south), north)
        _run(marks[EAST if x > from_x else WEST, :, own_y], from_x, x, packets)
        _run(marks[NORTH if y > from_y else SOUTH, x, :], from_y, y, packets)
        borders_x, borders_y = abs(x // width - from_x // width), abs(y // height - from_y // height)
        hops_x += abs(x - from_x) - borders_x
        hops_y += abs(y - from_y) - borders_y
        borders += borders_x + borders_y
        west, east, south, north = min(west, x), max(east, x), min(south, y), max(north, y)
    return hops_x, hops_y, borders


@inlined
def _run(line: Ints, start: int, end: int, packets: int) -> None:
    """The links between follow by a running sum in the direction of travel."""
    line[start] += packets
    line[end] -= packets
