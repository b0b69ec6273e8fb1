"""Annealing the places of cores, so that their packets travel less."""

import numpy as np

from neurosim.arrays import Doubles, Ints
from neurosim.engine.jit import inlined, kernel, u32
from neurosim.mapper.state_kernel import draw


@kernel
def swap_places(
    traffic: tuple[Ints, Ints, Doubles], at: Doubles, seat: Ints, kind: Ints, temperatures: Doubles, random: Ints
) -> None:
    """`traffic` is a symmetric CSR matrix over the cores and then the ports. Only cores of one `kind` swap.

    `at` is [endpoint, 2], in units in which a route costs the sum of its two lengths. `seat` follows the swaps.
    """
    starts, partner, packets = traffic
    for temperature in temperatures:
        for a in range(len(seat)):
            b = draw(random, len(seat))
            if starts[a + 1] > starts[a] and draw(random, 2):
                near = partner[starts[a] + draw(random, starts[a + 1] - starts[a])]
                b = _nearest_of_few(at, near, len(seat), random)
            if kind[a] != kind[b] or (at[a, 0] == at[b, 0] and at[a, 1] == at[b, 1]):
                continue
            change = 0.0
            for mover, other in ((a, b), (b, a)):
                for entry in range(starts[mover], starts[mover + 1]):
                    end = partner[u32(entry)]
                    if end != other:
                        change += packets[u32(entry)] * (_distance(at, other, end) - _distance(at, mover, end))
            if change < -temperature * np.log((draw(random, 1024) + 1) / 1024):
                seat[a], seat[b] = seat[b], seat[a]
                for axis in range(2):
                    at[a, axis], at[b, axis] = at[b, axis], at[a, axis]


@inlined
def _distance(at: Doubles, a: int, b: int) -> float:
    return float(abs(at[u32(a), 0] - at[u32(b), 0]) + abs(at[u32(a), 1] - at[u32(b), 1]))


@inlined
def _nearest_of_few(at: Doubles, target: int, n_cores: int, random: Ints) -> int:
    best, least = 0, np.inf
    for _ in range(min(4 + n_cores // 32, 32)):
        core = draw(random, n_cores)
        if _distance(at, core, target) < least:
            best, least = core, _distance(at, core, target)
    return best
