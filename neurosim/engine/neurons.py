"""One step of a population: a vectorised pass over all neurons, then a short one over those that fire."""

import math

import numpy as np
from numpy.typing import NDArray

from neurosim.arrays import Floats, Indices
from neurosim.engine.jit import i64, inlined, u64
from neurosim.engine.program import (
    DECAY,
    GAIN,
    LEAK,
    SUBTRACT,
    SUBTRACT_LATE,
    SUBTRACT_RECHECK,
    SYN_DECAY,
    SYN_GAIN,
    THRESHOLD,
    V_MIN,
    V_RESET,
    ZERO,
    ZERO_LATE,
)

UNTOUCHED = np.float32(-0.0)
"""An accumulator that nothing has reached. Any sum, even of zero weights, differs from it in its bits."""

ACTIVE = 1
"""The lowest bit of a neuron's activity. The other bits count its events."""

# Decaying state would otherwise end among the subnormal numbers, which are slow and never reach zero.
NEGLIGIBLE = np.float32(1e-30)
_NOTHING = np.float32(0)


@inlined
def touched(x: np.float32) -> bool:
    return bool((x != _NOTHING) | (math.copysign(np.float32(1), x) > _NOTHING))


@inlined
def _fires(v: np.float32, threshold: np.float32, at_threshold: bool) -> bool:
    return bool((v > threshold) | (at_threshold & (v == threshold)))


@inlined
def filter_current(layer: np.void, parameters: Floats, arrived: Floats, current: Floats) -> None:
    """Replace what arrived by the synaptic current."""
    start = layer["start"]
    decay, gain = parameters[SYN_DECAY][start:], parameters[SYN_GAIN][start:]
    for n in range(len(arrived)):
        i = decay[n] * current[n] + gain[n] * arrived[n]
        i = i if abs(i) > NEGLIGIBLE else _NOTHING
        arrived[n] = i + _NOTHING if touched(arrived[n]) | (current[n] != _NOTHING) else UNTOUCHED
        current[n] = i


@inlined
def integrate(
    layer: np.void,
    parameters: Floats,
    arrived: Floats,
    potential: Floats,
    threshold: Floats,
    activity: NDArray[np.uint16],
) -> None:
    """Advance the potentials, empty the accumulators, and mark one event for each neuron that has any."""
    start, reset = layer["start"], layer["reset"]
    at_threshold, sends_values = layer["fires_at_threshold"], layer["sends_values"]
    decay, gain, leak = parameters[DECAY][start:], parameters[GAIN][start:], parameters[LEAK][start:]
    v_reset, v_min = parameters[V_RESET][start:], parameters[V_MIN][start:]
    owes, holds = (reset == SUBTRACT_LATE) | (reset == SUBTRACT_RECHECK), reset == ZERO_LATE
    refunds = reset == SUBTRACT_RECHECK
    for n in range(len(arrived)):
        before, x, limit, rest = potential[n], arrived[n], threshold[n], v_reset[n]
        was_over = _fires(before, limit, at_threshold)
        v = decay[n] * before + leak[n] + gain[n] * x
        v = v - limit if was_over & owes else v
        v = rest if was_over & holds else v
        v = v if abs(v) > NEGLIGIBLE or v != v else _NOTHING
        fires = _fires(v, limit, at_threshold)
        if refunds & (fires != was_over):
            v = v - limit if fires else v + limit
        floor = v_min[n]
        potential[n] = floor if (v < floor) & ~fires else v
        arrived[n] = UNTOUCHED
        has_event = v != _NOTHING if sends_values else fires
        activity[n] = 2 * has_event + ((before != _NOTHING) | (leak[n] != _NOTHING) | touched(x))


@inlined
def relax_thresholds(layer: np.void, parameters: Floats, rise: Floats, threshold: Floats) -> None:
    base = parameters[THRESHOLD][layer["start"] :]
    for n in range(layer["size"]):
        threshold[n] = base[n] + rise[n]
        rise[n] = rise[n] * layer["adaptation_decay"] if rise[n] > NEGLIGIBLE else _NOTHING


@inlined
def hold_refractory(resting: Floats, held: Floats, potential: Floats, activity: NDArray[np.uint16]) -> None:
    """Undo the step of each neuron that is still resting."""
    for n in range(len(activity)):
        if resting[n] > 0:
            resting[n] -= 1
            potential[n], activity[n] = held[n], ACTIVE


@inlined
def list_events(activity: NDArray[np.uint16], fired: Indices) -> int:
    """The slots that have an event. Quiet blocks are skipped, and the rest are read without branching."""
    count, size = u64(0), u64(len(activity))
    for block in range(0, len(activity), 16):
        first = u64(block)
        end = min(first + u64(16), size)
        if end - first == 16:
            seen = np.uint16(0)
            for offset in range(16):
                seen = np.uint16(seen | activity[first + u64(offset)])
            if seen <= ACTIVE:
                continue
        for n in range(first, end):
            fired[count] = n
            count += u64(activity[n] >> 1)
    return i64(count)


@inlined
def fire(layer: np.void, parameters: Floats, potential: Floats, threshold: np.float32, n: int) -> np.float32:
    """Reset a neuron that has crossed its threshold, and give its number of spikes."""
    v = potential[n]
    spikes = min(np.floor(v / threshold), np.float32(layer["max_spikes"])) if layer["multi_spike"] else np.float32(1)
    if layer["reset"] == ZERO:
        v = parameters[V_RESET, layer["start"] + n]
    elif layer["reset"] == SUBTRACT:
        v -= spikes * threshold
    potential[n] = max(v, parameters[V_MIN, layer["start"] + n])
    return np.float32(spikes)
