"""A pipeline, flattened into the arrays that the dynamics kernel reads.

The engine keeps a population pixel by pixel, with channels innermost, so that a spike through a convolution
adds a few long runs of weights. A neuron's position in that order is its slot.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from neurosim.arrays import Floats, Indices, Ints, Records
from neurosim.deploy.pipeline import Pipeline
from neurosim.network.connectivity import Kernel, Sparse, Taps
from neurosim.network.model import Network, Neuron, Parameter, Population, Reset

ZERO, SUBTRACT, SUBTRACT_LATE, ZERO_LATE, SUBTRACT_RECHECK = range(len(Reset))
DECAY, GAIN, LEAK, THRESHOLD, V_RESET, V_START, SYN_DECAY, SYN_GAIN, V_MIN, ADAPTATION = range(10)
INTEGER_DECAY, INTEGER_LEAK, UNIT = range(10, 13)


def _record(integers: str, flags: str = "", floats: str = "") -> np.dtype[np.void]:
    kinds = ((integers, np.int64), (floats, np.float32), (flags, np.bool_))
    return np.dtype([(name, kind) for names, kind in kinds for name in names.split()], align=True)


LAYER = _record(
    "start size depth ring ring_length first_route end_route first_bias end_bias reset output "
    "refractory_steps max_spikes",
    flags="is_input sends_values has_current fires_at_threshold multi_spike takes_max adapts "
    "is_integer leaks_by_shift current_decays_after_input potential_wraps current_wraps",
    floats="adaptation_decay state_span",
)
ROUTE = _record(
    "target delay fan_outs weights spans height width channels_per_group targets_per_group weights_per_channel",
    flags="is_sparse is_dense",
)


class Program(NamedTuple):
    layers: Records
    routes: Records
    """Projections, grouped by source."""
    parameters: Floats
    """[DECAY ... UNIT, slot]"""
    neuron_of_slot: Indices
    """Counted within the population."""
    bias_starts: Ints
    """[bias, 2]: its first step, and its place in `biases`."""
    biases: Floats
    weights: Floats
    spans: Ints
    """Where each source row, column or neuron begins in `runs` or `sparse_targets`."""
    runs: NDArray[np.uint64]
    """[run, 3]: the offset among the targets, the offset among the weights, and the length."""
    sparse_targets: Indices
    fan_outs: Indices
    """For each route and source neuron, its weights that are not zero."""


def slots(network: Network) -> Ints:
    """The slot of each neuron, both counted over the whole network."""
    parts = []
    for population, start in zip(network.populations, network.starts, strict=False):
        channels, pixels = network.channels_and_pixels(population.name)
        parts.append(start + np.arange(population.size).reshape(pixels, channels).T.ravel())
    return np.concatenate(parts)


class _Table:
    """An array that is built by appending."""

    def __init__(self, dtype: DTypeLike, *row_shape: int) -> None:
        self.parts: list[np.ndarray] = [np.zeros((0, *row_shape), dtype)]
        self.length = 0

    def append(self, rows: np.ndarray) -> int:
        self.parts.append(rows.astype(self.parts[0].dtype, copy=False))
        self.length += len(rows)
        return self.length - len(rows)

    def array(self) -> np.ndarray:
        return np.ascontiguousarray(np.concatenate(self.parts))


def compile_program(pipeline: Pipeline, steps: int) -> Program:
    return _Builder(pipeline, steps).program()


class _Builder:
    def __init__(self, pipeline: Pipeline, steps: int) -> None:
        self.pipeline, self.network = pipeline, pipeline.network
        self.projections = [p for p in self.network.projections if p.delay < steps]
        self.slot = slots(self.network)
        self.layers = np.zeros(len(self.network.populations), LAYER)
        self.parameters = np.zeros((UNIT + 1, len(self.slot)), np.float32)
        self.routes = _Table(ROUTE)
        self.bias_starts, self.biases = _Table(np.int64, 2), _Table(np.float32)
        self.weights, self.spans = _Table(np.float32), _Table(np.int64)
        self.runs, self.sparse_targets, self.fan_outs = _Table(np.uint64, 3), _Table(np.uint32), _Table(np.uint32)

    def program(self) -> Program:
        neuron_of_slot = np.zeros(len(self.slot), np.uint32)
        for layer, population in zip(self.layers, self.network.populations, strict=True):
            neuron_of_slot[self.slot[self.network.span(population.name)]] = np.arange(population.size)
            self._describe(layer, population)
            self._add_routes(layer, population)
            if population.neuron is not None:
                self._add_neurons(layer, population, population.neuron)
        ring_sizes = self.layers["size"] * self.layers["ring_length"]
        self.layers["ring"] = np.cumsum(ring_sizes) - ring_sizes
        tables = (self.bias_starts, self.biases, self.weights, self.spans, self.runs, self.sparse_targets)
        arrays = [table.array() for table in (*tables, self.fan_outs)]
        return Program(self.layers, self.routes.array(), self.parameters, neuron_of_slot, *arrays)

    def _local_slots(self, name: str) -> Ints:
        span = self.network.span(name)
        return self.slot[span] - int(span.start)

    def _describe(self, layer: np.void, population: Population) -> None:
        name, outputs = population.name, self.network.outputs
        layer["start"], layer["size"] = self.network.span(name).start, population.size
        layer["depth"] = self.pipeline.depths[name]
        layer["is_input"], layer["sends_values"] = population.is_input, self.pipeline.sends_values(name)
        layer["output"], layer["max_spikes"] = -1, population.max_spikes or 2**24
        if name in outputs:
            layer["output"] = sum(self.network[earlier].size for earlier in outputs[: outputs.index(name)])

    def _add_neurons(self, layer: np.void, population: Population, neuron: Neuron) -> None:
        if neuron.takes_max and not layer["sends_values"]:
            neuron = replace(neuron, threshold=1.0, fires_at_threshold=True, multi_spike=True)
        for key in ("takes_max", "refractory_steps", "adaptation_decay", "fires_at_threshold", "multi_spike"):
            layer[key] = getattr(neuron, key)
        delays = [self.pipeline.chip_delay(p) for p in self.projections if p.target == population.name]
        layer["ring_length"], layer["reset"] = max(delays, default=0) + 1, list(Reset).index(neuron.reset)
        layer["has_current"], layer["adapts"] = neuron.syn_decay is not None, np.any(neuron.adaptation)
        if fixed := neuron.fixed_point:
            layer["is_integer"], layer["state_span"] = True, 2.0**fixed.bits
            for key in ("leaks_by_shift", "current_decays_after_input", "potential_wraps", "current_wraps"):
                layer[key] = getattr(fixed, key)
        for row, value in _parameter_rows(neuron).items():
            self.parameters[row, self.slot[self.network.span(population.name)]] = value
        self._add_biases(layer, population)

    def _add_biases(self, layer: np.void, population: Population) -> None:
        layer["first_bias"] = self.bias_starts.length
        total = np.zeros(population.size)
        for onset, bias in sorted(population.biases.items()):
            total[self._local_slots(population.name)] += bias
            # Adding -0.0 leaves an untouched accumulator untouched.
            place = self.biases.append(np.where(total == 0, -0.0, total))
            self.bias_starts.append(np.array([[onset, place]]))
        layer["end_bias"] = self.bias_starts.length

    def _add_routes(self, layer: np.void, source: Population) -> None:
        layer["first_route"] = self.routes.length
        for projection in self.projections:
            if projection.source == source.name:
                route = np.zeros(1, ROUTE)
                route["target"] = self.network.index[projection.target]
                route["delay"] = self.pipeline.chip_delay(projection)
                route["weights"], route["spans"] = self.weights.length, self.spans.length
                route["fan_outs"] = self.fan_outs.append(projection.connectivity.nonzero_fan_out())
                if isinstance(projection.connectivity, Sparse):
                    self._add_sparse(route, projection.connectivity, self._local_slots(projection.target))
                else:
                    self._add_kernel(route, projection.connectivity, self._local_slots(projection.target))
                self.routes.append(route)
        layer["end_route"] = self.routes.length

    def _add_sparse(self, route: Records, connectivity: Sparse, target_slots: Ints) -> None:
        route["is_sparse"] = True
        first = self.sparse_targets.append(target_slots[connectivity.matrix.indices])
        self.spans.append(first + connectivity.matrix.indptr.astype(np.int64))
        route["weights"] = self.weights.append(connectivity.weights) - first

    def _add_kernel(self, route: Records, kernel: Kernel, target_slots: Ints) -> None:
        entries, column_runs = _column_runs(kernel.columns, may_merge=kernel.groups == 1)
        weights = kernel.weights.take(entries, axis=2)
        if kernel.is_dense:
            weights = weights.take(np.argsort(target_slots), axis=3)
        self.weights.append(weights.ravel())
        channels, route["height"], route["width"] = kernel.source_shape
        target_channels, _, target_width = kernel.target_shape
        per_group = weights.shape[3]
        route["is_dense"] = kernel.is_dense and weights[0].size == per_group and kernel.source_shape[1:] == (1, 1)
        route["channels_per_group"], route["targets_per_group"] = channels // kernel.groups, per_group
        route["weights_per_channel"] = weights[0].size
        rows = kernel.rows
        row_runs = np.column_stack([rows.source, rows.target * target_width, rows.entry * len(entries), rows.entry * 0])
        for runs, n_source in ((row_runs, rows.n_source), (column_runs, kernel.columns.n_source)):
            first = self.runs.append(runs[:, 1:] * (target_channels, per_group, per_group))
            self.spans.append(first + np.searchsorted(runs[:, 0], np.arange(n_source + 1)))


def _parameter_rows(neuron: Neuron) -> dict[int, Parameter]:
    rows = {DECAY: neuron.decay, GAIN: neuron.gain, LEAK: neuron.leak, V_RESET: neuron.v_reset, UNIT: 1.0}
    rows |= {V_START: neuron.v_start, V_MIN: neuron.v_min, ADAPTATION: neuron.adaptation, SYN_GAIN: neuron.syn_gain}
    rows[THRESHOLD] = np.inf if neuron.threshold is None else neuron.threshold
    rows[SYN_DECAY] = 0.0 if neuron.syn_decay is None else neuron.syn_decay
    if neuron.fixed_point:
        # An integer pass leaves the new potential in the accumulator, and the common pass only copies it.
        rows |= {INTEGER_DECAY: neuron.decay, INTEGER_LEAK: neuron.leak, DECAY: 0.0, LEAK: 0.0}
        rows[UNIT] = neuron.fixed_point.unit
    return rows


def _column_runs(taps: Taps, may_merge: bool) -> tuple[list[int], Ints]:
    """Merge taps onto neighbouring targets into runs: [source, first target, first entry, length].

    Also gives the order of kernel entries in which each run's weights are neighbours too.
    """
    continues = (np.diff(taps.source) == 0) & (np.diff(taps.target) == 1) & may_merge
    firsts = np.flatnonzero(np.concatenate([[True], ~continues]))
    patterns = [tuple(part.tolist()) for part in np.split(taps.entry, firsts[1:])]
    entries: list[int] = []
    place = {}
    for pattern in sorted(dict.fromkeys(patterns), key=len, reverse=True):
        found = (i for i in range(len(entries)) if tuple(entries[i : i + len(pattern)]) == pattern)
        place[pattern] = next(found, len(entries))
        if place[pattern] == len(entries):
            entries += pattern
    places = [place[pattern] for pattern in patterns]
    return entries, np.column_stack([taps.source[firsts], taps.target[firsts], places, list(map(len, patterns))])
