"""The plain mapper behind the search: it only seeks a fit, by cutting layers into pieces that each fit a core.

Each layer starts in as few pieces as its neurons allow, and is cut finer until the checker finds no limit
broken. If that takes more cores than there are, the pieces are poured in order into the cores that exist.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from neurosim.common.arrays import Doubles, Ints
from neurosim.deploy.fixed_layouts import in_synapse_memory
from neurosim.deploy.schedule import DeployedNetwork
from neurosim.errors import DoesNotFitError
from neurosim.hardware.chip import Chip
from neurosim.hardware.core_model import RESOURCES, storage_form
from neurosim.hardware.synapse_memory import dense_bits, least_per_neuron, most_bits, weight_width
from neurosim.mapping.axon_table import MappedNetwork
from neurosim.mapping.checker import limit_shares, mapping_needs, refuse_unmet
from neurosim.mapping.core_mapping import CoreMapping
from neurosim.mapping.resources import CoreUsage, delay_factors, measure_usage
from neurosim.mapping.search.placement import snake
from neurosim.network.connectivity import Kernel, Taps
from neurosim.network.model import Population, Projection
from neurosim.results.schema import ResourceNeed

# Cutting a convolutional layer into boxes, for cores that keep its kernel in rows.
#
# Source pixels share a row only inside a rectangle of neurons (see `hardware/synapse_memory.py`). So each block is a
# band of the map's rows, by a band of its columns, by a group of channels.


_LEAST_TIGHTENING = 1.02


class _Split(NamedTuple):
    """Into how many parts each axis is cut."""

    groups: int
    row_bands: int
    column_bands: int


class _Band(NamedTuple):
    """What the most demanding band along one axis needs of one kernel."""

    entries: int
    """Summed over the distinct ways in which the kernel overlaps it."""
    sources: int


class _Rectangle(NamedTuple):
    row_bands: int
    column_bands: int
    pixels: int
    bits_per_channel: float
    shared_axons: int


class Blocks:
    """The fewest blocks that fit by an estimate. Where the checker finds a block too large, `refine` allows less."""

    def __init__(self, shape: tuple[int, int, int], incoming: list[Projection], chip: Chip, max_neurons: int) -> None:
        self.shape, self.max_neurons = shape, max_neurons
        self.max_bits = float(chip.core.synapse_memory or math.inf)
        self.max_axons = float(chip.core.max_input_axons or math.inf)
        self.max_pixels = float(max_neurons)
        self._chip = chip
        self._kernels: list[tuple[Kernel, int]] = []
        self._bits_per_neuron = self._axons_per_neuron = 0
        for projection in incoming:
            self._add(projection)
        self._rectangles = self._all_rectangles()
        self.split = self._best() or _Split(*shape)

    @property
    def count(self) -> int:
        return math.prod(self.split)

    def pieces(self) -> tuple[Ints, Ints]:
        """The neurons in order, and the block of each neuron."""
        parts = [np.arange(side) * n // side for side, n in zip(self.shape, self.split, strict=True)]
        block = np.ravel_multi_index(np.ix_(*parts), self.split).ravel()
        return np.argsort(block, kind="stable"), block

    def refine(self, resource: str, share: float) -> bool:
        """Cut finer, as a block needs this `share` of a resource. False if it cannot be."""
        before = self.split
        while self.split == before:
            self._tighten(resource, max(share, _LEAST_TIGHTENING))
            if (best := self._best()) is None:
                return False
            self.split, share = best, _LEAST_TIGHTENING
        return True

    def _tighten(self, resource: str, factor: float) -> None:
        _, height, width = self.shape
        if resource == "synapse_bits":
            self.max_bits /= factor
        elif resource == "input_axons":
            self.max_axons /= factor
        else:
            pixels = math.ceil(height / self.split.row_bands) * math.ceil(width / self.split.column_bands)
            self.max_pixels = min(self.max_pixels, pixels) / factor

    def _add(self, projection: Projection) -> None:
        wires, chip = projection.connectivity, self._chip
        if isinstance(wires, Kernel) and storage_form(wires, chip) == "conv_op" and wires.target_shape == self.shape:
            self._kernels.append((wires, weight_width(chip, projection.delay) + chip.bits.synapse_index))
        else:
            per_target, per_source = most_bits(wires, chip, projection.delay)
            self._bits_per_neuron += int(per_target.max() + per_source.max())
            self._axons_per_neuron += int(least_per_neuron(wires, chip)[1].max() == 1)

    def _all_rectangles(self) -> list[_Rectangle]:
        _, height, width = self.shape
        by_rows = {n: [_band(kernel.rows, n) for kernel, _ in self._kernels] for n in _band_counts(height)}
        by_columns = {n: [_band(kernel.columns, n) for kernel, _ in self._kernels] for n in _band_counts(width)}
        entry_bits = [
            math.ceil(len(kernel.weights) // kernel.groups * kernel.stored_share * bits)
            for kernel, bits in self._kernels
        ]
        rectangles = []
        for row_bands, rows in by_rows.items():
            for column_bands, columns in by_columns.items():
                pixels = math.ceil(height / row_bands) * math.ceil(width / column_bands)
                bits = pixels * self._bits_per_neuron
                axons = 0
                for row, column, each in zip(rows, columns, entry_bits, strict=True):
                    bits += row.entries * column.entries * each
                    axons += row.sources * column.sources
                rectangles.append(_Rectangle(row_bands, column_bands, pixels, bits, axons))
        return rectangles

    def _best(self) -> _Split | None:
        """Of the splits into the fewest blocks, that with the fewest groups, as a spike goes to every group."""
        n_channels = self.shape[0]
        splits = []
        for rectangle in self._rectangles:
            if rectangle.pixels > self.max_pixels or rectangle.shared_axons > self.max_axons:
                continue
            channels = min(self.max_neurons / rectangle.pixels, self.max_bits / rectangle.bits_per_channel)
            if self._axons_per_neuron:
                spare_axons = self.max_axons - rectangle.shared_axons
                channels = min(channels, spare_axons / (rectangle.pixels * self._axons_per_neuron))
            if channels >= 1:
                groups = math.ceil(n_channels / int(channels))
                splits.append(_Split(groups, rectangle.row_bands, rectangle.column_bands))
        return min(splits, key=lambda split: (math.prod(split), split.groups), default=None)


def _band_counts(side: int) -> list[int]:
    """For each width that a band may have, the fewest bands."""
    return sorted({math.ceil(side / width) for width in range(1, side + 1)})


def _band(taps: Taps, n_bands: int) -> _Band:
    band_of_tap = taps.target * n_bands // taps.n_target
    bands: dict[int, dict[int, list[int]]] = {}
    for band, source, entry in zip(band_of_tap.tolist(), taps.source.tolist(), taps.entry.tolist(), strict=True):
        bands.setdefault(band, {}).setdefault(source, []).append(entry)
    entries = max(sum(map(len, set(map(tuple, sources.values())))) for sources in bands.values())
    return _Band(entries, max(map(len, bands.values())))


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
    deployed: DeployedNetwork, chip: Chip, available: int, at_least: dict[str, int] | None = None
) -> CoreMapping:
    """Some layers may be wanted in `at_least` so many pieces."""
    mapping = _Slicer(deployed, chip, available, at_least or {}).run()
    return CoreMapping.from_places({name: mapping.places[cores] for name, cores in mapping.layers.items()})


class _Slicer:
    def __init__(self, deployed: DeployedNetwork, chip: Chip, available: int, at_least: dict[str, int]) -> None:
        self.deployed, self.chip, self.available = deployed, chip, available
        stored, factors = in_synapse_memory(deployed, chip), delay_factors(deployed, chip)
        self.cuts: dict[str, _Cut | Blocks] = {}
        for layer in deployed.network.layers:
            room = chip.core.max_neurons // (layer.compartments * factors[layer.name])
            per_core = max(min(room, math.ceil(layer.size / at_least.get(layer.name, 1))), 1)
            self.cuts[layer.name] = self._first_cut(layer, [p for p in stored if p.target == layer.name], per_core)

    def run(self) -> CoreMapping:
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
        chip = self.chip
        forms = [(p.connectivity, storage_form(p.connectivity, chip)) for p in incoming]
        kernels = [wires for wires, form in forms if isinstance(wires, Kernel) and form == "conv_op"]
        channels, pixels = self.deployed.network.channels_and_pixels(layer.name)
        if not chip.rows.word:
            return _Cut(channels, pixels, bool(kernels), math.ceil(layer.size / per_core))
        if shapes := [kernel.target_shape for kernel in kernels if kernel.target_pixels > 1]:
            return Blocks(shapes[0], incoming, chip, per_core)
        # Dense rows grow by whole words, so scaling a cut by its excess would overshoot.
        counts = np.arange(1, per_core + 1)
        bits = np.zeros(per_core, np.int64)
        for projection in incoming:
            if isinstance(projection.connectivity, Kernel) and projection.connectivity.is_dense:
                bits += dense_bits(projection.connectivity, counts, chip, projection.delay)
        per_core = int(counts[bits <= (chip.core.synapse_memory or math.inf)].max(initial=1))
        return _Cut(channels, pixels, False, math.ceil(layer.size / per_core))

    def _pieces(self) -> tuple[Ints, Ints]:
        orders, pieces, n_neurons, n_pieces = [], [], 0, 0
        for cut in self.cuts.values():
            order, piece = cut.pieces()
            orders.append(order + n_neurons)
            pieces.append(piece + n_pieces)
            n_neurons, n_pieces = n_neurons + len(order), n_pieces + int(piece.max()) + 1
        return np.concatenate(orders), np.concatenate(pieces)

    def _measure(self, core: Ints) -> tuple[CoreMapping, CoreUsage]:
        ends = np.cumsum([layer.size for layer in self.deployed.network.layers])
        layers = dict(zip(self.cuts, np.split(core, ends[:-1]), strict=True))
        mapping = CoreMapping(snake(int(core.max()) + 1, self.chip), layers)
        return mapping, measure_usage(MappedNetwork(self.deployed, self.chip, mapping))

    def _shares(self, usage: CoreUsage) -> dict[str, Doubles]:
        by_resource = limit_shares(usage, self.chip, snake(len(usage["neurons"]), self.chip))
        return {name: share for name, share in by_resource.items() if name not in _WHOLE_LAYERS_NEEDS}

    def _load(self, usage: CoreUsage) -> Doubles:
        """Each core's share of its tightest limit."""
        load: Doubles = np.max(list(self._shares(usage).values()), axis=0)
        return load

    def _tightest(self, cores: Ints, usage: CoreUsage) -> tuple[str, int, float]:
        """The resource, the core and the share of the limit."""
        own = slice(cores.min(), cores.max() + 1)
        by_resource = {name: share[own] for name, share in self._shares(usage).items()}
        name = max(by_resource, key=lambda name: by_resource[name].max())
        return name, int(own.start + by_resource[name].argmax()), float(by_resource[name].max())

    def _refine(self, mapping: CoreMapping, usage: CoreUsage) -> bool:
        refined = False
        for name, cut in self.cuts.items():
            resource, _, share = self._tightest(mapping.layers[name], usage)
            if share > 1 and cut.count <= _HOPELESS * self.available:
                refined |= cut.refine(resource, share)
        return refined

    def _pour(self, order: Ints, weight: Doubles) -> CoreMapping | None:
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

    def _refuse(self, mapping: CoreMapping, usage: CoreUsage) -> CoreMapping:
        """No mapping was found: name the limit that a piece still breaks, or else the lack of cores."""
        _, *per_core = mapping_needs(MappedNetwork(self.deployed, self.chip, mapping), usage)
        needs = [need.model_copy(update={"remedy": "Shrink the layers"}) for need in per_core]
        # A layer that already takes far too many cores was not cut further, so its pieces prove nothing.
        if all(cut.count <= _HOPELESS * self.available for cut in self.cuts.values()):
            refuse_unmet("network", needs, self.chip)
        # One full core says little: what counts is the resource that fills most of them.
        totals = {name: share.sum() for name, share in self._shares(usage).items()}
        key, noun = RESOURCES[max(totals, key=totals.__getitem__)]
        largest = max(self.cuts, key=lambda name: self.cuts[name].count)
        remedy = (
            f"They are short of {noun} (core.{key}), and '{largest}' takes "
            f"{self.cuts[largest].count:,} of them: shrink it, or add cores"
        )
        cores = ResourceNeed.of("cores", "mesh", "the mapper", mapping.n_cores, self.available, remedy)
        raise DoesNotFitError(f"The network does not fit {self.chip.name}: {cores.explain()}", [cores, *needs])
