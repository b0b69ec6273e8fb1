"""Projections as the flat tables through which `delivery` takes events.

A sparse projection is a list of synapses for each source. A kernel is never expanded. Three ideas describe it:

- A *sender* is a set of source neurons that have the same synapses, such as those of one pooling window.
- A *footprint* is the set of targets that a sender reaches. The channels of one pixel share it.
- A *run* is a stretch of neighbouring targets whose weights are neighbours too. A footprint lists runs along the rows
  and along the columns of the image; the offsets of a row run and a column run add up to those of one stretch.

A kernel too large for the processor's cache is cut into *tiles* of target channels, and all events go through one tile
before the next. A wide convolution over many pixels has tiles of one wide vector, and goes through them *tap by tap*.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from neurosim.common.arrays import Floats, Indices, Ints, Records
from neurosim.common.matrices import Matrix
from neurosim.engine.dynamics.slots import by_slot, slots_within
from neurosim.engine.jit import inlined
from neurosim.engine.jit.arrays import ArrayBuilder, Record, UInt32, UInt64
from neurosim.network.connectivity import Connectivity, Kernel, Sparse
from neurosim.network.model import Network, Projection
from neurosim.network.taps import Taps

# An accumulator holds -0.0 until something reaches it, which tells an idle neuron from one whose inputs cancel.
# Adding +0.0 turns that mark into +0.0, and changes no other value.
UNTOUCHED = np.float32(-0.0)
TOUCH = np.float32(0.0)
UNTOUCHED_BITS = UNTOUCHED.view(np.int32)

VECTOR = 16  # The floats in the narrowest vector. So many may be read past the end of a run.
WIDE_VECTOR = 4 * VECTOR  # As many sums as fit the registers of a processor with AVX2.
_TILE_WEIGHTS = 2**16  # 256 kB, which leaves room for the sums in a usual second-level cache.
_LEAST_PIXELS_BY_TAP = 16  # With fewer, a tap's weights are seldom used twice in a step.
_LONG_LIST = 2**21  # In synapses.
_MAX_LONG_LISTS = 4  # As between two layers that both feed both. It is fixed, so that one compiled kernel serves all.


class ProjectionRecord(Record):
    """One projection. The fields named `first_...` say where it begins in the `SynapseTables`."""

    target: int  # The number of a population.
    port: int
    delay: int  # In chip steps.
    is_sparse: bool
    first_weight: int
    first_source: int  # In `sender_of_slot` and `fan_outs`.
    common_fan_out: int  # That of every source neuron, or 0 if they differ.
    first_sparse_source: int
    own_list: int  # Which of the `list_targets` and `list_weights` has its synapses, if it is sparse.
    first_sender: int
    first_footprint: int
    n_pooled_senders: int  # 0 unless so many neurons share a sender that it pays to add up their spikes first.
    n_tiles: int
    tile_channels: int
    tile_weights: int
    most_row_runs: int  # With the next, those of its largest footprint if it goes tap by tap, or 0.
    most_column_runs: int
    pool_channels: int  # Of a max pool that takes all the channels of a source pixel at once, or 0.
    # Of an `Addend`
    first_sum: int  # Where its senders are added up among the target's accumulators, or 0.
    waits: bool  # For a later addend.
    has_real_values: bool
    first_held: int  # Where in the rings it holds its sums for as long as the input stays the same, or 0.


class Footprint(Record):
    target: UInt32  # The first channel of its group.
    first_row_run: UInt32
    end_row_run: UInt32
    first_column_run: UInt32
    end_column_run: UInt32


class WeightRun(Record):
    target: UInt64
    weight: UInt64
    length: UInt64  # Only a column run has one.


class SynapseTables(NamedTuple):
    projections: Records
    weights: Floats
    fan_outs: Indices  # For each source slot, its trained weights that are not zero.
    sparse_starts: Ints  # Where each list begins in `sparse_targets`.
    sparse_targets: Indices
    sender_of_slot: Indices  # In a sparse projection each source neuron is a sender, with a list of its own.
    footprint_of_sender: Indices
    weight_of_sender: Indices  # Where the weights of its channel begin.
    footprints: Records
    runs: Records
    # The first are `sparse_targets` and `weights`. The others are the very arrays of long lists, too large to copy.
    list_targets: tuple[Indices, ...]
    list_weights: tuple[Floats, ...]


class SynapseTableBuilder:
    def __init__(self, network: Network) -> None:
        self.network = network
        self.projections = ArrayBuilder(ProjectionRecord.layout)
        self.weights = ArrayBuilder(np.float32)
        self.fan_outs = ArrayBuilder(np.uint32)
        self.sparse_starts = ArrayBuilder(np.int64)
        self.sparse_targets = ArrayBuilder(np.uint32)
        self.sender_of_slot = ArrayBuilder(np.uint32)
        self.footprint_of_sender = ArrayBuilder(np.uint32)
        self.weight_of_sender = ArrayBuilder(np.uint32)
        self.footprints = ArrayBuilder(Footprint.layout)
        self.runs = ArrayBuilder(WeightRun.layout)
        self._tabled: dict[tuple[Kernel, int], tuple[Records, Indices]] = {}  # By the kernel and its target.
        self._long_lists: list[tuple[Indices, Floats]] = []

    def tables(self) -> SynapseTables:
        joined = {name: own.array() for name, own in vars(self).items() if isinstance(own, ArrayBuilder)}
        lists = [(joined["sparse_targets"], joined["weights"]), *self._long_lists]
        lists += lists[:1] * (_MAX_LONG_LISTS - len(self._long_lists))
        targets, weights = zip(*lists, strict=True)
        return SynapseTables(**joined, list_targets=targets, list_weights=weights)

    def add(
        self, projection: Projection, target: int, delay: int, target_slots: Ints, through: Connectivity | None = None
    ) -> ProjectionRecord:
        """Add a projection. `target_slots` has the slot of each target neuron, counted within its population.

        Its events go `through` other synapses than its own if they are given, but count as reaching its own weights.
        """
        connectivity = through or projection.connectivity
        records = ProjectionRecord.zeros(1)
        if isinstance(connectivity, Sparse):
            senders = self._add_sparse(records[0], projection, connectivity.matrix, target_slots).astype(np.uint32)
        elif (connectivity, target) in self._tabled and not projection.rule:
            records[:], senders = self._tabled[connectivity, target]
        else:
            senders = self._add_kernel(records[0], connectivity, target_slots, is_plastic=projection.rule is not None)
            if not projection.rule:
                self._tabled[connectivity, target] = records.copy(), senders
        record: ProjectionRecord = records[0]
        record.first_source = self.sender_of_slot.append(by_slot(self.network, projection.source, senders))
        record.target = target
        record.port = projection.port
        record.delay = delay
        # A plastic weight is taken not to be zero, as it may leave that value at any time.
        reached = projection.connectivity.fan_out() if projection.rule else projection.connectivity.nonzero_fan_out()
        fan_out = reached.astype(np.uint32) * (not projection.is_added)
        self.fan_outs.append(by_slot(self.network, projection.source, fan_out))
        record.common_fan_out = 0 if np.ptp(fan_out) else fan_out[0]
        self._append(records)
        return record

    def add_mailbox(self, synapses: Sparse, target_slots: Ints) -> None:
        """Add the synapses that lead from the places of a mailbox."""
        records = ProjectionRecord.zeros(1)
        self._copy_list(records[0], synapses.matrix, target_slots)
        self._append(records)

    def _append(self, records: Records) -> None:
        # Leave room to read past the last run, and start the next projection on a whole vector.
        self.weights.append(np.zeros(VECTOR + -self.weights.length % VECTOR))
        self.projections.append(records)

    def _add_sparse(self, record: ProjectionRecord, projection: Projection, matrix: Matrix, target_slots: Ints) -> Ints:
        """Return the sender of each source neuron, which is the number of its list."""
        record.is_sparse = True
        neurons = np.arange(matrix.shape[0])
        if projection.rule:
            self._copy_list(record, matrix, target_slots)
            return neurons
        is_long = matrix.nnz >= _LONG_LIST and matrix.indices.dtype == np.int32
        is_in_order = np.array_equal(target_slots, np.arange(len(target_slots)))
        if is_long and is_in_order and len(self._long_lists) < _MAX_LONG_LISTS:
            self._long_lists.append((matrix.indices.view(np.uint32), np.ascontiguousarray(matrix.data)))
            record.own_list = len(self._long_lists)
            record.first_sparse_source = self.sparse_starts.append(matrix.indptr)
            return neurons
        # Events come in the order of their slots, so lists in that order are read from front to back.
        if self.network.channels_and_pixels(projection.source)[1] > 1:
            matrix = matrix[by_slot(self.network, projection.source, neurons)]
        self._copy_list(record, matrix, target_slots)
        return slots_within(self.network, projection.source)

    def _copy_list(self, record: ProjectionRecord, matrix: Matrix, target_slots: Ints) -> None:
        first_synapse = self.sparse_targets.append(target_slots.astype(np.uint32)[matrix.indices])
        record.first_sparse_source = self.sparse_starts.append(first_synapse + matrix.indptr.astype(np.int64))
        # Shifted, so that a synapse's index in `sparse_targets` also finds its weight.
        record.first_weight = self.weights.append(matrix.data) - first_synapse

    def _add_kernel(self, record: ProjectionRecord, kernel: Kernel, target_slots: Ints, is_plastic: bool) -> Indices:
        """Return the sender of each source neuron."""
        record.n_tiles = n_tiles = 1 if is_plastic else _count_tiles(kernel)
        is_by_tap = not is_plastic and _goes_by_tap(kernel)
        # With groups or tiles, other channels lie between the targets of neighbouring pixels.
        are_neighbours = kernel.groups * n_tiles == 1
        # Merged runs reorder and repeat the weights, and learning must find each in one place.
        if are_neighbours and not is_by_tap and not is_plastic:
            column_entries, columns, run_lengths = _merge_taps(kernel.columns)
        else:
            column_entries = list(range(kernel.weights.shape[2]))
            columns, run_lengths = kernel.columns, np.ones(len(kernel.columns), np.int64)
        weights = _weights_in_run_order(kernel, column_entries, target_slots)
        tiles = _in_tiles(weights, n_tiles, is_by_tap, kernel.is_listed)
        record.first_weight = self.weights.append(tiles.ravel())
        record.tile_weights = tiles[0].size

        n_channels, n_rows, n_columns, _ = weights.shape
        record.tile_channels = group_size = tiles.shape[-1]
        weights_per_entry = group_size * (n_channels if is_by_tap else 1)
        weights_per_channel = group_size * (1 if is_by_tap else n_rows * n_columns)
        target_channels, _, target_width = kernel.target_shape
        row_runs = WeightRun.from_columns(
            target=kernel.rows.target * target_width * target_channels,
            weight=kernel.rows.entry * n_columns * weights_per_entry,
        )
        column_runs = WeightRun.from_columns(
            target=columns.target * target_channels,
            weight=columns.entry * weights_per_entry,
            length=run_lengths * group_size,
        )
        pooled_row, row_spans = self._add_runs(row_runs, kernel.rows)
        pooled_column, column_spans = self._add_runs(column_runs, columns)
        if is_by_tap:
            record.most_row_runs = np.diff(row_spans).max()
            record.most_column_runs = np.diff(column_spans).max()

        # Footprints are numbered by pooled pixel and then group, and senders by pooled pixel and then channel.
        row, column, group = np.indices((len(row_spans), len(column_spans), kernel.groups)).reshape(3, -1)
        footprints = Footprint.from_columns(
            target=group * group_size,
            first_row_run=row_spans[row, 0],
            end_row_run=row_spans[row, 1],
            first_column_run=column_spans[column, 0],
            end_column_run=column_spans[column, 1],
        )
        record.first_footprint = self.footprints.append(footprints)
        # One more sender, with an empty footprint, stands for the sources that have no synapses.
        self.footprints.append(Footprint.zeros(1))
        senders = np.arange(len(row_spans) * len(column_spans) * n_channels + 1, dtype=np.uint32)
        record.first_sender = self.footprint_of_sender.append(senders // (n_channels // kernel.groups))
        self.weight_of_sender.append(senders % n_channels * weights_per_channel)

        pooled_pixel = (pooled_row[:, None] * len(column_spans) + pooled_column).ravel()
        sender_of_source = (pooled_pixel * n_channels + np.arange(n_channels)[:, None]).ravel()
        if len(senders) <= len(sender_of_source) // 2:
            record.n_pooled_senders = len(senders)
        return kernel.over_all_sources(sender_of_source, fill=senders[-1]).astype(np.uint32)

    def _add_runs(self, runs: Records, taps: Taps) -> tuple[Ints, Ints]:
        """Add one axis's runs, one for each tap. Neighbouring sources with equal runs pool into one position.

        Return the pooled position of each source, and [pooled position, 2]: the first and the end of its runs.
        """
        bounds = np.searchsorted(taps.source, np.arange(taps.n_source + 1))
        runs_by_source = [runs[first:end].tobytes() for first, end in pairwise(bounds)]
        is_new = np.array([True, *(before != after for before, after in pairwise(runs_by_source))])
        spans = self.runs.append(runs) + np.column_stack([bounds[:-1], bounds[1:]])
        return np.cumsum(is_new) - 1, spans[is_new]


def _goes_by_tap(kernel: Kernel) -> bool:
    is_wide = kernel.groups == 1 and not kernel.targets_per_group % WIDE_VECTOR and kernel.sources_per_group >= VECTOR
    return is_wide and kernel.n_entries > 1 and kernel.target_pixels >= _LEAST_PIXELS_BY_TAP


def _count_tiles(kernel: Kernel) -> int:
    """Return the fewest equal tiles of wide vectors that each fit the cache, or else the most that there can be."""
    n_vectors, rest = divmod(kernel.targets_per_group, WIDE_VECTOR)
    if rest or kernel.groups > 1 or kernel.target_pixels == 1:
        return 1
    if _goes_by_tap(kernel):
        return n_vectors
    divisors = [n for n in range(1, n_vectors + 1) if not n_vectors % n]
    return next((n for n in divisors if kernel.weights.size <= n * _TILE_WEIGHTS), n_vectors)


def _merge_taps(taps: Taps) -> tuple[list[int], Taps, Ints]:
    """Merge the taps from one source onto neighbouring targets into runs.

    Return an order of the kernel's entries, with repeats, in which each run's entries are neighbours too; the first
    tap of each run, with its entry counted in that order; and each run's length.
    """
    continues_run = (np.diff(taps.source) == 0) & (np.diff(taps.target) == 1)
    firsts = np.flatnonzero(np.concatenate([[True], ~continues_run]))
    patterns = [tuple(entries.tolist()) for entries in np.split(taps.entry, firsts[1:])]
    order: list[int] = []
    position = {}
    # The short patterns at an image's edges are mostly parts of the long ones.
    for pattern in sorted(dict.fromkeys(patterns), key=len, reverse=True):
        matches = (i for i in range(len(order)) if tuple(order[i : i + len(pattern)]) == pattern)
        position[pattern] = next(matches, len(order))
        if position[pattern] == len(order):
            order += pattern
    first_entries = np.array([position[pattern] for pattern in patterns])
    first_taps = Taps(taps.source[firsts], taps.target[firsts], first_entries, taps.n_source, taps.n_target)
    return order, first_taps, np.diff(firsts, append=len(taps))


def _weights_in_run_order(kernel: Kernel, column_entries: list[int], target_slots: Ints) -> Floats:
    weights = kernel.weights
    if column_entries != list(range(weights.shape[2])):
        weights = weights.take(column_entries, axis=2)
    # A convolution may have laid out the target of a dense layer as an image.
    if kernel.is_dense and (np.diff(target_slots) < 0).any():
        weights = weights.take(np.argsort(target_slots), axis=3)
    return weights


def _in_tiles(weights: Floats, n_tiles: int, is_by_tap: bool, is_listed: bool) -> Floats:
    """Return them as [tile, source channel, row entry, column entry, target channel within the tile].

    Tap by tap, the entries come before the source channel, so that the weights of one tap lie together.
    """
    tiles = weights.reshape(*weights.shape[:3], n_tiles, -1).transpose(
        (3, 1, 2, 0, 4) if is_by_tap else (3, 0, 1, 2, 4)
    )
    # A weight of +0.0 touches its target. Where zeros are no synapses, they become -0.0, which does not.
    if is_listed:
        return np.where(tiles == 0, UNTOUCHED, tiles)
    is_ready = tiles.flags.c_contiguous and tiles.view(np.int32).min() != UNTOUCHED_BITS  # No int32 is lower.
    return tiles if is_ready else np.add(tiles, TOUCH, order="C")


@inlined
def float_bits(value: np.float32) -> np.int32:
    return np.float32(value).view(np.int32)


@inlined
def is_touched(accumulator: np.float32) -> bool:
    return bool(float_bits(accumulator) != UNTOUCHED_BITS)
