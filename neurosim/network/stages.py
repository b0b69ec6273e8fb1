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
_MOST_POOLED_WEIGHTS = 2**27


@dataclass(frozen=True, eq=False)
class Weights:
    name: str
    connectivity: Connectivity
    repeats: int = 1
    """How often a `Sparse` lists each trained weight, as a linear layer along an input's last axis does."""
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

    def beside(self, image: tuple[int, int, int]) -> "Pool":
        """NIR has no 1-D pool, so one takes the channels as rows. Beside a 1-D convolution they are channels again."""
        if self.channels == 1 and self.rows.is_identity and image[:2] == (self.rows.n_source, 1):
            return replace(self, channels=self.rows.n_source, rows=Taps.whole())
        return self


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
        connectivity = fold_linear(linear, n_source, as_sparse=masked)
        if connectivity.n_synapses:
            yield sum(delay for delay, _ in choice), connectivity


def pass_biases(stage: Pool | Scale | Delay, biases: dict[int, Doubles]) -> dict[int, Doubles]:
    """Constant inputs, keyed by their first step, as they leave the stage."""
    passed: dict[int, Doubles] = {}
    for (onset, bias), (delay, linear) in itertools.product(biases.items(), _by_delay(stage)):
        if isinstance(linear, Pool):
            bias = linear.kernel().apply(bias)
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


def fold_linear(stages: Sequence[Weights | Pool | Scale], n_source: int, as_sparse: bool = False) -> Connectivity:
    """A chain without delays, and with at most one `Weights`, as one connectivity."""
    if not any(isinstance(stage, Weights | Pool) for stage in stages):
        stages = [Weights("", Sparse.one_to_one(np.ones(n_source))), *stages]
    core = max(range(len(stages)), key=lambda i: (isinstance(stages[i], Weights), isinstance(stages[i], Pool)))
    folded = _connectivity(stages[core])
    is_behind_pool = any(isinstance(stage, Pool) for stage in stages[:core])
    if as_sparse:
        folded = folded.to_sparse()
    elif isinstance(folded, Sparse) and is_behind_pool and math.prod(folded.shape) <= _MOST_POOLED_WEIGHTS:
        # Only as a kernel can the sources of a pool's window share their weights.
        folded = replace(folded.to_dense(), is_listed=True)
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
    stage = stage.beside(kernel.source_shape)
    pooled_shape = stage.kernel().target_shape
    if kernel.is_dense and kernel.source_shape == (math.prod(pooled_shape), 1, 1):
        weights = kernel.weights.reshape(*pooled_shape, -1)
        kernel = replace(kernel, weights=weights, rows=Taps.whole(pooled_shape[1]), columns=Taps.whole(pooled_shape[2]))
    return _pooled(kernel, stage, pool_first=True) if kernel.source_shape == pooled_shape else None


def _kernel_before(kernel: Kernel, stage: Weights | Pool | Scale) -> Kernel | None:
    """`kernel` and then `stage` as one kernel, or None where weights are no longer shared."""
    if isinstance(stage, Scale):
        factors = _per_channel(stage.factors, kernel.target_shape[0])
        if factors is None:
            return None
        by_source = np.repeat(factors.reshape(kernel.groups, -1), len(kernel.weights) // kernel.groups, axis=0)
        return kernel.with_weights(kernel.weights * by_source[:, None, None, :])
    if not isinstance(stage, Pool):
        return None
    stage = stage.beside(kernel.target_shape)
    return _pooled(kernel, stage, pool_first=False) if kernel.target_shape == stage.kernel().source_shape else None


def _pooled(kernel: Kernel, pool: Pool, pool_first: bool) -> Kernel:
    windows = pool.kernel()
    first, second = (windows, kernel) if pool_first else (kernel, windows)
    rows, row_routes = first.rows.then(second.rows)
    columns, column_routes = first.columns.then(second.columns)
    # The pool has one entry, so each new entry is a sum of the kernel's own.
    row_mix = row_routes.reshape(len(row_routes), -1)
    column_mix = column_routes.reshape(len(column_routes), -1)
    used = kernel.weights[:, : row_mix.shape[1], : column_mix.shape[1]]
    weights = np.einsum("ai,bj,cijo->cabo", row_mix, column_mix, used, optimize=True) * pool.scale
    unpooled_size = kernel.unpooled_size or kernel.weights.size
    return replace(kernel.with_weights(weights), rows=rows, columns=columns, unpooled_size=unpooled_size)
