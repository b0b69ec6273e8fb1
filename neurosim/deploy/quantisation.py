"""A layer's weights and state as the chip's integers.

Each layer gets one grid for all its weights, since they add into the same accumulators. A neuron's input gain
is taken out of its state, so that weights stay shared: the state counts in units of gain / scale.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from neurosim.arrays import Doubles, Floats
from neurosim.deploy.pipeline import Pipeline
from neurosim.errors import InputError
from neurosim.hardware.schema import Hardware
from neurosim.network.model import FixedPoint, Network, Neuron, Population, Projection

# The state is held in float32, whose whole numbers are exact up to this width.
_EXACT_BITS = 25
# Spare bits go first to room for 64 thresholds, as a potential without a floor sinks far; then to precision.
_HEADROOM = 64
# Whole-number parameters below this were not meant as the chip's own, and would leak too coarsely.
_LEAST_NATIVE_PEAK = 100
# A grid that spans every weight is kept while its squared error is below this share of the weights' squares.
_TOLERATED_ERROR = 0.01
_SAMPLED_WEIGHTS = 2**15


@dataclass(frozen=True)
class Quantised:
    rounded_weights: Network
    """Only the weights are on the chip's grid. The network itself, if they already were."""
    integer: Network
    """As the chip runs it."""
    notes: list[str]


def quantise(pipeline: Pipeline, hardware: Hardware) -> Quantised:
    network, notes = pipeline.network, []
    rounded: dict[Projection, Projection] = {}
    scaled: dict[Projection, Projection] = {}
    populations = list(network.populations)
    for layer in network.layers:
        if layer.neuron is None or layer.neuron.takes_max:
            continue
        incoming = network.into(layer.name)
        stored = [p.connectivity.weights for p in incoming if not pipeline.is_current(p)]
        quantiser = _Layer(layer, layer.neuron, stored, hardware)
        lost = clipped = 0
        for projection in incoming:
            weights = projection.connectivity.weights
            if pipeline.is_current(projection):
                scaled[projection] = _with_weights(projection, weights * np.float32(quantiser.scale))
                continue
            levels = np.rint(weights / np.float32(quantiser.step))
            clipped += quantiser.clip(levels)
            lost += int(np.count_nonzero(weights != 0) - np.count_nonzero(levels != 0))
            if not np.array_equal(on_grid := levels * np.float32(quantiser.step), weights):
                rounded[projection] = _with_weights(projection, on_grid)
            levels *= np.float32(quantiser.step * quantiser.scale)
            scaled[projection] = _with_weights(projection, levels)
        if lost or clipped:
            total, bits = sum(map(np.size, stored)), hardware.bits.weight
            rest = f", and {clipped:,} were clipped" if clipped else ""
            notes.append(f"{layer.name}: {lost:,} of {total:,} weights became zero at {bits} bits{rest}.")
        populations[network.index[layer.name]] = quantiser.population()
    weights_only = replace(network, projections=tuple(rounded.get(p, p) for p in network.projections))
    weights_only = weights_only if rounded else network
    if hardware.neuron.arithmetic == "float":
        return Quantised(weights_only, weights_only, notes)
    projections = tuple(scaled.get(p, p) for p in network.projections)
    return Quantised(weights_only, replace(network, populations=tuple(populations), projections=projections), notes)


def _with_weights(projection: Projection, weights: Any) -> Projection:
    return replace(projection, connectivity=projection.connectivity.with_weights(weights))


def _multiples(values: Any, step: float) -> bool:
    # The first few nearly always settle it.
    return not any(np.fmod(part, step).any() for part in np.split(np.ravel(values), [1024]))


def _magnitudes(weights: Floats) -> Doubles:
    """Of all the weights, or of a fixed random sample."""
    if weights.size > _SAMPLED_WEIGHTS:
        weights = weights.flat[np.random.default_rng(0).integers(0, weights.size, _SAMPLED_WEIGHTS)]
    return np.abs(weights.astype(np.float64))


class _Layer:
    """Finds `step`, the grid of the weights, and `scale`, the state's units for each unit of weight."""

    def __init__(self, layer: Population, neuron: Neuron, weights: list[Floats], hardware: Hardware) -> None:
        self.layer, self.neuron, self.weights = layer, neuron, weights
        self.bits, self.chip = hardware.bits, hardware.neuron
        self.levels = 2 ** (min(self.bits.weight, _EXACT_BITS) - 1)
        self.limit = 2 ** (min(self.bits.potential, _EXACT_BITS) - 1) - 1
        self.largest = max((float(max(array.max(initial=0), -array.min(initial=0))) for array in weights), default=0.0)
        self.gain = np.asarray(neuron.gain * (1.0 if neuron.syn_decay is None else neuron.syn_gain), float)
        if self.chip.current == "decays_after_input":
            self.gain = self.gain / self._decay(neuron.syn_decay)
        if (self.gain <= 0).any():
            raise InputError(f"'{layer.name}' has an input gain of 0 or less, which no chip has. Add --numerics float.")
        native = self._native()
        self.step, self.scale = native or self._fitted()
        if self.step > float(np.finfo(np.float32).max):
            raise InputError(
                f"no input could bring '{layer.name}' to its threshold. Check its time constants and --dt."
            )
        self._clips = not native and round(self.largest / self.step) >= self.levels

    def clip(self, levels: Floats) -> int:
        """Bring weights, counted in steps, onto the grid in place. Returns how many lay beyond it."""
        if not self._clips:
            return 0
        beyond = int(np.count_nonzero(np.abs(levels) >= self.levels))
        np.clip(levels, 1 - self.levels, self.levels - 1, out=levels)
        return beyond

    @property
    def _peak(self) -> float:
        """The size of potential that must be held, in units of weight."""
        neuron = self.neuron
        if neuron.threshold is not None:
            reachable = np.where(np.abs(neuron.threshold) < 1e30, np.abs(neuron.threshold), 0)
            return max(float(np.max(reachable / self.gain)), self.largest) or 1.0
        # A readout has no threshold to go by: allow for some inputs in each step, for as long as it remembers.
        return (self.largest or 1.0) * 4 / max(1 - float(np.max(neuron.decay)), 1 / 16)

    def _holds(self, step: float) -> bool:
        in_range = (
            -self.levels * step <= a.min(initial=0) and a.max(initial=0) < self.levels * step for a in self.weights
        )
        return all(in_range) and all(_multiples(array, step) for array in self.weights)

    def _native(self) -> tuple[float, float] | None:
        """Parameters that already are the chip's integers are used as they are."""
        scale, threshold = 2.0**self.bits.fraction, self.neuron.threshold
        peak = self.largest if threshold is None else self._peak
        constants = (self.neuron.leak, *self.layer.biases.values())
        if (self.gain != 1).any() or not _LEAST_NATIVE_PEAK <= peak * scale <= self.limit or not self.weights:
            return None
        if not _multiples(0 if threshold is None else threshold, 1) or not all(
            _multiples(c, 1 / scale) for c in constants
        ):
            return None
        steps = (2.0**shift for shift in range(max(self.bits.weight_shift - self.bits.fraction, 0) + 1))
        return next(((step, scale) for step in steps if self._holds(step)), None)

    def _fitted(self) -> tuple[float, float]:
        peak = self._peak
        step = self.largest / (self.levels - 1) or 2.0 ** math.floor(math.log2(peak / self.levels))
        binary = 2.0 ** math.ceil(math.log2(step))
        step = binary if self._holds(binary) else self._least_error(step)
        if self.chip.arithmetic == "float":
            return step, 1.0
        # A narrow state must hold two thresholds, even if that leaves some of the weights' levels unused.
        step = max(step, 2 * peak / self.limit)
        shift = math.floor(math.log2(self.limit * step / (_HEADROOM * peak)))
        return step, 2.0 ** min(max(shift, 0), self.bits.weight_shift) / step

    def _least_error(self, spanning: float) -> float:
        """With few levels, a grid that reaches the largest weight rounds most others to zero. A finer one clips it."""
        samples = [_magnitudes(array) for array in self.weights]

        def error(step: float) -> float:
            # Each projection counts alike, however few synapses it has.
            rounded = (np.minimum(np.rint(sample / step), self.levels - 1) * step for sample in samples)
            return sum(((r - s) ** 2).sum() / ((s**2).sum() or 1) for r, s in zip(rounded, samples, strict=True))

        if error(spanning) <= _TOLERATED_ERROR * len(samples):
            return spanning
        return min((spanning * 2 ** (-i / 8) for i in range(48)), key=error)

    def _decay(self, decay: Any) -> Any:
        if self.chip.leak == "shift":
            shift = np.rint(-np.log2(np.maximum(1 - np.asarray(decay), 1e-9)))
            return 1 - 2.0 ** -np.minimum(shift, min(self.bits.potential, _EXACT_BITS) - 1)
        return np.rint(np.asarray(decay) * 2**self.bits.decay) / 2**self.bits.decay

    def _whole(self, values: Any) -> Doubles:
        whole: Doubles = np.clip(np.rint(values), -self.limit - 1, self.limit)
        return whole

    def _constant(self, values: Any) -> Doubles:
        """A bias is a short mantissa times a power of two."""
        spare = np.frexp(np.abs(values))[1] - (self.bits.bias or 64) + 1
        grid = 2.0 ** np.maximum(spare, 0)
        return self._whole(np.rint(values / grid) * grid)

    def _threshold(self, exact: Doubles, at_threshold: bool) -> Doubles:
        """Rounded so that whole potentials fire as before, by the chip's comparison."""
        grid = 2.0**self.bits.fraction
        steps = np.round(exact / grid, 6)
        lowest_firing = np.ceil(steps) if self.neuron.fires_at_threshold else np.floor(steps) + 1
        nearest = np.where(steps % 1, np.rint(steps), lowest_firing - (not at_threshold))
        whole: Doubles = np.clip(
            np.where(steps > 0, np.maximum(nearest, at_threshold), nearest) * grid, -self.limit, self.limit
        )
        return whole

    def population(self) -> Population:
        neuron, chip = self.neuron, self.chip
        unit = self.gain / self.scale
        fixed_point = FixedPoint(
            bits=self.bits.potential,
            unit=unit,
            leaks_by_shift=chip.leak == "shift",
            current_decays_after_input=chip.current == "decays_after_input",
            potential_wraps=chip.overflow == "wrap",
            current_wraps=chip.current_overflow == "wrap",
        )
        at_threshold = neuron.fires_at_threshold if chip.compare == "any" else chip.compare == ">="
        integer = replace(
            neuron,
            decay=self._decay(neuron.decay),
            syn_decay=None if neuron.syn_decay is None else self._decay(neuron.syn_decay),
            gain=1.0,
            syn_gain=1.0,
            leak=self._constant(neuron.leak / unit),
            threshold=None if neuron.threshold is None else self._threshold(neuron.threshold / unit, at_threshold),
            fires_at_threshold=at_threshold,
            v_reset=self._whole(neuron.v_reset / unit),
            v_start=self._whole(neuron.v_start / unit),
            v_min=np.rint(neuron.v_min / unit),
            adaptation=np.rint(neuron.adaptation / unit),
            fixed_point=fixed_point,
        )
        biases = {onset: self._constant(bias * self.scale) for onset, bias in self.layer.biases.items()}
        return replace(self.layer, neuron=integer, biases=biases)
