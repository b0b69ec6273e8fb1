"""What the mapper is asked for, and which of a chip's keys its answer depends on."""

import re
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Literal, get_args

from neurosim.cost.energy import Prices
from neurosim.deploy.relays import can_relay
from neurosim.errors import InputError, at_least, choice
from neurosim.hardware.schema import MAX_CORES, Hardware

Objective = Literal["edp", "latency", "energy", "cores"]
Effort = Literal["low", "default", "high"]
Pins = Mapping[str, str | int | Iterable[int]]
"""For some layers, the numbers of the cores that they may use, or text such as "0-3,8"."""

_NOMINAL_BUFFER = 8


@dataclass(frozen=True)
class Goal:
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
    ) -> "Goal":
        """From a user's options, checked."""
        objective = choice("--objective", objective, get_args(Objective))
        effort = choice("--effort", effort, get_args(Effort))
        at_least("--max-cores", max_cores, 1)
        at_least("--seed", seed, 0)
        pinned = tuple(sorted((layer, _core_numbers(layer, cores)) for layer, cores in (pins or {}).items()))
        return cls(objective, effort, max_cores, pinned, seed)

    def available(self, hardware: Hardware) -> int:
        return min(self.max_cores or MAX_CORES, hardware.system.n_cores)

    def refuse_beside_mapping(self) -> None:
        options = {"--objective": "objective", "--effort": "effort", "--max-cores": "max_cores", "--pin": "pins"}
        for option, field in options.items():
            if getattr(self, field) != getattr(Goal(), field):
                raise InputError(f"{option} guides the automatic mapper. Leave out either it or --mapping.")


def _core_numbers(layer: str, cores: str | int | Iterable[int]) -> tuple[int, ...]:
    fault = InputError(f"--pin {layer}={cores}: give core numbers from 0, as in --pin {layer}=0-3,8.")
    numbers = list(cores) if isinstance(cores, Iterable) and not isinstance(cores, str) else []
    for part in str(cores).strip("[] ").split(",") if isinstance(cores, str | Integral) else []:
        span = re.fullmatch(r"\s*([0-9]{1,7})\s*(?:-\s*([0-9]{1,7})\s*)?", part)
        if not span or not int(span[1]) <= int(span[2] or span[1]) < MAX_CORES:
            raise fault
        numbers += range(int(span[1]), int(span[2] or span[1]) + 1)
    if not numbers or not all(isinstance(number, Integral) and int(number) >= 0 for number in numbers):
        raise fault
    return tuple(sorted(set(map(int, numbers))))


def with_nominal_buffers(hardware: Hardware) -> Hardware:
    """The search sees queues of one size, so that comparing sizes never compares mappings too."""
    return hardware.model_copy(update={"noc": hardware.noc.model_copy(update={"buffer_packets": _NOMINAL_BUFFER})})


def search_prices(hardware: Hardware, goal: Goal) -> Prices | None:
    """None if the goal needs no prices."""
    return None if goal.objective == "latency" else Prices.of(with_nominal_buffers(hardware))


def mapping_key(hardware: Hardware, goal: Goal) -> Hashable:
    """Chips with equal keys get the same automatic mapping, for one network, input and goal."""
    bits, neuron, prices = hardware.bits, hardware.neuron, search_prices(hardware, goal)
    layout = (hardware.mesh, hardware.chips, hardware.core, hardware.layer, hardware.io, hardware.noc.multicast)
    sizes = (bits.weight, bits.synapse_index, neuron.real_values, neuron.graded_spikes, neuron.max_spikes)
    relays = can_relay(hardware)
    compartments = neuron.second_compartment and (neuron.second_compartment, neuron.reset, neuron.current)
    # Where zero weights are skipped, rounding decides which synapses there are; where settings are few, how many.
    core = hardware.core
    rounding = (bits, neuron) if core.synapses_read == "nonzero" or core.max_thresholds or core.max_decays else None
    barriers = {tiles: hardware.barrier_cycles(tiles) for tiles in hardware.sync.barrier}
    times = (hardware.event_cycles(), barriers, hardware.tick_cycles())
    energies = prices and (prices.events, prices.core_power and prices.core_power * hardware.clock)
    return repr((layout, hardware.rows, sizes, relays, compartments, neuron.max_pool, rounding, times, energies))
