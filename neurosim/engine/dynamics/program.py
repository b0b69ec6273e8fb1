"""A deployed network, flattened into the synapse tables and the other arrays that the dynamics kernel reads.

The engine keeps a population pixel by pixel, with channels innermost, so that a spike through a convolution
adds a few long runs of weights. A neuron's position in that order is its slot.
"""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from neurosim.common.arrays import Floats, Indices, Ints, Records
from neurosim.deploy.schedule import DeployedNetwork
from neurosim.engine.jit.arrays import ArrayBuilder, record_dtype
from neurosim.network.connectivity import Kernel, Sparse, Taps
from neurosim.network.model import READOUTS, Network, Neuron, Parameter, Population, Projection, Reset

# Projections as the tables through which events are delivered.
#
# A kernel's source neurons that have the same synapses, as those of one pooling window do, are one *unit*. Units that
# have the same targets, as the channels of one pixel do, share a *place*. A place lists *runs* along the rows and along
# the columns; each pair of them is a stretch of accumulators and a stretch of weights.


ROUTE = record_dtype(integers="target delay fan_outs weights spans unit_of units places n_units", flags="is_sparse")
"""Most fields are offsets into the tables of the same name. `n_units` is 0 where no neurons share a unit."""

CHANNELS, FIRST_ROW, LAST_ROW, FIRST_COLUMN, LAST_COLUMN = range(5)
VECTOR = 16
"""The floats that may be read past the end of a run."""

# Added to a weight of -0.0, this gives +0.0, which marks an accumulator as reached. -0.0 is then free for "no synapse".
_TOUCH = np.float32(0)


class SynapseTables:
    def __init__(self) -> None:
        self.routes, self.weights, self.fan_outs = (
            ArrayBuilder(ROUTE),
            ArrayBuilder(np.float32),
            ArrayBuilder(np.uint32),
        )
        self.spans, self.sparse_targets = ArrayBuilder(np.int64), ArrayBuilder(np.uint32)
        self.unit_of, self.unit_places, self.unit_weights = (
            ArrayBuilder(np.uint32),
            ArrayBuilder(np.uint32),
            ArrayBuilder(np.uint32),
        )
        self.places, self.runs = ArrayBuilder(np.uint32, 5), ArrayBuilder(np.uint64, 3)

    def add(self, projection: Projection, target: int, delay: int, target_slots: Ints) -> None:
        connectivity = projection.connectivity
        route = np.zeros(1, ROUTE)
        route["target"], route["delay"] = target, delay
        route["fan_outs"] = self.fan_outs.append(connectivity.nonzero_fan_out() * (not projection.is_added))
        if isinstance(connectivity, Sparse):
            self._add_sparse(route, connectivity, target_slots)
        else:
            self._add_kernel(route, connectivity, target_slots)
        self.weights.append(np.zeros(VECTOR + -self.weights.length % VECTOR))
        self.routes.append(route)

    def _add_sparse(self, route: Records, connectivity: Sparse, target_slots: Ints) -> None:
        first = self.sparse_targets.append(target_slots[connectivity.matrix.indices])
        route["is_sparse"], route["spans"] = (
            True,
            self.spans.append(first + connectivity.matrix.indptr.astype(np.int64)),
        )
        route["weights"] = self.weights.append(connectivity.weights) - first

    def _add_kernel(self, route: Records, kernel: Kernel, target_slots: Ints) -> None:
        entries, column_runs = _column_runs(kernel.columns, may_merge=kernel.groups == 1)
        weights = (
            kernel.weights if kernel.weights.shape[2] == len(entries) == 1 else kernel.weights.take(entries, axis=2)
        )
        if kernel.is_dense and (np.diff(target_slots) < 0).any():
            weights = weights.take(np.argsort(target_slots), axis=3)
        weights = np.where(weights == 0, -_TOUCH, weights) if kernel.is_listed else weights + _TOUCH
        route["weights"] = self.weights.append(weights.ravel())
        (_, height, width), (target_channels, _, target_width) = kernel.source_shape, kernel.target_shape
        channels = len(weights)
        rows, per_group, per_channel = kernel.rows, weights.shape[3], weights[0].size
        row_runs = np.column_stack([rows.source, rows.target * target_width, rows.entry * len(entries), rows.entry * 0])
        row_kind, row_spans = self._add_runs(row_runs * (1, target_channels, per_group, per_group), height)
        column_kind, column_spans = self._add_runs(column_runs * (1, target_channels, per_group, per_group), width)

        row, column, group = np.indices((len(row_spans), len(column_spans), kernel.groups)).reshape(3, -1)
        route["places"] = self.places.append(np.column_stack([group * per_group, row_spans[row], column_spans[column]]))
        # The last place has no runs, and the last unit holds the sources that have no synapses.
        self.places.append(np.zeros((1, 5)))
        unit = np.arange(len(row_spans) * len(column_spans) * channels + 1)
        route["units"] = self.unit_places.append(unit // (channels // kernel.groups))
        self.unit_weights.append(unit % channels * per_channel)
        pixel = (row_kind[:, None] * len(column_spans) + column_kind).ravel()
        unit_of = kernel.over_all_sources((pixel * channels + np.arange(channels)[:, None]).ravel(), unit[-1])
        route["unit_of"] = self.unit_of.append(unit_of)
        route["n_units"] = len(unit) if len(unit) <= channels * height * width // 2 else 0

    def _add_runs(self, runs: Ints, n_source: int) -> tuple[Ints, Ints]:
        """Each source position's kind, and each kind's span of runs. Neighbours with equal runs are of a kind."""
        bounds = np.searchsorted(runs[:, 0], np.arange(n_source + 1))
        own = [runs[start:end, 1:].tobytes() for start, end in pairwise(bounds)]
        is_new = np.array([True, *(before != after for before, after in pairwise(own))])
        spans = self.runs.append(runs[:, 1:]) + np.column_stack([bounds[:-1], bounds[1:]])
        return np.cumsum(is_new) - 1, spans[is_new]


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


ZERO, SUBTRACT, SUBTRACT_LATE, ZERO_LATE, SUBTRACT_RECHECK = range(len(Reset))
SUM, LAST, MAX = range(len(READOUTS))
DECAY, GAIN, LEAK, THRESHOLD, V_RESET, V_START, SYN_DECAY, SYN_GAIN, V_MIN, ADAPTATION = range(10)
INTEGER_DECAY, INTEGER_LEAK, UNIT = range(10, 13)


LAYER = record_dtype(
    integers="start size depth ring ring_length first_route end_route first_bias end_bias reset output "
    "readout refractory_steps max_spikes",
    flags="is_input on_host sends_values has_current fires_at_threshold multi_spike takes_max adapts "
    "is_uniform has_one_leak has_one_threshold "
    "is_integer leaks_by_shift current_decays_after_input potential_wraps current_wraps",
    floats="adaptation_decay state_span",
)


class Program(NamedTuple):
    layers: Records
    parameters: Floats
    """[DECAY ... UNIT, slot]"""
    neuron_of_slot: Indices
    """Counted within the population."""
    bias_starts: Ints
    """[bias, 2]: its first step, and its place in `biases`."""
    biases: Floats
    routes: Records
    """Projections, grouped by source. `SynapseTables` makes these and the tables below."""
    weights: Floats
    fan_outs: Indices
    """For each route and source neuron, its trained weights that are not zero."""
    spans: Ints
    """Where each source neuron begins in `sparse_targets`."""
    sparse_targets: Indices
    unit_of: Indices
    unit_places: Indices
    unit_weights: Indices
    places: Indices
    runs: NDArray[np.uint64]
    """[run, 3]: the offset among the targets, the offset among the weights, and the length."""


def neuron_slots(network: Network) -> Ints:
    """The slot of each neuron, both counted over the whole network."""
    parts = []
    for population, start in zip(network.populations, network.starts, strict=False):
        channels, pixels = network.channels_and_pixels(population.name)
        parts.append(start + np.arange(population.size).reshape(pixels, channels).T.ravel())
    return np.concatenate(parts)


def compile_program(deployed: DeployedNetwork, steps: int) -> Program:
    return _ProgramBuilder(deployed, steps).program()


class _ProgramBuilder:
    def __init__(self, deployed: DeployedNetwork, steps: int) -> None:
        self.deployed, self.network = deployed, deployed.network
        self.projections = [p for p in self.network.projections if p.delay < steps]
        self.slot = neuron_slots(self.network)
        self.layers = np.zeros(len(self.network.populations), LAYER)
        self.parameters = np.zeros((UNIT + 1, len(self.slot)), np.float32)
        self.routes, self.bias_starts, self.biases = (
            SynapseTables(),
            ArrayBuilder(np.int64, 2),
            ArrayBuilder(np.float32),
        )

    def program(self) -> Program:
        neuron_of_slot = np.zeros(len(self.slot), np.uint32)
        for layer, population in zip(self.layers, self.network.populations, strict=True):
            neuron_of_slot[self.slot[self.network.span(population.name)]] = np.arange(population.size)
            self._describe(layer, population)
            self._add_routes(layer, population)
            if population.neuron is not None:
                self._add_neurons(layer, population, population.neuron)
        ring_sizes = -(-self.layers["size"] // VECTOR) * VECTOR * self.layers["ring_length"]
        self.layers["ring"] = np.cumsum(ring_sizes) - ring_sizes
        routes = {name: table.array() for name, table in vars(self.routes).items()}
        biases = self.bias_starts.array(), self.biases.array()
        return Program(self.layers, self.parameters, neuron_of_slot, *biases, **routes)

    def _local_slots(self, name: str) -> Ints:
        span = self.network.span(name)
        return self.slot[span] - int(span.start)

    def _describe(self, layer: np.void, population: Population) -> None:
        name, outputs = population.name, self.network.outputs
        layer["start"], layer["size"] = self.network.span(name).start, population.size
        layer["depth"] = self.deployed.depths[name]
        layer["is_input"], layer["sends_values"] = population.is_input, self.deployed.sends_values(name)
        layer["on_host"] = population.on_host
        layer["output"], layer["max_spikes"] = -1, population.max_spikes or 2**24
        if name in outputs:
            layer["readout"] = list(READOUTS).index(self.network.readout)
            layer["output"] = sum(self.network[earlier].size for earlier in outputs[: outputs.index(name)])

    def _add_neurons(self, layer: np.void, population: Population, neuron: Neuron) -> None:
        if neuron.takes_max and not layer["sends_values"]:
            neuron = replace(neuron, threshold=1.0, fires_at_threshold=True, multi_spike=True)
        for key in ("takes_max", "refractory_steps", "adaptation_decay", "fires_at_threshold", "multi_spike"):
            layer[key] = getattr(neuron, key)
        delays = [self.deployed.chip_delay(p) for p in self.projections if p.target == population.name]
        layer["ring_length"], layer["reset"] = max(delays, default=0) + 1, list(Reset).index(neuron.reset)
        layer["has_current"], layer["adapts"] = neuron.syn_decay is not None, np.any(neuron.adaptation)
        if fixed := neuron.fixed_point:
            layer["is_integer"], layer["state_span"] = True, 2.0**fixed.bits
            for key in ("leaks_by_shift", "current_decays_after_input", "potential_wraps", "current_wraps"):
                layer[key] = getattr(fixed, key)
        for row, value in _parameter_rows(neuron).items():
            self.parameters[row, self.slot[self.network.span(population.name)]] = value
        own = self.parameters[:, self.network.span(population.name)]
        is_alike = (own == own[:, :1]).all(axis=1)
        # A chip's neurons usually differ in their thresholds and floors, since each has a scale of its own.
        layer["is_uniform"] = is_alike[[DECAY, GAIN, LEAK]].all()
        layer["has_one_leak"] = is_alike[[INTEGER_DECAY, INTEGER_LEAK]].all()
        layer["has_one_threshold"] = is_alike[[THRESHOLD, V_MIN]].all() and not layer["adapts"]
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
        layer["first_route"] = self.routes.routes.length
        for p in self.projections:
            if p.source == source.name:
                target = self.network.index[p.target]
                self.routes.add(p, target, self.deployed.chip_delay(p), self._local_slots(p.target))
        layer["end_route"] = self.routes.routes.length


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
