"""The routers against BookSim 2, through the kernel that `run` uses."""

import csv

import numpy as np

import neurosim
from neurosim.engine.noc.mesh import Delivery, build_mesh
from neurosim.engine.noc.routers import route_packets
from neurosim.hardware.topology import TIE_BREAKS

from .page import error, paragraphs, table

SIDE, WARM_UP = 8, 1000
SATURATION = {
    "mesh": {"uniform": (0.40, 0.40), "transpose": (0.14, 0.14), "bitcomp": (0.225, 0.25)},
    "torus": {"uniform": (0.60, 0.60), "transpose": (0.27, 0.27), "bitcomp": (0.41, 0.41)},
}
"""BookSim's, as the loads between which it lies."""
FILES = {"mesh": "booksim/mesh8x8.csv", "torus": "design/torus8x8.csv"}
SHARE_COMPARED = 0.85
"""Of the saturating load."""
# BookSim takes 3 cycles for each router crossed, the last included, and 2 more.
ROUTER = {"time.hop_x": "3 cycles", "time.hop_y": "3 cycles", "time.eject": "3 cycles", "time.inject": "2 cycles"}
ROUTER |= {"time.link_x": "1 cycle", "time.link_y": "1 cycle", "noc.buffer_packets": 16}


def traffic(pattern, load, cycles, topology="mesh"):
    """The mean latency, and the cycles for which the slowest sender was held up."""
    rng, nodes = np.random.default_rng(0), np.arange(SIDE * SIDE)
    chip = neurosim.load_hardware(
        "generic", ROUTER | {"mesh.width": SIDE, "mesh.height": SIDE, "noc.topology": topology}
    )
    mesh = build_mesh(np.column_stack([*divmod(nodes, SIDE), 0 * nodes]), chip)
    sender, made = np.nonzero(rng.random((len(nodes), cycles)) < load)
    targets = {
        "uniform": rng.integers(0, len(nodes), len(sender)),
        "transpose": sender % SIDE * SIDE + sender // SIDE,
        "bitcomp": len(nodes) - 1 - sender,
    }
    packets = Delivery.from_columns(target=targets[pattern], time=made, end=np.arange(len(sender)) + 1)
    packets["tie_break"] = rng.integers(TIE_BREAKS, size=len(sender))
    mesh.endpoints["first"] = np.searchsorted(sender, nodes, "left")
    mesh.endpoints["end"] = np.searchsorted(sender, nodes, "right")
    route_packets(mesh, packets)
    return (packets["time"] - made)[made >= WARM_UP].mean(), mesh.endpoints["stalled"].max()


def saturation(pattern, cycles, topology="mesh"):
    """The highest load at which no sender is held up for more than 1 % of the time."""
    low, high = 0.0, 0.64 if topology == "mesh" else 0.96
    while high - low > 0.001:
        load = (low + high) / 2
        low, high = (load, high) if traffic(pattern, load, cycles, topology)[1] <= cycles / 100 else (low, load)
    return low


def stable_points(cases, topology="mesh"):
    """BookSim's pattern, load and latency, up to a share of the highest load at which it may saturate."""
    with (cases / FILES[topology]).open() as file:
        rows = [(row["pattern"], float(row["offered"]), row["mean_latency_cycles"]) for row in csv.DictReader(file)]
    highest = {pattern: SHARE_COMPARED * high for pattern, (_, high) in SATURATION[topology].items()}
    return [(pattern, load, float(latency)) for pattern, load, latency in rows if load <= highest[pattern]]


def _latency_row(topology, pattern, points):
    """The latencies at the pattern's highest load, and the largest error at any of its loads."""
    theirs = {load: latency for own, load, latency in points if own == pattern}
    ours = {load: traffic(pattern, load, 50_000, topology)[0] for load in theirs}
    highest = max(theirs)
    worst = max(theirs, key=lambda load: abs(ours[load] / theirs[load] - 1))
    latencies = (f"{theirs[highest]:.2f}", f"{ours[highest]:.2f}")
    return topology, pattern, len(theirs), highest, *latencies, error(ours[worst], theirs[worst])


def section(cases):
    latencies = []
    limits = []
    for topology, patterns in SATURATION.items():
        for pattern, (low, high) in patterns.items():
            latencies.append(_latency_row(topology, pattern, stable_points(cases, topology)))
            theirs = f"{low:.2f}" if low == high else f"{low} to {high}"
            limits.append((topology, pattern, theirs, f"{saturation(pattern, 20_000, topology):.3f}"))
    header = (
        "Topology",
        "Traffic",
        "Loads compared",
        "Highest load",
        "BookSim's latency there",
        "neurosim's",
        "Largest error",
    )
    return paragraphs(
        """The routers that `run` uses are compared with BookSim 2 on an 8 × 8 mesh and torus, with XY routing, buffers
        of 16 packets and random single-flit packets. Their times are set to give BookSim's latency without load. A load
        is in packets per node and cycle, and the loads go up to 85 % of saturation. A latency is the mean
        over 50,000 cycles, and is given in cycles.""",
        table(header, latencies),
        """BookSim's senders queue without limit, whereas a core stalls. So neurosim's saturation is taken to be the
        highest load at which no sender is held up for more than 1 % of 20,000 cycles.""",
        table(("Topology", "Traffic", "BookSim saturates at", "neurosim saturates at"), limits),
        """The busiest links of the torus carry two `bitcomp` flows, which would allow a load of 0.5. Both simulators
        stay well below that, because their routers lose a cycle whenever an output's channel and its switch go to
        different packets. neurosim's packets change channel on the link that closes a ring, whereas BookSim's keep one
        channel for the whole ring.""",
    )
