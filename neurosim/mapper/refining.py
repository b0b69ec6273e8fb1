"""Balancing a partition in each of the profile's steps, which its scenarios only stand for."""

import numpy as np

from neurosim.arrays import Doubles, Floats
from neurosim.mapper.hypergraph import Hypergraph
from neurosim.mapper.partition import Partition, power_scale
from neurosim.mapper.state_kernel import Weights
from neurosim.mapper.trading_kernel import SHARE, Seating, Steps, Walks, trade
from neurosim.mapper.workload import matrix

_STAGES = 40
_HOT, _COLD = 0.15, 0.002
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
        graph, seating, n_frames = self._graph, self._seating(), self._piece_loads.shape[1]
        for progress in np.linspace(0, 1, _STAGES):
            temperature = float(_HOT ** (1 - progress) * _COLD**progress / len(graph.pieces))
            weights = self._partition.weigh(temperature, 0, 8 if progress < 0.4 else 16)
            walks = self._walks(weights)
            # Whole vectors spare the kernel its slow last loop.
            steps = self._steps(weights, -(-int(_FIRST_FRAMES ** (1 - progress) * n_frames**progress) // 32) * 32)
            prices = self._prices(weights, walks)
            trade(graph, self._state, steps, walks, seating, prices, temperature, trades // _STAGES)

    def _seating(self) -> Seating:
        floor, core = self._partition.floor, self._state.core[:-1]
        counts, order = np.bincount(core, minlength=self._n_cores), np.argsort(core, kind="stable")
        seat = np.argsort(order) - (np.cumsum(counts) - counts)[core]
        residents = np.zeros((self._n_cores, 4 * counts.max()), np.int64)
        residents[core, seat] = np.arange(len(core))
        allowed = np.ones((self._n_layers, self._n_cores), bool)
        for layer, (first, end) in enumerate(floor.choice_spans):
            if end > first:
                allowed[layer] = np.isin(np.arange(self._n_cores), floor.choices[first:end])
        return Seating(residents, counts, seat, allowed)

    def _steps(self, weights: Weights, n_frames: int) -> Steps:
        frames, power = self._rng.permutation(self._piece_loads.shape[1])[:n_frames], weights.power
        pieces, nets = self._piece_loads.take(frames, axis=1), self._net_loads.take(frames, axis=1)
        cores = self._on_cores(pieces, nets)
        cycles_per_term = (cores.max(axis=0).mean() + 1e-3) / _TERM
        scale = power_scale(cores + np.float64(1e-3), 1 / cycles_per_term, int(power)).astype(np.float32)
        per_term = float(weights.per_synapse_cycle * cycles_per_term / len(frames))
        trial, terms = np.zeros((2, len(frames)), np.float32), np.zeros(self._n_cores, np.int64)
        return Steps(pieces * scale, nets * scale, cores * scale, trial, terms, per_term, power)

    def _walks(self, weights: Weights) -> Walks:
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

    def _prices(self, weights: Weights, walks: Walks) -> Doubles:
        """Of one more core for each net: its packets, and its senders' longer walks."""
        graph, feeds, caused = self._graph, self._graph.feeds, walks.cores["caused"]
        longer = walks.power * walks.scale * (walks.cores["walk"].sum(axis=1) * walks.scale) ** (walks.power - 1)
        later = caused[:, ::-1].cumsum(axis=1)[:, ::-1] - caused / 2
        slopes = (longer[:, None] + walks.per_lateness * later)[self._state.core, graph.pieces["layer"]]
        walking = np.bincount(feeds["net"], feeds["cycles"] * slopes[feeds["piece"]], len(graph.nets))
        prices: Doubles = walking + weights.per_energy * graph.nets["energy"] + weights.per_packet * graph.nets["rate"]
        return prices
