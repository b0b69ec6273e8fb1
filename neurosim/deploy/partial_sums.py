"""Splitting a fan-in that no core can take.

Neurons without memory each sum some of the inputs and pass the sum on as a real value. They hold the chip's
integers exactly, so the outputs stay the same, unless the extra step stretches a loop.
"""

from collections.abc import Iterator
from dataclasses import replace

import networkx as nx
import numpy as np

from neurosim.arrays import Ints
from neurosim.deploy.axons import storage
from neurosim.deploy.pipeline import Pipeline, with_added
from neurosim.deploy.usage import least_per_neuron
from neurosim.hardware.schema import Hardware
from neurosim.network.algebra import have_equal_weights
from neurosim.network.connectivity import Connectivity, Kernel, Sparse
from neurosim.network.model import HOLDER, Population, Projection

_MAX_LEVELS = 8


def with_partial_sums(pipeline: Pipeline, hardware: Hardware) -> Pipeline:
    """The pipeline itself, if every neuron fits a core or the chip cannot send a sum."""
    if not hardware.neuron.real_values or hardware.core.whole_layers:
        return pipeline
    for layer in pipeline.network.layers:
        for _ in range(0 if layer.takes_max else _MAX_LEVELS):
            incoming = [p for p in pipeline.on_chip if p.target == layer.name]
            if _load([p.connectivity for p in incoming], hardware) <= 1:
                break
            if (split := _split(pipeline, hardware, layer, incoming)) is None:
                break
            pipeline = split
    return pipeline


def _load(inputs: list[Connectivity], hardware: Hardware) -> float:
    """The share of its core's tightest limit that the most demanding neuron needs."""
    core, skips = hardware.core, hardware.core.synapses_read == "nonzero"
    limits = (core.synapse_memory, core.max_input_axons, core.max_fan_in)
    needs = [(*least_per_neuron(c, hardware), c.nonzero_fan_in() if skips else c.fan_in()) for c in inputs]
    for i, connectivity in enumerate(inputs if core.shared_kernels else ()):
        if any(have_equal_weights(connectivity, earlier) for earlier in inputs[:i]):
            # The addends of a sum point to one copy of their weights.
            bits, axons, fan_in = needs[i]
            needs[i] = (0 * bits, axons, fan_in)
    return float((np.sum(needs, axis=0).max(axis=1) / [limit or np.inf for limit in limits]).max()) if inputs else 0.0


def _split(pipeline: Pipeline, hardware: Hardware, layer: Population, incoming: list[Projection]) -> Pipeline | None:
    network = pipeline.network
    downstream = nx.descendants(nx.DiGraph((p.source, p.target) for p in network.projections), layer.name)
    # A loop cannot spare the extra step, so its synapses stay on the neuron if they leave room for the sums.
    kept = [p for p in incoming if p.source == layer.name or p.source in downstream]
    kept = kept if _load([p.connectivity for p in kept], hardware) <= 0.75 else []
    groups: list[list[Projection]] = []
    for projection in incoming:
        for piece in _pieces(projection.connectivity, hardware) if projection not in kept else ():
            if not groups or _load([piece, *(p.connectivity for p in groups[-1])], hardware) > 1:
                groups.append([])
            groups[-1].append(replace(projection, connectivity=piece))
    if all(len(group) == 1 and group[0].connectivity.fan_in().max() == 1 for group in groups):
        return None
    taken = sum(name.startswith(f"{layer.name}.part") for name in network.index)
    names = [f"{layer.name}.part{taken + i}" for i in range(len(groups))]
    parts = [Population(name, layer.shape, HOLDER, is_added=True) for name in names]
    added = [replace(p, target=name) for name, group in zip(names, groups, strict=True) for p in group]
    added += [Projection(name, layer.name, Sparse.one_to_one(np.ones(layer.size)), is_added=True) for name in names]
    note = f"{layer.name}: its fan-in is split over {len(parts)} layers of partial sums."
    return with_added(pipeline, parts, added, [p for p in incoming if p not in kept], note)


def _pieces(connectivity: Connectivity, hardware: Hardware) -> Iterator[Connectivity]:
    """Cut by source into near-equal pieces that each fit a core, or cannot be cut further."""
    load = _load([connectivity], hardware)
    if load <= 1 or connectivity.fan_in().max() == 1:
        yield connectivity
    elif isinstance(connectivity, Kernel) and connectivity.groups == 1 and len(connectivity.weights) > 1:
        for start, stop in _ranges(np.arange(len(connectivity.weights)), load):
            yield from _pieces(connectivity.of_channels(start, stop), hardware)
    elif storage(connectivity, hardware) != "sparse_op":
        yield from _pieces(connectivity.to_sparse(), hardware)
    else:
        matrix = connectivity.to_sparse().matrix
        for start, stop in _ranges(np.flatnonzero(np.diff(matrix.indptr)), load):
            sources = np.arange(matrix.shape[0])
            yield from _pieces(Sparse.of(matrix * ((sources >= start) & (sources < stop))[:, None]), hardware)


def _ranges(sources: Ints, load: float) -> list[tuple[int, int]]:
    return [(part[0], part[-1] + 1) for part in np.array_split(sources, min(int(np.ceil(load)), len(sources)))]
