"""The time and size of a report, for the gesture case and for 4,096 cores."""

import resource
import sys
import tempfile
from pathlib import Path

from common import CASES, GESTURE, NEUROSIM, print_machine, run_command, verdict

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.report_cases import many_cores


def children_cpu_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def measure(name, folder, most_seconds, most_mb):
    page, runs = folder / "report.html", []
    for _ in range(3):
        before = children_cpu_seconds()
        seconds = run_command([*NEUROSIM, "report", folder, "--out", page, "--overwrite"]).seconds
        runs.append((seconds, children_cpu_seconds() - before))
    wall, cpu = map(min, zip(*runs, strict=True))
    verdict(f"{name}: the whole command, with {cpu:.2f} s of CPU", wall, most_seconds, " s", at_most=True)
    verdict(f"{name}: the page", page.stat().st_size / 1e6, most_mb, " MB", at_most=True)


if __name__ == "__main__":
    print_machine()
    with tempfile.TemporaryDirectory() as scratch:
        gesture, large = Path(scratch, "gesture"), Path(scratch, "large")
        run_command([*NEUROSIM, "run", *GESTURE, "--mapping", CASES / "gesture/mapping.csv", "--out", gesture])
        measure("gesture", gesture, 3, 2)
        many_cores().save(large)
        measure("4,096 cores", large, 10, 5)
