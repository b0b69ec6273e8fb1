"""The routers against BookSim 2, through the kernel that `run` uses."""

import csv

import numpy as np

import neurosim
from neurosim.engine.noc.mesh import Delivery, build_mesh
from neurosim.engine.noc.routers import route_packets

from .page import error, paragraphs, table

SIDE, WARM_UP = 8, 1000
SATURATION = {"uniform": (0.40, 0.40), "transpose": (0.14, 0.14), "bitcomp": (0.225, 0.25)}
"""BookSim's, as the loads between which it lies."""
# BookSim takes 3 cycles for each router crossed, the last included, and 2 more.
ROUTER = {"time.hop_x": "3 cycles", "time.hop_y": "3 cycles", "time.eject": "3 cycles", "time.inject": "2 cycles"}
ROUTER |= {"time.link_x": "1 cycle", "time.link_y": "1 cycle", "noc.buffer_packets": 16}


def traffic(pattern, load, cycles):
    """The mean latency, and the cycles for which the slowest sender was held up."""
    rng, nodes = np.random.default_rng(0), np.arange(SIDE * SIDE)
    mesh = build_mesh(np.column_stack([*divmod(nodes, SIDE), 0 * nodes]), neurosim.load_hardware("generic", ROUTER))
    sender, made = np.nonzero(rng.random((len(nodes), cycles)) < load)
    targets = {
        "uniform": rng.integers(0, len(nodes), len(sender)),
        "transpose": sender % SIDE * SIDE + sender // SIDE,
        "bitcomp": len(nodes) - 1 - sender,
    }
    packets = Delivery.from_columns(target=targets[pattern], time=made, end=np.arange(len(sender)) + 1)
    mesh.endpoints["first"] = np.searchsorted(sender, nodes, "left")
    mesh.endpoints["end"] = np.searchsorted(sender, nodes, "right")
    route_packets(mesh, packets)
    return (packets["time"] - made)[made >= WARM_UP].mean(), mesh.endpoints["stalled"].max()


def saturation(pattern, cycles):
    """The highest load at which no sender is held up for more than 1 % of the time."""
    low, high = 0.0, 0.64
    while high - low > 0.001:
        load = (low + high) / 2
        low, high = (load, high) if traffic(pattern, load, cycles)[1] <= cycles / 100 else (low, load)
    return low


def stable_points(cases):
    """BookSim's pattern, load and latency, up to 85 % of the highest load at which it may saturate."""
    with (cases / "booksim/mesh8x8.csv").open() as file:
        rows = [(r["pattern"], float(r["offered"]), float(r["mean_latency_cycles"])) for r in csv.DictReader(file)]
    return [row for row in rows if row[1] <= 0.85 * SATURATION[row[0]][1]]


def _latency_row(pattern, points):
    """The latencies at the pattern's highest load, and the largest error at any of its loads."""
    theirs = {load: latency for own, load, latency in points if own == pattern}
    ours = {load: traffic(pattern, load, 50_000)[0] for load in theirs}
    highest = max(theirs)
    worst = max(theirs, key=lambda load: abs(ours[load] / theirs[load] - 1))
    latencies = (f"{theirs[highest]:.2f}", f"{ours[highest]:.2f}")
    return pattern, len(theirs), highest, *latencies, error(ours[worst], theirs[worst])


def section(cases):
    latencies = [_latency_row(pattern, stable_points(cases)) for pattern in SATURATION]
    header = ("Traffic", "Loads compared", "Highest load", "BookSim's latency there", "neurosim's", "Largest error")
    limits = []
    for pattern, (low, high) in SATURATION.items():
        theirs = f"{low:.2f}" if low == high else f"{low} to {high}"
        limits.append((pattern, theirs, f"{saturation(pattern, 20_000):.3f}"))
    return paragraphs(
        """The routers that `run` uses are compared with BookSim 2 on an 8 × 8 mesh, with XY routing, buffers of 16
        packets and random single-flit packets. Their times are set to give BookSim's latency without load. A load is
        in packets per node and cycle, and the loads go up to 85 % of saturation. A latency is the mean over 50,000
        cycles, and is given in cycles.""",
        table(header, latencies),
        """BookSim's senders queue without limit, whereas a core stalls. So neurosim's saturation is taken to be the
        highest load at which no sender is held up for more than 1 % of 20,000 cycles.""",
        table(("Traffic", "BookSim saturates at", "neurosim saturates at"), limits),
    )
