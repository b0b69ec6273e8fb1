"""The same network as an ANN: its operations, and their energy on the chip's `ann` accelerator."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from neurosim.errors import InputError
from neurosim.hardware.loading import at_ends_of_ranges
from neurosim.hardware.schema import Hardware
from neurosim.network.model import Network, Population
from neurosim.result import Ann, AnnEnergy, AnnMemory

# 32-bit floats at 45 nm and 0.9 V: Horowitz, ISSCC 2014.
CUSTOMARY_MULTIPLY_J = 3.7e-12
CUSTOMARY_ADD_J = 0.9e-12
# The widths that `ann.multiply` and `ann.add` are given for.
_MULTIPLIER_BITS, _ADDER_BITS = 8, 32


class Work(NamedTuple):
    """One pass through a layer."""

    macs: int
    adds: int
    weights: int
    inputs: int
    outputs: int
    is_first: bool
    """It takes only the network's inputs."""

    @classmethod
    def of(cls, network: Network, layer: Population) -> "Work":
        trained = network.trained_into([layer])
        sources = {projection.source: network[projection.source] for projection in network.into(layer.name)}.values()
        return cls(
            macs=sum(stage.macs for stage in trained),
            adds=sum(stage.adds for stage in trained),
            weights=sum(stage.weights for stage in trained),
            inputs=sum(source.size for source in sources),
            outputs=layer.size,
            is_first=all(source.is_input for source in sources),
        )


@dataclass(frozen=True)
class Workload:
    """A network on a chip's accelerator. It needs no simulation, and none of the chip's own prices."""

    layers: dict[str, Work]
    hardware: Hardware
    recording_s: float | None
    """The time that a sample covers, if it is an event recording."""
    steps_s: float | None
    """Otherwise, the length of its steps by the network's dt."""

    @classmethod
    def of(cls, network: Network, hardware: Hardware, steps: int = 1, bin_ns: int | None = None) -> "Workload":
        layers, dt = {layer.name: Work.of(network, layer) for layer in network.layers}, network.conventions.get("dt")
        return cls(layers, hardware, bin_ns and steps * bin_ns / 1e9, dt and steps * dt)

    @property
    def rate_hz(self) -> float | None:
        """None where the ANN runs once for a sample."""
        return self.hardware.ann.rate or (self.hardware.ann.event_rate if self.recording_s else None)

    @property
    def passes(self) -> int:
        if self.rate_hz is None:
            return 1
        if (seconds := self.recording_s or self.steps_s) is None:
            raise InputError("--ann-rate needs the length of a step. Add --dt, such as --dt 1ms.")
        return max(1, math.ceil(round(self.rate_hz * seconds, 9)))

    @property
    def widths(self) -> tuple[int, int]:
        """Of a weight and of an activation."""
        ann, own = self.hardware.ann, self.hardware.bits.weight
        return ann.weight_bits or own, ann.activation_bits or own

    @property
    def scale(self) -> float:
        """From the accelerator's process to the chip's."""
        ann = self.hardware.ann
        return float(((self.hardware.process or ann.process) / ann.process) ** ann.process_exponent)

    def cost(self, names: Sequence[str] | None = None) -> Ann:
        """Per sample, for some layers or all. The chip's relays and partial sums cost an ANN nothing."""
        layers = [self.layers.get(name, Work(0, 0, 0, 0, 0, is_first=False)) for name in names or self.layers]
        macs, adds = (self.passes * sum(counts) for counts in zip(*((w.macs, w.adds) for w in layers), strict=True))
        parts, (weight, activation) = self._joules(layers), self.widths
        return Ann(
            macs=macs,
            adds=adds,
            energy_j=sum(parts),
            energy_parts_j=AnnEnergy(**dict(zip(AnnEnergy.model_fields, parts, strict=True))),
            customary_energy_j=macs * CUSTOMARY_MULTIPLY_J + adds * CUSTOMARY_ADD_J,
            memory_bits=AnnMemory(
                weights=sum(work.weights for work in layers) * weight,
                activations=sum(work.outputs for work in layers) * activation,
            ),
        )

    def energy_range(self) -> tuple[float, float]:
        """With each figure at the cheaper end of its range, and at the dearer. More reuse, for one, is cheaper."""

        def energy(values: dict[str, float]) -> float:
            return sum(replace(self, hardware=self.hardware.with_values(values))._joules([*self.layers.values()]))

        cheap, dear = {}, {}
        for (name, low), (_, high) in zip(*(chip.ann for chip in at_ends_of_ranges(self.hardware)), strict=True):
            if low != high:
                key = f"ann.{name}"
                cheap[key], dear[key] = (low, high) if energy({key: low}) <= energy({key: high}) else (high, low)
        return energy(cheap), energy(dear)

    def _joules(self, layers: Sequence[Work]) -> list[float]:
        memory = self.hardware.ann.weight_memory or self.hardware.core.synapse_memory
        memory = memory or sum(work.weights for work in self.layers.values()) * self.widths[0]
        return [self.passes * sum(part) for part in zip(*(self._one_pass(w, memory) for w in layers), strict=True)]

    def _one_pass(self, work: Work, weight_memory: int) -> tuple[float, ...]:
        """In the order of `AnnEnergy`."""
        ann, (weight, activation) = self.hardware.ann, self.widths
        share = (ann.nonzero_inputs if work.is_first else ann.nonzero_activations) if ann.skips_zeros else 1
        macs, adds = share * work.macs, share * work.adds
        # Samples come one at a time, so only a convolution can use a weight twice.
        weight_reads = min(macs, max(work.weights, macs / ann.weight_reuse))
        # A zero has to be read before it can be skipped.
        activation_reads = max(work.inputs, work.macs / ann.activation_reuse)
        dynamic = (
            macs * ann.multiply * weight * activation / _MULTIPLIER_BITS**2
            + adds * ann.add * ann.accumulator_bits / _ADDER_BITS,
            (macs * weight + adds * (activation + 2 * ann.accumulator_bits)) * ann.register_per_bit,
            weight_reads * weight * self._sram_bit(weight_memory),
            (activation_reads + work.outputs) * activation * self._sram_bit(ann.activation_memory),
        )
        return (*(part * ann.overhead * self.scale for part in dynamic), ann.idle * adds / ann.mac_rate)

    def _sram_bit(self, size: int) -> float:
        ann = self.hardware.ann
        return float(ann.sram_per_bit * (size / ann.sram_reference_size) ** ann.sram_size_exponent)
