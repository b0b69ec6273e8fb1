"""A chip's integer decay and sums.

The integers are held in floats, where they are exact and vectorise with the rest of the step.
"""

from typing import Any

import numpy as np

from neurosim.arrays import Floats
from neurosim.engine.jit import inlined
from neurosim.engine.neurons import UNTOUCHED, touched
from neurosim.engine.program import INTEGER_DECAY, INTEGER_LEAK, SYN_DECAY

_NOTHING = np.float32(0)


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
