"""neurosim and SANA-FE on the gesture case, in one run.

pip install ".[benchmark]"
python benchmarks/against_sanafe.py
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

from common import CASES, GESTURE, NEUROSIM, print_machine, run_command, verdict

MAPPING = CASES / "gesture/mapping.csv"
THREAD_SETTINGS = ("1,0", "2,0", "1,1", "2,1", "2,2")


def sanafe(mapping, model, steps, settings):
    done = run_command(
        [sys.executable, Path(__file__).with_name("sanafe_gesture.py"), mapping, model, steps, *settings]
    )
    return json.loads(done.out.splitlines()[-1]) | {"peak_mb": done.peak_mb}


def main():
    print_machine()
    command = [*NEUROSIM, "run", *GESTURE, "--mapping", MAPPING, "--json"]
    with tempfile.TemporaryDirectory() as cache:
        first = run_command(command, NEUROSIM_CACHE_DIR=cache)
        warm = [run_command(command, NEUROSIM_CACHE_DIR=cache) for _ in range(5)]
    results = [json.loads(run.out) for run in warm]
    simulate_s = statistics.median(result["wall_s"]["simulate"] for result in results)
    command_s = statistics.median(run.seconds for run in warm)

    peer = sanafe(MAPPING, "detailed", 1000, THREAD_SETTINGS)
    for setting, run in peer["runs"].items():
        print(f"SANA-FE detailed, threads {setting}: {run['simulate_s']:.1f} s")
    fastest = min(peer["runs"].values(), key=lambda run: run["simulate_s"])
    print(f"SANA-FE: load {peer['load_s']:.1f} s, {peer['peak_mb']:.0f} MB")
    print(f"neurosim: simulate {simulate_s:.3f} s, whole command {command_s:.2f} s")
    print(f"Energy: {results[0]['energy_j']['total']:.6e} J against {fastest['energy_j']:.6e} J")
    print(f"Latency: {results[0]['latency_s']:.6e} s against {fastest['latency_s']:.6e} s")
    if fastest["synaptic_ops"] != results[0]["counts"]["synaptic_ops"]:
        sys.exit("The two tools did different work, so their times do not compare.")

    verdict("Simulation", fastest["simulate_s"] / simulate_s, 50)
    verdict("Whole warm command", (peer["load_s"] + fastest["simulate_s"]) / command_s, 10)
    verdict("Peak memory", max(run.peak_mb for run in warm), 500, " MB", at_most=True)
    verdict("First run, with compilation", first.seconds, 40, " s", at_most=True)
    print(f"The first run says: {first.err.splitlines()[0]}")


if __name__ == "__main__":
    main()
