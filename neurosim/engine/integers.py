"""A chip's integer decay and sums.

The integers are held in floats, where they are exact and vectorise with the rest of the step.
"""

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
def _held(x: float, half_span: float, wraps: bool) -> float:
    wrapped = x - 2 * half_span * np.floor(x * (0.5 / half_span) + 0.5)
    return float(wrapped if wraps else min(max(x, -half_span), half_span - 1))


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
    decay, leak, wraps = parameters[INTEGER_DECAY][start:], parameters[INTEGER_LEAK][start:], layer["potential_wraps"]
    for n in range(len(arrived)):
        before = np.float64(potential[n])
        exact = _decayed(before, np.float64(decay[n]), by_shift) + leak[n] + np.rint(arrived[n])
        v = _held(exact, half_span, wraps)
        overflows += v != exact
        is_active = touched(arrived[n]) | (potential[n] != _NOTHING) | (leak[n] != _NOTHING)
        arrived[n] = np.float32(v) + _NOTHING if is_active else UNTOUCHED
    return overflows
