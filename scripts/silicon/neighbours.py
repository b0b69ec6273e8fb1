"""Loihi 1's energy for a nearest-neighbour search, which set none of its prices."""

import numpy as np

import neurosim
from neurosim.mapping.core_mapping import CoreMapping

from .page import error, paragraphs, table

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
            cells = [name, spikes]
            for joules in (energy.synapse + energy.soma, energy.total):
                cells += [_millijoules(joules), error(CHIPS * joules, MEASURED_J)]
            rows.append(cells)
    ranges = []
    for spikes, (preset, _) in runs.items():
        span = preset.trust.energy_j
        ranges.append(
            (spikes, _millijoules(span.low), _millijoules(span.high), f"{preset.latency_s / STEPS * 1e6:.1f}")
        )
    covers = all(covered(*results) for results in runs.values())
    holds = any(own.trust.energy_j.low <= MEASURED_J / CHIPS <= own.trust.energy_j.high for own, _ in runs.values())
    return paragraphs(
        f"""Frady et al. (NICE 2020, as transcribed in [mimarsinan](https://github.com/dyigitpolat/mimarsinan)) searched
        {PATTERNS:,} patterns on {CHIPS} chips in {STEPS} steps, and measured **{MEASURED_J * 1e3:.2f} mJ** of dynamic
        energy in the neuron cores. No price was tuned to this measurement.""",
        f"""A query has {SPIKES[0]} to {SPIKES[1]} spikes, and each spike reaches every pattern. neurosim simulates one
        chip's share with random weights, and multiplies it by {CHIPS}. The links between chips are left out. It is not
        known whether the measurement includes the mesh, so the table gives the energy without and with the packets.""",
        table(("Prices", "Spikes", "Without packets (mJ)", "Error", "With packets (mJ)", "Error"), rows),
        f"""The ranges that `loihi` reports {"cover" if covers else "do not cover"} both sets of prices. The measurement
        lies {"inside them" if holds else "**outside them**"}. A step took {MEASURED_STEP_S * 1e6:.1f} µs on the chips.
        In the simulation, one input port sends every packet, and its times are assumed.""",
        table(("Spikes", "Low end (mJ)", "High end (mJ)", "Time of a step (µs)"), ranges),
    )
