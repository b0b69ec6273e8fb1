"""The linear stages between two populations, and how a chain of them folds into one connectivity."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse

from neurosim.arrays import Doubles, Ints
from neurosim.errors import InputError
from neurosim.network.connectivity import Connectivity, Kernel, Sparse, Taps

MAX_DELAYS = 10_000


@dataclass(frozen=True, eq=False)
class Weights:
    name: str
    connectivity: Connectivity
    n_weights: int
    geometry: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Pool:
    """Each channel's windows, summed and multiplied by `scale`."""

    name: str
    channels: int
    rows: Taps
    columns: Taps
    scale: float
    geometry: dict[str, int] = field(default_factory=dict)

    def kernel(self) -> Kernel:
        rows, columns = (replace(taps, entry=np.zeros_like(taps.entry)) for taps in (self.rows, self.columns))
        return Kernel(np.full((self.channels, 1, 1, 1), self.scale, np.float32), rows, columns, self.channels)


@dataclass(frozen=True, eq=False)
class Scale:
    factors: Doubles


@dataclass(frozen=True, eq=False)
class Delay:
    steps: Ints


Stage = Weights | Pool | Scale | Delay


def fold(stages: Sequence[Stage], n_source: int) -> Iterator[tuple[int, Connectivity]]:
    """The chain, which has at most one `Weights`, as a connectivity for each distinct delay."""
    choices = math.prod(len(np.unique(stage.steps)) for stage in stages if isinstance(stage, Delay))
    if choices > MAX_DELAYS:
        raise InputError(f"a path has {choices:,} combinations of delays, past the limit of {MAX_DELAYS:,}. Use fewer.")
    for choice in itertools.product(*(_by_delay(stage) for stage in stages)):
        linear = [stage for _, stage in choice if stage is not None]
        # Masked synapses must vanish, or each would be counted once per delay.
        masked = any(isinstance(stage, Delay) and np.ptp(stage.steps) > 0 for stage in stages)
        connectivity = _fold_linear(linear, n_source, as_sparse=masked)
        if connectivity.n_synapses:
            yield sum(delay for delay, _ in choice), connectivity


def pass_biases(stage: Pool | Scale | Delay, biases: dict[int, Doubles]) -> dict[int, Doubles]:
    """Constant inputs, keyed by their first step, as they leave the stage."""
    passed: dict[int, Doubles] = {}
    for (onset, bias), (delay, linear) in itertools.product(biases.items(), _by_delay(stage)):
        if isinstance(linear, Pool):
            bias = np.asarray(bias @ _as_matrix(linear))
        elif isinstance(linear, Scale):
            bias = bias * linear.factors
        passed[onset + delay] = passed.get(onset + delay, 0.0) + bias
    return passed


def _by_delay(stage: Stage) -> list[tuple[int, Weights | Pool | Scale | None]]:
    if not isinstance(stage, Delay):
        return [(0, stage)]
    delays = np.unique(stage.steps).tolist()
    if len(delays) == 1:
        return [(delays[0], None)]
    return [(delay, Scale((stage.steps == delay).astype(float))) for delay in delays]


def _fold_linear(stages: list[Weights | Pool | Scale], n_source: int, as_sparse: bool) -> Connectivity:
    if not any(isinstance(stage, Weights | Pool) for stage in stages):
        stages = [Weights("", Sparse.one_to_one(np.ones(n_source)), 0), *stages]
    core = max(range(len(stages)), key=lambda i: (isinstance(stages[i], Weights), isinstance(stages[i], Pool)))
    folded = _connectivity(stages[core])
    if as_sparse:
        folded = folded.to_sparse()
    for stage in reversed(stages[:core]):
        kernel = _kernel_after(stage, folded) if isinstance(folded, Kernel) else None
        folded = kernel or Sparse.of(_as_matrix(stage) @ folded.to_sparse().matrix)
    for stage in stages[core + 1 :]:
        kernel = _kernel_before(folded, stage) if isinstance(folded, Kernel) else None
        folded = kernel or Sparse.of(folded.to_sparse().matrix @ _as_matrix(stage))
    return folded


def _connectivity(stage: Weights | Pool | Scale) -> Connectivity:
    if isinstance(stage, Scale):
        return Sparse.one_to_one(stage.factors)
    return stage.kernel() if isinstance(stage, Pool) else stage.connectivity


def _as_matrix(stage: Weights | Pool | Scale) -> "sparse.csr_array[np.float32]":
    return _connectivity(stage).to_sparse().matrix


def _per_channel(factors: Doubles, channels: int) -> Doubles | None:
    by_channel = factors.reshape(channels, -1)
    return by_channel[:, 0] if (by_channel == by_channel[:, :1]).all() else None


def _kernel_after(stage: Weights | Pool | Scale, kernel: Kernel) -> Kernel | None:
    """`stage` and then `kernel` as one kernel, or None where weights are no longer shared."""
    if isinstance(stage, Scale):
        factors = _per_channel(stage.factors, kernel.source_shape[0])
        return None if factors is None else kernel.with_weights(kernel.weights * factors[:, None, None, None])
    if not isinstance(stage, Pool):
        return None
    pooled_shape = stage.kernel().target_shape
    if kernel.is_dense and kernel.source_shape == (math.prod(pooled_shape), 1, 1):
        weights = kernel.weights.reshape(*pooled_shape, -1)
        kernel = Kernel(weights, Taps.whole(pooled_shape[1]), Taps.whole(pooled_shape[2]))
    return _pooled(kernel, stage, pool_first=True) if kernel.source_shape == pooled_shape else None


def _kernel_before(kernel: Kernel, stage: Weights | Pool | Scale) -> Kernel | None:
    """`kernel` and then `stage` as one kernel, or None where weights are no longer shared."""
    if isinstance(stage, Scale):
        factors = _per_channel(stage.factors, kernel.target_shape[0])
        if factors is None:
            return None
        by_source = np.repeat(factors.reshape(kernel.groups, -1), len(kernel.weights) // kernel.groups, axis=0)
        return kernel.with_weights(kernel.weights * by_source[:, None, None, :])
    if isinstance(stage, Pool) and kernel.target_shape == stage.kernel().source_shape:
        return _pooled(kernel, stage, pool_first=False)
    return None


def _pooled(kernel: Kernel, pool: Pool, pool_first: bool) -> Kernel:
    rows, row_mix = _chain_taps(kernel.rows, pool.rows, kernel.weights.shape[1], pool_first)
    columns, column_mix = _chain_taps(kernel.columns, pool.columns, kernel.weights.shape[2], pool_first)
    weights = np.einsum("ai,bj,cijo->cabo", row_mix, column_mix, kernel.weights, optimize=True) * pool.scale
    return Kernel(weights.astype(np.float32), rows, columns, kernel.groups, kernel.unpooled_size or kernel.weights.size)


def _chain_taps(kernel: Taps, pool: Taps, n_entries: int, pool_first: bool) -> tuple[Taps, Doubles]:
    """The taps through both, and each new entry as a sum of old ones.

    Several routes may join the same two positions. They merge, as a chip has one synapse there.
    """
    first, second = (pool, kernel) if pool_first else (kernel, pool)
    i, j = np.nonzero(first.target[:, None] == second.source)
    pairs, pair = np.unique(first.source[i] * second.n_target + second.target[j], return_inverse=True)
    mix = np.zeros((len(pairs), n_entries))
    np.add.at(mix, (pair, kernel.entry[j if pool_first else i]), 1)
    mix, entry = np.unique(mix, axis=0, return_inverse=True)
    source, target = np.divmod(pairs, second.n_target)
    return Taps(source, target, entry.ravel(), first.n_source, second.n_target), mix
