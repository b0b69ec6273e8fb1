"""How fast event files are read, and whether memory grows with the data."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import h5py
import numpy as np
from common import CASES, NEUROSIM, REFERENCE, median_seconds, print_machine, run_command, verdict

import neurosim

EVENTS = REFERENCE / "data/events"
LONG = 5_000_000
# The files with a header of so many bytes are repeated to LONG events; a short one mostly times opening it.
HEADERS = {
    "aedat2_dvs128.aedat": 4612,
    "aedat2_davis240c.aedat": 175268,
    "aedat31_reencoded.aedat": 105,
    "prophesee_ncars.dat": 91 + 2,
    "prophesee_evt2.raw": 166,
    "prophesee_evt3.raw": 166,
    "nmnist.bin": 0,
}


def repeated(name, events, folder):
    data, path = (EVENTS / name).read_bytes(), Path(folder, name)
    once = len(neurosim.read_events(EVENTS / name))
    with path.open("wb") as file:
        file.write(data[: HEADERS[name]])
        for _ in range(events // once + 1):
            file.write(data[HEADERS[name] :])
    if len(neurosim.read_events(path)) != once * (events // once + 1):
        sys.exit(f"{name}: its header does not have {HEADERS[name]} bytes.")
    return path


def millions_per_second(path):
    return len(neurosim.read_events(path)) / median_seconds(partial(neurosim.read_events, path)) / 1e6


def reading_speed(folder):
    for path in [*(repeated(name, LONG, folder) for name in HEADERS), *sorted(EVENTS.glob("*.aedat4"))]:
        verdict(path.name, millions_per_second(path), 20, " M events/s")
    events = neurosim.read_events(Path(folder, "prophesee_evt2.raw"))
    with h5py.File(path := Path(folder, "plain.h5"), "w") as file:
        file.update(t=events.t, x=events.x.astype(np.uint16), y=events.y.astype(np.uint16), p=events.p)
    verdict(path.name, millions_per_second(path), 20, " M events/s")
    print(f"text: {millions_per_second(EVENTS / 'text_slider_depth.txt'):.2g} M events/s")


def memory_for_digits():
    command = [*NEUROSIM, "run", CASES / "mnist_mlp/model.nir", "--input", REFERENCE / "data/mnist"]
    command += "--from snntorch --hw generic --encoding bernoulli --steps 25 --threads 2 --samples".split()
    run_command([*command, 1])
    few, many = (run_command([*command, digits]).peak_mb for digits in (1000, 10000))
    print(f"peak memory: {few:.0f} MB for 1,000 digits, {many:.0f} MB for 10,000")
    verdict("difference", abs(many / few - 1) * 100, 20, " %", at_most=True)


if __name__ == "__main__":
    print_machine()
    # First, because a child's peak memory starts at that of this process.
    memory_for_digits()
    with tempfile.TemporaryDirectory() as scratch:
        reading_speed(scratch)
