"""A network in discrete time: populations of neurons, the projections that join them, and their order."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import networkx as nx
import numpy as np

from neurosim.common.arrays import Doubles, Ints, Shape
from neurosim.common.files import PathLike, write_whole
from neurosim.network.connectivity import Connectivity, Kernel

Parameter = float | Doubles
"""One value for the population, or one for each neuron in flat order."""

READOUTS: dict[str, Callable[[Any], Any]] = {
    "sum": lambda series: series.sum(axis=1),
    "last": lambda series: series[:, -1],
    "max": lambda series: series.max(axis=1),
}
"""The ways in which an output's [samples, steps, ...] become each sample's scores."""


class Reset(StrEnum):
    """What a spike does to the potential."""

    ZERO = "zero"
    """Set it to `v_reset` in the same step."""
    SUBTRACT = "subtract"
    """Take a threshold off for each spike, in the same step."""
    SUBTRACT_LATE = "subtract_late"
    """Take the threshold off in the next step, after the decay."""
    ZERO_LATE = "zero_late"
    """Hold it at `v_reset` throughout the next step."""
    SUBTRACT_RECHECK = "subtract_recheck"
    """As `SUBTRACT`, but a potential left above the threshold pays for its next spike in advance."""

    @property
    def looks_back(self) -> bool:
        return self not in (Reset.ZERO, Reset.SUBTRACT)


@dataclass(frozen=True, eq=False)
class FixedPoint:
    """Integer state. The neuron's parameters, its bias and its weights are then whole numbers too."""

    bits: int
    unit: Parameter
    """What 1 in the state is worth in the trained network."""
    leaks_by_shift: bool
    """Subtract (1 - decay) v rounded down, and at least 1; else multiply and round towards zero."""
    current_decays_after_input: bool
    potential_wraps: bool
    current_wraps: bool


@dataclass(frozen=True, eq=False)
class Neuron:
    """One step, with `x` the weighted input plus the bias:

        i = syn_decay * i + syn_gain * x        only with a `syn_decay`; i then replaces x
        v = decay * v + leak + gain * x
        spike if v > threshold, reset, then v = max(v, v_min)

    Without a threshold the neuron passes `v` on as a real value.
    """

    decay: Parameter = 1.0
    gain: Parameter = 1.0
    leak: Parameter = 0.0
    threshold: Parameter | None = None
    v_reset: Parameter = 0.0
    v_start: Parameter = 0.0
    v_min: Parameter = -math.inf
    syn_decay: Parameter | None = None
    syn_gain: Parameter = 1.0
    reset: Reset = Reset.ZERO
    fires_at_threshold: bool = False
    multi_spike: bool = False
    """Emit floor(v / threshold) spikes in a step."""
    refractory_steps: int = 0
    """After a spike, the potential is held for so many steps."""
    adaptation: Parameter = 0.0
    """Each spike raises the threshold by this much, and the rise shrinks by `adaptation_decay` in each step."""
    adaptation_decay: float = 1.0
    takes_max: bool = False
    """A max pool: pass on the largest of the arriving spike counts or values."""
    fixed_point: FixedPoint | None = None


HOLDER = Neuron(decay=0.0)
"""It passes on the sum of its inputs as a real value, and keeps nothing."""
COUNTER = Neuron(decay=0.0, threshold=1.0, fires_at_threshold=True, multi_spike=True)
"""It passes on as many spikes as it gets, and keeps nothing."""


@dataclass(frozen=True, eq=False)
class Population:
    """A layer of neurons, or an input if `neuron` is None."""

    name: str
    shape: Shape
    neuron: Neuron | None = None
    biases: Mapping[int, Doubles] = field(default_factory=dict)
    """Constant inputs, keyed by the step in which each starts to act."""
    max_spikes: int | None = None
    """In one step of one neuron."""
    is_added: bool = False
    """Its neurons were not trained. It is a max pool, holds a sum on its way to other layers, or relays spikes."""
    on_host: bool = False
    """The computer beside the chip runs it, as it was trained."""
    compartments: int = 1
    """How many of the chip's own neurons make one of this layer's."""
    self_synapses: int = 0
    """Through which each neuron's spikes act on its own compartments."""

    @property
    def takes_max(self) -> bool:
        return self.neuron is not None and self.neuron.takes_max

    @property
    def holds_values(self) -> bool:
        """Whether it is an added layer that passes on the sum of its inputs as a real value."""
        return self.is_added and not self.takes_max and self.neuron is not None and self.neuron.threshold is None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def address_bits(self) -> int:
        return (self.size - 1).bit_length()

    @property
    def is_input(self) -> bool:
        return self.neuron is None

    @property
    def off_chip(self) -> bool:
        """Its events reach the chip through the input port, if at all."""
        return self.is_input or self.on_host


@dataclass(frozen=True, eq=False)
class Projection:
    source: str
    target: str
    connectivity: Connectivity
    delay: int = 0
    weighted: bool = True
    """False for a plain or scaled wire, which has no layer of weights behind it."""
    stages: tuple[str, ...] = ()
    """The names of the trained layers of which it is made, in order."""
    is_added: bool = False
    """It has no trained weights, and only leads into or out of an added layer."""


class Operand(NamedTuple):
    """The values that a trained layer reads."""

    source: str
    """A population."""
    pooled_to: tuple[int, int] | None = None
    """The rows and columns that pools on the way have left of it."""


@dataclass(frozen=True)
class TrainedLayer:
    """A weighted or pooling layer as it was trained, before it was folded into projections."""

    name: str
    target: str
    weights: int
    macs: int
    adds: int
    geometry: Mapping[str, int] = field(default_factory=dict)
    """Its channels, sides, stride and so on, for chips that limit them."""
    operands: tuple[Operand, ...] = ()
    """Several if it reads their sum, and none if it reads the weighted sums of the layer before."""
    is_weighted: bool = True
    """False for a pool."""


@dataclass(frozen=True, eq=False)
class Network:
    """Inputs come first in `populations`, and a projection without delay always points forwards."""

    populations: tuple[Population, ...] = field(repr=False)
    projections: tuple[Projection, ...] = field(repr=False)
    outputs: tuple[str, ...] = ()
    trained_layers: tuple[TrainedLayer, ...] = ()
    name: str = "network"
    conventions: Mapping[str, Any] = field(default_factory=dict)
    """How the file was read; every result repeats it."""
    notes: tuple[str, ...] = ()
    tree: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """The NIR graph that it was read from."""

    def save(self, path: PathLike, overwrite: bool = False) -> Path:
        """Write a NIR file that carries its conventions, and so opens without naming its framework."""
        # Imported late, as saving reads the graph again, which makes a `Network`.
        from neurosim.network.importers.nir_exchange import file_content

        return write_whole(Path(path), file_content(self), overwrite)

    @property
    def readout(self) -> str:
        """One of the `READOUTS`."""
        return self.conventions.get("readout") or "sum"

    @cached_property
    def index(self) -> dict[str, int]:
        return {population.name: i for i, population in enumerate(self.populations)}

    def __getitem__(self, name: str) -> Population:
        return self.populations[self.index[name]]

    @property
    def inputs(self) -> list[Population]:
        return [population for population in self.populations if population.is_input]

    @property
    def input_shape(self) -> Shape:
        """Several inputs take their values side by side, in the order of their names."""
        inputs = self.inputs
        return inputs[0].shape if len(inputs) == 1 else (sum(population.size for population in inputs),)

    @property
    def layers(self) -> list[Population]:
        """The layers that a chip must hold: all but those on the host."""
        return [population for population in self.populations if not population.off_chip]

    @property
    def host_layers(self) -> list[Population]:
        return [population for population in self.populations if population.on_host]

    @cached_property
    def starts(self) -> Ints:
        """Where each population begins when all neurons are numbered in a row, and then their count."""
        return np.cumsum([0, *(population.size for population in self.populations)])

    @cached_property
    def spike_bits(self) -> Ints:
        """For each population, what one of its spikes takes of the model's memory."""
        return np.array([0 if p.off_chip or p.is_added else p.address_bits for p in self.populations])

    def span(self, name: str) -> slice:
        i = self.index[name]
        return slice(int(self.starts[i]), int(self.starts[i + 1]))

    def into(self, name: str) -> list[Projection]:
        return self._incoming.get(name, [])

    @cached_property
    def _incoming(self) -> dict[str, list[Projection]]:
        incoming: dict[str, list[Projection]] = {}
        for projection in self.projections:
            incoming.setdefault(projection.target, []).append(projection)
        return incoming

    def trained_into(self, layers: Sequence[Population]) -> list[TrainedLayer]:
        names = {layer.name for layer in layers}
        return [trained for trained in self.trained_layers if trained.target in names]

    def channels_and_pixels(self, name: str) -> tuple[int, int]:
        """The population as an image, as the first convolution onto it sees it."""
        for projection in self.into(name):
            kernel = projection.connectivity
            if isinstance(kernel, Kernel) and kernel.target_pixels > 1:
                return kernel.target_shape[0], kernel.target_pixels
        return self[name].size, 1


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
