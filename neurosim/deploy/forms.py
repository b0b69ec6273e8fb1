"""Which of a network's equivalent forms a chip runs, and whether it stores each projection densely or as a list.

The same function can be written with its sums before or behind its weights, with two linear layers or their product,
and with a scale on either side of a max pool. The choice goes by the work and the memory that a form takes, and never
by a price, so that prices change no count. Storage goes by the weights alone, so a pruned layer costs the same whether
it came as an array or as a sparse matrix.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from neurosim.common.messages import RoutineNote
from neurosim.deploy.fixed_layouts import is_in_bank
from neurosim.deploy.schedule import DeployedNetwork, schedule, sends_values
from neurosim.errors import listed
from neurosim.hardware.chip import Chip
from neurosim.hardware.core_model import CoreModel
from neurosim.hardware.sections import SynapseStorage
from neurosim.hardware.synapse_memory import RowMemory
from neurosim.network.algebra import are_equal, is_flat, is_one_to_one, mixes, product_size, split_pool
from neurosim.network.connectivity import Connectivity, Kernel, Sparse
from neurosim.network.model import Network, Projection
from neurosim.network.rewrites import SUM, Rewriter, pool_before_scaling

ASSUMED_RATE = 0.05
"""The share of steps in which a neuron is taken to spike, where no input shows it."""

# A layer for a sum of spikes must save this share of their operations, since the true rate may be lower.
_LEAST_SAVING = 0.25
# The synaptic operations that a neuron's update is taken to be worth.
_UPDATE_OPERATIONS = 3
# From here up, a list is kept in an array all the same, which the engine and the mapper get through faster.
_LEAST_ARRAY_DENSITY = 0.1
# The few zeros that rounding makes save too little memory to pay for a list's dearer operations.
_MOST_DENSITY_WORTH_A_LIST = 0.9
# Larger arrays would fill this computer's memory.
_MOST_PRODUCT_WEIGHTS = 2**27
_MOST_DENSE_WEIGHTS = 2**28
_LAYERS_NAMED = 6


@dataclass(frozen=True)
class NetworkForm:
    """Which form is wanted. By default, the one that takes the least work."""

    smallest: bool = False
    """Take the least synapse memory instead."""
    kept: frozenset[str] = frozenset()
    """Added layers that must stay as they were written, because the user names them."""
    only_kept: bool = False
    """Fold all others, and make no new ones."""
    storage: SynapseStorage | None = None
    """In place of the chip's `core.synapse_storage`."""


CHEAPEST = NetworkForm()


def in_equivalent_form(
    network: Network, real_input: bool, chip: Chip | None = None, form: NetworkForm = CHEAPEST
) -> Network:
    """Return the wanted form. Without a chip, it is that in which a framework counts its work."""
    if network.plastic:
        # Two forms are equivalent only for the weights that they have now.
        return network
    chooser = _Chooser(network, real_input, chip, form)
    for pool in network.populations:
        if pool.takes_max and pool.name not in (*form.kept, *network.outputs):
            chooser.rewriter.drop_needless_maximum(pool.name)
    chooser.fold_layers(chains=False)
    if chooser.sends_real_values and not form.only_kept:
        chooser.sum_real_values()
        chooser.share_sums()
    # Only now that the sums are made can a product be weighed against the layers that it would replace.
    chooser.merge_parallel()
    chooser.fold_layers(chains=True)
    chooser.merge_parallel()
    if chip is not None and not form.only_kept and not chip.core.whole_layers:
        chooser.sum_spikes(CoreModel.of(chip))
    return chooser.rewriter.network()


def notes_on_form(written: Network, network: Network) -> Iterator[str]:
    if folded := [name for name in written.index if name not in network.index and name + SUM not in network.index]:
        yield RoutineNote(
            f"{listed(folded, _LAYERS_NAMED)}: folded into the weights or the sum beside it, which computes the same."
        )
    if sums := [name for name in network.index if name not in written.index]:
        yield RoutineNote(f"{listed(sums, _LAYERS_NAMED)}: added, so that a sum is made once before it is used.")


class _Chooser:
    """The steps of `in_equivalent_form`. A *holder* is an added layer that passes on a sum as a real value."""

    def __init__(self, network: Network, real_input: bool, chip: Chip | None, form: NetworkForm) -> None:
        self.rewriter = Rewriter(network)
        self._sends_values = partial(sends_values, self.rewriter, real_input=real_input)
        self.form = form
        self.sends_real_values = chip is None or chip.neuron.real_values
        self.sends_counts = chip is None or _sends_counts(chip)
        self.has_whole_layers = chip is not None and chip.core.whole_layers
        # The compiler of a chip with whole layers takes each layer of weights as it is written.
        self.may_join_weights = chip is not None and not self.has_whole_layers
        self.loop_of = network.loops
        # Each layer of a loop takes a step on the chip, which changes the spikes unless the loop has one to spare.
        has_layer_in_loop = any(network[name].is_added for name in self.loop_of)
        self.loops_are_tight = has_layer_in_loop and bool(schedule(network, real_input).notes)

    def fold_layers(self, chains: bool) -> None:
        """Remove the holders that are not worth a layer. With `chains`, also those between two layers of weights."""
        has_changed = True
        while has_changed:
            has_changed = False
            for name in self._holders():
                readers = self.rewriter.out_of(name)
                if any(self.rewriter[reader.target].takes_max for reader in readers):
                    may_count = self.sends_counts and self._are_spikes(self.rewriter.into(name))
                    has_changed |= pool_before_scaling(self.rewriter, name, may_count)
                elif self._should_fold(name, chains):
                    self.rewriter.fold(name)
                    has_changed = True

    def sum_real_values(self) -> None:
        """A sum or a pool of real values is made once, and then weighted."""
        for addends in list(self._addends()):
            if not self._are_spikes(addends):
                self.rewriter.sum_first(addends, as_spikes=False)

    def share_sums(self) -> None:
        """Where the same layers are added up in several places, as along a residual stream, one layer adds them."""
        while found := self._layer_with_shared_readers():
            self.rewriter.add_into(*found)
            self.fold_layers(chains=False)

    def merge_parallel(self) -> None:
        """The layers of weights whose sum an added layer holds stay apart, as in the framework's own count."""
        for population in list(self.rewriter.populations.values()):
            if self.may_join_weights and not population.is_operation:
                self.rewriter.merge_parallel(population.name, across_layers=not population.is_added)

    def sum_spikes(self, core: CoreModel) -> None:
        """Give a pool or a sum of spikes a layer of its own, where that saves work or memory."""
        for addends in list(filter(self._are_spikes, self._addends())):
            if self.form.smallest:
                is_better = (self.sends_counts or self.sends_real_values) and _saves_memory(addends, core)
            else:
                is_better = self.sends_counts and core.has_graded_spikes and self._saves_work(addends)
            if is_better:
                self.rewriter.sum_first(addends, as_spikes=self.sends_counts)

    def _holders(self) -> Iterator[str]:
        """Yield the holders that are still there, and may be changed."""
        for name in list(self.rewriter.populations):
            layer = self.rewriter.populations.get(name)
            if layer is None or not layer.holds_values or layer.on_host or name in self.form.kept:
                continue
            # A product takes its operands as they are.
            if not any(reader.operand for reader in self.rewriter.out_of(name)):
                yield name

    def _are_spikes(self, projections: list[Projection]) -> bool:
        return not any(self._sends_values(projection.source) for projection in projections)

    def _must_fold(self, name: str) -> bool:
        """Return whether this holder has no place: in the mapping, on the chip, or in the steps of its loop."""
        return self.form.only_kept or not self.sends_real_values or (self.loops_are_tight and name in self.loop_of)

    def _should_fold(self, name: str, chains: bool) -> bool:
        incoming = self.rewriter.into(name)
        outgoing = self.rewriter.out_of(name)
        weights_before = [p for p in incoming if self._has_weights(p)]
        weights_behind = [p for p in outgoing if self._has_weights(p)]
        has_one_reader = len({(p.target, p.delay) for p in outgoing}) <= 1
        if weights_before and weights_behind:
            # Along a residual stream, every later layer would get a product of all the earlier ones.
            is_chain = has_one_reader or self.form.only_kept
            if not (chains and is_chain and self._may_multiply(weights_before, weights_behind)):
                return False
            return self._must_fold(name) or self._product_is_better(incoming, outgoing)
        if self._must_fold(name) or (has_one_reader and not weights_behind):
            return True
        if weights_before:
            # Each reader would need a copy of them.
            return False
        is_only_a_scale = len(incoming) == 1 and is_one_to_one(incoming[0].connectivity)
        if self._are_spikes(incoming):
            return chains or is_only_a_scale
        # Until the sums are made, a scale keeps its layer, so that its weights stay those of the other addends.
        return is_only_a_scale and (chains or not weights_behind)

    def _has_weights(self, projection: Projection) -> bool:
        if self.has_whole_layers:
            # Such a core has only some pools, so a convolution that acts as one is not taken for one.
            return not projection.is_added and not is_one_to_one(projection.connectivity)
        return mixes(projection.connectivity)

    def _may_multiply(self, before: list[Projection], behind: list[Projection]) -> bool:
        if not self.may_join_weights:
            return False
        pairs = itertools.product(before, behind)
        return all(product_size(a.connectivity, b.connectivity)[0] <= _MOST_PRODUCT_WEIGHTS for a, b in pairs)

    def _product_is_better(self, before: list[Projection], behind: list[Projection]) -> bool:
        """A sum of several layers of weights is made once, so only a chain of two is weighed."""
        first = before[0].connectivity
        second = behind[0].connectivity
        if len(behind) > 1 or not all(are_equal(p.connectivity, first) for p in before):
            return False
        n_weights, n_synapses = product_size(first, second)
        if self.form.smallest:
            return bool(n_weights <= np.count_nonzero(first.weights) + np.count_nonzero(second.weights))
        rate = sum(1.0 if self._sends_values(p.source) else ASSUMED_RATE for p in before)
        apart = rate * first.nonzero_fan_out().sum() + second.nonzero_fan_out().sum()
        return bool(rate * n_synapses <= apart + _UPDATE_OPERATIONS * second.shape[0])

    def _addends(self) -> Iterator[list[Projection]]:
        """Yield each group of projections into one layer in which several sources share each weight."""
        for target in [layer for layer in self.rewriter.populations.values() if not layer.on_host]:
            groups: list[list[Projection]] = []
            for projection in self.rewriter.into(target.name):
                is_in_loop = self.loop_of.get(projection.source, -1) == self.loop_of.get(target.name)
                weights = split_pool(projection.connectivity)[1]
                if is_in_loop or target.is_operation or not mixes(weights):
                    continue
                at_port = (group for group in groups if group[0].port == projection.port)
                alike = (group for group in at_port if are_equal(split_pool(group[0].connectivity)[1], weights))
                if (group := next(alike, None)) is None:
                    groups.append(group := [])
                group.append(projection)
            yield from (group for group in groups if len(group) > 1 or split_pool(group[0].connectivity)[0])

    def _layer_with_shared_readers(self) -> tuple[str, str, list[Projection]] | None:
        """Return a layer, another whose several projections it has too, and its own copies of those."""
        readers = {name: self.rewriter.out_of(name) for name in self._holders() if name not in self.loop_of}
        names = sorted((name for name in readers if len(readers[name]) > 1), key=lambda name: -len(readers[name]))
        for place, name in enumerate(names):
            for other in names[place + 1 :]:
                if shared := _copies(readers[other], among=readers[name]):
                    return name, other, shared
        return None

    def _saves_work(self, addends: list[Projection]) -> bool:
        """A graded spike carries a whole sum through the weights at once. The layer adds a step to the pipeline."""
        weights = split_pool(addends[0].connectivity)[1]
        n_sums = weights.shape[0]
        n_sources = sum(addend.connectivity.shape[0] for addend in addends)
        apart = ASSUMED_RATE * sum(addend.connectivity.n_synapses for addend in addends)
        summed = (1 - (1 - ASSUMED_RATE) ** (n_sources / n_sums)) * weights.n_synapses
        summed += ASSUMED_RATE * n_sources + _UPDATE_OPERATIONS * n_sums
        extra_step = sum(layer.size for layer in self.rewriter.populations.values() if not layer.off_chip)
        return bool(summed + extra_step <= (1 - _LEAST_SAVING) * apart)


def _sends_counts(chip: Chip) -> bool:
    """Return whether a neuron can pass on any number of spikes in the step in which they arrive."""
    neuron = chip.neuron
    return neuron.max_spikes is None and neuron.current != "decays_after_input" and not chip.core.whole_layers


def _saves_memory(addends: list[Projection], core: CoreModel) -> bool:
    memory = core.memory
    apart = sum(memory.least_bits(addend.connectivity) for addend in core.stored(addends))
    weights = split_pool(addends[0].connectivity)[1]
    n_sources = sum(addend.connectivity.shape[0] for addend in addends)
    return memory.least_bits(weights) + n_sources * (memory.weight_bits + memory.index_bits) < apart


def _copies(projections: list[Projection], among: list[Projection]) -> list[Projection] | None:
    """Return for each projection one with the same target, input, delay and weights; or None if any has none."""
    copies: list[Projection] = []
    for own in projections:
        arrival = (own.target, own.port, own.delay)
        alike = (p for p in among if (p.target, p.port, p.delay) == arrival and p not in copies)
        if (copy := next((p for p in alike if are_equal(p.connectivity, own.connectivity)), None)) is None:
            return None
        copies.append(copy)
    return copies


def as_stored(network: Network, real_input: bool, chip: Chip, choice: SynapseStorage | None) -> Network:
    """Return the network with each projection dense or listed, as the chip stores it."""
    choice = choice or chip.core.synapse_storage
    if choice == "written":
        return network
    chosen = {}
    for projection in _with_weights(network, real_input):
        connectivity = _stored(projection.connectivity, chip, choice)
        if connectivity is not projection.connectivity:
            chosen[projection] = replace(projection, connectivity=connectivity)
    return network.replacing(chosen)


def notes_on_storage(deployed: DeployedNetwork, chip: Chip) -> Iterator[str]:
    densities: dict[tuple[str, str], list[float]] = {}
    for projection in _with_weights(deployed.network, deployed.real_input):
        connectivity = projection.connectivity
        is_pruned = connectivity.is_listed and not is_one_to_one(connectivity) and _density(connectivity) < 1
        if is_pruned and not is_in_bank(deployed, chip, projection):
            densities.setdefault(projection.route, []).append(_density(connectivity))
    # A route may have a projection for each of many delays.
    if lists := [f"{' -> '.join(route)} ({1 - np.mean(own):.0%} zeros)" for route, own in densities.items()]:
        named = listed(lists, _LAYERS_NAMED)
        yield RoutineNote(
            f"Stored as sparse lists, whose zeros cost nothing: {named}. The chip's core.synapse_storage chooses."
        )


def _with_weights(network: Network, real_input: bool) -> list[Projection]:
    """Return the projections on the chip that hold fixed, trained weights. A max pool has only windows."""
    weights = {trained.name for trained in network.trained_layers if trained.is_weighted}
    on_chip = DeployedNetwork.unscheduled(network, real_input).on_chip
    return [p for p in on_chip if not p.is_added and not p.rule and not weights.isdisjoint(p.stages)]


def _stored(connectivity: Connectivity, chip: Chip, choice: SynapseStorage) -> Connectivity:
    if _density(connectivity) == 0:
        # Nothing but zeros is not a pruned layer, but one whose weights are yet to come.
        return connectivity
    if isinstance(connectivity, Sparse) and math.prod(connectivity.shape) > _MOST_DENSE_WEIGHTS:
        return _listed(connectivity, chip)
    if choice == "dense" or chip.core.whole_layers:
        # As a matrix, one weight for each neuron would fill whole crossbars with zeros, and add their noise.
        keeps_one_to_one = choice != "dense" or chip.crossbar.rows
        return connectivity if keeps_one_to_one and is_one_to_one(connectivity) else _dense(connectivity)
    if choice == "sparse" or _is_better_listed(connectivity, chip, choice):
        return _listed(connectivity, chip)
    return _dense(connectivity)


def _is_better_listed(connectivity: Connectivity, chip: Chip, choice: SynapseStorage) -> bool:
    core = CoreModel.of(chip)
    density = _density(connectivity)
    if density == 1:
        return False
    # Without an index, as in a crossbar, a list takes nothing that the dense form does not.
    if is_one_to_one(connectivity) or not chip.bits.synapse_index:
        return True
    # A chip that skips zeros does the same work in either form.
    if choice == "smallest" or core.drops_zero_weights or core.whole_row:
        if not _LEAST_ARRAY_DENSITY <= density <= _MOST_DENSITY_WORTH_A_LIST:
            return density < _LEAST_ARRAY_DENSITY
        return _is_smaller_listed(connectivity, core)
    # Finding a source's list costs about as much as one of its synapses.
    if isinstance(connectivity, Sparse):
        n_lists = np.count_nonzero(connectivity.nonzero_fan_out())
    else:
        n_lists = np.count_nonzero(connectivity.weights.any(axis=3))
    return bool(density + n_lists / _dense_size(connectivity) <= chip.core.max_sparse_density)


def _is_smaller_listed(connectivity: Connectivity, core: CoreModel) -> bool:
    as_list = _listed(connectivity, core.chip)
    dense = _dense(connectivity)
    # Only zeros count in the list's favour, not the entries of a kernel that meet nothing but padding.
    dense_bits = core.memory.least_bits(dense) * min(dense.n_synapses / dense.weights.size, 1)
    listed_bits = core.memory.least_bits(as_list)
    if listed_bits < dense_bits and isinstance(core.memory, RowMemory) and is_flat(dense):
        # The headers and the indices of rows depend on how many neurons a core holds.
        n_targets = connectivity.shape[1]
        n_cores = math.ceil(max(n_targets / core.limit("neurons"), listed_bits / core.limit("synapse_bits")))
        listed_bits = int(core.memory.bits_by_core(as_list, np.arange(n_targets) * n_cores // n_targets, n_cores).sum())
    return listed_bits < dense_bits


def _dense_size(connectivity: Connectivity) -> int:
    return math.prod(connectivity.shape) if isinstance(connectivity, Sparse) else connectivity.weights.size


def _density(connectivity: Connectivity) -> float:
    return int(np.count_nonzero(connectivity.weights != 0)) / _dense_size(connectivity)


def _dense(connectivity: Connectivity) -> Kernel:
    if isinstance(connectivity, Sparse):
        return connectivity.to_dense()
    return replace(connectivity, is_listed=False) if connectivity.is_listed else connectivity


def _listed(connectivity: Connectivity, chip: Chip) -> Connectivity:
    is_matrix = isinstance(connectivity, Sparse) or is_flat(connectivity)
    is_too_large = _dense_size(connectivity) > _MOST_DENSE_WEIGHTS
    # A crossbar has few input axons, so its mapper must see which sources a neuron really needs.
    is_thin = _density(connectivity) < _LEAST_ARRAY_DENSITY or not chip.bits.synapse_index
    if is_matrix and (is_thin or is_too_large or is_one_to_one(connectivity)):
        if isinstance(connectivity, Sparse):
            return connectivity if connectivity.weights.all() else Sparse.of(connectivity.matrix)
        return Sparse.of(connectivity.weights.reshape(connectivity.shape))
    kernel = connectivity.to_dense() if isinstance(connectivity, Sparse) else connectivity
    return kernel if kernel.is_listed else replace(kernel, is_listed=True)
