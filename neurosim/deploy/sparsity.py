"""Whether a chip stores a projection densely, zeros included, or as a list of the weights that are not zero.

It goes by the weights, so a pruned layer costs the same whether it came as an array or as a sparse matrix.
"""

import math
from dataclasses import replace

import numpy as np

from neurosim.deploy.pipeline import Pipeline
from neurosim.deploy.reservoir import is_in_bank
from neurosim.deploy.synapse_memory import least_bits, synapse_bits
from neurosim.hardware.schema import Hardware
from neurosim.hardware.sections import SynapseStorage
from neurosim.network.algebra import as_factors, is_flat
from neurosim.network.connectivity import Connectivity, Kernel, Sparse
from neurosim.network.model import Network, Projection

# From here up, a list is kept in an array all the same, which the engine and the mapper get through faster.
_LEAST_ARRAY_DENSITY = 0.1
# The few zeros that rounding makes save too little memory to pay for a list's dearer operations.
_MOST_DENSITY_WORTH_A_LIST = 0.9
_MOST_DENSE_WEIGHTS = 2**28
_LAYERS_NAMED = 6


def as_stored(network: Network, real_input: bool, hardware: Hardware, choice: SynapseStorage) -> Network:
    """The network itself, if every projection already has the form in which the chip stores it."""
    if choice == "written":
        return network
    chosen = {}
    for projection in _with_weights(network, real_input):
        connectivity = _stored(projection.connectivity, hardware, choice)
        if connectivity is not projection.connectivity:
            chosen[projection] = replace(projection, connectivity=connectivity)
    if not chosen:
        return network
    return replace(network, projections=tuple(chosen.get(p, p) for p in network.projections))


def notes_on_storage(pipeline: Pipeline, hardware: Hardware) -> list[str]:
    listed = []
    for projection in _with_weights(pipeline.network, pipeline.real_input):
        if is_in_bank(pipeline, hardware, projection):
            continue
        connectivity = projection.connectivity
        if connectivity.is_listed and as_factors(connectivity) is None and _density(connectivity) < 1:
            listed.append(f"{projection.source} -> {projection.target} ({1 - _density(connectivity):.0%} zeros)")
    if not listed:
        return []
    more = f" and {len(listed) - _LAYERS_NAMED} more" if len(listed) > _LAYERS_NAMED else ""
    return [
        f"Stored as sparse lists, whose zeros cost nothing: {', '.join(listed[:_LAYERS_NAMED])}{more}. "
        "The chip's core.synapse_storage chooses."
    ]


def _with_weights(network: Network, real_input: bool) -> list[Projection]:
    """The projections on the chip that hold trained weights. A max pool has only windows."""
    weights = {trained.name for trained in network.trained_layers if trained.is_weighted}
    on_chip = Pipeline.unskewed(network, real_input).on_chip
    return [p for p in on_chip if not p.is_added and not weights.isdisjoint(p.stages)]


def _stored(connectivity: Connectivity, hardware: Hardware, choice: SynapseStorage) -> Connectivity:
    if _density(connectivity) == 0:
        # Nothing but zeros is not a pruned layer, but one whose weights are yet to come.
        return connectivity
    if isinstance(connectivity, Sparse) and math.prod(connectivity.shape) > _MOST_DENSE_WEIGHTS:
        return _listed(connectivity, hardware)
    if choice == "dense" or hardware.core.whole_layers:
        return connectivity if choice != "dense" and as_factors(connectivity) is not None else _dense(connectivity)
    if choice == "sparse" or _is_better_listed(connectivity, hardware, choice):
        return _listed(connectivity, hardware)
    return _dense(connectivity)


def _is_better_listed(connectivity: Connectivity, hardware: Hardware, choice: SynapseStorage) -> bool:
    density = _density(connectivity)
    if density == 1:
        return False
    is_wire = as_factors(connectivity) is not None
    # Without an index, as in a crossbar, a list takes nothing that the dense form does not.
    if is_wire or not hardware.bits.synapse_index:
        return True
    # A chip that skips zeros does the same work in either form.
    if choice == "smallest" or hardware.core.synapses_read != "stored":
        if not _LEAST_ARRAY_DENSITY <= density <= _MOST_DENSITY_WORTH_A_LIST:
            return density < _LEAST_ARRAY_DENSITY
        return _is_smaller_listed(connectivity, hardware)
    # Finding a source's list costs about as much as one of its synapses.
    if isinstance(connectivity, Sparse):
        n_lists = np.count_nonzero(connectivity.nonzero_fan_out())
    else:
        n_lists = np.count_nonzero(connectivity.weights.any(axis=3))
    return bool(density + n_lists / _dense_size(connectivity) <= hardware.core.max_sparse_density)


def _is_smaller_listed(connectivity: Connectivity, hardware: Hardware) -> bool:
    listed = _listed(connectivity, hardware)
    dense = _dense(connectivity)
    # Only zeros count in the list's favour, not the entries of a kernel that meet nothing but padding.
    dense_bits = least_bits(dense, hardware) * min(dense.n_synapses / dense.weights.size, 1)
    listed_bits = least_bits(listed, hardware)
    if listed_bits < dense_bits and hardware.rows.word and is_flat(dense):
        # The headers and the indices of rows depend on how many neurons a core holds.
        n_targets = connectivity.shape[1]
        n_cores = math.ceil(
            max(n_targets / hardware.core.max_neurons, listed_bits / (hardware.core.synapse_memory or math.inf))
        )
        listed_bits = int(synapse_bits(listed, np.arange(n_targets) * n_cores // n_targets, n_cores, hardware).sum())
    return listed_bits < dense_bits


def _dense_size(connectivity: Connectivity) -> int:
    return math.prod(connectivity.shape) if isinstance(connectivity, Sparse) else connectivity.weights.size


def _density(connectivity: Connectivity) -> float:
    return int(np.count_nonzero(connectivity.weights != 0)) / _dense_size(connectivity)


def _dense(connectivity: Connectivity) -> Kernel:
    if isinstance(connectivity, Sparse):
        return connectivity.to_dense()
    return replace(connectivity, is_listed=False) if connectivity.is_listed else connectivity


def _listed(connectivity: Connectivity, hardware: Hardware) -> Connectivity:
    is_matrix = isinstance(connectivity, Sparse) or is_flat(connectivity)
    is_too_large = _dense_size(connectivity) > _MOST_DENSE_WEIGHTS
    # A crossbar has few input axons, so its mapper must see which sources a neuron really needs.
    is_thin = _density(connectivity) < _LEAST_ARRAY_DENSITY or not hardware.bits.synapse_index
    if is_matrix and (is_thin or is_too_large or as_factors(connectivity) is not None):
        if isinstance(connectivity, Sparse):
            return connectivity if connectivity.weights.all() else Sparse.of(connectivity.matrix)
        return Sparse.of(connectivity.weights.reshape(connectivity.shape))
    if isinstance(connectivity, Kernel) and connectivity.is_listed:
        return connectivity
    return replace(_dense(connectivity), is_listed=True)
