"""Dealing the pieces to a given set of cores, and estimating what the result costs."""

import math
from typing import NamedTuple

import numpy as np

from neurosim.arrays import Doubles, Ints
from neurosim.deploy.relays import can_relay
from neurosim.mapper.floorplan import Floor
from neurosim.mapper.moving_kernel import anneal
from neurosim.mapper.state_kernel import LIMITED, Graph, State, Weights
from neurosim.mapper.workload import Workload

_OVERLAP = 3.0
"""Units and links work side by side, but not perfectly: a step lasts this norm of their times."""
_HOT, _COLD = 1.0, 0.04
_POWERS = (8, 8, 16, 32)
"""Those of the smooth maximum, which sharpens as annealing goes on."""
_JUST_UNDER_ONE = 1 - 1e-9
"""Tables are counted in shares, which may add up to a little over 1 when they are just full."""
_FREE = np.zeros(0, np.int64)


class Estimate(NamedTuple):
    """Of a mean step."""

    dynamic: float
    """Energy, without that of hops."""
    hop_energy: float
    packets: float
    cycles: float
    cores: int
    synapse_units: Doubles
    """[core, scenario]"""
    neuron_units: Doubles
    slopes: Doubles
    """[3, scenario]: the mean step's cycles for each of the busiest synapse unit, neuron unit and link."""


class Partition:
    def __init__(self, work: Workload, graph: Graph, floor: Floor, seed: int) -> None:
        self.work, self.graph, self.floor = work, graph, floor
        self._rng, n_cores = np.random.default_rng(seed), len(floor.places)
        self.state = State.empty(graph, n_cores, floor.choices, floor.choice_spans, int(self._rng.integers(2**62)))
        for name, limits in zip(LIMITED, floor.limits, strict=False):
            # Half a unit of slack keeps rounding from breaking a limit that is just met.
            self.state.cores[f"per_{name}"][:-1] = 1 / (limits + 0.5)
        self.state.cores["per_tables"][:-1] = _JUST_UNDER_ONE
        self._shares, totals = work.scenarios.shares, graph.load.sum(axis=0) + 1e-9
        self._intensity = totals / (totals * self._shares).sum()
        self._noise = np.sqrt(2 * math.log(n_cores) * self._intensity)
        self._shared = float(work.hardware.core.shared_unit)
        self._weights = Weights(np.zeros((len(totals), 3)))
        side, cycles = math.sqrt(floor.n_tiles), work.tariff.cycles
        self._hops = 2 / 3 * (side - 1 / side)
        self._link_cycles = (cycles["link_x"] + cycles["link_y"]) / 2 * (side - 1) / (4 * side**2)

    def deal(self, scattered: bool) -> None:
        """In order or at random, with an equal weight on every core."""
        pieces, n_cores = self.graph.pieces[:-1], len(self.floor.places)
        weight = self._start_weights()
        order = self._rng.permutation(len(weight)) if scattered else np.arange(len(weight))
        core = np.full(len(weight) + 1, n_cores)
        core[order] = (np.cumsum(weight[order]) - weight[order] / 2) / weight.sum() * n_cores
        for layer, (first, end) in enumerate(self.floor.choice_spans):
            if end > first and (own := np.flatnonzero(pieces["layer"] == layer)).size:
                core[own] = self.floor.choices[first + np.arange(len(own)) * (end - first) // len(own)]
        self.put(core)

    def put(self, core: Ints) -> None:
        anneal(self.graph, self.state, self._weights, np.arange(len(core)), core)

    def _start_weights(self) -> Doubles:
        """Each piece's share of a core: what it needs of the limits, or more for its work if cores are left."""
        (pieces, nets, pins, *_), n_cores = self.graph, len(self.floor.places)
        piece = np.repeat(np.arange(len(pieces)), pieces["end_pin"] - pieces["first_pin"])
        # A core's run of pieces begins and ends within a kernel's, so it stores more than its share of them.
        shared = 1.5 * nets["bits"] / np.maximum(nets["end_pin"] - nets["first_pin"], 1)
        bits = pieces["usual_bits"] + np.bincount(piece, shared[pins["net"]], len(pieces))
        room = self.floor.limits.mean(axis=1)
        weight: Doubles = np.maximum(pieces["neurons"] / room[0], bits / room[1])[:-1]
        needed, work = weight, np.maximum(pieces["synapses"], pieces["walk"])[:-1] + 1e-9
        work *= n_cores / work.sum()
        for _ in range(6):
            weight = np.maximum(needed, work)
            work *= (n_cores / weight.sum()) ** 2
        return weight

    def improve(self, sweeps: int) -> None:
        n_pieces, n_cores = len(self.graph.pieces) - 1, len(self.floor.places)
        stages = min(sweeps, 2 + sweeps // 4, 40) if n_cores > 1 else 0
        for progress in np.linspace(0, 1, stages):
            temperature = _HOT ** (1 - progress) * _COLD**progress / n_pieces
            # Limits start soft, so that pieces can pass each other on full cores.
            per_excess = min(3 * 1e4**progress, 1e4) / n_cores
            self._sweep(sweeps // stages, temperature, per_excess, _POWERS[int(progress * 3)])
        excess = math.inf
        for _ in range(min(stages * 2, 12)):
            before, excess = excess, self.excess()
            if not 0 < excess < 0.95 * before:
                break
            self._sweep(2, _COLD / n_pieces, 1e9, 8)

    def _sweep(self, times: int, temperature: float, per_excess: float, power: int) -> None:
        self._weights = self.weigh(temperature, per_excess, power)
        order = np.tile(self._rng.permutation(len(self.graph.pieces) - 1), times)
        anneal(self.graph, self.state, self._weights, order, _FREE)

    def excess(self) -> float:
        """The shares by which limits are broken, added up. Relays can make up for too many target cores."""
        cores, broken = self.state.cores, self.state.reached - self.graph.nets["max_cores"]
        shares = np.array([cores[name] * cores[f"per_{name}"] for name in LIMITED])
        too_many = 0 if can_relay(self.work.hardware) else np.maximum(broken, 0).sum()
        return float(np.maximum(shares - 1, 0).sum() + 0.1 * too_many)

    def estimate(self) -> Estimate:
        work, cores, nets, reached = self.work, self.state.cores, self.graph.nets, self.state.reached
        noise = np.sqrt(np.maximum(cores["variance"], 0))[:, None] * self._noise
        synapse_units = self.state.load + cores["receive"][:, None] * self._intensity + noise
        synapse_units = np.maximum(synapse_units + self._shared * cores["walk"][:, None], 1e-9)
        neuron_units = np.maximum(cores["walk"] + self._shared * (cores["synapses"] + cores["receive"]), 1e-9)
        packets = float((nets["rate"] * reached).sum())
        if work.hardware.noc.multicast:
            packets = math.sqrt(packets * work.events)
        busiest = np.maximum(synapse_units.max(axis=0), work.port_cycles * self._intensity)
        links = packets * self._link_cycles * self._intensity
        times = np.array([busiest, np.full(len(busiest), neuron_units.max()), links])
        norm, longest = 12.0 if self._shared else _OVERLAP, times.max(axis=0)
        busy = longest * ((times / longest) ** norm).sum(axis=0) ** (1 / norm)
        tariff, used = work.tariff, np.flatnonzero(cores["neurons"][:-1])
        flight = min(packets, 1) * self._hops * tariff.cycles["hop_x"]
        waiting = work.hardware.barrier_cycles(len(set(self.floor.tile[self.floor.packed(used)].tolist()))) + flight
        # Within a scenario the steps vary, so one that only just meets a tick would often overrun it.
        steps = (busy + waiting) * (1.3 if tariff.tick else 1)
        cycles = float((np.maximum(steps, tariff.tick) * self._shares).sum())
        slopes = (times / busy) ** (norm - 1) * np.where(steps > tariff.tick, 1, 0.01) * self._shares
        dynamic = work.fixed_energy + float((nets["energy"] * reached).sum())
        hop_energy = packets * self._hops * tariff.energy["hop_x"]
        return Estimate(dynamic, hop_energy, packets, cycles, len(used), synapse_units, neuron_units, slopes)

    def weigh(self, temperature: float, per_excess: float, power: int) -> Weights:
        """The slope of the objective at the present state."""
        now, tariff = self.estimate(), self.work.tariff
        per_energy, per_cycle = tariff.elasticities(now.dynamic + now.hop_energy, now.cycles, now.cores)
        synapses, neurons, links = per_cycle * now.slopes
        scales = power_scale(now.synapse_units, synapses, power)
        per_packet = (links * self._intensity).sum() * self._link_cycles
        per_packet += per_energy * self._hops * tariff.energy["hop_x"]
        return Weights(
            scenarios=np.column_stack([scales, self._intensity, self._noise]),
            walk_scale=float(power_scale(now.neuron_units, neurons.sum(), power)),
            shared_unit=self._shared,
            per_synapse_cycle=float(synapses.sum()),
            per_energy=per_energy,
            per_packet=float(per_packet) * (0.3 if self.work.hardware.noc.multicast else 1.0),
            per_excess=float(per_excess),
            per_fill=0.01 / len(self.floor.places),
            temperature=float(temperature),
            power=float(power),
        )


def power_scale(loads: Doubles, per_cycle: Doubles | float, power: int) -> Doubles:
    """Makes the sum of (scale * load) ** power over the cores grow by `per_cycle` with the busiest one's load."""
    most = loads.max(axis=0)
    scale: Doubles = (per_cycle * most / power / ((loads / most) ** power).sum(axis=0)) ** (1 / power) / most
    return scale
