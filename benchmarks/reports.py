"""Sweeps, reports and calibration, for `features.py`."""

import sys
from functools import partial
from pathlib import Path

import numpy as np
from scaling import call, command, print_pairs
from simulating import STEPS, USUAL_RATE, dense

import neurosim
from neurosim.example import example_data

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.report_cases import many_cores

SAMPLES = 20
SWEEPS = {
    "prices": ("energy.spike", "1pJ..100pJ:{}", 10_000),
    "buffers": ("noc.buffer_packets", "1..{}", 10),
    "new mappings": ("core.max_neurons", "101..1{:02}", 4),
}


def sweeps(folder):
    data = example_data(samples=SAMPLES)
    for name, (key, values, fewer) in SWEEPS.items():
        run = partial(neurosim.run_sweep, data=data, effort="low")
        yield (
            f"`run_sweep`, {name}",
            "designs",
            [call(partial(run, vary={key: values.format(n)}), n) for n in (fewer, 10 * fewer)],
        )
    key, values, fewer = SWEEPS["buffers"]
    sweep = ["sweep", "--samples", SAMPLES, "--effort", "low", "--vary"]
    runs = [
        command([*sweep, f"{key}={values.format(n)}", "--out", folder / f"sweep{n}"], n) for n in (fewer, 10 * fewer)
    ]
    yield "`neurosim sweep`, buffers", "designs", runs
    grid = {"noc.buffer_packets": "1..100", "energy.spike": "1pJ..100pJ:100"}
    search = partial(neurosim.run_sweep, data=data, effort="low", vary=grid)
    yield "`run_sweep`, a search", "designs", [call(partial(search, search=n), n) for n in (20, 200)]
    search = [*sweep[:-1], *(f"--vary={key}={values}" for key, values in grid.items())]
    runs = [command([*search, "--search", n, "--out", folder / f"search{n}"], n) for n in (20, 200)]
    yield "`neurosim sweep --search`", "designs", runs


def reports(folder):
    saved = {side**2: many_cores(side).save(folder / f"cores{side}") for side in (20, 64)}

    def write(result, suffix):
        neurosim.write_report(neurosim.load_result(result), folder / f"report.{suffix}", overwrite=True)

    write(saved[400], "html")  # Imports matplotlib.
    for suffix in ("html", "md", "pdf"):
        yield f"`write_report`, {suffix}", "cores", [call(partial(write, own, suffix), n) for n, own in saved.items()]
    page = ["--out", folder / "report.html", "--overwrite"]
    yield "`neurosim report`, html", "cores", [command(["report", own, *page], n) for n, own in saved.items()]
    paper = ["--paper", "--out", folder / "paper.tex", "--overwrite"]
    yield "`neurosim report --paper`", "cores", [command(["report", own, *paper], n) for n, own in saved.items()]
    lists = {n: [saved[400]] * n for n in (3, 30)}
    write_paper = partial(neurosim.write_report, out=folder / "paper.tex", overwrite=True, paper=True)
    yield "`write_report`, for a paper", "results", [call(partial(write_paper, own), n) for n, own in lists.items()]
    yield "`neurosim report --paper`", "results", [command(["report", *own, *paper], n) for n, own in lists.items()]


def workloads(folder):
    """Each workload is the same network under another name, and so is mapped and run anew."""
    dense(0.1, USUAL_RATE).save(network := folder / "workload.nir")
    spikes = np.random.default_rng(0).random((SAMPLES, STEPS, *neurosim.load_network(network).input_shape))
    np.save(data := folder / "workload.npy", spikes < USUAL_RATE)
    listed = {n: ",".join(f"{{network: {network}, name: w{i}}}" for i in range(n)) for n in (2, 20)}
    run = partial(neurosim.run_sweep, data=data, effort="low", vary={"noc.buffer_packets": "1..4"})
    runs = [call(partial(run, workloads={f"w{i}": network for i in range(n)}), n) for n in listed]
    yield "`run_sweep`, workloads", "workloads", runs
    sweep = ["sweep", "--input", data, "--effort", "low", "--vary", "noc.buffer_packets=1..4"]
    runs = [command([*sweep, "--workloads", own, "--out", folder / f"shared{n}"], n) for n, own in listed.items()]
    yield "`neurosim sweep --workloads`", "workloads", runs


def _write_board(path, n_runs):
    """Counts that vary apart, and an energy and a latency that follow them within a few per cent."""
    rng = np.random.default_rng(0)
    sizes = {"synaptic_ops": 1e6, "neuron_updates": 1e5, "spikes": 1e4, "packets": 3e4, "hops": 1e5, "barriers": 100}
    counts = np.rint(rng.lognormal(0, 1, (n_runs, len(sizes))) * list(sizes.values()))
    shares = (counts / list(sizes.values())).mean(axis=1)
    measured = shares[:, None] * [50e-6, 1e-3] * rng.normal(1, 0.03, (n_runs, 2))
    table = np.column_stack([counts, rng.integers(1, 100, n_runs), measured])
    header = ",".join([*sizes, "cores_used", "energy (J)", "latency (s)"])
    np.savetxt(path, table, "%.10g", ",", header=header, comments="")
    return path


def calibrations(folder):
    boards = {n: _write_board(folder / f"board{n}.csv", n) for n in (200, 2000)}
    fit = partial(neurosim.calibrate, hardware="loihi", uncounted="included")
    yield "`calibrate`", "runs", [call(partial(fit, own), n) for n, own in boards.items()]
    options = ["--hw", "loihi", "--uncounted", "included"]
    yield (
        "`neurosim hw calibrate`",
        "runs",
        [command(["hw", "calibrate", own, *options], n) for n, own in boards.items()],
    )


def measure(folder):
    print_pairs(
        "Sweeps and reports", (job for jobs in (sweeps, workloads, reports, calibrations) for job in jobs(folder))
    )
