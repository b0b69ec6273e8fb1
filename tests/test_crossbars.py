"""Analog crossbars: their errors against CrossSim, their counts against SpikeSim and by hand, and their fit."""

import csv
import json

import numpy as np
import pytest

import neurosim
from neurosim.data.selection import draw_fairly
from neurosim.deploy.deployment import deploy
from neurosim.errors import DoesNotFitError, InputError
from neurosim.hardware.technology import Technology
from tests.graphs import Graph, RandomGraph, chain, conv, linear, neurons, node, placed, summing

EXACT = {"crossbar.noise": 0, "crossbar.adc_bits": 20}


def crossbar(**settings):
    return neurosim.load_hardware("crossbar", {key.replace("__", "."): value for key, value in settings.items()})


def on_one_core(network):
    return placed(**{layer.name: [(0, 0, 0)] * layer.size for layer in network.layers})


def test_the_error_is_crosssim_s(reference):
    folder = reference / "cases/design"
    case = np.load(folder / "analog_error.npz")
    weights, spikes = case["weights"].astype(float), case["spikes"]
    network = summing(weights)
    exact = spikes @ weights.T
    with (folder / "analog_error.csv").open() as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        settings = {"bits.weight": 4, "crossbar.cell_bits": 3, "crossbar.rows": row["rows"]}
        settings |= {
            "crossbar.adc_bits": row["adc_bits"] or 20,
            "crossbar.adc_full_scale": row["adc_full_scale"] or 896,
        }
        chip = neurosim.load_hardware("crossbar", settings | {"crossbar.noise": row["noise_sigma"]})
        error = np.linalg.norm(neurosim.outputs(network, spikes[:, None], chip, threads=1) - exact) / np.linalg.norm(
            exact
        )
        assert error == pytest.approx(float(row["relative_rms_error"]), rel=0.05, abs=1e-4), row


@pytest.mark.parametrize("seed", range(12))
def test_without_noise_and_with_a_wide_adc_the_spikes_are_the_digital_ones(seed):
    graph = RandomGraph(seed)
    settings = {"crossbar.rows": 6, "crossbar.active_rows": 3, "crossbar.cell_bits": 1 + seed % 7}
    analog = neurosim.trace(graph.network(), graph.data(), neurosim.load_hardware("crossbar", EXACT | settings))
    digital = neurosim.trace(graph.network(), graph.data(), crossbar(crossbar__rows=0))
    assert all(np.array_equal(analog[name], digital[name]) for name in digital)


def are_digital_spikes(network, spikes, settings):
    analog, digital = (
        neurosim.trace(network, spikes, neurosim.load_hardware("crossbar", settings | own))
        for own in (EXACT, {"crossbar.rows": 0})
    )
    assert all(own.any() for own in digital.values())
    return all(np.array_equal(analog[name], digital[name]) for name in digital)


@pytest.mark.parametrize("cell_bits", [1, 7])
def test_the_lowest_weight_of_twos_complement_is_kept(cell_bits):
    network = chain(2, w=linear([[-128, 127], [1, 127]]), n=neurons(100)).load()
    assert are_digital_spikes(network, np.ones((1, 3, 2), int), {"crossbar.cell_bits": cell_bits})


def test_a_weight_with_an_exponent_of_its_own_keeps_its_size():
    rng = np.random.default_rng(0)
    builder = neurosim.NetworkBuilder()
    builder.input("in", 20)
    builder.neurons("n", 6, threshold=1)
    builder.connect("in", "n", rng.uniform(0, 0.1, (6, 20)))
    builder.inhibit("n", 1.7)
    assert are_digital_spikes(builder.build("n"), rng.integers(2, size=(2, 30, 20)), {})


def test_a_fan_in_that_no_core_holds_is_split_over_crossbars():
    rng = np.random.default_rng(0)
    network = chain(700, w=linear(rng.normal(0.002, 0.02, (5, 700))), n=neurons()).load()
    assert are_digital_spikes(network, rng.integers(2, size=(2, 6, 700)), {"core.synapse_memory": "16 KiB"})


@pytest.mark.parametrize(
    ("shape", "weights"),
    [((2, 6, 6), (3, 2, 7, 7)), ((1, 1, 60), (3, 1, 1, 41)), ((1, 70, 70), (3, 1, 70, 70))],
    ids=["49 entries", "one long row", "4,900 rows of one channel"],
)
def test_a_kernel_with_more_entries_than_a_core_has_arrays_stays_in_crossbars(shape, weights):
    rng = np.random.default_rng(0)
    padding = 3 if weights[2] == 7 else 0
    network = chain(shape, c=conv(rng.normal(0.02, 0.1, weights), padding=padding), n=neurons()).load()
    assert are_digital_spikes(network, rng.random((2, 4, *shape)) < 0.3, {})
    pieces = [projection for projection, _, _ in deploy(network, crossbar(), real_input=False).deployed.analog]
    assert sum(piece.connectivity.weights.size for piece in pieces) == np.prod(weights)
    assert len({piece.analog.errors.seed for piece in pieces}) == len(pieces) > 1


def test_weights_that_real_values_reach_take_no_arrays():
    network = chain((3, 8, 8), c=conv(np.full((4, 3, 7, 7), 0.01), padding=3), n=neurons()).load()
    data = neurosim.load_data(np.full((1, 3, 8, 8), 0.5), encoding="direct", steps=2)
    result = neurosim.run(network, data, "crossbar", mapping=on_one_core(network))
    assert result.cores[0].usage["synapse_bits"] == 4 * 3 * 7 * 7 * 8


def test_a_one_to_one_connection_takes_no_arrays():
    builder = neurosim.NetworkBuilder()
    builder.input("in", 300)
    builder.neurons("n", 300)
    builder.connect("in", "n", 0.5)
    result = neurosim.run(builder.build("n"), np.ones((1, 2, 300), int), "crossbar", effort="low")
    assert (result.counts["synaptic_ops"], result.counts["cell_ops"]) == (600, 0)


def test_partial_sums_before_a_loop_are_no_cause_of_loss():
    rng = np.random.default_rng(0)
    builder = neurosim.NetworkBuilder()
    builder.input("in", 700)
    builder.neurons("n", 8)
    builder.connect("in", "n", rng.normal(0, 0.1, (8, 700)))
    builder.connect("n", "n", rng.normal(0, 0.1, (8, 8)), delay=1)
    chip = crossbar(core__synapse_memory="32 KiB", crossbar__noise=0.2)
    result = neurosim.run(builder.build("n"), rng.integers(2, size=(30, 4, 700)), chip, effort="low")
    assert any("partial sums" in note for note in result.notes)
    assert result.loss["analog"] > 0 and "added_neurons" not in result.loss


def residual(rng):
    """Two layers' spikes are added, and go through one wide convolution. The second is silent in most steps."""
    shape = (32, 3, 3)
    nodes = {"input": node("Input", shape=np.array(shape)), "a": neurons(), "b": neurons(3), "c": neurons()}
    nodes |= {f"to_{name}": conv(rng.normal(0.01, 0.1, (32, 32, 1, 1))) for name in "abc"}
    edges = [("input", "to_a"), ("to_a", "a"), ("a", "to_b"), ("to_b", "b"), ("a", "to_c"), ("b", "to_c")]
    return Graph(nodes | {"output": node("Output")}, [*edges, ("to_c", "c"), ("c", "output")]).load()


def test_the_addends_of_a_sum_share_their_arrays_and_their_noise():
    rng = np.random.default_rng(0)
    network, spikes = residual(rng), rng.random((2, 8, 32, 3, 3)) < 0.3
    assert are_digital_spikes(network, spikes, {})
    assert neurosim.run(network, spikes, "crossbar", mapping=on_one_core(network)).crossbars.arrays == 3
    deployed = deploy(network, crossbar(), real_input=False).deployed
    first, second = (projection.analog.errors.seed for projection in deployed.network.into("c"))
    assert first == second


def test_a_layer_with_narrower_weights_takes_fewer_columns_and_no_more_noise():
    rng = np.random.default_rng(0)
    network, spikes = summing(rng.normal(size=(100, 40))), rng.integers(2, size=(5, 1, 40))
    of_layer, of_chip = crossbar(bits__layers__sum=3), crossbar(bits__weight=3)
    assert np.array_equal(*(neurosim.outputs(network, spikes, chip) for chip in (of_layer, of_chip)))
    result = neurosim.run(network, spikes, of_layer, mapping=on_one_core(network))
    assert (result.per_sample["adc_conversions"], result.crossbars.arrays) == (100, 1)
    assert result.cores[0].usage["synapse_bits"] == 128 * 128 * 4


def test_a_cell_with_bits_to_spare_spreads_its_levels():
    rng = np.random.default_rng(0)
    network, spikes = summing(rng.normal(size=(10, 40))), rng.integers(2, size=(5, 1, 40))
    outputs = (neurosim.outputs(network, spikes, crossbar(bits__weight=3, crossbar__cell_bits=n)) for n in (2, 6))
    assert np.array_equal(*outputs)


def test_each_adc_has_a_bank_of_accumulators_and_a_packet_waits_for_no_weights():
    chip = crossbar(core__synapse_memory="64 KiB")
    assert chip.floorplan.accumulators.banks == 8 * 8
    assert chip.time.packet_receive == crossbar().time.packet_receive != crossbar(crossbar__rows=0).time.packet_receive


def test_reads_conversions_and_time_follow_the_spikes():
    """8 rows in 2 arrays of 2 groups. 3 neurons of 2 slices take 6 columns, so 2 arrays lie side by side."""
    network = chain(8, w=linear(np.full((3, 8), 0.01)), n=neurons()).load()
    spikes = np.zeros((1, 3, 8), int)
    spikes[0, 0, [0, 1]] = 1  # One group.
    spikes[0, 2, [0, 2, 7]] = 1  # Three groups, which take two turns.
    settings = {"crossbar.rows": 4, "crossbar.active_rows": 2, "crossbar.columns": 4, "crossbar.columns_per_adc": 2}
    settings |= {"energy.adc_conversion": "1 nJ", "time.adc_turn": "100 cycles", "time.read_turn": "1000 cycles"}
    chip = neurosim.load_hardware("crossbar", settings)
    for timing in ("cycle", "analytic"):
        result = neurosim.run(network, spikes, chip, mapping=on_one_core(network), timing=timing)
        expected = {"array_reads": 4 * 2, "adc_conversions": 4 * 6, "cell_ops": 5 * 3, "read_turns": 3, "adc_turns": 6}
        assert {name: result.counts[name] for name in expected} == expected
        assert (result.counts["synaptic_ops"], result.counts["weight_words"]) == (15, 0)
        assert (result.crossbars.arrays, result.crossbars.adcs) == (4, 8)
        assert result.energy_j.synapse == pytest.approx(24e-9, rel=0.02)
        assert result.details.energy_j.most == pytest.approx(result.energy_j.total)
        barriers = result.chip_steps * chip.barrier_cycles(1)
        assert 0 < result.latency_s / chip.clock - barriers - 3 * 1200 < 50


def spikesim_layer(case, index):
    n_in, n_out = case["in_channels"][index], case["out_channels"][index]
    side = case["in_side"][index]
    kernel = case["kernel"]
    weights = np.full((n_out, n_in, kernel, kernel), 1e-4)
    convolution = node("Conv2d", weight=weights, stride=side // case["out_side"][index], padding=kernel // 2)
    return chain((n_in, side, side), w=convolution, n=neurons()).load(), np.ones((1, 1, n_in, side, side), np.uint8)


def spikesim_chip(case, prices):
    """It charges an active PE for its buffers and neurons whatever they hold, so those go with the arrays' reads."""
    side = case["crossbar_side"]
    n_adcs = side // 8
    per_pe = sum(prices[part] for part in ("tile_buffer", "h_tree", "membrane_read", "neuron"))
    per_pe += n_adcs * (prices["temp_buffer"] + 16 * prices["subtractor"])
    settings = {"crossbar.rows": side, "crossbar.columns": side, "crossbar.columns_per_adc": 8, "bits.weight": 4}
    settings |= {"core.max_neurons": 2**17, "core.synapse_memory": "4 MiB", "clock": "10 MHz"}
    settings |= {"sram.energy_per_bit": "0 pJ", "energy.cell_op": "0 pJ", "crossbar.skips_unused_columns": False}
    settings["energy.array_read"] = f"{n_adcs * prices['crossbar'] + per_pe / case['kernel'] ** 2} pJ"
    # It has n_adcs squared conversions for a PE, which is one for each column only at its own size of 64.
    settings["energy.adc_conversion"] = f"{(prices['adc'] + prices['mux']) * n_adcs**2 / side} pJ"
    return neurosim.load_hardware("crossbar", settings)


@pytest.mark.parametrize("number", range(7))
def test_the_counts_and_the_energy_are_spikesim_s(reference, number):
    recorded = json.loads((reference / "cases/design/crossbar.json").read_text())
    case = recorded["cases"][number]
    chip = spikesim_chip(case, recorded["unit_energy_pj"])
    results = []
    for index in range(len(case["pes"])):
        network, spikes = spikesim_layer(case, index)
        options = {"mapping": on_one_core(network), "numerics": "float", "timing": "analytic"}
        results.append(neurosim.run(network, spikes, chip, **options))
    assert sum(result.crossbars.arrays for result in results) == case["crossbars"]
    assert [result.crossbars.adcs for result in results] == [pes * case["crossbar_side"] // 8 for pes in case["pes"]]
    energy_pj = 1e12 * case["steps"] * sum(result.energy_j.synapse for result in results)
    assert energy_pj == pytest.approx(case["energy_pj"], rel=0.05)


def test_the_adc_follows_the_survey_s_fit(reference):
    with (reference / "cases/design/adc.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["msamples_per_s"] == "100"]
    for row in rows:
        adc = Technology.of(float(row["node_nm"])).adc(int(row["bits"]))
        assert (adc.energy * 1e12, adc.area * 1e6) == pytest.approx(
            (float(row["energy_pj"]), float(row["area_um2"])), rel=0.05
        )


def test_noise_is_one_more_cause_of_loss_with_its_spread():
    network = summing(np.random.default_rng(0).normal(size=(10, 40)))
    spikes = np.random.default_rng(1).integers(2, size=(300, 1, 40))
    data = neurosim.load_data(spikes, labels=neurosim.outputs(network, spikes).argmax(axis=1))
    runs = [neurosim.run(network, data, crossbar(crossbar__noise=0.1, crossbar__seed=seed)) for seed in range(3)]
    accuracies = [run.accuracy for run in runs]
    spread = runs[0].noise_spread
    assert (spread.low, spread.high) == (min(accuracies), max(accuracies))
    assert spread.low < spread.high < runs[0].stages["state"].accuracy
    assert runs[0].loss["analog"] == pytest.approx(runs[0].stages["state"].accuracy - accuracies[0])
    assert "3 draws of the cells' noise" in neurosim.summary(runs[0])


def test_further_draws_are_compared_with_the_first_on_a_share_of_many_samples():
    network = summing(np.random.default_rng(0).normal(size=(10, 40)))
    spikes = np.random.default_rng(1).integers(2, size=(1200, 1, 40))
    labels = neurosim.outputs(network, spikes).argmax(axis=1)
    chips = [crossbar(crossbar__noise=0.1, crossbar__seed=seed) for seed in range(3)]
    is_right = np.array([neurosim.outputs(network, spikes, chip).argmax(axis=1) == labels for chip in chips])
    on_share = is_right[:, draw_fairly(500, 1200, labels)].mean(axis=1)
    expected = is_right[0].mean() + on_share - on_share[0]
    result = neurosim.run(network, neurosim.load_data(spikes, labels=labels), chips[0])
    assert (result.noise_spread.low, result.noise_spread.high) == pytest.approx((expected.min(), expected.max()))
    assert expected == pytest.approx(is_right.mean(axis=1), abs=0.04)
    assert "compared on 500 samples" in neurosim.summary(result)


def test_the_error_has_a_spread_and_a_metric_sees_all_samples():
    network = summing(np.random.default_rng(0).normal(size=(3, 40)))
    spikes = np.random.default_rng(1).integers(2, size=(600, 2, 40))
    exact = neurosim.outputs(network, spikes)
    data = neurosim.load_data(spikes, targets=exact)
    result = neurosim.run(network, data, "crossbar", metric=lambda outputs, _: np.abs(outputs - exact).mean())
    spread = result.noise_spread
    assert (spread.figure, spread.samples) == ("error", 500)
    assert 0 < spread.low <= result.error <= spread.high


def test_the_mapper_spreads_a_convolution_by_its_pixels():
    network = chain((2, 8, 8), c=conv(np.ones((16, 2, 3, 3)), padding=1), n=neurons()).load()
    chip = neurosim.load_hardware("crossbar", {"mesh.width": 2, "mesh.height": 2, "core.neuron_lanes": 64})
    spikes = np.random.default_rng(0).random((2, 4, 2, 8, 8)) < 0.3
    mapping = neurosim.map_network(network, chip, data=spikes, objective="latency", effort="low")
    cores = mapping.layers["n"].reshape(16, 64)
    assert (cores == cores[0]).all()
    assert np.bincount(cores[0]).max() <= 20


def test_the_mapper_keeps_the_columns_of_an_array_together():
    """Three arrays hold the 300 rows of 64 neurons, and a core has four."""
    network = chain(300, w=linear(np.full((640, 300), 0.01)), n=neurons()).load()
    mapping = neurosim.map_network(network, crossbar(core__synapse_memory="32 KiB"), effort="low")
    assert np.bincount(mapping.layers["n"]).tolist() == [64] * 10


def test_a_layer_takes_whole_arrays():
    """130 rows take two arrays, for every 64 neurons of two slices."""
    network = chain(130, w=linear(np.full((65, 130), 0.01)), n=neurons()).load()
    room = {"mesh.width": 1, "mesh.height": 1}
    assert neurosim.fit_network(
        network, neurosim.load_hardware("crossbar", room | {"core.synapse_memory": "32 KiB"}), chips=1
    )
    with pytest.raises(DoesNotFitError, match="synapse memory"):
        neurosim.fit_network(
            network, neurosim.load_hardware("crossbar", room | {"core.synapse_memory": "31 KiB"}), chips=1
        )


@pytest.mark.parametrize(
    ("preset", "settings", "message"),
    [
        ("generic", {"crossbar.rows": 64}, "also needs crossbar.columns.*energy.adc_conversion.*0 pJ"),
        ("generic", {"crossbar.noise": 0.1}, "also needs crossbar.rows"),
        ("crossbar", {"crossbar.active_rows": 48}, "divides the 128 rows"),
        ("crossbar", {"core.synapse_memory": "4 KiB"}, "core.synapse_memory.*at least 65536 bit"),
    ],
)
def test_a_faulty_section_is_refused(preset, settings, message):
    with pytest.raises(InputError, match=message):
        neurosim.load_hardware(preset, settings)
