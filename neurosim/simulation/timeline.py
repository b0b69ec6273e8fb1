"""What each core does in a few chip steps, in Chrome's trace event format."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack, get_args

import numpy as np

from neurosim.deploy.axons import Placement
from neurosim.deploy.deployment import Numerics
from neurosim.deploy.host import HostLayers, keep_on_host
from neurosim.deploy.mapping import Mapping
from neurosim.engine.dynamics import Dynamics, Window
from neurosim.engine.fabric import Fabric
from neurosim.engine.frames import FrameIndex
from neurosim.engine.runner import stream
from neurosim.errors import InputError, choice
from neurosim.files import PathLike, check_writable, protecting_inputs, write_whole
from neurosim.hardware.loading import DEFAULT_PRESET, load_hardware
from neurosim.simulation.arguments import (
    DataLike,
    HardwareLike,
    MapperOptions,
    NetworkLike,
    as_goal,
    network_and_inputs,
)
from neurosim.simulation.caveats import notes_on_deploying, notes_on_overflows, notes_on_overruns, notes_on_reading
from neurosim.simulation.fitting import deploy_and_place

MAX_EVENTS = 500_000
_CHIP = 1
_NEURON_UNIT, _SYNAPSE_UNIT = _STEPS, _PAUSES = 1, 2
Event = dict[str, Any]


@protecting_inputs()
def timeline(
    network: NetworkLike | None = None,
    data: DataLike | None = None,
    hardware: HardwareLike = DEFAULT_PRESET,
    *,
    sample: int = 0,
    window: str | tuple[int, int] = (0, 10),
    mapping: Mapping | PathLike | None = None,
    host: HostLayers = None,
    numerics: Numerics = "chip",
    out: PathLike | None = None,
    overwrite: bool = False,
    **mapper: Unpack[MapperOptions],
) -> dict[str, Any]:
    """The trace of one sample's chip steps in `window`, as `run` times them. Time starts with the window.

    Its `otherData` has the `notes` that `run` would give.
    """
    if out is not None:
        check_writable(Path(out), overwrite)
    trained, inputs = network_and_inputs(network, data)
    chip, numerics = load_hardware(hardware), choice("--numerics", numerics, get_args(Numerics))
    goal = as_goal(mapper, inputs)
    if not 0 <= sample < inputs.samples:
        raise InputError(f"--sample is {sample}, but the samples count from 0 to {inputs.samples - 1}.")
    first, stop = _bounds(window)
    deployment, fitted = deploy_and_place(keep_on_host(trained, host), chip, goal, inputs, numerics, mapping)
    placement = fitted.placement
    streamed = replace(inputs, data=inputs.data.head(sample + 1))
    dynamics = Dynamics(placement.pipeline, streamed)
    chip_steps = int(dynamics.index.chip_steps[sample])
    if first >= chip_steps:
        raise InputError(f"--window starts at {first}, but the chip steps count from 0 to {chip_steps - 1}.")
    tracer = _Tracer(placement, int(dynamics.index.starts[sample]), range(first, min(stop, chip_steps)))
    outcome = stream(dynamics, streamed, [[tracer]])
    notes = [
        *notes_on_reading(trained, streamed),
        *notes_on_deploying(deployment, placement.pipeline, chip),
        *notes_on_overflows(chip, int(outcome.overflows.sum())),
        *notes_on_overruns(tracer.overruns),
    ]
    events = [*_names(placement), *tracer.events]
    trace = {"displayTimeUnit": "ns", "otherData": {"notes": notes}, "traceEvents": events}
    if out is not None:
        write_whole(Path(out), json.dumps(trace, separators=(",", ":")), overwrite)
    return trace


def _bounds(window: str | tuple[int, int]) -> tuple[int, int]:
    text = window if isinstance(window, str) else ":".join(map(str, window))
    found = re.fullmatch(r" *([0-9]{1,12}) *[:-] *([0-9]{1,12}) *", text)
    if not found or int(found[1]) >= int(found[2]):
        raise InputError(f"--window {text}: give the first chip step and the one after the last, as in 0:10.")
    return int(found[1]), int(found[2])


def _endpoint_names(placement: Placement) -> list[str]:
    return [*(f"core {n} of ({x}, {y})" for x, y, n in placement.mapping.places.tolist()), "input port", "output port"]


def _process(endpoint: int) -> int:
    return _CHIP + 1 + endpoint


def _thread(process: int, track: int) -> dict[str, int]:
    """Perfetto takes a thread's number to be unique over all processes."""
    return {"pid": process, "tid": 2**22 + 2 * process + track}


def _names(placement: Placement) -> Iterator[Event]:
    held: list[list[str]] = [[] for _ in range(placement.n_endpoints)]
    for layer, cores in placement.mapping.layers.items():
        for core in np.unique(cores):
            held[core].append(layer)
    processes = {_CHIP: ("chip", "steps", "barrier and tick")}
    for endpoint, (name, layers) in enumerate(zip(_endpoint_names(placement), held, strict=True)):
        processes[_process(endpoint)] = (
            f"{name}: {', '.join(layers)}" if layers else name,
            "neuron unit",
            "synapse unit",
        )
    for process, (name, *tracks) in processes.items():
        yield {"ph": "M", "name": "process_name", "pid": process, "args": {"name": name}}
        for track, title in enumerate(tracks, start=1):
            yield {"ph": "M", "name": "thread_name", **_thread(process, track), "args": {"name": title}}


class _Tracer:
    """It needs the windows in order, so it runs on one thread."""

    def __init__(self, placement: Placement, first_frame: int, steps: range) -> None:
        self._fabric, self._first_frame, self._steps = Fabric(placement, "cycle"), first_frame, steps
        self._stopwatch, self._names = self._fabric.stopwatch(FrameIndex.of_one_sample(1)), _endpoint_names(placement)
        self._cycle_ns, self._now = placement.hardware.clock * 1e9, 0
        self._tick = placement.hardware.tick_cycles()
        self.events: list[Event] = []
        self.overruns = 0

    def add(self, window: Window) -> None:
        for frame in range(len(window.activity)):
            if (step := window.first_frame + frame - self._first_frame) in self._steps:
                self._add_step(step, Window(0, window.activity[frame : frame + 1], window.potentials))

    def _add_step(self, step: int, frame: Window) -> None:
        cycles, _, idle = (own.tolist()[0] for own in self._stopwatch.time(frame))
        units, barrier = self._stopwatch.mesh.endpoints, self._fabric.barrier
        if len(self.events) + len(units) + units["end"][-1] > MAX_EVENTS:
            raise InputError(f"by chip step {step}, the trace passes {MAX_EVENTS:,} events. Choose a smaller --window.")
        self._slice(f"step {step}", _CHIP, _STEPS, 0, cycles)
        self._slice("barrier", _CHIP, _PAUSES, cycles - idle - barrier, barrier)
        self._slice("wait for tick", _CHIP, _PAUSES, cycles - idle, idle)
        for index, (first, end, busy, stalled) in enumerate(units[["first", "end", "busy", "stalled"]].tolist()):
            self._slice("walk", _process(index), _NEURON_UNIT, 0, busy + stalled, sent=end - first, stalled=stalled)
            for target, taken, work in self._stopwatch.packets[first:end][["target", "time", "work"]].tolist():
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
