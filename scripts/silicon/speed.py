"""The tool's own run time in a chip's integers, against floats."""

import os
import platform
import time

import neurosim

from .accuracy import CASES
from .page import paragraphs, table, verdict

REPEATS = 7


def _dynamics_s(network, data, chip):
    started = time.process_time()
    neurosim.outputs(network, data, chip, threads=1)
    return time.process_time() - started


def _best(*measures):
    """They take turns, so that a busy machine slows all alike. Each gives a tuple of times."""
    rounds = [[measure() for measure in measures] for _ in range(REPEATS)]
    return [min(own) for own in zip(*rounds, strict=True)]


def _rows(case, cases):
    network, data = case.load(cases)
    chip = neurosim.load_hardware(case.chip)
    # On few cores the packets take little time, so they do not hide the arithmetic.
    mapping = neurosim.map_network(network, chip, objective="cores")

    def whole_run(numerics):
        wall = neurosim.run(network, data, chip, mapping=mapping, numerics=numerics).wall_s
        return wall.simulate, wall.compare

    floats, integers = _best(lambda: _dynamics_s(network, data, None), lambda: _dynamics_s(network, data, chip))
    (plain, _), (deployed, compare) = _best(lambda: whole_run("float"), lambda: whole_run("chip"))
    times = {
        "dynamics": (floats, integers),
        "`wall_s.simulate`": (plain, deployed),
        "the same, plus `wall_s.compare`": (plain, deployed + compare),
    }
    for part, (before, after) in times.items():
        ratio = after / before
        yield (
            f"{case.title}, `{case.chip}`",
            part,
            f"{before:.3f}",
            f"{after:.3f}",
            f"{ratio:.2f}",
            verdict(ratio <= 1.5),
        )


def section(cases):
    rows = [row for case in CASES for row in _rows(case, cases)]
    return paragraphs(
        f"""The best of {REPEATS} runs on {os.cpu_count()} {platform.machine()} cores. The dynamics are the CPU time of
        `neurosim.outputs` on one thread, with and without the chip, quantisation included. The rest is the wall time of
        `run`, where `compare` simulates up to three more networks to split the loss by cause.""",
        table(("Network", "Part", "Float, s", "Chip, s", "Ratio", "At most 1.5"), rows),
    )
