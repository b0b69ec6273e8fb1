"""The changes that would help most. Each is simulated, on the same few chip steps as the run's own design."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from neurosim.common.messages import Message, Option, respelt, with_options
from neurosim.cost.counts import count_events
from neurosim.cost.energy import EventPrices
from neurosim.data.dataset import Inputs
from neurosim.deploy.deployment import Deployment
from neurosim.engine.activity import Activity, ActivityCounter
from neurosim.engine.dynamics.program import neuron_slots
from neurosim.engine.dynamics.windows import FrameIndex, Window
from neurosim.engine.noc.simulator import NocModel, TimingHistory, TimingModel
from neurosim.errors import NeurosimError
from neurosim.experiment.stages import map_onto_chip
from neurosim.hardware.chip import Chip
from neurosim.hardware.loader import load_hardware
from neurosim.hardware.quantities import Duration
from neurosim.mapping.axon_table import MappedNetwork
from neurosim.mapping.search.goal import MapperGoal
from neurosim.results.details import Advice, Change
from neurosim.results.schema import Result

KeyValues = dict[str, str]
LEAST_SHARE = 0.02
"""A cause of less than this share of the time or the energy is left alone."""

# Each time, with the count that says whether the run needs it.
_SYNAPSE_UNIT = {"dense_op": "dense_ops", "sparse_op": "sparse_ops", "conv_op": "conv_ops", "mac": "macs"}
_SYNAPSE_UNIT |= {"packet_receive": "packets_received"}
_NEURON_UNIT = {"neuron_update": "neuron_updates", "active_update": "active_updates", "spike": "spike_events"}
_NEURON_UNIT |= {"packet_send": "packets"}
_PORTS = {"input_packet": "input_packets", "output_packet": "output_packets"}
_LINKS = {f"{kind}_{axis}": f"hops_{axis}" for kind in ("hop", "link") for axis in "xy"}
_LINKS |= {"chip_hop": "chip_hops", "chip_link": "chip_hops"}


def chip_changes(chip: Chip, result: Result) -> dict[str, KeyValues]:
    """By what they do, in words. None of them alters a spike or breaks a limit."""
    return {what: settings for what, share, settings in _candidates(chip, result) if share >= LEAST_SHARE and settings}


def _candidates(chip: Chip, result: Result) -> Iterator[tuple[str, float, KeyValues]]:
    def faster(times: dict[str, str]) -> KeyValues:
        counts = result.counts | {"macs": result.counts["macs"] + result.counts["added_macs"]}
        needed = {key: getattr(chip.time, key) for key, count in times.items() if counts[count]}
        if any(chip.cycles(time) == 1 for time in needed.values()):
            return {}
        return {f"time.{key}": _halved(chip, time) for key, time in needed.items() if time.amount}

    assert result.details
    shares, cores, energy = result.time_shares, result.details.core_time, result.energy_j
    yield "synapse units twice as fast", shares["synapse_units"], faster(_SYNAPSE_UNIT)
    yield "neuron units twice as fast", sum(cores.neuron_bound[:-2]), faster(_NEURON_UNIT)
    yield "ports twice as fast", cores.neuron_bound[-2] + cores.synapse_bound[-1], faster(_PORTS)
    yield "links twice as fast", shares["network"], faster(_LINKS)
    # What takes one cycle gets faster only with the clock.
    unit_times = (getattr(chip.time, key) for key in (*_SYNAPSE_UNIT, *_NEURON_UNIT))
    if any(time.in_cycles and time.amount == 1 for time in unit_times):
        yield "a clock twice as fast", 1 - shares["idle"], {"clock": f"{2e-6 / chip.clock:.9g}MHz"}
    yield "buffers four times as large", shares["network"], {"noc.buffer_packets": str(4 * chip.noc.buffer_packets)}
    barrier = ", ".join(f"{tiles}: {_halved(chip, time)}" for tiles, time in chip.sync.barrier.items())
    yield "a barrier twice as fast", shares["barrier"], {"sync.barrier": f"{{{barrier}}}"}
    yield "no fixed tick", shares["idle"], {"sync.tick": "none"}
    if not chip.noc.multicast:
        traffic = (energy.network or 0) / (energy.total or 1)
        yield "multicast", max(shares["network"], traffic), {"noc.multicast": "true"}
    if chip.core.shared_unit:
        units = min(shares["neuron_units"], shares["synapse_units"])
        yield "separate neuron and synapse units", units, {"core.shared_unit": "false"}


def _halved(chip: Chip, time: Duration) -> str:
    """In whole cycles, rounded up."""
    cycles = -(-chip.cycles(time) // 2)
    return f"{cycles}cycles" if time.in_cycles else f"{cycles * chip.clock * 1e9:.9g}ns"


LEAST_GAIN = 0.01
_MOVES, _PART_OF_RUN, _FEWEST_FRAMES = 2**19, 32, 4
"""A design gets the frames that make so many deliveries and hops, or that part of the run's if it is more."""
MOST_REMAPPED_NEURONS = 5000
"""Past this, a second search would take a noticeable part of the run's time."""


class _Design(NamedTuple):
    what: str
    options: list[Option]
    mapped: MappedNetwork
    keeps_counts: bool = False


@dataclass(frozen=True)
class Adviser:
    deployment: Deployment
    mapped: MappedNetwork
    inputs: Inputs
    goal: MapperGoal | None
    """None for a given mapping."""
    model: TimingModel
    activity: Activity
    history: TimingHistory
    result: Result

    def advise(self, threads: int) -> Advice:
        designs = [_Design("", [], self.mapped, True), *self._other_chips(), *self._other_mappings()]
        own_events = self._events(self.mapped)
        with ThreadPoolExecutor(threads) as pool:
            (time, energy), *others = pool.map(lambda design: self._cost(design, own_events), designs)
        changes = [
            Change(
                what=respelt(design.what),
                options=list(map(respelt, design.options)),
                latency_ratio=seconds / time if time else 1.0,
                energy_ratio=joules / energy if energy and joules is not None else None,
            )
            for design, (seconds, joules) in zip(designs[1:], others, strict=True)
        ]
        helpful = sorted((change for change in changes if _product(change) <= 1 - LEAST_GAIN), key=_product)
        no_gain = [change.what for change in changes if change not in helpful]
        return Advice(frames=len(self._window.activity), changes=helpful, no_gain=no_gain)

    def _other_chips(self) -> Iterator[_Design]:
        own = self.mapped
        for what, settings in chip_changes(own.chip, self.result).items():
            # A chip may refuse a setting, such as one that another of its keys rules out.
            with suppress(NeurosimError):
                other = own.on(load_hardware(own.chip, settings))
                options = [Option("settings", settings)]
                yield _Design(what, options, other, "noc.multicast" not in settings)

    def _other_mappings(self) -> Iterator[_Design]:
        network = self.mapped.deployed.network
        # Relays follow from the mapping, and the frames in hand have only this one's.
        if network is not self.deployment.deployed.network or network.starts[-1] > MOST_REMAPPED_NEURONS:
            return
        for what, options, goal in _other_goals(self.goal):
            with suppress(NeurosimError):
                other = map_onto_chip(self.deployment, self.mapped.chip, goal, self.inputs).mapped
                if other.deployed.network is network:
                    yield _Design(Message(what, f", on {other.mapping.n_cores:,} core(s)"), options, other)

    @cached_property
    def _window(self) -> Window:
        kept = sorted(self.history.frames, key=lambda frame: frame[0])
        moves = self.result.counts["packets_received"] + self.result.counts["hops"]
        affordable = max(_MOVES, moves // _PART_OF_RUN) * self.activity.frames // (moves or 1)
        n_frames = min(max(affordable, _FEWEST_FRAMES), len(kept))
        frames = np.stack([kept[(2 * i + 1) * len(kept) // (2 * n_frames)][1] for i in range(n_frames)])
        return Window(0, frames, np.zeros((0, frames.shape[1]), np.float32))

    def _events(self, mapped: MappedNetwork) -> dict[str, int]:
        frames, slot = len(self._window.activity), neuron_slots(mapped.deployed.network)
        tally = ActivityCounter(len(slot))
        tally.add(self._window)
        events, active, firing = tally.totals[:, slot]
        activity = replace(self.activity, frames=frames, events=events, active=active, firing=firing)
        return count_events(mapped, activity).total()

    def _cost(self, design: _Design, own_events: dict[str, int]) -> tuple[float, float | None]:
        mapped = design.mapped
        simulator = NocModel(mapped, self.model).simulator(FrameIndex.of_one_sample(len(self._window.activity)))
        simulator.add(self._window)
        seconds = int(simulator.timing.sample_cycles[0]) * mapped.chip.clock
        events = own_events if design.keeps_counts else self._events(mapped)
        prices = EventPrices.of(mapped.chip, mapped.mapping)
        return seconds, prices.energy(events, 1, mapped.mapping.n_cores, seconds).total


def _other_goals(goal: MapperGoal | None) -> Iterator[tuple[str, list[Option], MapperGoal]]:
    quick = [Option("effort", "low")]
    if goal is None:
        yield with_options("the mapper in place of {mapping}"), quick, MapperGoal(effort="low")
    elif goal.max_cores is not None:
        more = 2 * goal.max_cores
        yield "more cores", [Option("max_cores", more), *quick], replace(goal, max_cores=more, effort="low")
    elif goal.objective != "edp":
        yield (
            "mapping for energy × latency",
            [Option("objective", "edp"), *quick],
            replace(goal, objective="edp", effort="low"),
        )
    else:
        yield (
            "mapping for latency",
            [Option("objective", "latency"), *quick],
            replace(goal, objective="latency", effort="low"),
        )


def _product(change: Change) -> float:
    return change.latency_ratio * (1.0 if change.energy_ratio is None else change.energy_ratio)
