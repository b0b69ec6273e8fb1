"""Keeping spikes as spikes on their way into a max pool.

A maximum commutes with a bias and with a factor that is not negative, so both can wait until after the pool. What is
left before it is one source's own events, or whole numbers of spikes.
"""

import numpy as np

from neurosim.arrays import Doubles, are_whole
from neurosim.network.algebra import as_factors, mixes
from neurosim.network.connectivity import Connectivity, Kernel
from neurosim.network.model import Projection
from neurosim.network.rewriting import Rewriter


def pool_before_scaling(rewriter: Rewriter, name: str, may_count: bool) -> bool:
    """Do without the real values of the layer `name`, which max pools read. Returns whether that was possible.

    `may_count` says that its sources all spike, and that the chip can send any number of spikes in a step.
    """
    feeds = [projection.connectivity for projection in rewriter.into(name)]
    windows = rewriter.out_of(name)
    if not feeds or not all(rewriter.populations[window.target].takes_max for window in windows):
        return False
    if any(mixes(feed) or feed.weights.min(initial=0) < 0 for feed in feeds):
        return False
    n_channels = min(_channels_of(window) for window in windows)
    biases = rewriter.populations[name].biases.values()
    if not all(_is_alike_in_channels(bias, n_channels) for bias in biases):
        return False
    scale = _one_scale(feeds, n_channels)
    unit = _unit_of_counts(feeds, n_channels) if scale is None and may_count else scale
    if unit is None:
        return False
    if biases or np.any(unit != 1):
        # Behind an output there is nothing to take the scale, and a bias would start before a delayed pool does.
        if any(window.target in rewriter.outputs or window.delay for window in windows):
            return False
        rewriter.scale_behind_pool(name, unit)
    if scale is None:
        rewriter.count_spikes(name, unit)
    else:
        rewriter.bypass(name)
    return True


def _channels_of(window: Projection) -> int:
    """The parts of a max pool's source that no window crosses. A 1-D pool takes the channels as rows."""
    pool = window.connectivity
    assert isinstance(pool, Kernel)
    return pool.groups * (pool.rows.n_source if pool.rows.is_identity else 1)


def _is_alike_in_channels(values: Doubles, n_channels: int) -> bool:
    return not np.ptp(values.reshape(n_channels, -1), axis=1).any()


def _one_scale(feeds: list[Connectivity], n_channels: int) -> Doubles | None:
    """Each neuron's factor, if the layer only scales the channels of one source."""
    factors = as_factors(feeds[0]) if len(feeds) == 1 else None
    return factors if factors is not None and _is_alike_in_channels(factors, n_channels) else None


def _unit_of_counts(feeds: list[Connectivity], n_channels: int) -> Doubles | None:
    """For each neuron, the smallest weight in its channel, if the others are all whole multiples of it."""
    weights = np.array([feed.largest_weights() for feed in feeds], float).reshape(len(feeds), n_channels, -1)
    smallest = np.where(weights > 0, weights, np.inf).min(axis=(0, 2))
    unit = np.repeat(np.where(np.isfinite(smallest), smallest, 1.0), weights.shape[2])
    return unit if all(are_whole(feed.weights / feed.for_each_weight(unit)).all() for feed in feeds) else None
