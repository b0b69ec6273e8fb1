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


class Finished(NamedTuple):
    seconds: float
    peak_mb: float
    out: str
    err: str


def run_command(command, **environment):
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        started = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=out, stderr=err, env=os.environ | environment)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        out.seek(0)
        err.seek(0)
        if status:
            sys.exit(f"{command} failed:\n{err.read()}")
        peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return Finished(seconds, peak_bytes / 1e6, out.read(), err.read())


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
