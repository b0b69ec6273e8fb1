"""What the mapper is asked for, what events cost its search, and which of a chip's keys its answer depends on."""

import re
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal, get_args

import numpy as np

from neurosim.common.messages import Option, with_options
from neurosim.cost.energy import EventPrices
from neurosim.errors import InputError, at_least, checked_choice
from neurosim.hardware.chip import MAX_CORES, Chip
from neurosim.mapping.relays import can_relay

Objective = Literal["edp", "latency", "energy", "cores"]
Effort = Literal["low", "default", "high"]
Pins = Mapping[str, str | int | Iterable[int]]
"""For some layers, the numbers of the cores that they may use, or text such as "0-3,8"."""

_NOMINAL_BUFFER = 8


@dataclass(frozen=True)
class MapperGoal:
    objective: Objective = "edp"
    effort: Effort = "default"
    max_cores: int | None = None
    pins: tuple[tuple[str, tuple[int, ...]], ...] = ()
    seed: int = 0

    @classmethod
    def of(
        cls,
        objective: Objective = "edp",
        effort: Effort = "default",
        max_cores: int | None = None,
        pins: Pins | None = None,
        seed: int = 0,
    ) -> "MapperGoal":
        """From a user's options, checked."""
        objective = checked_choice(Option("objective"), objective, get_args(Objective))
        effort = checked_choice(Option("effort"), effort, get_args(Effort))
        at_least(Option("max_cores"), max_cores, 1)
        at_least(Option("seed"), seed, 0)
        pinned = tuple(sorted((layer, _core_numbers(layer, cores)) for layer, cores in (pins or {}).items()))
        return cls(objective, effort, max_cores, pinned, seed)

    def available(self, chip: Chip) -> int:
        return min(self.max_cores or MAX_CORES, chip.system.n_cores)

    def refuse_beside_mapping(self) -> None:
        for name in ("objective", "effort", "max_cores", "pins"):
            if getattr(self, name) != getattr(MapperGoal(), name):
                remedy = with_options("Leave out either it or {mapping}.")
                raise InputError(Option(name), " guides the automatic mapper. ", remedy)


def _core_numbers(layer: str, cores: str | int | Iterable[int]) -> tuple[int, ...]:
    example = Option("pins", {layer: "0-3,8"})
    fault = InputError(Option("pins", {layer: cores}), ": give core numbers from 0, as in ", example, ".")
    numbers = list(cores) if isinstance(cores, Iterable) and not isinstance(cores, str) else []
    for part in str(cores).strip("[] ").split(",") if isinstance(cores, str | Integral) else []:
        span = re.fullmatch(r"\s*([0-9]{1,7})\s*(?:-\s*([0-9]{1,7})\s*)?", part)
        if not span or not int(span[1]) <= int(span[2] or span[1]) < MAX_CORES:
            raise fault
        numbers += range(int(span[1]), int(span[2] or span[1]) + 1)
    if not numbers or not all(isinstance(number, Integral) and int(number) >= 0 for number in numbers):
        raise fault
    return tuple(sorted(set(map(int, numbers))))


def objective_score(objective: Objective, energy: Any, time: Any) -> Any:
    """Return what the objective lowers, of numbers or of arrays. An unknown energy (None) counts as a constant."""
    if energy is None:
        energy = 1.0
    if objective == "energy":
        return energy
    if objective == "latency":
        return time
    return energy * time


def with_nominal_buffers(chip: Chip) -> Chip:
    """The search sees queues of one size, so that comparing sizes never compares mappings too."""
    return chip.model_copy(update={"noc": chip.noc.model_copy(update={"buffer_packets": _NOMINAL_BUFFER})})


def search_prices(chip: Chip, goal: MapperGoal) -> EventPrices | None:
    """None if the goal needs no prices."""
    return None if goal.objective == "latency" else EventPrices.of(with_nominal_buffers(chip))


def mapping_key(chip: Chip, goal: MapperGoal) -> Hashable:
    """Chips with equal keys get the same automatic mapping, for one network, input and goal."""
    bits, neuron, prices = chip.bits, chip.neuron, search_prices(chip, goal)
    layout = (chip.mesh, chip.chips, chip.core, chip.layer, chip.io, chip.noc.multicast)
    sizes = (bits.weight, bits.synapse_index, neuron.real_values, neuron.graded_spikes, neuron.max_spikes)
    relays = can_relay(chip)
    compartments = neuron.second_compartment and (neuron.second_compartment, neuron.reset, neuron.current)
    # Where zero weights are skipped, rounding decides which synapses there are; where settings are few, how many.
    core = chip.core
    rounding = (bits, neuron) if core.synapses_read == "nonzero" or core.max_thresholds or core.max_decays else None
    barriers = {tiles: chip.barrier_cycles(tiles) for tiles in chip.sync.barrier}
    times = (chip.event_cycles(), barriers, chip.tick_cycles())
    energies = prices and (prices.events, prices.core_power and prices.core_power * chip.clock)
    return repr((layout, chip.rows, sizes, relays, compartments, neuron.max_pool, rounding, times, energies))


_WEIGHTS = {"edp": (1.0, 1.0), "cores": (1.0, 1.0), "latency": (0.0, 1.0), "energy": (1.0, 0.0)}
_OVERRUN_WEIGHT = 50.0


@dataclass(frozen=True)
class SearchCosts:
    cycles: dict[str, int]
    energy: dict[str, float]
    idle: float
    """One core's energy in one cycle."""
    tick: int
    energy_weight: float
    time_weight: float

    @classmethod
    def of(cls, chip: Chip, goal: MapperGoal) -> "SearchCosts":
        """An event whose price is unknown is taken to draw the usual power for as long as it lasts."""
        cycles, prices = {"chip_hop": 0} | chip.event_cycles(), search_prices(chip, goal)
        known = {event: price for event, price in prices.events.items() if price is not None} if prices else {}
        powers = [price / cycles[event] for event, price in known.items() if price and cycles[event]]
        usual = float(np.median(powers)) if powers else 1.0
        energy = {event: known.get(event, usual * cycles[event]) for event, _ in chip.energy}
        idle = (prices.core_power or 0.0) * chip.clock if prices and powers else 0.0
        return cls(cycles, energy, idle, chip.tick_cycles(), *_WEIGHTS[goal.objective])

    def score(self, dynamic: float, cycles: float, cores: int) -> float:
        """The objective for a mean step. Overrunning a tick is a fault whatever the objective, so it costs extra."""
        energy = dynamic + self.idle * cores * cycles
        return float((energy or 1.0) ** self.energy_weight * cycles**self.time_weight * self._overrun(cycles))

    def _overrun(self, cycles: float) -> float:
        return 1 + _OVERRUN_WEIGHT * max(cycles / self.tick - 1, 0) if self.tick else 1.0

    def elasticities(self, dynamic: float, cycles: float, cores: int) -> tuple[float, float]:
        """The logarithm of the score grows by so much for each unit of dynamic energy, and for each cycle."""
        idle = self.idle * cores
        # What the objective leaves out still breaks ties.
        per_energy = max(self.energy_weight, 0.02) / (dynamic + idle * cycles or 1.0)
        overrun = _OVERRUN_WEIGHT / self._overrun(cycles) / self.tick if self.tick else 0.0
        return per_energy, max(self.time_weight, 0.02) / (cycles or 1.0) + overrun + per_energy * idle
