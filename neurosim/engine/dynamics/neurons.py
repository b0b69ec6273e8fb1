"""One step of a population: a vectorised pass over all neurons, then a short one over those that fire."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from neurosim.common.arrays import Floats, Indices
from neurosim.data.encodings import MAX_SPIKES_PER_STEP
from neurosim.engine.dynamics.program import (
    DECAY,
    GAIN,
    INTEGER_DECAY,
    INTEGER_LEAK,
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
from neurosim.engine.jit import inlined

UNTOUCHED = np.float32(-0.0)
"""An accumulator that nothing has reached. Any sum, even of zero weights, differs from it in its bits."""

ACTIVE = 1
"""The lowest bit of a neuron's activity. The other bits count its events."""

# Decaying state would otherwise end among the subnormal numbers, which are slow and never reach zero.
NEGLIGIBLE = np.float32(1e-30)
_NOTHING = np.float32(0)
_UNTOUCHED_BITS = UNTOUCHED.view(np.int32)


@inlined
def _bits(x: np.float32) -> np.int32:
    return np.float32(x).view(np.int32)


@inlined
def touched(x: np.float32) -> bool:
    return bool(_bits(x) != _UNTOUCHED_BITS)


@inlined
def _trigger(threshold: np.float32, at_threshold: bool) -> np.float32:
    """What a potential must exceed: the threshold, or the float just below it."""
    below = np.int32(_bits(-abs(threshold)) + 1 if threshold <= _NOTHING else _bits(threshold) - 1).view(np.float32)
    return below if at_threshold else threshold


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
    # Constant flags give the common cases loops of their own, without the others' loads and selects.
    if not layer["is_uniform"] or layer["sends_values"] or layer["reset"] > SUBTRACT_LATE:
        _integrate(layer, parameters, arrived, potential, threshold, activity, False, False, layer["reset"])
    elif not layer["has_one_threshold"]:
        # Only a late subtraction acts in this pass.
        reset = SUBTRACT_LATE if layer["reset"] == SUBTRACT_LATE else ZERO
        _integrate(layer, parameters, arrived, potential, threshold, activity, True, False, reset)
    elif layer["reset"] == SUBTRACT_LATE:
        _integrate(layer, parameters, arrived, potential, threshold, activity, True, True, SUBTRACT_LATE)
    else:
        _integrate(layer, parameters, arrived, potential, threshold, activity, True, True, ZERO)


@inlined
def _integrate(
    layer: np.void,
    parameters: Floats,
    arrived: Floats,
    potential: Floats,
    threshold: Floats,
    activity: NDArray[np.uint16],
    is_plain: bool,
    has_one_threshold: bool,
    reset: int,
) -> None:
    """A layer `is_plain` if it spikes, and all its neurons have the same decay, gain and leak."""
    start, at_threshold, sends_values = layer["start"], layer["fires_at_threshold"], layer["sends_values"]
    decays, gains, leaks = parameters[DECAY][start:], parameters[GAIN][start:], parameters[LEAK][start:]
    v_reset, v_min = parameters[V_RESET][start:], parameters[V_MIN][start:]
    decay, gain, leak, limit, rest, floor = decays[0], gains[0], leaks[0], threshold[0], v_reset[0], v_min[0]
    owes, holds = (reset == SUBTRACT_LATE) | (reset == SUBTRACT_RECHECK), reset == ZERO_LATE
    refunds = reset == SUBTRACT_RECHECK
    trigger = _trigger(limit, at_threshold)
    for n in range(len(arrived)):
        if not is_plain:
            decay, gain, leak, rest = decays[n], gains[n], leaks[n], v_reset[n]
        if not has_one_threshold:
            limit, floor = threshold[n], v_min[n]
            trigger = _trigger(limit, at_threshold)
        before, x = potential[n], arrived[n]
        was_over = before > trigger
        v = decay * before + leak + gain * x
        v = v - limit if was_over & owes else v
        v = rest if was_over & holds else v
        v = _NOTHING if abs(v) <= NEGLIGIBLE else v
        fires = v > trigger
        if refunds & (fires != was_over):
            v = v - limit if fires else v + limit
        potential[n] = floor if (v < floor) & ~fires else v
        arrived[n] = UNTOUCHED
        has_event = v != _NOTHING if sends_values and not is_plain else fires
        has_state = _bits(abs(before)) | _bits(abs(leak)) | (_bits(x) ^ _UNTOUCHED_BITS)
        activity[n] = (2 if has_event else 0) + min(np.uint32(has_state), np.uint32(1))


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
def fire(
    layer: np.void,
    parameters: Floats,
    potential: Floats,
    threshold: Floats,
    fired: Indices,
    spikes: Floats,
    activity: NDArray[np.uint16],
) -> bool:
    """Reset the neurons that have crossed their thresholds, and count their `spikes`. False if there are too many."""
    v_reset, v_min = parameters[V_RESET][layer["start"] :], parameters[V_MIN][layer["start"] :]
    reset, multi_spike, cap = layer["reset"], layer["multi_spike"], np.float32(layer["max_spikes"])
    for event in range(len(fired)):
        n, count = fired[event], np.float32(1)
        v = potential[n]
        if multi_spike:
            count = min(np.floor(v / threshold[n]), cap)
            if not count <= MAX_SPIKES_PER_STEP:
                return False
            activity[n] = 2 * np.int32(count) + (activity[n] & ACTIVE)
        if reset == ZERO:
            v = v_reset[n]
        elif reset == SUBTRACT:
            v -= count * threshold[n]
        potential[n], spikes[event] = max(v, v_min[n]), count
    return True


# A chip's integer decay and sums.
#
# The integers are held in floats, where they are exact and vectorise with the rest of the step.


@inlined
def _decayed(x: float, decay: float, by_shift: bool) -> float:
    loss = np.floor(x * (1 - decay))
    loss = 1.0 if (loss == 0) & (x > 0) else loss
    return float(x - loss if by_shift else np.trunc(x * decay))


@inlined
def _held(x: Any, half_span: Any, wraps: bool) -> Any:
    span, one = half_span + half_span, np.float32(1)
    wrapped = x - span * np.floor((x + half_span) * (one / span))
    return wrapped if wraps else min(max(x, -half_span), half_span - one)


@inlined
def advance_integers(layer: np.void, parameters: Floats, arrived: Floats, current: Floats, potential: Floats) -> int:
    """Replace what arrived by the new potential. Returns the number of overflows."""
    start, half_span = layer["start"], np.float64(layer["state_span"]) / 2
    by_shift, overflows = layer["leaks_by_shift"], 0
    if layer["has_current"]:
        decay, wraps, late = parameters[SYN_DECAY][start:], layer["current_wraps"], layer["current_decays_after_input"]
        for n in range(len(arrived)):
            before, keep = np.float64(current[n]), np.float64(decay[n])
            exact = (before if late else _decayed(before, keep, by_shift)) + np.rint(arrived[n])
            i = _held(exact, half_span, wraps)
            overflows += i != exact
            current[n] = i = _decayed(i, keep, by_shift) if late else i
            arrived[n] = np.float32(i) + _NOTHING if touched(arrived[n]) | (before != 0) else UNTOUCHED
    # Constant flags give the common case a loop of its own, whose sums are exact in single precision.
    if layer["has_one_leak"] and not by_shift and not layer["potential_wraps"]:
        return overflows + _advance_potentials(layer, parameters, arrived, potential, True, np.float32(0))
    return overflows + _advance_potentials(layer, parameters, arrived, potential, False, np.float64(0))


@inlined
def _advance_potentials(
    layer: np.void, parameters: Floats, arrived: Floats, potential: Floats, is_plain: bool, zero: Any
) -> int:
    decays, leaks = parameters[INTEGER_DECAY][layer["start"] :], parameters[INTEGER_LEAK][layer["start"] :]
    by_shift, wraps = layer["leaks_by_shift"] and not is_plain, layer["potential_wraps"] and not is_plain
    decay, leak, half_span, overflows = decays[0], leaks[0], zero + layer["state_span"] * np.float32(0.5), np.int32(0)
    for n in range(len(arrived)):
        if not is_plain:
            decay, leak = decays[n], leaks[n]
        before = potential[n]
        kept = (
            before if is_plain and decay == 1 else np.float32(_decayed(np.float64(before), np.float64(decay), by_shift))
        )
        exact = zero + kept + leak + np.rint(arrived[n])
        v = _held(exact, half_span, wraps)
        overflows = np.int32(overflows + (v != exact))
        is_active = touched(arrived[n]) | (before != _NOTHING) | (leak != _NOTHING)
        arrived[n] = np.float32(v) + _NOTHING if is_active else UNTOUCHED
    return int(overflows)
