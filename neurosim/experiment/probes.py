"""Looking inside a run: the spikes and potentials of its layers, and its cores' work in Chrome's trace event format."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from neurosim.common.arrays import Floats
from neurosim.common.messages import Option, with_options
from neurosim.data.dataset import Dataset, Inputs
from neurosim.deploy.schedule import DeployedNetwork
from neurosim.engine.activity import TraceRecorder, run_dynamics, thread_count
from neurosim.engine.dynamics.windows import Dynamics, FrameIndex, Window
from neurosim.engine.noc.simulator import NocModel
from neurosim.errors import InputError
from neurosim.experiment.config import network_and_inputs
from neurosim.mapping.axon_table import MappedNetwork
from neurosim.network.model import Network

MAX_VALUES = 2**28


class Probed(dict[str, Any]):
    """Arrays by name, and the `notes` that `run` would give on the network, the data and the chip's arithmetic."""

    notes: list[str]


def record_traces(
    deployed: DeployedNetwork, inputs: Inputs, potentials: bool, threads: int | None
) -> dict[str, Floats]:
    """Return what each layer puts out, or its `potentials` after each step, as [samples, steps, ...]."""
    layers = {layer.name: layer.shape for layer in deployed.network.populations if not layer.is_input}
    dynamics = Dynamics(deployed, inputs, keep_potentials=True)
    recorder = TraceRecorder(dynamics, inputs.samples, list(layers), potentials)
    run_dynamics(dynamics, inputs, [[recorder]] * thread_count(threads))
    return {name: flat.reshape(*flat.shape[:2], *layers[name]) for name, flat in recorder.traces.items()}


def trace_as_trained(network: Network, data: Dataset) -> dict[str, Floats]:
    trained, inputs = network_and_inputs(network, data)
    as_trained = DeployedNetwork.unscheduled(trained, inputs.data.real_valued)
    return record_traces(as_trained, inputs, potentials=False, threads=None)


MAX_EVENTS = 500_000
_CHIP = 1
_NEURON_UNIT, _SYNAPSE_UNIT = _STEPS, _PAUSES = 1, 2
Event = dict[str, Any]


def window_bounds(window: str | tuple[int, int]) -> tuple[int, int]:
    text = window if isinstance(window, str) else ":".join(map(str, window))
    found = re.fullmatch(r" *([0-9]{1,12}) *[:-] *([0-9]{1,12}) *", text)
    if not found or int(found[1]) >= int(found[2]):
        raise InputError(Option("window", text), ": give the first chip step and the one after the last, as in 0:10.")
    return int(found[1]), int(found[2])


def _endpoint_names(mapped: MappedNetwork) -> list[str]:
    return [*(f"core {n} of ({x}, {y})" for x, y, n in mapped.mapping.places.tolist()), "input port", "output port"]


def _process(endpoint: int) -> int:
    return _CHIP + 1 + endpoint


def _thread(process: int, track: int) -> dict[str, int]:
    """Perfetto takes a thread's number to be unique over all processes."""
    return {"pid": process, "tid": 2**22 + 2 * process + track}


def track_names(mapped: MappedNetwork) -> Iterator[Event]:
    held: list[list[str]] = [[] for _ in range(mapped.n_endpoints)]
    for layer, cores in mapped.mapping.layers.items():
        for core in np.unique(cores):
            held[core].append(layer)
    processes = {_CHIP: ("chip", "steps", "barrier and tick")}
    for endpoint, (name, layers) in enumerate(zip(_endpoint_names(mapped), held, strict=True)):
        processes[_process(endpoint)] = (
            f"{name}: {', '.join(layers)}" if layers else name,
            "neuron unit",
            "synapse unit",
        )
    for process, (name, *tracks) in processes.items():
        yield {"ph": "M", "name": "process_name", "pid": process, "args": {"name": name}}
        for track, title in enumerate(tracks, start=1):
            yield {"ph": "M", "name": "thread_name", **_thread(process, track), "args": {"name": title}}


class TimelineTracer:
    """It needs the windows in order, so it runs on one thread."""

    def __init__(self, mapped: MappedNetwork, first_frame: int, steps: range) -> None:
        self._noc, self._first_frame, self._steps = NocModel(mapped, "cycle"), first_frame, steps
        self._simulator, self._names = self._noc.simulator(FrameIndex.of_one_sample(1)), _endpoint_names(mapped)
        self._cycle_ns, self._now = mapped.chip.clock * 1e9, 0
        self._tick = mapped.chip.tick_cycles()
        self.events: list[Event] = []
        self.overruns = 0

    def add(self, window: Window) -> None:
        for frame in range(len(window.activity)):
            if (step := window.first_frame + frame - self._first_frame) in self._steps:
                self._add_step(step, Window(0, window.activity[frame : frame + 1], window.potentials))

    def _add_step(self, step: int, frame: Window) -> None:
        cycles, _, idle = (own.tolist()[0] for own in self._simulator.time(frame))
        units, barrier = self._simulator.mesh.endpoints, self._noc.barrier
        if len(self.events) + len(units) + units["end"][-1] > MAX_EVENTS:
            raise InputError(
                f"by chip step {step}, the trace passes {MAX_EVENTS:,} events. ",
                with_options("Choose a smaller {window}."),
            )
        self._slice(f"step {step}", _CHIP, _STEPS, 0, cycles)
        self._slice("barrier", _CHIP, _PAUSES, cycles - idle - barrier, barrier)
        self._slice("wait for tick", _CHIP, _PAUSES, cycles - idle, idle)
        for index, (first, end, busy, stalled) in enumerate(units[["first", "end", "busy", "stalled"]].tolist()):
            self._slice("walk", _process(index), _NEURON_UNIT, 0, busy + stalled, sent=end - first, stalled=stalled)
            for target, taken, work in self._simulator.packets[first:end][["target", "time", "work"]].tolist():
                self._slice(f"from {self._names[index]}", _process(target), _SYNAPSE_UNIT, taken, work)
        self._now += cycles
        if self._tick and cycles > self._tick:
            self.overruns += 1

    def _slice(self, name: str, process: int, track: int, start: int, cycles: int, **more: int) -> None:
        """Viewers keep whole nanoseconds. Rounding both ends, and not the length, keeps neighbours from overlapping."""
        begins, ends = (round((self._now + cycle) * self._cycle_ns) for cycle in (start, start + cycles))
        if cycles or name.startswith("from"):
            times = {"ts": begins / 1000, "dur": (ends - begins) / 1000}
            exact = {"cycle": self._now + start, "cycles": cycles} | more
            self.events.append({"ph": "X", "name": name, **_thread(process, track), **times, "args": exact})
