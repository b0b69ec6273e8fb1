"""Timing a mapping with the engine, on some of the profile's steps."""

import numpy as np

from neurosim.deploy.axons import Placement
from neurosim.deploy.mapping import Mapping
from neurosim.engine.dynamics import Window
from neurosim.engine.fabric import Fabric, Stopwatch
from neurosim.engine.frames import FrameIndex
from neurosim.engine.neurons import ACTIVE
from neurosim.mapper.goal import with_nominal_buffers
from neurosim.mapper.profile import Profile
from neurosim.mapper.workload import Workload

_HEADROOM = 1.1
"""Other samples may have busier steps, and must still meet the tick."""
_FRAMES = 64
_PACKETS = 2**20


def rehearse(work: Workload, profile: Profile, mapping: Mapping, packets: float) -> float:
    """The cycles of a mean step, which sends about so many `packets`."""
    hardware, tick = with_nominal_buffers(work.hardware), work.tariff.tick
    hardware = hardware.model_copy(update={"sync": hardware.sync.model_copy(update={"tick": None})})
    by_load = np.argsort(profile.spikes.sum(axis=0), kind="stable")
    n_frames = min(len(by_load), _FRAMES if packets * _FRAMES < _PACKETS else _FRAMES // 8)
    # Spread evenly from quiet to busy, a few steps stand for all. With a tick, only the busiest matter.
    spread = (2 * np.arange(n_frames) + 1) * len(by_load) // (2 * n_frames)
    frames = profile.frames[by_load[-n_frames:] if tick else by_load[spread]]
    if (most := hardware.neuron.max_spikes) and most < 2**15:
        frames = np.minimum(frames, 2 * most + (frames & ACTIVE)).astype(np.uint16)
    watch = Stopwatch(
        Fabric(Placement(work.pipeline, hardware, mapping), "cycle"), FrameIndex(np.ones(n_frames, np.int64))
    )
    watch.add(Window(0, frames, np.zeros((0, 0), np.float32)))
    headroom = _HEADROOM * profile.unseen_peak if tick else 1
    return float(np.maximum(watch.timing.sample_cycles * headroom, tick).mean())
