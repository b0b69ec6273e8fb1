"""A run's history, boiled down to a result's `details`."""

from dataclasses import dataclass

import numpy as np

from neurosim.arrays import Doubles, Ints
from neurosim.cost.bottleneck import unit_times
from neurosim.cost.effects import sent_events
from neurosim.cost.watching import Watch
from neurosim.details import Details, EarlyStop, Floor, Links, Raster, Rates, Spread, StepTimes, Trains
from neurosim.engine.activity import Activity
from neurosim.engine.history import CYCLES, FRAMES, IDLE_CYCLES, NEURON_CYCLES, SYNAPSE_CYCLES, History, raster_width
from neurosim.engine.state import checkpoints
from neurosim.engine.trees import follow_packets

RATE_EDGES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
_HISTOGRAM_BINS = 24


@dataclass(frozen=True)
class Explanation:
    watch: Watch
    activity: Activity
    history: History
    labels: Ints | None
    is_priced: bool

    @property
    def _timed_samples(self) -> int:
        return len(self.history.sample_cycles)

    def details(self) -> Details:
        core_time, layer_time = unit_times(self.watch, self.activity, self.history)
        energies = self.watch.energy_j(self.history.sample_costs)
        return Details(
            floor=self._floor(),
            links=self._links(),
            core_time=core_time,
            layer_time=layer_time,
            step_time_s=self._step_times(),
            raster=self._raster(),
            rates=self._rates(),
            latency_s=_spread(self.history.sample_cycles.astype(float) * self.watch.placement.hardware.clock),
            energy_j=_spread(energies) if self.is_priced else None,
            early_stops=self._early_stops(),
        )

    def _floor(self) -> Floor:
        placement, chip = self.watch.placement, self.watch.placement.hardware
        takes_packets = any(placement.axons[p.name].fans for p in placement.pipeline.entering)
        ports = {"input": chip.io.input_tile if takes_packets else None, "output": chip.io.output_tile}
        return Floor(
            **dict(chip.system),
            chip_width=chip.mesh.width,
            chip_height=chip.mesh.height,
            ports={name: tile for name, tile in ports.items() if tile},
        )

    def _links(self) -> Links:
        sent = np.zeros_like(self.watch.slot)
        sent[self.watch.slot] = sent_events(self.watch.placement, self.activity)
        _, packets = follow_packets(self.watch.placement, self.watch.fabric.cores, sent)
        way, x, y = np.nonzero(packets)
        return Links(x=x.tolist(), y=y.tolist(), way=way.tolist(), packets=packets[way, x, y].tolist())

    def _step_times(self) -> StepTimes:
        firsts = np.arange(0, self.activity.chip_steps, raster_width(self.activity.chip_steps))
        sizes, sums = np.diff(firsts, append=self.activity.chip_steps), np.add.reduceat(self.history.steps, firsts)
        parts = {
            "neuron_units": sums[:, NEURON_CYCLES],
            "synapse_units": sums[:, SYNAPSE_CYCLES],
            "barrier": sums[:, FRAMES] * self.watch.fabric.barrier,
            "idle": sums[:, IDLE_CYCLES],
        }
        parts["network"] = sums[:, CYCLES] - sum(parts.values())
        scale = self.watch.placement.hardware.clock / sizes / self._timed_samples
        return StepTimes(steps=sizes.tolist(), **{cause: (cycles * scale).tolist() for cause, cycles in parts.items()})

    def _raster(self) -> Raster:
        digits = (np.minimum(self.history.raster.T, 9) + ord("0")).astype(np.uint8)
        trains = (row.tobytes().decode() for row in digits)
        layers = {
            name: Trains(neurons=neurons.tolist(), spikes=[next(trains) for _ in neurons])
            for name, neurons in self.watch.raster_neurons.items()
        }
        return Raster(steps_per_column=raster_width(self.activity.chip_steps), layers=layers)

    def _rates(self) -> Rates:
        rates, network = (
            self.activity.events / (self.activity.samples * self.activity.mean_steps),
            self.activity.pipeline.network,
        )
        bins = np.searchsorted((0, *RATE_EDGES), rates)
        neurons = {
            name: np.bincount(bins[network.span(name)], minlength=len(RATE_EDGES) + 2).tolist()
            for name in self.watch.raster_neurons
        }
        return Rates(edges=list(RATE_EDGES), neurons=neurons)

    def _early_stops(self) -> list[EarlyStop]:
        steps, classes = checkpoints(self.activity.steps), self.activity.outcome.early_classes
        chip_steps = steps + self.activity.pipeline.depth
        so_far = self.history.steps.cumsum(axis=0)[chip_steps - 1] / self._timed_samples
        energies = self.watch.energy_j(so_far)
        return [
            EarlyStop(
                steps=steps[i],
                accuracy=None if self.labels is None else (classes[:, i] == self.labels).mean(),
                agreement=(classes[:, i] == classes[:, -1]).mean(),
                energy_j=energies[i] if self.is_priced else None,
                latency_s=so_far[i, CYCLES] * self.watch.placement.hardware.clock,
            )
            for i in range(len(steps))
        ]


def _spread(values: Doubles) -> Spread:
    least, p5, median, p95, most = np.percentile(values, (0, 5, 50, 95, 100)).tolist()
    n_bins = min(_HISTOGRAM_BINS, len(values)) if most > least else 1
    bins = np.minimum((values - least) / (most - least or 1) * n_bins, n_bins - 1).astype(np.int64)
    return Spread(least=least, p5=p5, median=median, p95=p95, most=most, histogram=np.bincount(bins).tolist())
