"""Loihi 1's energy for a nearest-neighbour search, which set none of its prices."""

import numpy as np

import neurosim
from neurosim.mapping.core_mapping import CoreMapping

from .page import error, paragraphs, table, verdict

CHIPS, PATTERNS, INPUTS, STEPS, SPIKES = 32, 76_800, 1000, 60, (667, 750)
MEASURED_J, MEASURED_STEP_S = 1.33e-3, 5.8e-6
DAVIES = {"energy.dense_op": "23.6 pJ", "energy.neuron_update": "52 pJ", "energy.active_update": "29 pJ"}
DAVIES |= {"energy.spike": "0 pJ", "energy.packet_send": "1.7 pJ", "energy.input_packet": "1.7 pJ"}
DAVIES |= {"energy.hop_y": "4.0 pJ"}
COST_SETS = {"`loihi`: SANA-FE's, fitted on silicon": {}, "Davies et al., 2018, before silicon": DAVIES}


def query(spikes, prices):
    """One chip's share of the patterns, spread over all its cores, without idle power."""
    rng, size = np.random.default_rng(0), PATTERNS // CHIPS
    builder = neurosim.NetworkBuilder()
    builder.input("query", INPUTS)
    builder.neurons("patterns", size, threshold=7000, compare=">")
    builder.connect("query", "patterns", rng.integers(-127, 128, (size, INPUTS)), delay=1)
    data = np.zeros((1, STEPS, INPUTS), int)
    data[0, rng.integers(0, STEPS, spikes), rng.permutation(INPUTS)[:spikes]] = 1
    core = np.arange(size) * 128 // size
    mapping = CoreMapping.from_places({"patterns": np.column_stack([core // 16, core // 4 % 4, core % 4])})
    chip = neurosim.load_hardware("loihi", prices | {"power.idle": "0 W"})
    return neurosim.run(builder.build("patterns"), data, chip, mapping=mapping)


def covered(preset, other):
    """Whether the range of the first result holds the energy of both."""
    span = preset.trust.energy_j
    return all(span.low <= result.energy_j.total <= span.high for result in (preset, other))


def _millijoules(one_chip_j):
    return f"{CHIPS * one_chip_j * 1e3:.2f}"


def section(_cases):
    runs = {spikes: [query(spikes, prices) for prices in COST_SETS.values()] for spikes in SPIKES}
    rows = []
    for i, name in enumerate(COST_SETS):
        for spikes, results in runs.items():
            energy = results[i].energy_j
            parts = (energy.synapse + energy.soma, energy.total)
            rows.append((name, spikes, *(c for j in parts for c in (_millijoules(j), error(CHIPS * j, MEASURED_J)))))
    presets = [results[0] for results in runs.values()]
    spans = " and ".join(
        f"{_millijoules(r.trust.energy_j.low)} to {_millijoules(r.trust.energy_j.high)}" for r in presets
    )
    holds = any(r.trust.energy_j.low <= MEASURED_J / CHIPS <= r.trust.energy_j.high for r in presets)
    times = " and ".join(f"{r.latency_s / STEPS * 1e6:.1f}" for r in presets)
    return paragraphs(
        f"""Frady et al. (NICE 2020, as transcribed in [mimarsinan](https://github.com/dyigitpolat/mimarsinan)) searched
        {PATTERNS:,} patterns on {CHIPS} chips in {STEPS} steps, and measured **{MEASURED_J * 1e3:.2f} mJ** of dynamic
        energy in the neuron cores. A query has {SPIKES[0]} to {SPIKES[1]} spikes, and each reaches every pattern. One
        chip's share is simulated, with random weights, and multiplied by {CHIPS}; links between chips are left out.
        Whether the measurement includes the mesh is not known, so both readings are shown. Nothing was tuned to it.""",
        table(("Prices", "Spikes", "Synapses and neurons, mJ", "Error", "With packets, mJ", "Error"), rows),
        f"""The ranges that `loihi` reports are {spans} mJ. The target is that they cover both sets of prices:
        {verdict(all(covered(*results) for results in runs.values()))}. The measurement lies
        {"inside them" if holds else "**outside them**"}. A step takes {times} µs on `loihi`, against
        {MEASURED_STEP_S * 1e6:.1f} µs measured; here one port with assumed times sends every packet.""",
    )
