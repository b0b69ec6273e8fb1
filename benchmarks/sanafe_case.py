"""A chain of IF layers with a constant input in SANA-FE, from our NIR file and mapping. Prints its figures as JSON.

    python benchmarks/sanafe_case.py CASE MAPPING.csv MODEL STEPS THREADS...

CASE holds model.nir and case.npz. Each THREADS is a pair such as 2,1: processing threads and scheduler threads.
"""

import csv
import json
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import sanafe


def build_network(case):
    network, groups = sanafe.Network(), {}
    with h5py.File(case / "model.nir") as file:
        nodes, following = file["node/nodes"], dict(file["node/edges"].asstr()[()])
        name, wires, source, shape = "input", None, None, None
        while name := following.get(name):
            node = nodes[name]
            wires = node if "weight" in node else wires
            if "v_threshold" in node:
                threshold = node["v_threshold"][()]
                target = network.create_neuron_group(name, threshold.size, {"threshold": float(threshold.max())})
                if groups:
                    connect(source, shape, wires, target)
                groups[name], source, shape = target, target, threshold.shape
    currents = np.load(case / "case.npz")["input"][0, 0].ravel()
    for neuron, current in zip(next(iter(groups.values())), currents.tolist(), strict=True):
        neuron.set_attributes(model_attributes={"bias": current})
    return network, groups


def connect(source, shape, wires, target):
    weight = wires["weight"][()]
    if weight.ndim == 2:
        source.connect_neurons_dense(target, {"weight": weight.T.ravel().tolist()})
        return
    (count, channels, height, width), (_, rows, columns), stride = weight.shape, shape, wires["stride"][()].tolist()
    weights = {"weight": weight.transpose(2, 3, 1, 0).ravel().tolist()}
    source.connect_neurons_conv2d(target, weights, columns, rows, channels, width, height, count, *stride)


def load(case, mapping_path):
    architecture = sanafe.load_loihi()
    network, groups = build_network(Path(case))
    tiles = architecture.tiles
    with open(mapping_path, newline="") as file:  # noqa: PTH123
        for row in csv.DictReader(file):
            tile = tiles[int(row["x"]) * 4 + int(row["y"])]
            groups[row["layer"]][int(row["neuron"])].map_to_core(tile.cores[int(row["core"])])
    chip = sanafe.SpikingChip(architecture)
    chip.load(network)
    return chip


def main(case, mapping_path, model, steps, *thread_settings):
    started = time.perf_counter()
    chip = load(case, mapping_path)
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
