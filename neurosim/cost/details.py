"""A result's `details`: what a run keeps for its report, and the steps, cores and layers that its costs go to."""

from typing import Any

import numpy as np

from neurosim.common.arrays import Doubles, Ints
from neurosim.common.matrices import block_edges, weighted_rows
from neurosim.cost.counts import (
    EventsPerSpike,
    barriers_per_step,
    count_events,
    events_per_spike,
    learning_events,
    neuron_unit_events,
    sent_events,
)
from neurosim.cost.energy import EventPrices
from neurosim.cost.turns import TurnRun
from neurosim.cost.uncertainty import cycles_by_cause
from neurosim.engine.activity import Activity
from neurosim.engine.dynamics.populations import checkpoints
from neurosim.engine.dynamics.slots import neuron_slots
from neurosim.engine.dynamics.windows import FrameIndex
from neurosim.engine.learning.load import LEARNING_EVENTS
from neurosim.engine.noc.history import EventAmounts, RecordingModel, RecordingPlan, TimingHistory, raster_width
from neurosim.engine.noc.hops import packets_by_link
from neurosim.engine.noc.packets import build_core_tables
from neurosim.engine.noc.timing import NEURON_UNIT, SYNAPSE_UNIT, StepCycles, TimingModel
from neurosim.engine.observers import spread_frames
from neurosim.hardware.topology import Topology
from neurosim.mapping.array_table import ArrayTable
from neurosim.mapping.axon_table import MappedNetwork
from neurosim.results import details as parts

RATE_EDGES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
# Advice tries changes on some kept frames. Of a large network fewer are kept, to bound the memory.
KEPT_FRAMES = 64
_FEWEST_KEPT = 8
_MOST_KEPT_VALUES = 2**23
# The spiking layers share the rows of the raster.
_RASTER_ROWS = 160
_ROWS_OF_A_LAYER = (2, 40)
_HISTOGRAM_BINS = 24


class DetailRecorder:
    """Gives a run a `noc` that keeps a history, and afterwards makes the `details` of that history."""

    def __init__(self, mapped: MappedNetwork, model: TimingModel, timed_lengths: Ints, steps: int) -> None:
        """`timed_lengths` has the steps of each sample that is timed, and `steps` those of the longest of all."""
        self.mapped = mapped
        self.network = mapped.deployed.network
        self.slots = neuron_slots(self.network)
        self.raster_neurons = _raster_neurons(mapped)
        watched = [self.slots[self.network.span(name)][neurons] for name, neurons in self.raster_neurons.items()]
        depth = mapped.deployed.depth
        timed = FrameIndex(timed_lengths + depth)
        n_kept = min(timed.n_frames, KEPT_FRAMES, max(_MOST_KEPT_VALUES // len(self.slots), _FEWEST_KEPT))
        cores = build_core_tables(mapped)
        self.effects = list(events_per_spike(mapped, cores))
        self.arrays = ArrayTable.of(mapped)
        self.counted_kinds, amounts = self._event_amounts()
        plan = RecordingPlan(
            timed,
            chip_steps=steps + depth,
            raster_slots=np.concatenate([self.slots[:0], *watched]),
            kept_frames=spread_frames(timed.n_frames, n_kept),
            events=amounts,
        )
        self.noc = RecordingModel(mapped, model, cores, plan)

    def _event_amounts(self) -> tuple[list[str], EventAmounts]:
        """Return the kinds of event that spikes set off in this network, and how many of each."""
        class_of_slot = np.zeros(len(self.slots), np.uint32)
        n_classes = 0
        blocks = []
        for effect in self.effects:
            row_and_endpoint = effect.axons.row.astype(np.int64) * self.mapped.n_endpoints + effect.axons.endpoint
            _, examples, classes = np.unique(row_and_endpoint, return_index=True, return_inverse=True)
            class_of_slot[self.slots[effect.span]] = n_classes + classes
            blocks += [(event, n_classes, amounts) for event, amounts in effect.of_neurons(examples) if amounts.any()]
            n_classes += len(examples)
        by_tally = self.arrays.events if self.arrays else {}
        events = list(dict.fromkeys([*(event for event, _, _ in blocks), *by_tally]))
        table = np.zeros((n_classes, len(events)), np.int32)
        for event, first, amounts in blocks:
            table[first : first + len(amounts), events.index(event)] += amounts
        of_tally = np.zeros((len(self.arrays.population) if self.arrays else 0, len(events)), np.int64)
        for event, by_endpoint in by_tally.items():
            of_tally[:, events.index(event)] = by_endpoint.sum(axis=1)
        return events, EventAmounts(class_of_slot, table, of_tally)

    def details(
        self, activity: Activity, history: TimingHistory, labels: Ints | None, is_priced: bool, turns: TurnRun | None
    ) -> parts.Details:
        """`is_priced` says that the run's energy is known, so that no event with an unknown price occurs."""
        core_time, layer_time = self._unit_times(activity, history)
        prices = EventPrices.of(self.mapped.chip, self.mapped.mapping)
        if prices.variants:
            prices = prices.averaged(count_events(self.mapped, activity, self.effects).total())
        energies = self._energy_j(prices, history.sample_counts, history.sample_frames, history.sample_cycles)
        early_stops = self._early_stops(activity, history, labels, prices, is_priced)
        if turns:
            layer_time = turns.layer_times()
            energies = self._energy_in_turns_j(prices, history, turns, turns.steps, history.sample_cycles)
            early_stops = [self._stopped_in_turns(stop, prices, history, turns) for stop in early_stops]
        return parts.Details(
            floor=self._floor(),
            links=self._links(activity),
            core_time=core_time,
            layer_time=layer_time,
            step_time_s=self._step_times(history, activity.chip_steps),
            raster=self._raster(history, activity.chip_steps),
            rates=self._rates(activity),
            latency_s=_spread(history.sample_cycles.astype(float) * self.mapped.chip.clock),
            energy_j=_spread(energies) if is_priced else None,
            early_stops=early_stops,
        )

    def _energy_j(
        self, prices: EventPrices, counts: Ints | Doubles, frames: Ints | Doubles, cycles: Ints | Doubles
    ) -> Doubles:
        """Return the energy of some stretches of a run, each with a row of a history's counts."""
        mapped = self.mapped
        joules = {event: price or 0.0 for event, price in prices.events.items()}
        frame_j = sum(
            joules[event] * each * layer.size
            for layer in self.network.layers
            for event, each in mapped.core.events_per_step(layer).items()
        )
        frame_j += joules["barrier"] * barriers_per_step(mapped)
        cycle_j = (prices.core_power or 0.0) * mapped.mapping.n_cores * mapped.chip.clock
        counted_j = (
            counts * [joules[event] for event in (*self.counted_kinds, "active_update", *LEARNING_EVENTS)]
        ).sum(axis=1)
        return np.asarray(counted_j + frames * frame_j + cycles * cycle_j, float)

    def _energy_in_turns_j(
        self, prices: EventPrices, history: TimingHistory, turns: TurnRun, steps: Ints, cycles: Any
    ) -> Doubles:
        """Return the energy of each timed sample, if it had only so many `steps` at the same rates."""
        counts = history.sample_counts * (steps / turns.steps)[:, None]
        return self._energy_j(prices, counts, steps, cycles) + turns.transfers_j(prices, steps)

    def _stopped_in_turns(
        self, stop: parts.EarlyStop, prices: EventPrices, history: TimingHistory, turns: TurnRun
    ) -> parts.EarlyStop:
        """No layer runs ahead of the answer here, so stopping early is the same as a shorter run."""
        steps, cycles = turns.cut_to(stop.steps)
        seconds = float(cycles.mean()) * self.mapped.chip.clock
        energies = self._energy_in_turns_j(prices, history, turns, steps, cycles)
        joules = None if stop.energy_j is None else float(energies.mean())
        costs = {"energy_j": joules, "shorter_run_j": joules, "latency_s": seconds, "shorter_run_s": seconds}
        return stop.model_copy(update=costs)

    def _unit_times(
        self, activity: Activity, history: TimingHistory
    ) -> tuple[parts.CoreTime, dict[str, parts.LayerTime]]:
        """Layers on one core share the time for which a unit binds by their parts of its work."""
        total = sum(history.sample_cycles.tolist()) or 1
        work = self._work(activity)
        unit_work = work.sum(axis=1)
        bound = history.endpoints[:, [NEURON_UNIT, SYNAPSE_UNIT]].T / total
        by_layer = (work * (bound / np.maximum(unit_work, 1))[:, None]).sum(axis=2).T.tolist()
        # The work is that of all samples, and the time may be an estimate that falls short of it.
        busy = np.minimum(unit_work * (history.sample_frames.sum() / activity.frames) / total, 1)
        # The input ports are shown as one, and so are the output ports.
        mapped = self.mapped
        firsts = [*range(mapped.mapping.n_cores), mapped.input_ports[0], mapped.output_ports[0]]
        busy = np.maximum.reduceat(busy, firsts, axis=1)
        bound = np.add.reduceat(bound, firsts, axis=1)
        cores = parts.CoreTime(
            neuron_busy=busy[0].tolist(),
            synapse_busy=busy[1].tolist(),
            neuron_bound=bound[0].tolist(),
            synapse_bound=bound[1].tolist(),
        )
        layers = [parts.LayerTime(neuron_units=neurons, synapse_units=synapses) for neurons, synapses in by_layer]
        return cores, dict(zip(self.network.index, layers, strict=True))

    def _work(self, activity: Activity) -> Doubles:
        """Return the cycles of all samples, as [neuron unit or synapse unit, population, endpoint]."""
        core = self.mapped.core
        n_endpoints = self.mapped.n_endpoints
        sent = sent_events(self.mapped, activity)
        neuron_work, synapse_work = work = np.zeros((2, len(self.effects), n_endpoints))
        for effect in self.effects:
            for event, by_neuron in neuron_unit_events(core, effect, sent, activity).items():
                by_endpoint = np.bincount(effect.axons.endpoint, by_neuron, n_endpoints)
                neuron_work[effect.population] += by_endpoint * self.mapped.event_cycles(event)
            by_row = effect.by_row(sent)
            # Operations go by whole packets, as lanes may stand idle in a packet's last round.
            for fan in effect.axons.fans:
                target = self.network.index[fan.projection.target]
                for first, end in block_edges(fan.operations):
                    synapse_work[target] += by_row[first:end] @ fan.whole_cycles(self.mapped, first, end)
            operations = {fan.operation for fan in effect.axons.fans}
            for event, population, amounts, _ in (own for own in effect.arrivals if own.event not in operations):
                cycles = weighted_rows(by_row, amounts) * self.mapped.event_cycles(event)
                shares = self._receivers(effect, by_row) if event == "packet_receive" else [(population, 1.0)]
                for layer, share in shares:
                    synapse_work[layer] += cycles * share
        if self.arrays:
            for event, layer, by_endpoint in self.arrays.amounts(activity.array_tallies):
                synapse_work[layer] += by_endpoint * float(core.cycles(event))
        for source in self.mapped.deployed.entering:  # The first core looks at every input channel in each step.
            neuron_work[self.network.index[source.name], 0] += (
                core.cycles("input_channel") * source.size * activity.frames
            )
        for event, population, by_endpoint in learning_events(self.mapped, activity):
            synapse_work[population] += by_endpoint * float(core.cycles(event))
        return work

    def _receivers(self, effect: EventsPerSpike, by_row: Ints) -> list[tuple[int, Any]]:
        """Taking a packet in counts for the layers that it reaches, by their shares of its synapses on an endpoint."""
        index = self.network.index
        reached = [(index[fan.projection.target], weighted_rows(by_row, fan.synapses)) for fan in effect.axons.fans]
        total = np.maximum(sum(synapses for _, synapses in reached), 1)
        return [(layer, synapses / total) for layer, synapses in reached]

    def _floor(self) -> parts.ChipLayout:
        mapped = self.mapped
        mesh = Topology.of(mapped.chip)
        takes_packets = any(mapped.axons[source.name].fans for source in mapped.deployed.entering)
        tiles = {"input": mesh.input_tiles if takes_packets else (), "output": mesh.output_tiles}
        ports = {f"{side} {i}".removesuffix(" 0"): tile for side, own in tiles.items() for i, tile in enumerate(own)}
        return parts.ChipLayout(**vars(mesh), ports=ports)

    def _links(self, activity: Activity) -> parts.Links:
        sent = np.zeros_like(self.slots)
        sent[self.slots] = sent_events(self.mapped, activity)
        packets = packets_by_link(self.mapped, self.noc.cores, sent)
        way, x, y = np.nonzero(packets)
        return parts.Links(x=x.tolist(), y=y.tolist(), way=way.tolist(), packets=packets[way, x, y].tolist())

    def _step_times(self, history: TimingHistory, chip_steps: int) -> parts.StepTimes:
        firsts = np.arange(0, chip_steps, raster_width(chip_steps))
        sizes = np.diff(firsts, append=chip_steps)
        sums = StepCycles(*np.add.reduceat(history.step_cycles, firsts, axis=1))
        causes = cycles_by_cause(
            sums.total,
            neuron_units=sums.neuron_unit,
            synapse_units=sums.synapse_unit,
            barrier=np.add.reduceat(history.step_frames, firsts) * self.noc.barrier,
            idle=sums.idle,
        )
        scale = self.mapped.chip.clock / sizes / len(history.sample_cycles)
        seconds = {cause: (cycles * scale).tolist() for cause, cycles in causes.items()}
        return parts.StepTimes(steps=sizes.tolist(), **seconds)

    def _raster(self, history: TimingHistory, chip_steps: int) -> parts.Raster:
        digits = (np.minimum(history.raster.T, 9) + ord("0")).astype(np.uint8)
        trains = (row.tobytes().decode() for row in digits)
        layers = {
            name: parts.Trains(neurons=neurons.tolist(), spikes=[next(trains) for _ in neurons])
            for name, neurons in self.raster_neurons.items()
        }
        return parts.Raster(steps_per_column=raster_width(chip_steps), layers=layers)

    def _rates(self, activity: Activity) -> parts.Rates:
        bins = np.searchsorted((0, *RATE_EDGES), activity.events / (activity.samples * activity.mean_steps))
        neurons = {
            name: np.bincount(bins[self.network.span(name)], minlength=len(RATE_EDGES) + 2).tolist()
            for name in self.raster_neurons
        }
        return parts.Rates(edges=list(RATE_EDGES), neurons=neurons)

    def _early_stops(
        self, activity: Activity, history: TimingHistory, labels: Ints | None, prices: EventPrices, is_priced: bool
    ) -> list[parts.EarlyStop]:
        steps = checkpoints(activity.steps)
        last_chip_steps = steps + activity.deployed.depth - 1
        so_far = [
            by_step.cumsum(axis=0) / len(history.sample_cycles)
            for by_step in (history.step_counts, history.step_frames, history.step_cycles.total)
        ]
        counts, frames, cycles = (sums[last_chip_steps] for sums in so_far)
        energies = self._energy_j(prices, counts, frames, cycles)
        # A shorter sample has the same first chip steps, and then drains the pipeline much as the whole one does.
        shorter = [sums[steps - 1] + sums[-1] - sums[activity.steps - 1] for sums in so_far]
        shorter_energies = self._energy_j(prices, *shorter)
        classes = activity.outcome.early_classes
        return [
            parts.EarlyStop(
                steps=steps[stop],
                accuracy=None if labels is None else (classes[:, stop] == labels).mean(),
                agreement=(classes[:, stop] == classes[:, -1]).mean(),
                energy_j=energies[stop] if is_priced else None,
                latency_s=cycles[stop] * self.mapped.chip.clock,
                shorter_run_j=shorter_energies[stop] if is_priced else None,
                shorter_run_s=shorter[-1][stop] * self.mapped.chip.clock,
            )
            for stop in range(len(steps))
        ]


def _raster_neurons(mapped: MappedNetwork) -> dict[str, Ints]:
    """Choose some neurons of each spiking layer at random, as a fixed stride would pick one corner of every channel."""
    deployed = mapped.deployed
    spiking = [layer for layer in deployed.network.populations if not deployed.sends_values(layer.name)]
    n_rows = int(np.clip(_RASTER_ROWS // (len(spiking) or 1), *_ROWS_OF_A_LAYER))
    return {
        layer.name: np.sort(np.random.default_rng(0).choice(layer.size, min(n_rows, layer.size), replace=False))
        for layer in spiking
    }


def _spread(values: Doubles) -> parts.Spread:
    least, p5, median, p95, most = np.percentile(values, (0, 5, 50, 95, 100)).tolist()
    n_bins = min(_HISTOGRAM_BINS, len(values)) if most > least else 1
    bins = np.minimum((values - least) / (most - least or 1) * n_bins, n_bins - 1).astype(np.int64)
    return parts.Spread(least=least, p5=p5, median=median, p95=p95, most=most, histogram=np.bincount(bins).tolist())
