"""neurosim's own run time in a chip's integer arithmetic, against the same network in floating point.

python benchmarks/chip_arithmetic.py
"""

import time

from common import CASES, print_machine

import neurosim

REPEATS = 7
NETWORKS = {
    "mnist_mlp": ("loihi", {"framework": "snntorch"}),
    "nmnist_cnn": ("speck", {"framework": "sinabs", "v_min": -1}),
}
"""For each reference case, its chip and the options that load it."""


def best_of(*measures):
    """Return each measure's least result. They take turns, so that a busy machine slows all alike."""
    rounds = [[measure() for measure in measures] for _ in range(REPEATS)]
    return [min(own) for own in zip(*rounds, strict=True)]


def compare(name, preset, options):
    network = neurosim.load_network(CASES / name / "model.nir", **options)
    data = neurosim.load_data(CASES / name / "case.npz")
    chip = neurosim.load_hardware(preset)
    # On few cores the packets take little time, so they do not hide the arithmetic.
    mapping = neurosim.map_network(network, chip, objective="cores")

    def dynamics_s(hardware):
        started = time.process_time()
        neurosim.outputs(network, data, hardware, threads=1)
        return time.process_time() - started

    def run_s(numerics):
        wall = neurosim.run(network, data, chip, mapping=mapping, numerics=numerics).wall_s
        return wall.simulate, wall.compare

    (in_float, _), (on_chip, stages) = best_of(lambda: run_s("float"), lambda: run_s("chip"))
    times = {
        "`outputs`, CPU time on one thread": best_of(lambda: dynamics_s(None), lambda: dynamics_s(chip)),
        "`wall_s.simulate`": (in_float, on_chip),
        "the same, plus `wall_s.compare`": (in_float, on_chip + stages),
    }
    for part, (float_s, chip_s) in times.items():
        print(f"| {name} on {preset} | {part} | {float_s:.3f} | {chip_s:.3f} | {chip_s / float_s:.2f} |")


if __name__ == "__main__":
    print_machine()
    print("| Network | Part | Float (s) | Chip (s) | Ratio |")
    print("|---" * 5 + "|")
    for name, (preset, options) in NETWORKS.items():
        compare(name, preset, options)
