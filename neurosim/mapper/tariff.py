"""What events cost the search, in cycles and in energy, and how the goal weighs the two."""

from dataclasses import dataclass

import numpy as np

from neurosim.hardware.schema import Hardware
from neurosim.mapper.goal import Goal, search_prices

_WEIGHTS = {"edp": (1.0, 1.0), "cores": (1.0, 1.0), "latency": (0.0, 1.0), "energy": (1.0, 0.0)}
_OVERRUN_WEIGHT = 50.0


@dataclass(frozen=True)
class Tariff:
    cycles: dict[str, int]
    energy: dict[str, float]
    idle: float
    """One core's energy in one cycle."""
    tick: int
    energy_weight: float
    time_weight: float

    @classmethod
    def of(cls, hardware: Hardware, goal: Goal) -> "Tariff":
        """An event whose price is unknown is taken to draw the usual power for as long as it lasts."""
        cycles, prices = {"chip_hop": 0} | hardware.event_cycles(), search_prices(hardware, goal)
        known = {event: price for event, price in prices.events.items() if price is not None} if prices else {}
        powers = [price / cycles[event] for event, price in known.items() if price and cycles[event]]
        usual = float(np.median(powers)) if powers else 1.0
        energy = {event: known.get(event, usual * cycles[event]) for event, _ in hardware.energy}
        idle = (prices.core_power or 0.0) * hardware.clock if prices and powers else 0.0
        return cls(cycles, energy, idle, hardware.tick_cycles(), *_WEIGHTS[goal.objective])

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
