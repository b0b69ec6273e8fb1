"""A pipeline, flattened into the arrays that the dynamics kernel reads.

The engine keeps a population pixel by pixel, with channels innermost, so that a spike through a convolution
adds a few long runs of weights. A neuron's position in that order is its slot.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from neurosim.arrays import Floats, Indices, Ints, Records
from neurosim.deploy.pipeline import Pipeline
from neurosim.engine.routes import VECTOR, Routes
from neurosim.engine.tables import Table, record
from neurosim.network.model import READOUTS, Network, Neuron, Parameter, Population, Reset

ZERO, SUBTRACT, SUBTRACT_LATE, ZERO_LATE, SUBTRACT_RECHECK = range(len(Reset))
SUM, LAST, MAX = range(len(READOUTS))
DECAY, GAIN, LEAK, THRESHOLD, V_RESET, V_START, SYN_DECAY, SYN_GAIN, V_MIN, ADAPTATION = range(10)
INTEGER_DECAY, INTEGER_LEAK, UNIT = range(10, 13)


LAYER = record(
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
    """Projections, grouped by source. `engine.routes` explains these and the tables below."""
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


def slots(network: Network) -> Ints:
    """The slot of each neuron, both counted over the whole network."""
    parts = []
    for population, start in zip(network.populations, network.starts, strict=False):
        channels, pixels = network.channels_and_pixels(population.name)
        parts.append(start + np.arange(population.size).reshape(pixels, channels).T.ravel())
    return np.concatenate(parts)


def compile_program(pipeline: Pipeline, steps: int) -> Program:
    return _Builder(pipeline, steps).program()


class _Builder:
    def __init__(self, pipeline: Pipeline, steps: int) -> None:
        self.pipeline, self.network = pipeline, pipeline.network
        self.projections = [p for p in self.network.projections if p.delay < steps]
        self.slot = slots(self.network)
        self.layers = np.zeros(len(self.network.populations), LAYER)
        self.parameters = np.zeros((UNIT + 1, len(self.slot)), np.float32)
        self.routes, self.bias_starts, self.biases = Routes(), Table(np.int64, 2), Table(np.float32)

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
        layer["depth"] = self.pipeline.depths[name]
        layer["is_input"], layer["sends_values"] = population.is_input, self.pipeline.sends_values(name)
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
        delays = [self.pipeline.chip_delay(p) for p in self.projections if p.target == population.name]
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
                self.routes.add(p, target, self.pipeline.chip_delay(p), self._local_slots(p.target))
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
