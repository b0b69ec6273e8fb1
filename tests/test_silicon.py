"""The quick comparisons of docs/silicon.md."""

import os

import numpy as np
import pytest

import neurosim
from scripts.silicon import accuracy, booksim, loihi, odin, truenorth, xylo
from scripts.silicon.measured import loihi1, loihi2, overview, small_chips, speck, spinnaker
from scripts.silicon.measured.points import PREDICTION, UNSOUND


@pytest.fixture
def cases(reference):
    return reference / "cases"


def test_pilotnet_is_exact_on_loihi2(cases):
    assert loihi.pilotnet_bits(cases, "loihi2") == (755_963, 0, 612_293, 0)


@pytest.mark.parametrize("chip", ["loihi", "loihi2"])
def test_the_recorded_neuron_is_exact(cases, chip):
    assert loihi.neuron_bits(cases, chip) == (4, 0, 996, 0)


def test_floats_would_not_pass_for_the_recorded_neuron(cases):
    assert loihi.neuron_bits(cases, None).wrong_voltages > 900


def test_loihi2_keeps_its_counters(cases):
    step = loihi.pilotnet_step(cases)
    assert {name: step.ops[name] for name in loihi.CHIP_OPS} == pytest.approx(loihi.CHIP_OPS, rel=0.05)
    assert (step.seconds.value, step.dynamic_j.value, step.cores) == pytest.approx((152.8e-6, 68.3e-6, 74), rel=0.01)


def test_xylo_equals_the_hand_work():
    assert xylo.hand_case() == [work[2:] for work in xylo.HAND_WORK]


@pytest.mark.parametrize("shift", [2, 6])
def test_xylo_equals_the_vendors_simulator(shift):
    if not os.environ.get("CI"):
        pytest.importorskip("xylosim")
    overflowing, exact, spikes = xylo.against_xylosim(shift, networks=5)
    assert overflowing == exact == 5 and spikes > 1000


@pytest.mark.parametrize(("rule", "potential"), [("saturate", 4064), ("saturate_each", -8000)])
def test_a_current_that_saturates_after_each_spike_depends_on_their_order(rule, potential):
    builder = neurosim.NetworkBuilder()
    builder.input("input", 2)
    xylo.Layer(*np.array([[16_000], [0], [2], [1]])).add_to(builder, "hidden")
    builder.neurons("last", 1)
    builder.connect("input", "hidden", [[127 << 6, -127 << 6]])
    builder.connect("hidden", "last", [[1]])
    chip = neurosim.load_hardware("xylo", {"neuron.current_overflow": rule})
    # Seven spikes of 8,128 and then six of -8,128. Their sum is 8,128, but the first seven stop at 32,767, which leaves
    # -16,001. Half of the current decays at once.
    assert neurosim.trace(builder.build("last"), [[[7, 6]]], chip, potentials=True)["hidden"].item() == potential


@pytest.mark.parametrize("clock", odin.MEASURED)
def test_odin_keeps_its_calibration(clock):
    assert odin.busy_crossbar(clock) == pytest.approx(odin.MEASURED[clock], rel=0.01)


@pytest.mark.parametrize(("rate_hz", "watts"), truenorth.MEASURED_W.items())
def test_a_corner_of_truenorth_scales_to_its_calibration(rate_hz, watts):
    assert truenorth.scaled_power(rate_hz).value == pytest.approx(watts, rel=0.02)


def test_the_presets_hold_the_sound_measurements_and_predict_within_a_fifth(cases):
    shortest = [row for row in loihi1.quartz_rows(cases) if row["t_max"] == 8]
    points = [loihi1.quartz_point(cases, row) for row in shortest] + loihi1.search_points()
    points += loihi2.points(cases) + speck.points(cases) + spinnaker.spinnaker2_points(cases)
    sound = [point for point in points + small_chips.xylo_points(cases) if point.role != UNSOUND]
    assert len(sound) > 50 and [point for point in sound if not point.is_inside] == []
    assert overview.median_over_workloads([point for point in sound if point.role == PREDICTION]) < 0.2


def test_the_counts_of_the_calibration_example_are_the_simulated_ones(cases):
    written = (spinnaker.EXAMPLE / "snabsuite.csv").read_text(encoding="utf-8").splitlines()
    assert set(spinnaker.snabsuite_table(cases, ["input_random", "inter_s2A"])) < set(written)


@pytest.mark.parametrize("pattern", booksim.SATURATION["mesh"])
def test_the_routers_follow_booksim(cases, pattern):
    points = [point for point in booksim.stable_points(cases) if point[0] == pattern]
    for _, load, latency in (points[1], points[-1]):
        assert booksim.traffic(pattern, load, 10_000)[0] == pytest.approx(latency, rel=0.02)
    low, high = booksim.SATURATION["mesh"][pattern]
    held_up = [booksim.traffic(pattern, load, 5000)[1] for load in (0.95 * low, 1.05 * high)]
    assert held_up[0] <= 50 < held_up[1]


@pytest.mark.parametrize("pattern", booksim.SATURATION["torus"])
def test_the_torus_follows_booksim(cases, pattern):
    points = [point for point in booksim.stable_points(cases, "torus") if point[0] == pattern]
    for _, load, latency in (points[1], points[-1]):
        assert booksim.traffic(pattern, load, 5000, "torus")[0] == pytest.approx(latency, rel=0.05)
    limit, _ = booksim.SATURATION["torus"][pattern]
    held_up = [booksim.traffic(pattern, load, 5000, "torus")[1] for load in (0.9 * limit, 1.1 * limit)]
    assert held_up[0] <= 50 < held_up[1]


@pytest.mark.parametrize("case", accuracy.CASES, ids=lambda case: case.chip)
def test_a_trained_network_keeps_its_accuracy(cases, case):
    result = case.run(cases)
    assert result.trained.accuracy > 0.95 and accuracy.points_lost(result) < case.allowed_points


def test_ternary_weights_leave_a_network_far_above_chance():
    assert neurosim.run(hardware=neurosim.load_hardware("generic", {"bits.weight": 2})).accuracy > 0.5
