"""Loading or compiling the search's kernels ahead of it, so that its own time can be told apart."""

import time

import numpy as np

from neurosim.engine.jit import announcing_compilation
from neurosim.mapper.moving_kernel import anneal
from neurosim.mapper.state_kernel import FEED, NET, PIECE, PIN, Graph, State, Weights
from neurosim.mapper.swapping_kernel import swap_places


def load_kernels() -> float:
    """Returns the seconds that it took."""
    started, ints, doubles = time.perf_counter(), np.zeros(0, np.int64), np.zeros((0, 0))
    pieces, nets, pins, feeds = (np.zeros(0, record) for record in (PIECE, NET, PIN, FEED))
    graph = Graph(pieces, nets, pins, np.zeros(0, np.uint32), feeds, feeds, doubles)
    with announcing_compilation():
        anneal(graph, State.empty(graph, 0, ints, ints.reshape(0, 2), 0), Weights(doubles), ints, ints)
        swap_places((ints, ints, doubles.ravel()), doubles, ints, ints, doubles.ravel(), ints)
    return time.perf_counter() - started
