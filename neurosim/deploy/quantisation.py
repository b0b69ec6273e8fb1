"""A layer's weights and state as the chip's integers.

All weights into a neuron lie on one grid, since they add into the same accumulator. A neuron's input gain is taken
out of its state, so that weights stay shared: the state counts in units of gain / scale.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from neurosim.common.arrays import Doubles, Floats, are_whole
from neurosim.common.messages import RoutineNote, with_options
from neurosim.deploy.crossbars import WeightLevels
from neurosim.deploy.learning import integer_rule
from neurosim.deploy.schedule import DeployedNetwork
from neurosim.deploy.weight_grid import EXACT_BITS, GridSearch, has_own_exponent
from neurosim.errors import InputError, listed, suggest
from neurosim.hardware.chip import Chip
from neurosim.hardware.core_model import CoreModel
from neurosim.hardware.sections import names_layer
from neurosim.network.connectivity import Connectivity
from neurosim.network.model import Network, Population, Projection
from neurosim.network.neurons import HOLDER, FixedPoint, Parameter

_LAYERS_NAMED = 3
_ROUTINE_SHARE = 0.1
"""Of a layer's weights. Rounding trained weights to 8 bits makes a few per cent of them zero."""


class Quantised(NamedTuple):
    rounded_weights: Network
    """Only the weights are on the chip's grid. The network itself, if they already were."""
    integer: Network
    """As the chip runs it."""
    notes: list[str]
    levels: WeightLevels
    """In the units of the `integer` network."""


def quantise(deployed: DeployedNetwork, chip: Chip) -> Quantised:
    network = deployed.network
    quantisers = []
    rounded: dict[Projection, Projection] = {}
    scaled: dict[Any, Any] = {}
    for layer in network.layers:
        # A max pool, a product and a layer that counts spikes only pass on what they get.
        if layer.is_operation or (layer.is_added and not deployed.sends_values(layer.name)):
            continue
        if layer.equations:
            # Equations run in floats and in the trained units, so only the weights change, on a grid for each input.
            for port in sorted({projection.port for projection in network.into(layer.name)}):
                quantiser = _LayerQuantiser(deployed, replace(layer, neuron=HOLDER, biases={}), chip, port)
                is_exact = quantiser.grid.is_exact and not quantiser.keeps_signs
                for projection in quantiser.coarser if is_exact else quantiser.stored:
                    scaled[projection] = rounded[projection] = quantiser.rounded_and_scaled(projection)[0]
                quantisers.append(quantiser)
            continue
        quantiser = _LayerQuantiser(deployed, layer, chip)
        for projection in quantiser.wires:
            wire = projection.connectivity
            scaled[projection] = projection.with_weights(wire.weights * wire.for_each_weight(quantiser.scale))
        first_with_weights: dict[tuple[Connectivity, bool], Projection] = {}
        for projection in quantiser.stored:
            first = first_with_weights.setdefault(
                (projection.connectivity, projection in quantiser.coarser), projection
            )
            if first is projection or first.rule or projection.rule:
                on_grid, scaled[projection] = quantiser.rounded_and_scaled(projection)
                if on_grid is not projection:
                    rounded[projection] = on_grid
                continue
            # The addends of a sum have the same weights, which are rounded and counted once.
            scaled[projection] = replace(projection, connectivity=scaled[first].connectivity)
            if first in rounded:
                rounded[projection] = replace(projection, connectivity=rounded[first].connectivity)
        quantisers.append(quantiser)
        scaled[layer] = quantiser.population()
    weights_only = network.replacing(rounded)
    integer = weights_only if chip.neuron.arithmetic == "float" else network.replacing(scaled)
    levels = {}
    for own in quantisers:
        is_scaled = chip.neuron.arithmetic != "float" and not network[own.layer.name].equations
        level = own.grid.step * own.scale if is_scaled else own.grid.step
        levels[own.layer.name, own.port] = np.broadcast_to(level, own.layer.size)
    return Quantised(weights_only, integer, list(_notes_on_weights(quantisers)), levels)


def check_layer_bits(network: Network, chip: Chip) -> None:
    """Refuse a width for a layer that the network lacks or that cannot have it. A name with a * may match none."""
    layers = [layer.name for layer in network.populations if not layer.is_input]
    for name, _ in chip.bits.layers:
        if "*" not in name and not any(names_layer(name, layer) for layer in layers):
            raise InputError(f"bits.layers: no layer of neurons is named '{name}'. {suggest(name, layers)}")
    for projection in network.plastic:
        target = projection.target
        if chip.bits.weight_of(target) != chip.bits.weight:
            raise InputError(f"bits.layers: the weights into '{target}' learn, at the width bits.weight. Set that.")
        if chip.bits.weight == 1 and projection.rule and projection.rule.w_min < 0:
            raise InputError(f"bits.weight: the weights into '{target}' learn and have signs, which takes 2 bits.")


def _notes_on_weights(quantisers: list["_LayerQuantiser"]) -> Iterator[str]:
    """Yield one note on the weights of all layers that rounding made zero or clipped, if there are any."""
    if signed := [own.layer.name for own in quantisers if own.n_signed]:
        yield f"{listed(signed, _LAYERS_NAMED)}: at 1 bit, each weight keeps only its sign."
    harmed = [own for own in quantisers if own.n_lost or own.n_clipped]
    if not harmed:
        return
    counts = {"became zero": sum(own.n_lost for own in harmed), "were clipped": sum(own.n_clipped for own in harmed)}
    n_weights = sum(own.n_weights for own in harmed)
    (first_harm, n_first), *other = (item for item in counts.items() if item[1])
    note = f"{listed((own.layer.name for own in harmed), _LAYERS_NAMED)}: {n_first:,} of {n_weights:,} weights "
    bits = " or ".join(map(str, sorted({own.weight_bits for own in harmed})))
    note += f"{first_harm} at {bits} bits" + "".join(f", and {n:,} {harm}" for harm, n in other)
    shares = {own.layer.name: (own.n_lost + own.n_clipped) / own.n_weights for own in harmed}
    worst = max(shares, key=shares.__getitem__)
    note += f"; at worst {shares[worst]:.1%}, in {worst}." if len(harmed) > 1 else "."
    yield note if shares[worst] > _ROUTINE_SHARE else RoutineNote(note)


def _in_units(value: Parameter, unit: Doubles) -> Doubles:
    """Zero and minus infinity are the same in each neuron's unit, so one number can stand for the whole layer."""
    for unitless in (0.0, -math.inf):
        if np.all(value == unitless):
            return np.asarray(unitless)
    return np.asarray(value / unit)


class _LayerQuantiser:
    """One layer on its grid. `scale` is each neuron's units of state for a unit of weight."""

    def __init__(self, deployed: DeployedNetwork, layer: Population, chip: Chip, port: int = 0) -> None:
        self.layer = layer
        self.port = port
        self.neuron = layer.model
        self.hardware = chip
        self.bits = chip.bits
        self.chip = chip.neuron
        incoming = [projection for projection in deployed.network.into(layer.name) if projection.port == port]
        self.wires = [p for p in incoming if deployed.is_current(p) or (p.is_added and deployed.sends_values(p.source))]
        """They carry real values, whose sender can scale them exactly."""
        self.stored = [p for p in incoming if p not in self.wires]
        self.gain = self._input_gain()
        self.coarser = [p for p in self.stored if len(self.stored) > 1 and has_own_exponent(p, deployed.network, chip)]
        finest = [p for p in self.stored if p not in self.coarser]
        search = GridSearch(deployed.network, layer, self.gain, finest, self.wires, chip)
        self.grid = search.grid()
        self.scale = 2.0**self.grid.shift / self.grid.step
        self.top_level = search.top_level
        self.weight_bits = search.weight_bits
        self.keeps_signs = search.keeps_signs
        self.n_signed = 0
        self.limit = search.state_limit
        self.n_weights = self.n_lost = self.n_clipped = 0

    def _input_gain(self) -> Doubles:
        neuron = self.neuron
        gain = np.asarray(neuron.gain * (1.0 if neuron.syn_decay is None else neuron.syn_gain), float)
        if self.chip.current == "decays_after_input" and neuron.syn_decay is not None:
            gain = gain / self._decay(neuron.syn_decay)
        if (gain <= 0).any():
            raise InputError(
                f"'{self.layer.name}' has an input gain of 0 or less, which no chip has. ",
                with_options("Add {numerics:float}."),
            )
        return gain

    def rounded_and_scaled(self, projection: Projection) -> tuple[Projection, Projection]:
        """Return it with its weights on the grid, first in the trained units and then in those of the state."""
        if projection.rule:
            return self._plastic(projection)
        weights = projection.connectivity.weights
        exponent = self._own_exponent(projection) if projection in self.coarser else 0
        step = projection.connectivity.for_each_weight(self.grid.step.astype(np.float32) * np.float32(2**exponent))
        levels = weights / step
        np.rint(levels, out=levels)
        on_grid = projection
        if self.keeps_signs:
            levels = self._signs(projection)
            if changed := int(np.count_nonzero(~np.isclose(levels * step, weights))):
                self.n_signed += changed
                on_grid = projection.with_weights(levels * step)
        elif not self.grid.is_exact or projection in self.coarser:
            self.n_clipped += int(
                np.count_nonzero(levels > self.top_level) + np.count_nonzero(levels < -self.top_level)
            )
            np.clip(levels, -self.top_level, self.top_level, out=levels)
            n_weights = int(np.count_nonzero(weights != 0))
            self.n_weights += n_weights
            self.n_lost += n_weights - int(np.count_nonzero(levels != 0))
            on_grid = projection.with_weights(levels * step)
        levels *= np.float32(2.0 ** (self.grid.shift + exponent))
        return on_grid, projection.with_weights(levels)

    def _signs(self, projection: Projection) -> Floats:
        """A stored weight of one bit cannot be 0. Zeros take the two signs by turns, so that they add up to little."""
        signs = np.sign(projection.connectivity.weights).astype(np.float32)
        if not projection.connectivity.is_listed and not CoreModel.of(self.hardware).drops_zero_weights:
            zeros = np.flatnonzero(signs == 0)
            signs.flat[zeros] = 1 - 2 * (np.arange(len(zeros)) % 2)
        return signs

    def _own_exponent(self, projection: Projection) -> int:
        """Return the least that lets the top level reach the weights, as far as the chip can shift them."""
        excess = np.max(projection.connectivity.largest_weights() / self.grid.step) / self.top_level
        return min(math.ceil(math.log2(max(excess, 1))), max(self.bits.weight_shift - self.grid.shift, 0))

    def _plastic(self, projection: Projection) -> tuple[Projection, Projection]:
        """As `rounded_and_scaled`. Each also gets the chip's rule, in its own units."""
        step = float(self.grid.step[0])

        def with_level(level: float) -> Projection:
            rule = integer_rule(projection, self.hardware, step, level)
            levels = np.clip(np.rint(projection.connectivity.weights / step), rule.lowest, rule.highest)
            return replace(projection.with_weights(levels * np.float32(level)), integer_rule=rule)

        return with_level(step), with_level(2.0**self.grid.shift)

    def _decay(self, decay: Any) -> Any:
        """Return the nearest decay that the chip has: 1 less a power of two, or a binary fraction."""
        if self.chip.leak == "shift":
            shift = np.rint(-np.log2(np.maximum(1 - np.asarray(decay), 1e-9)))
            return 1 - 2.0 ** -np.minimum(shift, min(self.bits.potential, EXACT_BITS) - 1)
        return np.rint(np.asarray(decay) * 2**self.bits.decay) / 2**self.bits.decay

    def _whole(self, values: Any) -> Doubles:
        return np.asarray(np.clip(np.rint(values), -self.limit - 1, self.limit))

    def _constant(self, values: Any) -> Doubles:
        """A bias is a short mantissa times a power of two."""
        spare = np.frexp(np.abs(values))[1] - (self.bits.bias or 64) + 1
        grid = 2.0 ** np.maximum(spare, 0)
        return self._whole(np.rint(values / grid) * grid)

    def _threshold(self, exact: Doubles, at_threshold: bool) -> Doubles:
        """Round a threshold so that whole potentials fire as before, by the chip's comparison."""
        grid = 2.0**self.bits.fraction
        steps = exact / grid
        steps = np.where(are_whole(steps), np.rint(steps), steps)
        lowest_firing = np.ceil(steps) if self.neuron.fires_at_threshold else np.floor(steps) + 1
        nearest = np.where(steps % 1, np.rint(steps), lowest_firing - (not at_threshold))
        # A positive threshold must not come to fire at a potential of 0.
        nearest = np.where(steps > 0, np.maximum(nearest, at_threshold), nearest)
        return np.clip(nearest * grid, -self.limit, self.limit)

    def population(self) -> Population:
        """Return the layer with its neurons' parameters in the units of the state."""
        neuron, chip = self.neuron, self.chip
        unit = self.gain / self.scale
        fixed_point = FixedPoint(
            bits=self.bits.potential,
            unit=unit,
            leaks_by_shift=chip.leak == "shift",
            current_decays_after_input=chip.current == "decays_after_input",
            potential_wraps=chip.overflow == "wrap",
            current_wraps=chip.current_overflow == "wrap",
            potential_saturates_each=chip.overflow == "saturate_each",
            current_saturates_each=chip.current_overflow == "saturate_each",
        )
        at_threshold = neuron.fires_at_threshold if chip.compare == "any" else chip.compare == ">="
        integer = replace(
            neuron,
            decay=self._decay(neuron.decay),
            syn_decay=None if neuron.syn_decay is None else self._decay(neuron.syn_decay),
            gain=1.0,
            syn_gain=1.0,
            leak=self._constant(_in_units(neuron.leak, unit)),
            threshold=None if neuron.threshold is None else self._threshold(neuron.threshold / unit, at_threshold),
            fires_at_threshold=at_threshold,
            v_reset=self._whole(_in_units(neuron.v_reset, unit)),
            v_start=self._whole(_in_units(neuron.v_start, unit)),
            v_min=np.rint(_in_units(neuron.v_min, unit)),
            adaptation=np.rint(_in_units(neuron.adaptation, unit)),
            fixed_point=fixed_point,
        )
        biases = {onset: self._constant(bias * self.scale) for onset, bias in self.layer.biases.items()}
        return replace(self.layer, neuron=integer, biases=biases)
