"""Energy, power and area: counts times the chip's prices.

An unknown price is None, and makes whatever needs it unknown, never zero.

A sweep prices many points at once, by giving an array for each price that it varies. So code that reads a price only
does arithmetic on it, and tests it with `is None`.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from neurosim.hardware.chip import Chip
from neurosim.hardware.core_model import CoreModel
from neurosim.hardware.event_kinds import Component, kinds, on_variant
from neurosim.hardware.sram_traffic import SramTraffic
from neurosim.hardware.topology import Topology
from neurosim.mapping.core_mapping import CoreMapping
from neurosim.results.schema import Energy, Power

PriceValues = Mapping[str, Any]
"""Numbers or arrays that stand in for some of a chip's prices, by dotted key, such as `energy.spike`."""

_EVENTS_OF_COMPONENT = {own.value: [kind.key for kind in kinds(component=own)] for own in Component}


@dataclass(frozen=True)
class EventPrices:
    """What a chip charges for each event and for each core, with the share of its memories."""

    events: dict[str, float | None]
    """The joules of one event of each kind."""
    core_power: float | None
    """The idle watts of one core, with its share of a router."""
    core_area: float | None
    """In square millimetres."""
    chip_power: float | None
    """The idle watts of all the cores of one chip."""
    die_area_mm2: float | None
    """That of all the chips, with their ports."""
    gated_share: float | None
    """The share of its idle power that an unused core still takes, or None if cores cannot be switched off."""
    n_chips: int
    embedded_power: float | None
    """The watts of all the chips' embedded processors, or None if the chip describes none."""
    variants: tuple["EventPrices", ...] = ()
    """On a chip with kinds of core, the prices of the ordinary one and of each variant.

    `events` are then the ordinary core's, and the figures of a core are means over those in use.
    """

    @classmethod
    def of(cls, chip: Chip, mapping: CoreMapping | None = None, values: PriceValues | None = None) -> "EventPrices":
        """A router is charged to the cores that the `mapping` uses on its tile; without one, tiles count as full."""
        if len(chip.kinds_of_core) == 1:
            return cls._of_one_kind(chip, mapping, values)
        by_kind = [cls._of_one_kind(kind, mapping, _not_its_own(values, kind, chip)) for kind in chip.kinds_of_core]
        on_chip = [0, *(len(variant.cores) for variant in chip.core.variants)]
        on_chip[0] = chip.mesh.n_cores - sum(on_chip)
        in_use = on_chip
        if mapping is not None:
            in_use = np.bincount(CoreModel.of(chip).kinds_at(mapping.places), minlength=len(by_kind)).tolist()

        def mean(field: str, cores: list[int]) -> Any:
            return _total(_cost(getattr(own, field), n / sum(cores)) for own, n in zip(by_kind, cores, strict=True))

        of_cores_in_use = {field: mean(field, in_use) for field in ("core_power", "core_area")}
        of_all_cores = {field: mean(field, on_chip) for field in ("chip_power", "die_area_mm2")}
        return replace(by_kind[0], **of_cores_in_use, **of_all_cores, variants=tuple(by_kind))

    @classmethod
    def _of_one_kind(cls, chip: Chip, mapping: CoreMapping | None, values: PriceValues | None) -> "EventPrices":
        def price(key: str) -> Any:
            return values[key] if values and key in values else chip.value(key)

        sram = SramTraffic.of(chip)
        events = {}
        for kind in kinds():
            memory_j = _cost(price("sram.energy_per_bit"), sram.moved_bits[kind.key])
            events[kind.key] = _total([price(f"energy.{kind.key}"), memory_j])

        n_cores = chip.mesh.n_cores
        logic_power = _cost(price("power.idle"), 1 / n_cores)
        per_cycle = price("power.per_cycle")
        clock_power = 0.0 if per_cycle is None else per_cycle * (1 / chip.clock / n_cores)

        def core_power(stored_bits: float) -> float | None:
            return _total([logic_power, clock_power, _cost(price("sram.leakage_per_bit"), stored_bits)])

        def core_area(stored_bits: float) -> float | None:
            return _total([price("area.core"), _cost(price("sram.area_per_bit"), stored_bits)])

        bits_on_full_tile = sram.core_bits + sram.router_bits / chip.mesh.cores_per_tile
        bits_as_mapped = bits_on_full_tile
        if mapping is not None:
            bits_as_mapped = sram.core_bits + sram.router_bits * mapping.n_tiles / mapping.n_cores
        n_chips = chip.chips.width * chip.chips.height
        all_cores_area = _cost(core_area(bits_on_full_tile), n_cores * n_chips)
        topology = Topology.of(chip)
        n_ports = len(topology.input_tiles) + len(topology.output_tiles)
        return cls(
            events=events,
            core_power=core_power(bits_as_mapped),
            core_area=core_area(bits_as_mapped),
            chip_power=_cost(core_power(bits_on_full_tile), n_cores),
            die_area_mm2=_total([all_cores_area, _cost(price("area.port"), n_ports)]),
            gated_share=price("power.gated"),
            n_chips=n_chips,
            embedded_power=_cost(price("power.embedded"), n_chips),
        )

    def averaged(self, events: Mapping[str, int]) -> "EventPrices":
        """Return the prices of a chip with one kind of core, on which these `events` cost what they do here."""
        if not self.variants:
            return self
        prices = {}
        for event in self.events:
            shares = [events.get(on_variant(event, i), 0) / (events[event] or 1) for i in range(len(self.variants))]
            shares[0] = round(1 - sum(shares), 12)
            prices[event] = _total(map(_cost, (own.events[event] for own in self.variants), shares))
        return replace(self, events=prices, variants=())

    def energy(
        self, events: Mapping[str, int], samples: int, cores: float | Sequence[float], latency_s: float
    ) -> Energy:
        """Return a sample's energy: its share of the `events`, and the idle power of so many `cores` meanwhile.

        The cores are a number of mean ones, or a number of each kind.
        """
        prices = self.averaged(events).events
        parts = {
            component: _total([_cost(prices[key], events[key] / samples) for key in keys if events[key]])
            for component, keys in _EVENTS_OF_COMPONENT.items()
        }
        by_kind = zip(self.variants or [self], cores, strict=True) if isinstance(cores, Sequence) else [(self, cores)]
        parts["static"] = _total(_cost(own.core_power, n * latency_s) for own, n in by_kind)
        return Energy(total=_total(parts.values()), **parts)

    def power(self, energy: Energy, cores: int, latency_s: float) -> Power:
        """Return the power while samples follow one another without a pause."""
        dynamic_j = _total(getattr(energy, component) for component in Component)
        dynamic = _cost(dynamic_j, 1 / latency_s if latency_s else 0)
        static = _cost(self.core_power, cores)
        return Power(
            total=_total([dynamic, static]),
            dynamic=dynamic,
            static=static,
            static_whole_chip=self.die_power(cores),
            embedded=self.embedded_power,
        )

    def area_mm2(self, cores: int) -> float | None:
        return _cost(self.core_area, cores)

    def die_power(self, cores: int) -> float | None:
        """Return the idle power of all the chips, with so many `cores` in use and the others gated if they can be."""
        if self.gated_share is None or self.chip_power is None:
            return _cost(self.chip_power, self.n_chips)
        in_use = _cost(self.core_power, cores)
        return None if in_use is None else in_use + self.gated_share * (self.chip_power * self.n_chips - in_use)


def _not_its_own(values: PriceValues | None, kind: Chip, chip: Chip) -> PriceValues:
    """A price that a kind of core has for itself does not follow the chip's."""
    return {key: value for key, value in (values or {}).items() if kind.figures.get(key) == chip.figures.get(key)}


def _cost(price: float | None, amount: float) -> float | None:
    """Return price times amount. What never happens costs nothing, even if its price is unknown."""
    if amount == 0:
        return 0.0
    return None if price is None else price * amount


def _total(costs: Iterable[float | None]) -> float | None:
    """Return the sum, or None if any cost is unknown. Unlike `sum`, this rounds numbers and arrays alike."""
    total = 0.0
    for cost in costs:
        if cost is None:
            return None
        total = total + cost
    return total
