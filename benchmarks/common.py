"""What the benchmarks share: the reference cases, and timing a call or a command."""

import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

REFERENCE = Path(os.environ.get("NEUROSIM_REFERENCE_DIR") or Path(__file__).parents[2] / "shared")
CASES = REFERENCE / "cases"
NEUROSIM = [sys.executable, "-m", "neurosim"]
GESTURE = [
    *(CASES / "gesture/model.nir", "--input", CASES / "gesture/case.npz"),
    *"--from nir --dt 1 --encoding direct --hw loihi-sanafe --numerics float".split(),
]


# A child's peak memory starts at its parent's, so a small process stands in between.
_LAUNCHER = """
import os, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
with open(sys.argv[1], "w") as file:
    print(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss, file=file)
sys.exit(status != 0)
"""


class Finished(NamedTuple):
    seconds: float
    peak_mb: float
    out: str
    err: str
    cpu_s: float


def run_command(command, **environment):
    """With Python's bytecode cached, as it is in an installed package."""
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | environment
    with tempfile.NamedTemporaryFile("r") as usage:
        launch = [sys.executable, "-ISc", _LAUNCHER, usage.name, *map(str, command)]
        done = subprocess.run(launch, capture_output=True, text=True, env=environment)
        if done.returncode:
            sys.exit(f"{command} failed:\n{done.stderr}")
        seconds, cpu_s, peak = map(float, usage.read().split())
    return Finished(seconds, megabytes(peak), done.stdout, done.stderr, cpu_s)


def megabytes(ru_maxrss):
    return ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def median_seconds(call, repeats=5):
    """After one call to warm up."""
    call()
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def print_machine():
    if not CASES.is_dir():
        sys.exit("No reference cases. Set NEUROSIM_REFERENCE_DIR to the folder that holds cases/.")
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")


def verdict(label, value, target, unit="x", at_most=False):
    met = value <= target if at_most else value >= target
    goal = f"{'<=' if at_most else '>='} {target:g}{unit}"
    print(f"{label}: {value:.4g}{unit} (target {goal}: {'met' if met else 'MISSED'})")
