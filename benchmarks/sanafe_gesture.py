"""The gesture case in SANA-FE, from the same NIR file and mapping. Prints its figures as JSON.

    python benchmarks/sanafe_gesture.py MAPPING.csv MODEL STEPS THREADS...

Each THREADS is a pair such as 2,1: processing threads and scheduler threads.
"""

import csv
import json
import sys
import time

import h5py
import numpy as np
import sanafe
from common import CASES


def build_network():
    network = sanafe.Network()
    with h5py.File(CASES / "gesture/model.nir") as file:
        nodes = file["node/nodes"]
        thresholds = {f"if{i}": nodes[f"if{i}/v_threshold"][()] for i in range(6)}
        groups = {
            name: network.create_neuron_group(name, threshold.size, {"threshold": float(threshold.max())})
            for name, threshold in thresholds.items()
        }
        for i in range(1, 5):
            weight, stride = nodes[f"conv{i}/weight"][()], nodes[f"conv{i}/stride"][()].tolist()
            count, channels, height, width = weight.shape
            _, rows, columns = thresholds[f"if{i - 1}"].shape
            weights = {"weight": weight.transpose(2, 3, 1, 0).ravel().tolist()}
            source, target = groups[f"if{i - 1}"], groups[f"if{i}"]
            source.connect_neurons_conv2d(target, weights, columns, rows, channels, width, height, count, *stride)
        groups["if4"].connect_neurons_dense(groups["if5"], {"weight": nodes["dense/weight"][()].T.ravel().tolist()})
    currents = np.load(CASES / "gesture/case.npz")["input"][0, 0].ravel()
    for neuron, current in zip(groups["if0"], currents.tolist(), strict=True):
        neuron.set_attributes(model_attributes={"bias": current})
    return network, groups


def load(mapping_path):
    architecture = sanafe.load_loihi()
    network, groups = build_network()
    tiles = architecture.tiles
    with open(mapping_path, newline="") as file:  # noqa: PTH123
        for row in csv.DictReader(file):
            tile = tiles[int(row["x"]) * 4 + int(row["y"])]
            groups[row["layer"]][int(row["neuron"])].map_to_core(tile.cores[int(row["core"])])
    chip = sanafe.SpikingChip(architecture)
    chip.load(network)
    return chip


def main(mapping_path, model, steps, *thread_settings):
    started = time.perf_counter()
    chip = load(mapping_path)
    load_s, runs = time.perf_counter() - started, {}
    for setting in thread_settings:
        processing, scheduler = map(int, setting.split(","))
        chip.reset()
        started = time.perf_counter()
        result = chip.sim(int(steps), timing_model=model, processing_threads=processing, scheduler_threads=scheduler)
        runs[setting] = {
            "simulate_s": time.perf_counter() - started,
            "synaptic_ops": result["spikes"],
            "energy_j": result["energy"]["total"],
            "latency_s": result["sim_time"],
        }
    print("\n" + json.dumps({"load_s": load_s, "runs": runs}))


if __name__ == "__main__":
    main(*sys.argv[1:])
