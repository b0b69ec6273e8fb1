"""Reruns the commands of docs/training.md, and says which figures meet their targets.

    python benchmarks/six_models.py [mnist-mlp] [mnist-cnn] [n-mnist] [cifar-10] [-- OPTIONS FOR compare]

Each case trains its models, which takes minutes.
"""

import json
import resource
import sys
import tempfile
from pathlib import Path

from common import NEUROSIM, REFERENCE, print_machine, run_command, verdict

MAX_MINUTES = 20
MAX_CONVERSION_LOSS = 3
CHIP = "--hw generic --timing analytic --effort low"
CASES = {
    "mnist-mlp": (
        "mnist",
        "784-512-10 --ann-epochs 10 --epochs 5",
        {"ANN": 98, "converted": 97.7, "STBP bernoulli": 97.7},
    ),
    "mnist-cnn": (
        "mnist",
        "32C3-AP2-32C3-AP2-128FC-10 --ann-epochs 3 --epochs 2 --steps 6 --converted-steps 24",
        {"ANN": 99, "converted": 98.7, "STBP bernoulli": 98.7},
    ),
    "n-mnist": (
        "nmnist",
        "16C5S2-32C3-AP2-10 --epochs 15 --batch-size 32",
        {"ANN binary": 85, "ANN intensity": 85, "STBP spikes": 85},
    ),
    "cifar-10": (
        "cifar10/cifar-10-binary.tar.gz",
        "16C3-AP2-32C3-AP2-64C3-AP2-10 --encoding direct,bernoulli --mirror --ann-epochs 15 --epochs 10 --steps 6",
        {"ANN": 65, "STBP direct": 55},
    ),
}


def cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(name, folder, further):
    data, options, targets = CASES[name]
    print(f"\nneurosim compare {options} --input {data} {CHIP}", flush=True)
    command = [*NEUROSIM, "compare", *options.split(), "--input", REFERENCE / "data" / data, *CHIP.split()]
    before = cpu_seconds()
    finished = run_command([*command, "--out", folder, "--json", *further])
    rows = {row["model"]: row for row in json.loads(finished.out)["rows"]}
    for model, row in rows.items():
        for state, key in (("as trained", "accuracy"), ("deployed", "deployed_accuracy")):
            if row[key] is not None:
                judge(f"{model}, {state}", round(100 * row[key], 6), target(model, targets, rows))
    print(f"CPU time: {(cpu_seconds() - before) / 60:.1f} min; peak memory: {finished.peak_mb:,.0f} MB")
    verdict("wall time", finished.seconds / 60, MAX_MINUTES, " min", at_most=True)


def target(model, targets, rows):
    if model == "converted" and model not in targets:
        return round(100 * rows["ANN"]["accuracy"] - MAX_CONVERSION_LOSS, 6)
    return targets.get(model)


def judge(label, percent, least):
    if least is None:
        print(f"{label}: {percent:.4g} % (no target)")
    else:
        verdict(label, percent, least, " %")


def main(arguments):
    split = arguments.index("--") if "--" in arguments else len(arguments)
    if unknown := set(arguments[:split]) - set(CASES):
        sys.exit(f"There is no case {unknown.pop()}. Choose from: {', '.join(CASES)}.")
    print_machine()
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments[:split] or CASES:
            measure(name, Path(folder) / name, arguments[split + 1 :])


if __name__ == "__main__":
    main(sys.argv[1:])
