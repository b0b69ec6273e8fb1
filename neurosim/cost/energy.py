"""Energy is counts times the YAML's prices. An unknown price makes whatever needs it unknown, never zero.

A sweep prices many points at once, by giving the chip an array for each price that it varies. So code that reads a
price only does arithmetic on it, and tests it with `is None`.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import reduce
from operator import add

from neurosim.hardware.chip import Chip
from neurosim.mapping.core_mapping import CoreMapping
from neurosim.results.schema import Energy, Power

COMPONENTS = {
    "synapse": ("dense_op", "sparse_op", "conv_op", "mac"),
    "soma": ("neuron_update", "active_update", "spike"),
    "network": ("packet_send", "packet_receive", "hop_x", "hop_y", "chip_hop", "input_packet", "output_packet"),
}
# A router has four inputs from its neighbours, and a core one queue each way.
_ROUTER_QUEUES, _CORE_QUEUES = 4, 2


def _total(parts: Iterable[float | None]) -> float | None:
    given = list(parts)
    known = [part for part in given if part is not None]
    # Unlike `sum`, this rounds numbers and arrays alike.
    return reduce(add, known, 0.0) if len(known) == len(given) else None


def _if_given(price: float | None) -> float:
    return 0.0 if price is None else price


def _times(price: float | None, amount: float) -> float | None:
    return 0.0 if amount == 0 else None if price is None else price * amount


@dataclass(frozen=True)
class EventPrices:
    events: dict[str, float | None]
    """Joules."""
    core_power: float | None
    core_area: float | None
    chip_power: float | None
    """With all the cores of one chip."""
    chips: int

    @classmethod
    def of(cls, chip: Chip, mapping: CoreMapping | None = None, without: Collection[str] = ()) -> "EventPrices":
        """A router is charged to the cores that the `mapping` uses on its tile; without one, tiles count as full.

        `without` names the keys to leave out, to see what share they make.
        """

        def figure(key: str, value: float | None) -> float | None:
            return 0.0 if key in without else value

        sram, mesh = chip.sram, chip.mesh
        accesses, core_bits, router_bits = _sram(chip)
        per_bit = figure("sram.energy_per_bit", _if_given(sram.energy_per_bit))
        events = {
            event: _total([figure(f"energy.{event}", price), _times(per_bit, accesses.get(event, 0))])
            for event, price in chip.energy
        }
        logic_power = [
            _times(figure("power.idle", chip.power.idle), 1 / mesh.n_cores),
            _times(figure("power.per_cycle", _if_given(chip.power.per_cycle)), 1 / chip.clock / mesh.n_cores),
        ]

        def core_power(bits: float) -> float | None:
            return _total([*logic_power, _times(figure("sram.leakage_per_bit", sram.leakage_per_bit), bits)])

        on_full_tile = core_bits + router_bits / mesh.cores_per_tile
        as_mapped = on_full_tile if mapping is None else core_bits + router_bits * mapping.n_tiles / mapping.n_cores
        return cls(
            events=events,
            core_power=core_power(as_mapped),
            core_area=_total([chip.area.core, _times(sram.area_per_bit, as_mapped)]),
            chip_power=_times(core_power(on_full_tile), mesh.n_cores),
            chips=chip.chips.width * chip.chips.height,
        )

    def energy(self, events: dict[str, int], samples: int, cores: float, latency_s: float) -> Energy:
        """The mean per sample of `events`, with the idle power of so many `cores`."""
        parts = {
            component: _total(_times(self.events[event], events[event] / samples) for event in priced)
            for component, priced in COMPONENTS.items()
        }
        parts["static"] = _times(self.core_power, cores * latency_s)
        return Energy(total=_total(parts.values()), **parts)

    def power(self, energy: Energy, cores: int, latency_s: float) -> Power:
        dynamic = _times(_total([energy.synapse, energy.soma, energy.network]), 1 / latency_s if latency_s else 0)
        static = _times(self.core_power, cores)
        whole = _times(self.chip_power, self.chips)
        return Power(total=_total([dynamic, static]), dynamic=dynamic, static=static, static_whole_chip=whole)

    def area_mm2(self, cores: int) -> float | None:
        return _times(self.core_area, cores)


def _sram(chip: Chip) -> tuple[dict[str, float], float, float]:
    """Each event's bits read and written, weighted by the size of their memory; a core's bits; and a router's."""
    sram, bits, core = chip.sram, chip.bits, chip.core
    if not (sram.reference_size and sram.packet_size and core.synapse_memory):
        return {}, 0, 0
    # A neuron has a potential and an accumulator.
    sizes = (core.synapse_memory, 2 * core.max_neurons * bits.potential, chip.noc.buffer_packets * sram.packet_size)
    synapse, neuron, queue = ((size / sram.reference_size) ** (sram.size_exponent or 0) for size in sizes)
    state, queued = 2 * bits.potential * neuron, 2 * sram.packet_size * queue
    accesses = dict.fromkeys(COMPONENTS["synapse"], bits.weight * synapse + state)
    accesses["sparse_op"] += bits.synapse_index * synapse
    accesses |= {"neuron_update": state, "active_update": state} | dict.fromkeys(COMPONENTS["network"], queued)
    return accesses, sizes[0] + sizes[1] + sizes[2] * _CORE_QUEUES, sizes[2] * _ROUTER_QUEUES
