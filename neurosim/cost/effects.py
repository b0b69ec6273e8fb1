"""The priced events that one event of a neuron sets off: for the counts, each step's energy and the bottleneck."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from neurosim.arrays import Ints
from neurosim.deploy.axons import Axons, Placement
from neurosim.engine.activity import Activity
from neurosim.engine.cores import Cores
from neurosim.engine.program import slots
from neurosim.engine.trees import CHIP_HOP, HOP_X, HOP_Y, follow_packets
from neurosim.network.model import Population

_HOPS = {"hop_x": HOP_X, "hop_y": HOP_Y, "chip_hop": CHIP_HOP}


class Arrival(NamedTuple):
    event: str
    population: int
    """The one that is charged."""
    amounts: "sparse.csr_array[np.int64]"
    """[row of the axons, endpoint]"""
    is_added: bool = False
    """They are operations without trained weights, on the way into or out of an added layer."""


class Effects(NamedTuple):
    """Of one population's events."""

    population: int
    span: slice
    axons: Axons
    sending: dict[str, Ints]
    """For each neuron, like `travel`. Both are charged to it."""
    travel: dict[str, Ints]
    arrivals: list[Arrival]

    def by_row(self, sent: Ints) -> Ints:
        """From the events of every neuron of the network, to those of each row of the axons."""
        rows = np.zeros(self.axons.targets.shape[0], np.int64)
        np.add.at(rows, self.axons.row, sent[self.span])
        return rows


def sent_events(placement: Placement, activity: Activity) -> Ints:
    """A graded spike carries its count in one event."""
    return activity.firing if placement.hardware.neuron.graded_spikes else activity.events


def effects_of(placement: Placement, cores: Cores) -> Iterator[Effects]:
    network = placement.pipeline.network
    slot = slots(network)
    hops = follow_packets(placement, cores, np.zeros_like(slot))[0][slot]
    for index, source in enumerate(network.populations):
        axons, span = placement.axons[source.name], network.span(source.name)
        travel = {event: hops[span, kind] for event, kind in _HOPS.items()}
        arrivals = [Arrival("packet_receive", index, axons.to_cores), Arrival("output_packet", index, axons.to_output)]
        for fan in axons.fans:
            target = network.index[fan.projection.target]
            arrivals.append(Arrival(fan.operation, target, fan.operations, fan.projection.is_added))
        yield Effects(index, span, axons, _sending(placement, source), travel, arrivals)


def _sending(placement: Placement, source: Population) -> dict[str, Ints]:
    axons = placement.axons[source.name]
    targets = np.diff(axons.targets.indptr).astype(np.int64)[axons.row]
    packets = np.minimum(targets, 1) if placement.hardware.noc.multicast else targets
    if source.off_chip:
        return {"input_packet": packets}
    return {
        "packet_send": packets,
        "spike": np.full(source.size, int(not placement.pipeline.sends_values(source.name))),
    }
