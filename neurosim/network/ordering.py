"""The order in which populations step, and the delay that closes each loop."""

from collections.abc import Sequence
from dataclasses import replace

import networkx as nx

from neurosim.network.connectivity import Kernel
from neurosim.network.model import Population, Projection


def in_step_order(
    populations: Sequence[Population], projections: Sequence[Projection]
) -> tuple[tuple[Population, ...], tuple[Projection, ...]]:
    """Meet the invariants of `Network`.

    A loop without any delay gets one step of it where it turns back towards the input, as in every
    training framework.
    """
    by_name = {population.name: population for population in populations}
    everything: nx.DiGraph[str] = nx.DiGraph()
    everything.add_nodes_from(by_name)
    instant = everything.copy()
    everything.add_edges_from((p.source, p.target) for p in projections)
    instant.add_edges_from((p.source, p.target) for p in projections if p.delay == 0)
    inputs = [name for name, population in by_name.items() if population.is_input]
    distance = {name: i for i, layer in enumerate(nx.bfs_layers(everything, inputs)) for name in layer}

    def rank(name: str) -> tuple[int, str]:
        return distance.get(name, len(by_name)), name

    while not nx.is_directed_acyclic_graph(instant):
        instant.remove_edge(*min(nx.find_cycle(instant), key=lambda edge: rank(edge[1])))
    ordered = tuple(by_name[name] for name in nx.lexicographical_topological_sort(instant, key=rank))
    closed = [p if p.delay or instant.has_edge(p.source, p.target) else replace(p, delay=1) for p in projections]
    return ordered, tuple(_one_image_per_target(closed))


def _one_image_per_target(projections: list[Projection]) -> list[Projection]:
    """A population is laid out as one image, so a convolution that sees another becomes sparse."""
    pixels: dict[str, int] = {}
    settled = []
    for projection in projections:
        kernel = projection.connectivity
        if isinstance(kernel, Kernel) and not kernel.is_dense:
            seen = pixels.setdefault(projection.target, kernel.target_pixels)
            if seen != kernel.target_pixels:
                projection = replace(projection, connectivity=kernel.to_sparse())
        settled.append(projection)
    return settled
