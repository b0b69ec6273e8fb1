"""Branches of different lengths, on chips that cannot hold back the spikes of the shorter one."""

import math
from dataclasses import replace

import networkx as nx

from neurosim.deploy.pipeline import Pipeline, skew
from neurosim.hardware.schema import Hardware
from neurosim.network.model import Network, Projection


def skew_on_chip(network: Network, hardware: Hardware, real_input: bool) -> Pipeline:
    """As `skew`. But where short branches arrive early, the longer ones get the delay that they have on the chip."""
    aligned = skew(network, real_input)
    longest = hardware.core.max_delay_steps or math.inf
    early = [p for p in aligned.routed if p.delay <= longest < aligned.chip_delay(p)]
    if hardware.core.short_branches != "early" or not early:
        return aligned
    earliest = _earliest_steps(aligned)

    def as_it_arrives(projection: Projection) -> Projection:
        lag = earliest[projection.source] + aligned.least_delay(projection) - earliest[projection.target]
        return replace(projection, delay=max(projection.delay, lag))

    unaligned = skew(replace(network, projections=tuple(map(as_it_arrives, network.projections))), real_input)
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


def _earliest_steps(pipeline: Pipeline) -> dict[str, int]:
    """Each population's depth along its shortest branch."""
    wiring: nx.MultiDiGraph[str] = nx.MultiDiGraph()
    wiring.add_nodes_from(pipeline.network.index)
    for projection in pipeline.network.projections:
        steps = max(pipeline.least_delay(projection) - projection.delay, 0)
        wiring.add_edge(projection.source, projection.target, weight=steps)
    sources = {name for name in wiring if not wiring.in_degree(name)}
    depths = nx.multi_source_dijkstra_path_length(wiring, sources)
    return {name: int(depths.get(name, 0)) for name in wiring}
