"""Dealing the pieces to a given set of cores, estimating the cost, and balancing it in each of the profile's steps."""

import math
from typing import NamedTuple

import numpy as np

from neurosim.common.arrays import Doubles, Floats, Ints
from neurosim.mapping.relays import can_relay
from neurosim.mapping.search.annealing_kernel import LIMITED, HypergraphArrays, ObjectiveWeights, PartitionState, anneal
from neurosim.mapping.search.demands import NeuronDemands, matrix
from neurosim.mapping.search.hypergraph import Hypergraph
from neurosim.mapping.search.placement import CandidateCores
from neurosim.mapping.search.trading_kernel import SHARE, CoreOccupancy, Steps, Walks, trade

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
    def __init__(self, work: NeuronDemands, graph: HypergraphArrays, floor: CandidateCores, seed: int) -> None:
        self.work, self.graph, self.floor = work, graph, floor
        self._rng, n_cores = np.random.default_rng(seed), len(floor.places)
        self.state = PartitionState.empty(
            graph, n_cores, floor.choices, floor.choice_spans, int(self._rng.integers(2**62))
        )
        for name, limits in zip(LIMITED, floor.limits, strict=False):
            # Half a unit of slack keeps rounding from breaking a limit that is just met.
            self.state.cores[f"per_{name}"][:-1] = 1 / (limits + 0.5)
        self.state.cores["per_tables"][:-1] = _JUST_UNDER_ONE
        self._shares, totals = work.scenarios.shares, graph.load.sum(axis=0) + 1e-9
        self._intensity = totals / (totals * self._shares).sum()
        self._noise = np.sqrt(2 * math.log(n_cores) * self._intensity)
        self._shared = float(work.chip.core.shared_unit)
        self._weights = ObjectiveWeights(np.zeros((len(totals), 3)))
        side, cycles = math.sqrt(floor.n_tiles), work.costs.cycles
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
        too_many = 0 if can_relay(self.work.chip) else np.maximum(broken, 0).sum()
        return float(np.maximum(shares - 1, 0).sum() + 0.1 * too_many)

    def estimate(self) -> Estimate:
        work, cores, nets, reached = self.work, self.state.cores, self.graph.nets, self.state.reached
        noise = np.sqrt(np.maximum(cores["variance"], 0))[:, None] * self._noise
        synapse_units = self.state.load + cores["receive"][:, None] * self._intensity + noise
        synapse_units = np.maximum(synapse_units + self._shared * cores["walk"][:, None], 1e-9)
        neuron_units = np.maximum(cores["walk"] + self._shared * (cores["synapses"] + cores["receive"]), 1e-9)
        packets = float((nets["rate"] * reached).sum())
        if work.chip.noc.multicast:
            packets = math.sqrt(packets * work.events)
        busiest = np.maximum(synapse_units.max(axis=0), work.port_cycles * self._intensity)
        links = packets * self._link_cycles * self._intensity
        times = np.array([busiest, np.full(len(busiest), neuron_units.max()), links])
        norm, longest = 12.0 if self._shared else _OVERLAP, times.max(axis=0)
        busy = longest * ((times / longest) ** norm).sum(axis=0) ** (1 / norm)
        costs, used = work.costs, np.flatnonzero(cores["neurons"][:-1])
        flight = min(packets, 1) * self._hops * costs.cycles["hop_x"]
        waiting = work.chip.barrier_cycles(len(set(self.floor.tile[self.floor.packed(used)].tolist()))) + flight
        # Within a scenario the steps vary, so one that only just meets a tick would often overrun it.
        steps = (busy + waiting) * (1.3 if costs.tick else 1)
        cycles = float((np.maximum(steps, costs.tick) * self._shares).sum())
        slopes = (times / busy) ** (norm - 1) * np.where(steps > costs.tick, 1, 0.01) * self._shares
        dynamic = work.fixed_energy + float((nets["energy"] * reached).sum())
        hop_energy = packets * self._hops * costs.energy["hop_x"]
        return Estimate(dynamic, hop_energy, packets, cycles, len(used), synapse_units, neuron_units, slopes)

    def weigh(self, temperature: float, per_excess: float, power: int) -> ObjectiveWeights:
        """The slope of the objective at the present state."""
        now, costs = self.estimate(), self.work.costs
        per_energy, per_cycle = costs.elasticities(now.dynamic + now.hop_energy, now.cycles, now.cores)
        synapses, neurons, links = per_cycle * now.slopes
        scales = power_scale(now.synapse_units, synapses, power)
        per_packet = (links * self._intensity).sum() * self._link_cycles
        per_packet += per_energy * self._hops * costs.energy["hop_x"]
        return ObjectiveWeights(
            scenarios=np.column_stack([scales, self._intensity, self._noise]),
            walk_scale=float(power_scale(now.neuron_units, neurons.sum(), power)),
            shared_unit=self._shared,
            per_synapse_cycle=float(synapses.sum()),
            per_energy=per_energy,
            per_packet=float(per_packet) * (0.3 if self.work.chip.noc.multicast else 1.0),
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


_STAGES = 40
_REFINING_HOT, _REFINING_COLD = 0.15, 0.002
_FIRST_FRAMES = 256
"""Each stage draws its own frames, and more of them as it cools. That is quicker than all, and fits less noise."""
_LATENESS = 1.1
"""A step grows by so much for each cycle that its work waits, on average, to be sent."""
_WALK = 0.18
"""Lateness covers the rest of what a long walk costs."""
_UNSEEN_SHARE = 0.02
_TERM = 2.0**24
"""About the power of a frame's busiest core, before it is rounded to a whole number."""


class Refiner:
    def __init__(self, partition: Partition, pieces: Hypergraph) -> None:
        self._partition, self._graph, self._state = partition, pieces.graph, partition.state
        self._rng, graph, events = np.random.default_rng(self._state.random), pieces.graph, self._events(pieces)
        self._piece_loads = pieces.cycles.T @ events
        self._net_loads = np.zeros((len(graph.nets), events.shape[1]), np.float32)
        self._net_loads[: len(events)] = events * graph.nets["receive"][: len(events), None]
        self._net_work = np.bincount(graph.pins["net"], graph.pins["cycles"], len(graph.nets))
        self._n_cores, self._n_layers = len(partition.floor.places), len(partition.work.network.populations)

    def _events(self, pieces: Hypergraph) -> Floats:
        """[net, frame], moved a little towards the course of the net's layer, which other samples would share."""
        events = (pieces.carried @ self._partition.work.scenarios.events).toarray()
        in_layer = matrix(1.0, pieces.layer, np.arange(len(events)), (pieces.layer.max() + 1, len(events)))
        course = in_layer @ events + 1e-3
        course /= course.mean(axis=1, keepdims=True)
        usual = course[pieces.layer] * self._graph.nets["rate"][: len(events), None].astype(np.float32)
        blended: Floats = events + _UNSEEN_SHARE * (usual - events)
        return blended

    def core_loads(self) -> Floats:
        """[core, frame]: the cycles of its synapse unit."""
        return self._on_cores(self._piece_loads, self._net_loads)

    def _on_cores(self, pieces: Floats, nets: Floats) -> Floats:
        core = self._state.core
        held = matrix(1.0, core, np.arange(len(core)), (self._n_cores + 1, len(core)))
        net, place = np.nonzero(self._state.cells["pins"])
        loads: Floats = held @ pieces + matrix(1.0, place, net, (self._n_cores + 1, len(nets))) @ nets
        return loads[:-1]

    def promise(self) -> float:
        """The share of the objective that perfect balance in every step would save."""
        loads = self.core_loads()[self._state.cores["neurons"][:-1] > 0]
        return float((loads.max(axis=0) - loads.mean(axis=0)).mean() * self._partition.weigh(0, 0, 8).per_synapse_cycle)

    def improve(self, trades: int) -> None:
        graph, occupancy, n_frames = self._graph, self._occupancy(), self._piece_loads.shape[1]
        for progress in np.linspace(0, 1, _STAGES):
            temperature = float(_REFINING_HOT ** (1 - progress) * _REFINING_COLD**progress / len(graph.pieces))
            weights = self._partition.weigh(temperature, 0, 8 if progress < 0.4 else 16)
            walks = self._walks(weights)
            # Whole vectors spare the kernel its slow last loop.
            steps = self._steps(weights, -(-int(_FIRST_FRAMES ** (1 - progress) * n_frames**progress) // 32) * 32)
            prices = self._prices(weights, walks)
            trade(graph, self._state, steps, walks, occupancy, prices, temperature, trades // _STAGES)

    def _occupancy(self) -> CoreOccupancy:
        floor, core = self._partition.floor, self._state.core[:-1]
        counts, order = np.bincount(core, minlength=self._n_cores), np.argsort(core, kind="stable")
        seat = np.argsort(order) - (np.cumsum(counts) - counts)[core]
        residents = np.zeros((self._n_cores, 4 * counts.max()), np.int64)
        residents[core, seat] = np.arange(len(core))
        allowed = np.ones((self._n_layers, self._n_cores), bool)
        for layer, (first, end) in enumerate(floor.choice_spans):
            if end > first:
                allowed[layer] = np.isin(np.arange(self._n_cores), floor.choices[first:end])
        return CoreOccupancy(residents, counts, seat, allowed)

    def _steps(self, weights: ObjectiveWeights, n_frames: int) -> Steps:
        frames, power = self._rng.permutation(self._piece_loads.shape[1])[:n_frames], weights.power
        pieces, nets = self._piece_loads.take(frames, axis=1), self._net_loads.take(frames, axis=1)
        cores = self._on_cores(pieces, nets)
        cycles_per_term = (cores.max(axis=0).mean() + 1e-3) / _TERM
        scale = power_scale(cores + np.float64(1e-3), 1 / cycles_per_term, int(power)).astype(np.float32)
        per_term = float(weights.per_synapse_cycle * cycles_per_term / len(frames))
        trial, terms = np.zeros((2, len(frames)), np.float32), np.zeros(self._n_cores, np.int64)
        return Steps(pieces * scale, nets * scale, cores * scale, trial, terms, per_term, power)

    def _walks(self, weights: ObjectiveWeights) -> Walks:
        graph, feeds, reached = self._graph, self._graph.feeds, self._state.reached
        pieces, cores = np.zeros(len(graph.pieces), SHARE), np.zeros((self._n_cores + 1, self._n_layers), SHARE)
        sending = np.bincount(feeds["piece"], feeds["cycles"] * reached[feeds["net"]], len(pieces))
        caused = feeds["rate"] * (self._net_work + reached * graph.nets["receive"])[feeds["net"]]
        pieces["walk"] = graph.pieces["walk"] + sending
        pieces["caused"] = np.bincount(feeds["piece"], caused, len(pieces))
        for field in ("walk", "caused"):
            np.add.at(cores[field], (self._state.core, graph.pieces["layer"]), pieces[field])
        per_lateness = float(_LATENESS * weights.per_synapse_cycle / max(caused.sum(), 1e-9))
        return Walks(pieces, cores, weights.walk_scale * _WALK ** (1 / weights.power), per_lateness, weights.power)

    def _prices(self, weights: ObjectiveWeights, walks: Walks) -> Doubles:
        """Of one more core for each net: its packets, and its senders' longer walks."""
        graph, feeds, caused = self._graph, self._graph.feeds, walks.cores["caused"]
        longer = walks.power * walks.scale * (walks.cores["walk"].sum(axis=1) * walks.scale) ** (walks.power - 1)
        later = caused[:, ::-1].cumsum(axis=1)[:, ::-1] - caused / 2
        slopes = (longer[:, None] + walks.per_lateness * later)[self._state.core, graph.pieces["layer"]]
        walking = np.bincount(feeds["net"], feeds["cycles"] * slopes[feeds["piece"]], len(graph.nets))
        prices: Doubles = walking + weights.per_energy * graph.nets["energy"] + weights.per_packet * graph.nets["rate"]
        return prices
