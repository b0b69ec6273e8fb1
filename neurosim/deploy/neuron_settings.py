"""Cores whose neurons pick their threshold and their decays from small tables.

Spikes do not depend on the mapping, so a layer's values are merged until any one core could hold them all. The layers
that share a core share its tables.
"""

import warnings
from dataclasses import replace

import numpy as np

from neurosim.arrays import Doubles, Ints
from neurosim.hardware.schema import Hardware
from neurosim.network.model import Network, Neuron, Population

_NO_LEAK = 1e-5
"""Leaks are compared by their ratio, for which none at all counts as this share in a step."""
_ROUNDS = 25


def with_merged_settings(network: Network, hardware: Hardware) -> tuple[Network, list[str]]:
    """The network itself, if each layer's settings fit a core's tables; and a note on each merge."""
    populations = list(network.populations)
    notes: list[str] = []
    for layer in network.layers:
        neuron, own_notes = _merged(layer, hardware)
        if own_notes:
            populations[network.index[layer.name]] = replace(layer, neuron=neuron)
            notes += own_notes
    return (replace(network, populations=tuple(populations)) if notes else network), notes


def table_entries(layer: Population, hardware: Hardware) -> dict[str, Doubles]:
    """For each table that the chip limits, the entry that each neuron needs, or one row for them all."""
    neuron, _ = _merged(layer, hardware)
    entries = {}
    if hardware.core.max_thresholds and neuron.threshold is not None:
        entries["thresholds"] = _thresholds(neuron)
    if hardware.core.max_decays:
        decays = _decays(neuron)
        entries["decays"] = np.column_stack([decays, np.full(len(decays), neuron.refractory_steps)])
    return entries


def table_share(layer: Population, hardware: Hardware) -> float:
    """How much of a core's fuller table the whole layer takes."""
    limits = {"thresholds": hardware.core.max_thresholds, "decays": hardware.core.max_decays}
    entries = table_entries(layer, hardware)
    return max((_count(rows) / (limits[table] or np.inf) for table, rows in entries.items()), default=0.0)


def _thresholds(neuron: Neuron) -> Doubles:
    return np.asarray(neuron.threshold, float).reshape(-1, 1)


def _decays(neuron: Neuron) -> Doubles:
    """[neuron, 2]: what a step leaves of the potential and of the current."""
    current = 0.0 if neuron.syn_decay is None else neuron.syn_decay
    return np.column_stack(np.broadcast_arrays(np.ravel(neuron.decay), np.ravel(current))).astype(float)


def _count(rows: Doubles) -> int:
    return 1 if (rows == rows[0]).all() else len(np.unique(rows, axis=0))


def _merged(layer: Population, hardware: Hardware) -> tuple[Neuron, list[str]]:
    neuron = layer.neuron
    assert neuron is not None
    notes = []
    most = hardware.core.max_thresholds
    if most and neuron.threshold is not None and _count(thresholds := _thresholds(neuron)) > most:
        # Like a logarithm, which makes an error relative, but for either sign.
        sizes = np.arcsinh(100 * thresholds / (np.median(np.abs(thresholds)) or 1))
        neuron = replace(neuron, threshold=thresholds[_representatives(sizes, most), 0])
        notes.append(f"{layer.name}: its {_count(thresholds):,} thresholds were merged into the {most} of a core.")
    most = hardware.core.max_decays
    if most and _count(decays := _decays(neuron)) > most:
        leaks = np.log(np.abs(1 - decays) + _NO_LEAK)
        potential, current = decays[_representatives(leaks, most)].T
        neuron = replace(neuron, decay=potential, syn_decay=None if neuron.syn_decay is None else current)
        notes.append(f"{layer.name}: its {_count(decays):,} decay settings were merged into the {most} of a core.")
    return neuron, notes


def _representatives(points: Doubles, n_clusters: int) -> Ints:
    """For each point, the one nearest to the centre of its k-means cluster. It is already on the chip's grid."""
    # Imported late, as few networks need it.
    from scipy.cluster.vq import kmeans2, vq

    with warnings.catch_warnings():
        # An empty cluster only leaves an entry of the table unused.
        warnings.simplefilter("ignore")
        centres, _ = kmeans2(points, n_clusters, _ROUNDS, minit="++", rng=np.random.default_rng(0))
    chosen, _ = vq(centres, points)
    nearest, _ = vq(points, points[chosen])
    return np.asarray(chosen[nearest], np.int64)
