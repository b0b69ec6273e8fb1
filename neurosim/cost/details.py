"""A result's `details`: what a run keeps for its report, and the steps, cores and layers that its costs go to."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from neurosim.common.arrays import Doubles, Ints
from neurosim.cost.counts import EventsPerSpike, events_per_spike, neuron_unit_events, sent_events
from neurosim.cost.energy import EventPrices
from neurosim.engine.activity import Activity, spread_frames
from neurosim.engine.dynamics.populations import checkpoints
from neurosim.engine.dynamics.program import neuron_slots
from neurosim.engine.dynamics.windows import FrameIndex
from neurosim.engine.noc.packets import count_hops
from neurosim.engine.noc.simulator import (
    ACTIVE_UPDATES,
    CYCLES,
    FRAMES,
    IDLE_CYCLES,
    NEURON_CYCLES,
    NEURON_UNIT,
    PRICE,
    SYNAPSE_CYCLES,
    SYNAPSE_UNIT,
    RecordingNocModel,
    Timing,
    TimingHistory,
    TimingModel,
    raster_width,
)
from neurosim.mapping.axon_table import MappedNetwork
from neurosim.results.details import (
    ChipLayout,
    CoreTime,
    Details,
    EarlyStop,
    LayerTime,
    Links,
    Raster,
    Rates,
    Spread,
    StepTimes,
    Trains,
)

KEPT_FRAMES = 64
_KEPT_VALUES, _FEWEST_KEPT = 2**23, 8
_RASTER_ROWS, _FEWEST_ROWS, _MOST_ROWS = 160, 2, 40
_PRICE_STEPS = 2**24
"""The dearest event costs so many units, which leaves an int64 room for 5e11 of them."""


class DetailRecorder:
    def __init__(self, mapped: MappedNetwork, model: TimingModel, timed_lengths: Ints, steps: int) -> None:
        """`timed_lengths` has the steps of each sample that is timed, and `steps` those of the longest of all."""
        self.mapped, self.prices = mapped, EventPrices.of(mapped.chip, mapped.mapping)
        network = mapped.deployed.network
        self.slot = neuron_slots(network)
        watched = [self.slot[network.span(name)][neurons] for name, neurons in self.raster_neurons.items()]
        depth = mapped.deployed.depth
        timed = FrameIndex(timed_lengths + depth)
        n_frames = timed.n_frames
        wanted = spread_frames(n_frames, min(n_frames, KEPT_FRAMES, max(_KEPT_VALUES // len(self.slot), _FEWEST_KEPT)))
        self.noc = RecordingNocModel(
            mapped, model, timed, steps + depth, np.concatenate([self.slot[:0], *watched]), wanted
        )
        self.effects, self._unit_j = list(events_per_spike(mapped, self.noc.cores)), 1.0

    def price_events(self) -> None:
        """Before the run. It is apart so that its time counts as the report's."""
        joules = np.concatenate([self._event_energy(own) for own in self.effects])
        self._unit_j = joules.max() / _PRICE_STEPS or 1.0
        self.noc.prices[self.slot] = np.rint(joules / self._unit_j)

    @cached_property
    def raster_neurons(self) -> dict[str, Ints]:
        deployed = self.mapped.deployed
        spiking = [p for p in deployed.network.populations if not deployed.sends_values(p.name)]
        rows = int(np.clip(_RASTER_ROWS // (len(spiking) or 1), _FEWEST_ROWS, _MOST_ROWS))
        # At random, as a fixed stride would pick one corner of every channel.
        chosen = (np.random.default_rng(0).choice(p.size, min(rows, p.size), replace=False) for p in spiking)
        return {p.name: np.sort(neurons) for p, neurons in zip(spiking, chosen, strict=True)}

    def energy_j(self, costs: Ints | Doubles) -> Doubles:
        """Of each row of a history's columns."""
        neurons = sum(layer.size * layer.compartments for layer in self.mapped.deployed.network.layers)
        cycle_j = (self.prices.core_power or 0.0) * self.mapped.mapping.n_cores * self.mapped.chip.clock
        updates = self._price("neuron_update") * neurons * costs[:, FRAMES]
        events = costs[:, PRICE] * self._unit_j + costs[:, ACTIVE_UPDATES] * self._price("active_update")
        return np.asarray(events + updates + costs[:, CYCLES] * cycle_j, float)

    def _price(self, event: str) -> float:
        """An unknown price either is never needed, or makes the whole run's energy unknown."""
        return self.prices.events[event] or 0.0

    def _event_energy(self, own: EventsPerSpike) -> Doubles:
        """Of all that one event of each neuron sets off."""
        at_sender = sum(each * self._price(event) for event, each in (own.sending | own.hops).items())
        by_row = np.sum([arrival.amounts.sum(axis=1) * self._price(arrival.event) for arrival in own.arrivals], axis=0)
        return np.asarray(at_sender + by_row[own.axons.row], float)


def unit_times(recorder: DetailRecorder, activity: Activity, timing: Timing) -> tuple[CoreTime, dict[str, LayerTime]]:
    """Layers on one core share the time for which a unit binds by their parts of its work."""
    total = sum(timing.sample_cycles.tolist()) or 1
    work = _work(recorder, activity)
    busy, bound = work.sum(axis=1), timing.endpoints[:, [NEURON_UNIT, SYNAPSE_UNIT]].T / total
    by_layer = (work * (bound / np.maximum(busy, 1))[:, None]).sum(axis=2).T.tolist()
    # The work is that of all samples, and the time may be an estimate that falls short of it.
    share = np.minimum(busy * (timing.sample_frames.sum() / activity.frames) / total, 1)
    cores = CoreTime(
        neuron_busy=share[0].tolist(),
        synapse_busy=share[1].tolist(),
        neuron_bound=bound[0].tolist(),
        synapse_bound=bound[1].tolist(),
    )
    names = recorder.mapped.deployed.network.index
    return cores, {
        name: LayerTime(neuron_units=by_layer[i][0], synapse_units=by_layer[i][1]) for name, i in names.items()
    }


def _work(recorder: DetailRecorder, activity: Activity) -> Doubles:
    """[unit, population, endpoint], in cycles."""
    mapped, sent = recorder.mapped, sent_events(recorder.mapped, activity)
    time = {event: float(cycles) for event, cycles in mapped.chip.work_cycles().items()}
    work = np.zeros((2, len(recorder.effects), mapped.n_endpoints))
    for own in recorder.effects:
        counts = neuron_unit_events(own, sent, activity)
        walk = np.sum([amounts * time.get(event, 0.0) for event, amounts in counts.items()], axis=0)
        work[0, own.population] = np.bincount(own.axons.endpoint, walk, mapped.n_endpoints)
        by_row = own.by_row(sent)
        for event, population, amounts, _ in own.arrivals:
            shares = _by_layer(mapped, own, by_row) if event == "packet_receive" else [(population, 1.0)]
            cycles = by_row @ amounts * time[event]
            for layer, share in shares:
                work[1, layer] += cycles * share
    return work


def _by_layer(mapped: MappedNetwork, own: EventsPerSpike, by_row: Ints) -> list[tuple[int, Any]]:
    """Taking a packet in counts for the layers that it reaches, by their shares of its synapses on each endpoint."""
    index = mapped.deployed.network.index
    reached: list[tuple[int, Any]] = [(index[fan.projection.target], by_row @ fan.synapses) for fan in own.axons.fans]
    total = np.maximum(sum(synapses for _, synapses in reached), 1)
    return [(layer, synapses / total) for layer, synapses in reached]


RATE_EDGES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
_HISTOGRAM_BINS = 24


@dataclass(frozen=True)
class DetailsBuilder:
    recorder: DetailRecorder
    activity: Activity
    history: TimingHistory
    labels: Ints | None
    is_priced: bool

    @property
    def _timed_samples(self) -> int:
        return len(self.history.sample_cycles)

    def details(self) -> Details:
        core_time, layer_time = unit_times(self.recorder, self.activity, self.history)
        energies = self.recorder.energy_j(self.history.sample_costs)
        return Details(
            floor=self._floor(),
            links=self._links(),
            core_time=core_time,
            layer_time=layer_time,
            step_time_s=self._step_times(),
            raster=self._raster(),
            rates=self._rates(),
            latency_s=_spread(self.history.sample_cycles.astype(float) * self.recorder.mapped.chip.clock),
            energy_j=_spread(energies) if self.is_priced else None,
            early_stops=self._early_stops(),
        )

    def _floor(self) -> ChipLayout:
        mapped, chip = self.recorder.mapped, self.recorder.mapped.chip
        takes_packets = any(mapped.axons[p.name].fans for p in mapped.deployed.entering)
        ports = {"input": chip.io.input_tile if takes_packets else None, "output": chip.io.output_tile}
        return ChipLayout(
            **dict(chip.system),
            chip_width=chip.mesh.width,
            chip_height=chip.mesh.height,
            ports={name: tile for name, tile in ports.items() if tile},
        )

    def _links(self) -> Links:
        sent = np.zeros_like(self.recorder.slot)
        sent[self.recorder.slot] = sent_events(self.recorder.mapped, self.activity)
        _, packets = count_hops(self.recorder.mapped, self.recorder.noc.cores, sent)
        way, x, y = np.nonzero(packets)
        return Links(x=x.tolist(), y=y.tolist(), way=way.tolist(), packets=packets[way, x, y].tolist())

    def _step_times(self) -> StepTimes:
        firsts = np.arange(0, self.activity.chip_steps, raster_width(self.activity.chip_steps))
        sizes, sums = np.diff(firsts, append=self.activity.chip_steps), np.add.reduceat(self.history.steps, firsts)
        parts = {
            "neuron_units": sums[:, NEURON_CYCLES],
            "synapse_units": sums[:, SYNAPSE_CYCLES],
            "barrier": sums[:, FRAMES] * self.recorder.noc.barrier,
            "idle": sums[:, IDLE_CYCLES],
        }
        parts["network"] = sums[:, CYCLES] - sum(parts.values())
        scale = self.recorder.mapped.chip.clock / sizes / self._timed_samples
        return StepTimes(steps=sizes.tolist(), **{cause: (cycles * scale).tolist() for cause, cycles in parts.items()})

    def _raster(self) -> Raster:
        digits = (np.minimum(self.history.raster.T, 9) + ord("0")).astype(np.uint8)
        trains = (row.tobytes().decode() for row in digits)
        layers = {
            name: Trains(neurons=neurons.tolist(), spikes=[next(trains) for _ in neurons])
            for name, neurons in self.recorder.raster_neurons.items()
        }
        return Raster(steps_per_column=raster_width(self.activity.chip_steps), layers=layers)

    def _rates(self) -> Rates:
        rates, network = (
            self.activity.events / (self.activity.samples * self.activity.mean_steps),
            self.activity.deployed.network,
        )
        bins = np.searchsorted((0, *RATE_EDGES), rates)
        neurons = {
            name: np.bincount(bins[network.span(name)], minlength=len(RATE_EDGES) + 2).tolist()
            for name in self.recorder.raster_neurons
        }
        return Rates(edges=list(RATE_EDGES), neurons=neurons)

    def _early_stops(self) -> list[EarlyStop]:
        steps, classes = checkpoints(self.activity.steps), self.activity.outcome.early_classes
        chip_steps = steps + self.activity.deployed.depth
        so_far = self.history.steps.cumsum(axis=0)[chip_steps - 1] / self._timed_samples
        energies = self.recorder.energy_j(so_far)
        return [
            EarlyStop(
                steps=steps[i],
                accuracy=None if self.labels is None else (classes[:, i] == self.labels).mean(),
                agreement=(classes[:, i] == classes[:, -1]).mean(),
                energy_j=energies[i] if self.is_priced else None,
                latency_s=so_far[i, CYCLES] * self.recorder.mapped.chip.clock,
            )
            for i in range(len(steps))
        ]


def _spread(values: Doubles) -> Spread:
    least, p5, median, p95, most = np.percentile(values, (0, 5, 50, 95, 100)).tolist()
    n_bins = min(_HISTOGRAM_BINS, len(values)) if most > least else 1
    bins = np.minimum((values - least) / (most - least or 1) * n_bins, n_bins - 1).astype(np.int64)
    return Spread(least=least, p5=p5, median=median, p95=p95, most=most, histogram=np.bincount(bins).tolist())
