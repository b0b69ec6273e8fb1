"""A whole default `run` on `tiled` and on `crossbar`, against the same run on `generic`, in CPU time.

python benchmarks/other_chips.py [resnet]

With `resnet`, it runs SEW-ResNet18 at 224 x 224 instead, which needs what benchmarks/whole_run.py needs.
"""

import sys
import time

import numpy as np
from common import CASES, print_machine, verdict
from simulating import STEPS, USUAL_RATE, dense

import neurosim

CHIPS = {
    "tiled": ("tiled", {}),
    "tiled, with memories so small that it takes turns": ("tiled", {"core.synapse_memory": "4 KiB"}),
    "crossbar": ("crossbar", {}),
}


def usual_cases():
    for name, framework, options in (("mnist_mlp", "snntorch", {}), ("nmnist_cnn", "sinabs", {"v_min": -1})):
        network = neurosim.load_network(CASES / name / "model.nir", framework, **options)
        yield name, network, neurosim.load_data(CASES / name / "case.npz")
        if name == "mnist_mlp":
            case = np.load(CASES / name / "case.npz")
            inputs, labels = np.tile(case["input"], (10, 1, 1)), np.tile(case["labels"], 10)
            yield f"{name}, on ten times the samples", network, neurosim.load_data(inputs, labels=labels)
    network = dense(10, USUAL_RATE)
    spikes = np.random.default_rng(0).random((20, STEPS, *network.input_shape)) < USUAL_RATE
    yield "An MLP of 20 million synapses", network, neurosim.load_data(spikes)


def resnet():
    from whole_run import STEPS, large_pictures, over_time, seeded_model

    pictures = large_pictures()[:2]
    network = neurosim.from_torch(seeded_model(pictures[:1], 1000), over_time(pictures[:1]).contiguous())
    yield "SEW-ResNet18", network, neurosim.load_data(pictures.numpy(), encoding="direct", steps=STEPS)


def cpu_seconds(label, network, data, chip):
    neurosim.run(network, data.head(1), chip, effort="low", timing_tolerance="1%")  # Loads the kernels.
    started = time.process_time()
    result = neurosim.run(network, data, chip)
    seconds = time.process_time() - started
    costs = f"{result.energy_j.total * 1e6:,.1f} µJ and {result.latency_s * 1e6:,.0f} µs on {result.cores_used} cores"
    phases = ", ".join(f"{phase} {wall:.1f} s" for phase, wall in result.wall_s)
    print(f"  {label}: {costs}; {seconds:.1f} CPU seconds ({phases})", flush=True)
    return seconds


if __name__ == "__main__":
    print_machine()
    for name, network, data in resnet() if "resnet" in sys.argv else usual_cases():
        print(name)
        generic_s = cpu_seconds("generic", network, data, neurosim.load_hardware("generic"))
        for label, chip in CHIPS.items():
            seconds = cpu_seconds(label, network, data, neurosim.load_hardware(*chip))
            verdict("    Times as long", seconds / generic_s, 2, at_most=True)
