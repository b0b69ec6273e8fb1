"""A deployed network, and the chip step in which each of its layers runs.

A framework passes a spike through every layer within one step, and a chip takes a step per layer. A
population of depth d therefore runs its step t in chip step t + d, which leaves every spike as it was.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import networkx as nx
import numpy as np

from neurosim.errors import InputError
from neurosim.hardware.chip import Chip
from neurosim.network.connectivity import Sparse
from neurosim.network.model import Network, Population, Projection, in_step_order


@dataclass(frozen=True, eq=False)
class DeployedNetwork:
    network: Network
    real_input: bool
    depths: Mapping[str, int]
    notes: tuple[str, ...] = ()
    """On loops that had to be given more delay than they were trained with, and on added layers."""
    origin: Network | None = None
    """The network before any layers were added to it."""

    @classmethod
    def unscheduled(cls, network: Network, real_input: bool) -> "DeployedNetwork":
        """The network as its framework runs it."""
        return cls(network, real_input, dict.fromkeys(network.index, 0))

    @property
    def depth(self) -> int:
        return max(self.depths.values())

    def chip_delay(self, projection: Projection) -> int:
        return projection.delay + self.depths[projection.target] - self.depths[projection.source]

    def sends_values(self, name: str) -> bool:
        """Whether the population sends real values, which cost MACs, and not spikes."""
        neuron = self.network[name].neuron
        if neuron is not None and neuron.takes_max:
            return self.sends_values(self.network.into(name)[0].source)
        return self.real_input if neuron is None else neuron.threshold is None

    def is_current(self, projection: Projection) -> bool:
        """A real input wired straight to neurons acts as their bias: it takes no packet, synapse or step."""
        return self.real_input and self.network[projection.source].is_input and not projection.weighted

    @cached_property
    def on_chip(self) -> list[Projection]:
        """The network's projections whose synapses are on the chip."""
        return [p for p in self.network.projections if not self.is_current(p) and not self.network[p.target].on_host]

    @cached_property
    def routed(self) -> list[Projection]:
        """All that is mapped and priced: the projections `on_chip`, and the layers' `self_synapses`.

        The network does not list the latter, as the neuron's own rule already has their effect.
        """
        routed = list(self.on_chip)
        for layer in self.network.layers:
            for delay in range(1, layer.self_synapses + 1):
                routed.append(Projection(layer.name, layer.name, Sparse.one_to_one(np.ones(layer.size)), delay))
        return routed

    @cached_property
    def entering(self) -> list[Population]:
        """The inputs and the host's layers that feed a layer on the chip."""
        network = self.network
        senders = {p.source for p in network.projections if not network[p.target].on_host}
        return [source for source in network.populations if source.off_chip and source.name in senders]

    @cached_property
    def leaving(self) -> list[Population]:
        """The layers on the chip that are outputs, or feed a layer on the host."""
        network = self.network
        read = {*network.outputs, *(p.source for p in network.projections if network[p.target].on_host)}
        return [layer for layer in network.layers if layer.name in read]

    def least_delay(self, projection: Projection) -> int:
        """The chip steps that it takes. A packet takes one, but the host works between two steps."""
        if self.network[projection.target].on_host:
            return min(projection.delay, 1)
        return 0 if self.is_current(projection) else 1


def schedule(network: Network, real_input: bool) -> DeployedNetwork:
    """The least depths at which every packet has a step to arrive."""
    notes: list[str] = []
    while True:
        slack = _slack_graph(DeployedNetwork.unscheduled(network, real_input))
        if not nx.negative_edge_cycle(slack):
            distance = nx.single_source_bellman_ford_path_length(slack, -1)
            depths = {name: -int(distance[i]) for name, i in network.index.items()}
            return DeployedNetwork(network, real_input, depths, tuple(notes))
        loop = _loop_short_of_steps(slack)
        missing = -int(nx.path_weight(slack, loop, "weight"))
        closing = max(pairwise(loop), key=lambda edge: edge[0] - edge[1])
        source, target = (network.populations[i].name for i in closing)
        delay = slack.edges[closing]["weight"] + 1 + missing
        projections = tuple(
            replace(p, delay=max(p.delay, delay)) if (p.source, p.target) == (source, target) else p
            for p in network.projections
        )
        network = replace(network, projections=projections)
        notes.append(
            f"The loop {' -> '.join(network.populations[i].name for i in loop)} takes a step per layer on the "
            f"chip, so {source} -> {target} has a delay of {delay} steps, not {delay - missing}. The spikes differ "
            "from the trained network's."
        )


def with_added_layers(
    deployed: DeployedNetwork, layers: list[Population], added: list[Projection], removed: list[Projection], note: str
) -> DeployedNetwork:
    """With more layers, and with the `removed` projections replaced by ones that lead through them."""
    network = deployed.network
    for layer in layers:
        if layer.name in network.index:
            raise InputError(f"the chip needs an extra layer named '{layer.name}', but that name is taken. Rename it.")
    kept = [projection for projection in network.projections if projection not in removed]
    populations, projections = in_step_order([*network.populations, *layers], [*kept, *added])
    scheduled = schedule(replace(network, populations=populations, projections=projections), deployed.real_input)
    return replace(scheduled, notes=(*deployed.notes, note, *scheduled.notes), origin=deployed.origin or network)


def _slack_graph(deployed: DeployedNetwork) -> "nx.DiGraph[int]":
    """Populations by index, joined by the steps of delay that they have to spare, under a root -1."""
    index = deployed.network.index
    slack: nx.DiGraph[int] = nx.DiGraph()
    slack.add_weighted_edges_from((-1, i, 0) for i in index.values())
    spare = [
        (index[p.source], index[p.target], p.delay - deployed.least_delay(p)) for p in deployed.network.projections
    ]
    # Of parallel projections the tightest counts, and the last edge added stays.
    slack.add_weighted_edges_from(sorted(spare, key=lambda edge: -edge[2]))
    return slack


def _loop_short_of_steps(slack: "nx.DiGraph[int]") -> list[int]:
    """NetworkX may return a loop whose slack is exactly 0. A sliver of a step on every edge rules those out."""
    sliver = 1 / (len(slack) + 1)
    return nx.find_negative_cycle(slack, -1, weight=lambda source, target, edge: edge["weight"] + sliver)


def schedule_on_chip(network: Network, chip: Chip, real_input: bool) -> DeployedNetwork:
    """As `schedule`. But where short branches arrive early, the longer ones get the delay that the chip gives."""
    aligned = schedule(network, real_input)
    longest = chip.core.max_delay_steps or math.inf
    early = [p for p in aligned.routed if p.delay <= longest < aligned.chip_delay(p)]
    if chip.core.short_branches != "early" or not early:
        return aligned
    earliest = _earliest_steps(aligned)

    def as_it_arrives(projection: Projection) -> Projection:
        lag = earliest[projection.source] + aligned.least_delay(projection) - earliest[projection.target]
        return replace(projection, delay=max(projection.delay, lag))

    unaligned = schedule(replace(network, projections=tuple(map(as_it_arrives, network.projections))), real_input)
    routes = ", ".join(dict.fromkeys(f"{p.source} -> {p.target}" for p in early))
    note = (
        f"Each layer takes a step on the chip, which cannot delay the shortcut {routes}. Its spikes arrive before "
        "those of the longer branch, so the spikes differ from the trained network's."
    )
    return replace(unaligned, notes=(*unaligned.notes, note))


def in_loops(network: Network) -> list[Projection]:
    """The projections that lie on a loop."""
    wiring = nx.DiGraph((p.source, p.target) for p in network.projections)
    loop = {name: i for i, names in enumerate(nx.strongly_connected_components(wiring)) for name in names}
    return [p for p in network.projections if loop[p.source] == loop[p.target]]


def _earliest_steps(deployed: DeployedNetwork) -> dict[str, int]:
    """Each population's depth along its shortest branch."""
    wiring: nx.MultiDiGraph[str] = nx.MultiDiGraph()
    wiring.add_nodes_from(deployed.network.index)
    for projection in deployed.network.projections:
        steps = max(deployed.least_delay(projection) - projection.delay, 0)
        wiring.add_edge(projection.source, projection.target, weight=steps)
    sources = {name for name in wiring if not wiring.in_degree(name)}
    depths = nx.multi_source_dijkstra_path_length(wiring, sources)
    return {name: int(depths.get(name, 0)) for name in wiring}
