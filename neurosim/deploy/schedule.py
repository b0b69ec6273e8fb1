"""A deployed network, and the chip step in which each of its layers runs.

A framework passes a spike through every layer within one step, but a chip takes a step for each layer. So a population
at *depth* d runs the network's step t in chip step t + d, which leaves every spike as it was.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import networkx as nx

from neurosim.common.digests import digest
from neurosim.errors import InputError
from neurosim.hardware.chip import Chip
from neurosim.network.algebra import are_equal
from neurosim.network.analog import AnalogRead
from neurosim.network.connectivity import Connectivity, Kernel, Sparse
from neurosim.network.model import Network, Population, Projection, in_step_order
from neurosim.network.rewrites import Rewriter

# In the graph of slack, a node before every population, from which depths are measured.
_ROOT = -1


@dataclass(frozen=True, eq=False)
class DeployedNetwork:
    """A network as a chip runs it, before its neurons are given cores."""

    network: Network
    real_input: bool
    """The input consists of real values, and not of spikes."""
    depths: Mapping[str, int]
    notes: tuple[str, ...] = ()
    """On loops that had to be given more delay than they were trained with, and on added layers."""
    origin: Network | None = None
    """The network before any layers were added to it."""

    @classmethod
    def unscheduled(cls, network: Network, real_input: bool) -> "DeployedNetwork":
        """Return the network as its framework runs it, with every layer at depth 0 unless it reads a later step."""
        depths = dict.fromkeys(network.index, 0)
        if any(projection.delay < 0 for projection in network.projections):
            for projection in sorted(network.projections, key=lambda projection: network.index[projection.source]):
                depths[projection.target] = max(depths[projection.target], depths[projection.source] - projection.delay)
        if any(depths[p.target] + p.delay < depths[p.source] for p in network.projections):
            raise InputError("a loop reads a later step than its own. Use a convolution that only looks back.")
        return cls(network, real_input, depths)

    @cached_property
    def key(self) -> "ContentKey":
        """A dictionary key that is equal for deployed networks with equal contents."""
        return ContentKey(self)

    @property
    def depth(self) -> int:
        """The chip steps that a sample takes beyond its own."""
        return max(self.depths[population.name] + population.extra_steps for population in self.network.populations)

    def chip_delay(self, projection: Projection) -> int:
        """Return the chip steps from a spike to its effect on the projection's target."""
        return projection.delay + self.depths[projection.target] - self.depths[projection.source]

    def least_delay(self, projection: Projection) -> int:
        """Return the fewest chip steps that the projection can take. The host works between two steps."""
        target = self.network[projection.target]
        if target.on_host:
            return int(projection.delay > 0)
        if target.product and not target.product.is_elementwise:
            # The driving events wait for a step, until all of the stored operand has arrived.
            return 2
        return 0 if self.is_current(projection) else 1

    def sends_values(self, name: str) -> bool:
        return sends_values(self.network, name, self.real_input)

    def multiplies(self, projection: Projection) -> bool:
        """Return whether each of the projection's operations is a MAC."""
        return self.sends_values(projection.source) and not projection.is_written

    def is_current(self, projection: Projection) -> bool:
        """Return whether it wires a real input straight to neurons. As their bias, that takes no packet or synapse."""
        return self.real_input and self.network[projection.source].is_input and not projection.weighted

    @cached_property
    def on_chip(self) -> list[Projection]:
        """The network's projections whose synapses are on the chip."""
        return [p for p in self.network.projections if not self.is_current(p) and not self.network[p.target].on_host]

    @cached_property
    def analog(self) -> list[tuple[Projection, Kernel, AnalogRead]]:
        """The projections that crossbars compute, each with its weights and the way in which they are read."""
        return [(p, p.connectivity, p.analog) for p in self.on_chip if p.analog and isinstance(p.connectivity, Kernel)]

    def outgoing(self, name: str) -> list[Projection]:
        """Return the projections `on_chip` that start at the population."""
        return [projection for projection in self.on_chip if projection.source == name]

    @cached_property
    def routed(self) -> list[Projection]:
        """All that is mapped and priced: the projections `on_chip`, and the layers' `self_synapses`.

        The network does not list the latter, as the neuron's own rule already has their effect.
        """
        routed = list(self.on_chip)
        for layer in self.network.layers:
            for delay in range(1, layer.self_synapses + 1):
                routed.append(Projection(layer.name, layer.name, Sparse.identity(layer.size), delay))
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
        read_by_host = {p.source for p in network.projections if network[p.target].on_host}
        return [layer for layer in network.layers if layer.name in read_by_host or layer.name in network.outputs]


class ContentKey:
    """A deployed network's contents. Hashing millions of weights is slow, so they are compared if all else ties."""

    def __init__(self, deployed: DeployedNetwork) -> None:
        networks = [network for network in (deployed.network, deployed.origin) if network]
        projections = [projection for network in networks for projection in network.projections]
        self._connectivities = [projection.connectivity for projection in projections]
        self._all_but_weights = digest(
            replace(deployed, network=deployed.network.rewritten((), ()), origin=None),
            [network.populations for network in networks],
            [{**vars(p), "connectivity": _layout(p.connectivity)} for p in projections],
        )

    def __hash__(self) -> int:
        return hash(self._all_but_weights)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ContentKey) or self._all_but_weights != other._all_but_weights:
            return False
        return all(map(are_equal, self._connectivities, other._connectivities))


def _layout(connectivity: Connectivity) -> tuple[object, ...]:
    """Return what may differ between connectivities that `are_equal`."""
    if isinstance(connectivity, Kernel):
        return connectivity.weights.shape, connectivity.unpooled_size, connectivity.is_listed
    return ()


def sends_values(network: Network | Rewriter, name: str, real_input: bool) -> bool:
    """Return whether the population sends real values, which cost MACs, and not spikes."""
    neuron = network[name].neuron
    if neuron is None:
        return real_input
    if neuron.takes_max:
        return sends_values(network, network.into(name)[0].source, real_input)
    if product := network[name].product:
        sources = {projection.source for projection in network.into(name)}
        return not product.most_spikes or any(sends_values(network, source, real_input) for source in sources)
    return neuron.threshold is None


def schedule(network: Network, real_input: bool) -> DeployedNetwork:
    """Return the network at the least depths at which every packet has a step to arrive.

    A loop with more layers than steps of delay is given the steps that it lacks, which changes the spikes.
    """
    notes = []
    slack = _slack_graph(network, real_input)
    while nx.negative_edge_cycle(slack):
        network, note = _with_longer_loop(network, slack)
        notes.append(note)
        slack = _slack_graph(network, real_input)
    least_slack = nx.single_source_bellman_ford_path_length(slack, _ROOT)
    depths = {name: -int(least_slack[i]) for name, i in network.index.items()}
    return DeployedNetwork(network, real_input, depths, tuple(notes))


def _slack_graph(network: Network, real_input: bool) -> "nx.DiGraph[int]":
    """Return the populations by index. An edge's weight is the steps of delay that its projection has to spare."""
    unscheduled = DeployedNetwork.unscheduled(network, real_input)
    index = network.index
    edges = [(index[p.source], index[p.target], p.delay - unscheduled.least_delay(p)) for p in network.projections]
    slack: nx.DiGraph[int] = nx.DiGraph()
    slack.add_weighted_edges_from((_ROOT, i, 0) for i in index.values())
    # Of parallel projections the tightest counts, and the last edge added stays.
    slack.add_weighted_edges_from(sorted(edges, key=lambda edge: -edge[2]))
    return slack


def _with_longer_loop(network: Network, slack: "nx.DiGraph[int]") -> tuple[Network, str]:
    """Give one loop the steps that it lacks, where it turns furthest back. Return the network, and a note."""
    # NetworkX may return a loop whose slack is exactly 0. A sliver of a step on every edge rules those out.
    sliver = 1 / (len(slack) + 1)
    loop = nx.find_negative_cycle(slack, _ROOT, weight=lambda source, target, edge: edge["weight"] + sliver)
    names = [population.name for population in network.populations]
    first, second = max(pairwise(loop), key=lambda edge: edge[0] - edge[1])
    route = (names[first], names[second])
    trained_delay = slack.edges[first, second]["weight"] + 1
    delay = trained_delay - int(nx.path_weight(slack, loop, "weight"))
    delayed = {p: replace(p, delay=max(p.delay, delay)) for p in network.projections if p.route == route}
    note = (
        f"The loop {' -> '.join(names[i] for i in loop)} takes a step per layer on the chip, so {' -> '.join(route)} "
        f"has a delay of {delay} steps, not {trained_delay}. The spikes differ from the trained network's."
    )
    return network.replacing(delayed), note


def schedule_on_chip(network: Network, chip: Chip, real_input: bool) -> DeployedNetwork:
    """As `schedule`. But if the chip cannot delay a shortcut, the branch beside it gets the lag that it has there."""
    aligned = schedule(network, real_input)
    longest = chip.core.max_delay_steps or math.inf
    shortcuts = [p for p in aligned.routed if p.delay <= longest < aligned.chip_delay(p)]
    if chip.core.short_branches != "early" or not shortcuts:
        return aligned
    earliest = _earliest_depths(aligned)

    def with_lag(projection: Projection) -> Projection:
        lag = earliest[projection.source] + aligned.least_delay(projection) - earliest[projection.target]
        return replace(projection, delay=max(projection.delay, lag))

    unaligned = schedule(network.replacing({p: with_lag(p) for p in network.projections}), real_input)
    routes = ", ".join(dict.fromkeys(" -> ".join(shortcut.route) for shortcut in shortcuts))
    note = (
        f"Each layer takes a step on the chip, which cannot delay the shortcut {routes}. Its spikes arrive before "
        "those of the longer branch, so the spikes differ from the trained network's."
    )
    return replace(unaligned, notes=(*unaligned.notes, note))


def _earliest_depths(deployed: DeployedNetwork) -> dict[str, int]:
    """Return each population's depth along its shortest branch."""
    graph: nx.MultiDiGraph[str] = nx.MultiDiGraph()
    graph.add_nodes_from(deployed.network.index)
    for projection in deployed.network.projections:
        graph.add_edge(*projection.route, weight=max(deployed.least_delay(projection) - projection.delay, 0))
    sources = {name for name in graph if not graph.in_degree(name)}
    depths = nx.multi_source_dijkstra_path_length(graph, sources)
    return {name: int(depths.get(name, 0)) for name in graph}


def with_added_layers(
    deployed: DeployedNetwork, layers: list[Population], added: list[Projection], removed: list[Projection], note: str
) -> DeployedNetwork:
    """Return the network scheduled anew, with more layers and with projections that lead through them."""
    network = deployed.network
    for layer in layers:
        if layer.name in network.index:
            raise InputError(f"the chip needs an extra layer named '{layer.name}', but that name is taken. Rename it.")
    kept = [projection for projection in network.projections if projection not in removed]
    populations, projections = in_step_order([*network.populations, *layers], [*kept, *added])
    scheduled = schedule(network.rewritten(populations, projections), deployed.real_input)
    return replace(scheduled, notes=(*deployed.notes, note, *scheduled.notes), origin=deployed.origin or network)
