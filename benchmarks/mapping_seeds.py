"""How much the mapper's seeds differ in their energy-delay product, timed exactly on samples that none of them saw.

python benchmarks/mapping_seeds.py [NETWORK ...]
"""

import sys

import mapping_networks
import numpy as np
from common import print_machine, verdict

import neurosim

SEEDS = range(10, 15)
SEEN, UNSEEN_STEPS = 16, 1200
LARGE_SPARSE = {"sparse_1m": (16_000, 64), "sparse_10m": (25_000, 400), "sparse_100m": (100_000, 1000)}
"""By their synapses: the neurons, and the fan-in of each."""
CASES = [(name, "mesh") for name in ("mlp", "recurrent", "random_sparse", "residual", "cnn", *LARGE_SPARSE)]
CASES += [("cnn", "torus")]


def load(name):
    """The network, the samples that the mapper sees, and those that score it."""
    if name in LARGE_SPARSE:
        # A step has up to a million packets, so one sample must do.
        spikes = np.random.default_rng(1).random((2, 100, 1000)) < mapping_networks.RATE
        return mapping_networks.large_recurrent(*LARGE_SPARSE[name]), spikes[:1], spikes[1:]
    network, spikes = getattr(mapping_networks, name)()
    return network, spikes[:SEEN], spikes[SEEN : SEEN + UNSEEN_STEPS // spikes.shape[1]]


def compare_seeds(name, topology):
    network, seen, unseen = load(name)
    chip = neurosim.load_hardware("generic", {"noc.topology": topology})
    scores, cores = [], []
    for seed in SEEDS:
        mapping = neurosim.map_network(network, chip, data=seen, seed=seed)
        result = neurosim.run(network, unseen, chip, mapping=mapping, timing_tolerance=0)
        scores.append(result.energy_j.total * result.latency_s)
        cores.append(mapping.n_cores)
    print(f"{name} on a {topology}: " + ", ".join(f"{s:.4g} J s on {n}" for s, n in zip(scores, cores, strict=True)))
    verdict("  The worst seed over the best", 100 * (max(scores) / min(scores) - 1), 3, " %", at_most=True)


if __name__ == "__main__":
    print_machine()
    for case in CASES:
        if case[0] in sys.argv[1:] or len(sys.argv) == 1:
            compare_seeds(*case)
