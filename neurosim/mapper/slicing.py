"""The plain mapper behind the search: it only seeks a fit, by cutting layers into pieces that each fit a core.

Each layer starts in as few pieces as its neurons allow, and is cut finer until the checker finds no limit
broken. If that takes more cores than there are, the pieces are poured in order into the cores that exist.
"""

import math
from dataclasses import dataclass

import numpy as np

from neurosim.arrays import Doubles, Ints
from neurosim.deploy.axons import Placement, storage
from neurosim.deploy.limits import RESOURCES, mapping_needs, refuse_unmet, shares
from neurosim.deploy.mapping import Mapping
from neurosim.deploy.pipeline import Pipeline
from neurosim.deploy.synapse_memory import dense_bits, in_synapse_memory
from neurosim.deploy.usage import Usage, delay_factors, measure_usage
from neurosim.errors import DoesNotFitError
from neurosim.hardware.schema import Hardware
from neurosim.mapper.blocks import Blocks
from neurosim.mapper.floorplan import snake
from neurosim.network.connectivity import Kernel
from neurosim.network.model import Population, Projection
from neurosim.result import Need

_POURING_ROUNDS = 16
_HOPELESS = 2
"""A layer in so many times more pieces than there are cores is not cut further."""
_WHOLE_LAYERS_NEEDS = ("target_cores", "thresholds", "decays")
"""Cutting a layer finer does nothing for these."""


@dataclass
class _Cut:
    """A layer as groups of channels, each cut pixel by pixel into slices."""

    channels: int
    pixels: int
    shares_kernels: bool
    slices: int
    groups: int = 1

    @property
    def count(self) -> int:
        return self.groups * self.slices

    def pieces(self) -> tuple[Ints, Ints]:
        """The neurons in order, and the piece of each neuron."""
        group = np.repeat(np.arange(self.channels) * self.groups // self.channels, self.pixels)
        order = np.lexsort((np.tile(np.arange(self.pixels), self.channels), group))
        sizes = np.bincount(group)
        rank = np.argsort(order) - (np.cumsum(sizes) - sizes)[group]
        return order, np.unique(group * self.slices + rank * self.slices // sizes[group], return_inverse=True)[1]

    def refine(self, resource: str, share: float) -> bool:
        """Cut finer, by about the `share` of a limit that a piece needs. False if it cannot be."""
        # A core holds a whole kernel for each of its channels, however few pixels it has.
        if resource == "synapse_bits" and self.shares_kernels and self.groups < self.channels:
            groups = min(self.channels, math.ceil(self.groups * share))
            self.groups, self.slices = groups, math.ceil(self.slices * self.groups / groups)
            return True
        finest = math.ceil(self.channels / self.groups) * self.pixels
        before, self.slices = self.slices, min(finest, math.ceil(self.slices * max(share, 1.01)))
        return self.slices > before


def slice_layers(
    pipeline: Pipeline, hardware: Hardware, available: int, at_least: dict[str, int] | None = None
) -> Mapping:
    """Some layers may be wanted in `at_least` so many pieces."""
    mapping = _Search(pipeline, hardware, available, at_least or {}).run()
    return Mapping.from_places({name: mapping.places[cores] for name, cores in mapping.layers.items()})


class _Search:
    def __init__(self, pipeline: Pipeline, hardware: Hardware, available: int, at_least: dict[str, int]) -> None:
        self.pipeline, self.hardware, self.available = pipeline, hardware, available
        stored, factors = in_synapse_memory(pipeline, hardware), delay_factors(pipeline, hardware)
        self.cuts: dict[str, _Cut | Blocks] = {}
        for layer in pipeline.network.layers:
            room = hardware.core.max_neurons // (layer.compartments * factors[layer.name])
            per_core = max(min(room, math.ceil(layer.size / at_least.get(layer.name, 1))), 1)
            self.cuts[layer.name] = self._first_cut(layer, [p for p in stored if p.target == layer.name], per_core)

    def run(self) -> Mapping:
        refined = True
        while refined:
            order, piece = self._pieces()
            mapping, usage = self._measure(piece)
            refined = self._refine(mapping, usage)
        load = self._load(usage)
        if load.max() <= 1 and mapping.n_cores <= self.available:
            return mapping
        return self._pour(order, (load / usage["neurons"])[piece]) or self._refuse(mapping, usage)

    def _first_cut(self, layer: Population, incoming: list[Projection], per_core: int) -> _Cut | Blocks:
        hardware = self.hardware
        forms = [(p.connectivity, storage(p.connectivity, hardware)) for p in incoming]
        kernels = [wires for wires, form in forms if isinstance(wires, Kernel) and form == "conv_op"]
        channels, pixels = self.pipeline.network.channels_and_pixels(layer.name)
        if not hardware.rows.word:
            return _Cut(channels, pixels, bool(kernels), math.ceil(layer.size / per_core))
        if shapes := [kernel.target_shape for kernel in kernels if kernel.target_pixels > 1]:
            return Blocks(shapes[0], incoming, hardware, per_core)
        # Dense rows grow by whole words, so scaling a cut by its excess would overshoot.
        counts = np.arange(1, per_core + 1)
        bits = np.zeros(per_core, np.int64)
        for projection in incoming:
            if isinstance(projection.connectivity, Kernel) and projection.connectivity.is_dense:
                bits += dense_bits(projection.connectivity, counts, hardware, projection.delay)
        per_core = int(counts[bits <= (hardware.core.synapse_memory or math.inf)].max(initial=1))
        return _Cut(channels, pixels, False, math.ceil(layer.size / per_core))

    def _pieces(self) -> tuple[Ints, Ints]:
        orders, pieces, n_neurons, n_pieces = [], [], 0, 0
        for cut in self.cuts.values():
            order, piece = cut.pieces()
            orders.append(order + n_neurons)
            pieces.append(piece + n_pieces)
            n_neurons, n_pieces = n_neurons + len(order), n_pieces + int(piece.max()) + 1
        return np.concatenate(orders), np.concatenate(pieces)

    def _measure(self, core: Ints) -> tuple[Mapping, Usage]:
        ends = np.cumsum([layer.size for layer in self.pipeline.network.layers])
        layers = dict(zip(self.cuts, np.split(core, ends[:-1]), strict=True))
        mapping = Mapping(snake(int(core.max()) + 1, self.hardware), layers)
        return mapping, measure_usage(Placement(self.pipeline, self.hardware, mapping))

    def _shares(self, usage: Usage) -> dict[str, Doubles]:
        by_resource = shares(usage, self.hardware, snake(len(usage["neurons"]), self.hardware))
        return {name: share for name, share in by_resource.items() if name not in _WHOLE_LAYERS_NEEDS}

    def _load(self, usage: Usage) -> Doubles:
        """Each core's share of its tightest limit."""
        load: Doubles = np.max(list(self._shares(usage).values()), axis=0)
        return load

    def _tightest(self, cores: Ints, usage: Usage) -> tuple[str, int, float]:
        """The resource, the core and the share of the limit."""
        own = slice(cores.min(), cores.max() + 1)
        by_resource = {name: share[own] for name, share in self._shares(usage).items()}
        name = max(by_resource, key=lambda name: by_resource[name].max())
        return name, int(own.start + by_resource[name].argmax()), float(by_resource[name].max())

    def _refine(self, mapping: Mapping, usage: Usage) -> bool:
        refined = False
        for name, cut in self.cuts.items():
            resource, _, share = self._tightest(mapping.layers[name], usage)
            if share > 1 and cut.count <= _HOPELESS * self.available:
                refined |= cut.refine(resource, share)
        return refined

    def _pour(self, order: Ints, weight: Doubles) -> Mapping | None:
        """Give every core an equal weight of neurons, and make those on crowded cores weigh more."""
        core = np.zeros(len(order), np.int64)
        for _ in range(_POURING_ROUNDS):
            middles = np.cumsum(weight[order]) - weight[order] / 2
            core[order] = np.unique((middles / weight.sum() * self.available).astype(int), return_inverse=True)[1]
            mapping, usage = self._measure(core)
            load = self._load(usage)
            if load.max() <= 1:
                return mapping
            if load.min() > 1:
                break
            weight = (load / usage["neurons"])[core]
        return None

    def _refuse(self, mapping: Mapping, usage: Usage) -> Mapping:
        """No mapping was found: name the limit that a piece still breaks, or else the lack of cores."""
        _, *per_core = mapping_needs(Placement(self.pipeline, self.hardware, mapping), usage)
        needs = [need.model_copy(update={"remedy": "Shrink the layers"}) for need in per_core]
        # A layer that already takes far too many cores was not cut further, so its pieces prove nothing.
        if all(cut.count <= _HOPELESS * self.available for cut in self.cuts.values()):
            refuse_unmet("network", needs, self.hardware)
        # One full core says little: what counts is the resource that fills most of them.
        totals = {name: share.sum() for name, share in self._shares(usage).items()}
        key, noun = RESOURCES[max(totals, key=totals.__getitem__)]
        largest = max(self.cuts, key=lambda name: self.cuts[name].count)
        remedy = (
            f"They are short of {noun} (core.{key}), and '{largest}' takes "
            f"{self.cuts[largest].count:,} of them: shrink it, or add cores"
        )
        cores = Need.of("cores", "mesh", "the mapper", mapping.n_cores, self.available, remedy)
        raise DoesNotFitError(f"The network does not fit {self.hardware.name}: {cores.explain()}", [cores, *needs])
