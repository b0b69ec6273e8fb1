"""Three sweeps of the gesture case, each as a whole command, against SANA-FE's time for one design.

pip install ".[benchmark]"
python benchmarks/sweeps.py [--without-sanafe]
"""

import csv
import sys
import tempfile
from pathlib import Path

from against_sanafe import CASE, MAPPING, sanafe
from common import GESTURE, NEUROSIM, print_machine, run_command, verdict


def varying(*assignments):
    return [word for assignment in assignments for word in ("--vary", assignment)]


PRICES = varying(*(f"energy.{event}=1pJ..100pJ:10:log" for event in ("conv_op", "neuron_update", "spike", "hop_x")))
LINKS = varying("noc.buffer_packets=1..16:log", "time.link_x=1ns..16ns:5:log", "time.link_y=2ns..16ns:4:log")
CORES = varying("core.max_neurons=300..1024:50", "mesh.width=8..11")
SWEEPS = {
    "energy prices": (10_000, 5, [*PRICES, "--mapping", MAPPING]),
    "buffers and links, cycle timing": (100, 45, [*LINKS, "--mapping", MAPPING]),
    "new mappings, analytic timing": (200, 120, [*CORES, "--effort", "low", "--timing", "analytic"]),
}


def sweep(options, n_points):
    with tempfile.TemporaryDirectory() as out:
        done = run_command([*NEUROSIM, "sweep", *GESTURE, *options, "--out", out])
        with Path(out, "results.csv").open(encoding="utf-8", newline="") as file:
            if sum(row["status"] == "ok" for row in csv.DictReader(file)) != n_points:
                sys.exit(f"Not all {n_points} designs ran, so the time means nothing.")
    return done


def sanafe_seconds():
    """It loads and simulates again for each design. This is its fastest setting on two cores."""
    peer = sanafe(CASE, MAPPING, "detailed", 1000, ["2,1"])
    load_s, simulate_s = peer["load_s"], peer["runs"]["2,1"]["simulate_s"]
    print(f"SANA-FE, one design: {load_s:.1f} s to load and {simulate_s:.1f} s to simulate")
    return load_s + simulate_s


def main():
    print_machine()
    peer_s = None if "--without-sanafe" in sys.argv else sanafe_seconds()
    sweep(["--vary", "noc.buffer_packets=4", "--effort", "low"], 1)  # Compiles the engine and the mapper.
    peak_mb = {}
    for name, (n_points, target_s, options) in SWEEPS.items():
        done = sweep(options, n_points)
        verdict(f"{n_points:,} {name}", done.seconds, target_s, " s", at_most=True)
        ratio = f"; {peer_s * n_points / done.seconds:,.0f}x SANA-FE for each design" if peer_s else ""
        print(f"  {done.cpu_s:.1f} CPU seconds, {done.peak_mb:.0f} MB{ratio}")
        peak_mb[name] = done.peak_mb
    tenfold = sweep([*PRICES, *varying("energy.hop_y=1pJ..10pJ:10"), "--mapping", MAPPING], 100_000)
    print(f"100,000 energy prices: {tenfold.seconds:.1f} s, {tenfold.peak_mb:.0f} MB")
    verdict("Memory for ten times the points", tenfold.peak_mb / peak_mb["energy prices"], 1.1, at_most=True)


if __name__ == "__main__":
    main()
