"""Our mappings of the gesture case, loaded into SANA-FE and scored by its `detailed` model against the hand mapping.

pip install ".[benchmark]"
python benchmarks/mapping_gesture.py
"""

import json
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

from against_sanafe import CASE, sanafe
from common import print_machine, verdict

import neurosim

TARGETS = {None: 3.5, 42: 2.4}
"""By the most cores allowed."""
SEEDS = (0, 1, 2)


def main():
    print_machine()
    hand = json.loads((CASE / "expected.json").read_text())
    network = neurosim.load_network(CASE / "model.nir", "nir", dt=1)
    data = neurosim.load_data(CASE / "case.npz", encoding="direct")
    neurosim.map_network(network, "loihi-sanafe", data=data, max_cores=32)  # Compiles the kernels.
    for (max_cores, target), seed in product(TARGETS.items(), SEEDS):
        started = time.perf_counter()
        mapping = neurosim.map_network(network, "loihi-sanafe", data=data, max_cores=max_cores, seed=seed)
        seconds = time.perf_counter() - started
        with tempfile.TemporaryDirectory() as folder:
            path = mapping.save(Path(folder) / "mapping.csv")
            run = sanafe(CASE, path, "detailed", 1000, ["2,1"])["runs"]["2,1"]
        if run["synaptic_ops"] != hand["counts"]["synaptic_ops"]:
            sys.exit("SANA-FE did other work than with the hand mapping, so the scores do not compare.")
        print(f"Seed {seed}, {mapping.n_cores} cores: {run['energy_j']:.4g} J, {run['latency_s']:.4g} s")
        gain = hand["energy_j"]["total"] * hand["latency_s"]["detailed"] / (run["energy_j"] * run["latency_s"])
        verdict("  Energy-delay product below the hand mapping's", gain, target)
        verdict("  Mapping", seconds, 5, " s", at_most=True)


if __name__ == "__main__":
    main()
