"""The changes that would help most. Each is simulated, on the same few chip steps as the run's own design."""

import shlex
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from neurosim.cost.counting import count_events
from neurosim.cost.energy import Prices
from neurosim.data.inputs import Inputs
from neurosim.deploy.axons import Placement
from neurosim.deploy.deployment import Deployment
from neurosim.details import Advice, Change
from neurosim.engine.activity import Activity
from neurosim.engine.dynamics import Window
from neurosim.engine.fabric import Fabric, TimingModel
from neurosim.engine.frames import FrameIndex
from neurosim.engine.history import History
from neurosim.engine.observers import Tally
from neurosim.engine.program import slots
from neurosim.errors import NeurosimError
from neurosim.hardware.loading import load_hardware
from neurosim.mapper.goal import Goal
from neurosim.result import Result
from neurosim.simulation.changes import chip_changes
from neurosim.simulation.fitting import place

LEAST_GAIN = 0.01
_MOVES, _PART_OF_RUN, _FEWEST_FRAMES = 2**19, 32, 4
"""A design gets the frames that make so many deliveries and hops, or that part of the run's if it is more."""
MOST_REMAPPED_NEURONS = 5000
"""Past this, a second search would take a noticeable part of the run's time."""


class _Design(NamedTuple):
    what: str
    options: list[str]
    placement: Placement
    keeps_counts: bool = False


@dataclass(frozen=True)
class Adviser:
    deployment: Deployment
    placement: Placement
    inputs: Inputs
    goal: Goal | None
    """None for a given mapping."""
    model: TimingModel
    activity: Activity
    history: History
    result: Result

    def advise(self, threads: int) -> Advice:
        designs = [_Design("", [], self.placement, True), *self._other_chips(), *self._other_mappings()]
        own_events = self._events(self.placement)
        with ThreadPoolExecutor(threads) as pool:
            (time, energy), *others = pool.map(lambda design: self._cost(design, own_events), designs)
        changes = [
            Change(
                what=design.what,
                options=design.options,
                latency_ratio=seconds / time if time else 1.0,
                energy_ratio=joules / energy if energy and joules is not None else None,
            )
            for design, (seconds, joules) in zip(designs[1:], others, strict=True)
        ]
        helpful = sorted((change for change in changes if _product(change) <= 1 - LEAST_GAIN), key=_product)
        no_gain = [change.what for change in changes if change not in helpful]
        return Advice(frames=len(self._window.activity), changes=helpful, no_gain=no_gain)

    def _other_chips(self) -> Iterator[_Design]:
        own = self.placement
        for what, settings in chip_changes(own.hardware, self.result).items():
            # A chip may refuse a setting, such as one that another of its keys rules out.
            with suppress(NeurosimError):
                other = own.on(load_hardware(own.hardware, settings))
                options = [shlex.join(["--set", f"{key}={value}"]) for key, value in settings.items()]
                yield _Design(what, options, other, "noc.multicast" not in settings)

    def _other_mappings(self) -> Iterator[_Design]:
        network = self.placement.pipeline.network
        # Relays follow from the mapping, and the frames in hand have only this one's.
        if network is not self.deployment.pipeline.network or network.starts[-1] > MOST_REMAPPED_NEURONS:
            return
        for what, options, goal in _other_goals(self.goal):
            with suppress(NeurosimError):
                other = place(self.deployment, self.placement.hardware, goal, self.inputs).placement
                if other.pipeline.network is network:
                    yield _Design(f"{what}, on {other.mapping.n_cores:,} core(s)", options, other)

    @cached_property
    def _window(self) -> Window:
        kept = sorted(self.history.frames, key=lambda frame: frame[0])
        moves = self.result.counts["packets_received"] + self.result.counts["hops"]
        affordable = max(_MOVES, moves // _PART_OF_RUN) * self.activity.frames // (moves or 1)
        n_frames = min(max(affordable, _FEWEST_FRAMES), len(kept))
        frames = np.stack([kept[(2 * i + 1) * len(kept) // (2 * n_frames)][1] for i in range(n_frames)])
        return Window(0, frames, np.zeros((0, frames.shape[1]), np.float32))

    def _events(self, placement: Placement) -> dict[str, int]:
        frames, slot = len(self._window.activity), slots(placement.pipeline.network)
        tally = Tally(len(slot))
        tally.add(self._window)
        events, active, firing = tally.totals[:, slot]
        activity = replace(self.activity, frames=frames, events=events, active=active, firing=firing)
        return count_events(placement, activity).total()

    def _cost(self, design: _Design, own_events: dict[str, int]) -> tuple[float, float | None]:
        placement = design.placement
        stopwatch = Fabric(placement, self.model).stopwatch(FrameIndex.of_one_sample(len(self._window.activity)))
        stopwatch.add(self._window)
        seconds = int(stopwatch.timing.sample_cycles[0]) * placement.hardware.clock
        events = own_events if design.keeps_counts else self._events(placement)
        prices = Prices.of(placement.hardware, placement.mapping)
        return seconds, prices.energy(events, 1, placement.mapping.n_cores, seconds).total


def _other_goals(goal: Goal | None) -> Iterator[tuple[str, list[str], Goal]]:
    quick = ["--effort low"]
    if goal is None:
        yield "the mapper in place of --mapping", quick, Goal(effort="low")
    elif goal.max_cores is not None:
        more = 2 * goal.max_cores
        yield "more cores", [f"--max-cores {more}", *quick], replace(goal, max_cores=more, effort="low")
    elif goal.objective != "edp":
        yield "mapping for energy × latency", ["--objective edp", *quick], replace(goal, objective="edp", effort="low")
    else:
        yield "mapping for latency", ["--objective latency", *quick], replace(goal, objective="latency", effort="low")


def _product(change: Change) -> float:
    return change.latency_ratio * (1.0 if change.energy_ratio is None else change.energy_ratio)
