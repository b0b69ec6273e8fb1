"""Timing only the steps that a tolerance needs, against runs that time them all."""

import json

import numpy as np
import pytest
from scipy import stats

import neurosim
from neurosim.engine import waits
from neurosim.engine.dynamics import windows
from neurosim.engine.held_frames import HeldFrames
from neurosim.engine.noc.sampling import StepDraw, students_quantile
from neurosim.engine.noc.strata import Strata
from tests.graphs import mlp, placed

MAPPING = placed(n1=[(n % 4, 3, 0) for n in range(16)], n2=[(5, 0, 0)] * 4)
SETTINGS = {"noc.buffer_packets": 1, "time.packet_receive": "500ns", "time.hop_x": "400ns", "time.hop_y": "400ns"}
_rng = np.random.default_rng(0)
SPIKES = _rng.random((200, 10, 24)) < _rng.random((200, 1, 1))
NETWORK = mlp(24, 16, 4, weight=0.1).load()
TIMED_COUNTS = ("stalls", "stall_cycles", "overruns")


def run(settings=SETTINGS, **options):
    return neurosim.run(NETWORK, SPIKES, neurosim.load_hardware("loihi", settings), mapping=MAPPING, **options)


def drawn(loads, bounds, exact, tick=0, tolerance=0.01, seed=0, n_steps=1):
    """The estimate, and the frames that were timed."""
    draw = StepDraw(Strata(loads, np.arange(len(loads)) % n_steps, seed), bounds, tick, tolerance)
    timed = set()
    while len(frames := draw.next_frames()):
        draw.busy[frames] = exact[frames]
        timed.update(frames.tolist())
    return draw.estimate(), timed


def made_up_steps(kind, n=3000):
    rng = np.random.default_rng(1)
    loads = rng.integers(500, 1500, n)
    heavy = np.where(rng.random(n) < 0.01, 20, 1)
    loads, bounds, ratio = {
        "skewed": (loads, loads, 1 + rng.lognormal(-3, 0.8, n)),
        "congested": (loads, loads, rng.uniform(1.7, 2.3, n)),
        "rare heavy steps": (loads * heavy, loads * heavy, np.where(heavy > 1, 2, 1.02)),
        "heavy only on this design": (loads, loads * heavy, np.where(heavy > 1, 2, 1.02)),
    }[kind]
    return loads, bounds, (bounds * ratio).astype(np.int64)


@pytest.mark.parametrize("kind", ["skewed", "congested", "rare heavy steps", "heavy only on this design"])
def test_the_interval_is_narrow_and_holds_the_exact_total(kind):
    loads, bounds, exact = made_up_steps(kind)
    estimates = [drawn(loads, bounds, exact, seed=seed)[0] for seed in range(100)]
    assert sum(own.interval[0] <= exact.sum() <= own.interval[1] for own in estimates) >= 93
    assert all(own.interval[1] <= 1.01 * own.total.sum() + 1 for own in estimates)
    assert np.median([own.n_timed for own in estimates]) < len(exact) / 4


def test_the_quantiles_are_students_or_a_little_wider():
    ratios = [students_quantile(freedom) / stats.t.ppf(0.9975, freedom) for freedom in np.geomspace(1, 5000, 200)]
    assert min(ratios) > 0.999 and max(ratios) < 1.02


def test_steps_that_all_wait_a_tenth_of_their_bounds_give_the_exact_total():
    bounds = 10 * np.arange(100, 1100)
    estimate, timed = drawn(bounds, bounds, bounds * 11 // 10)
    assert estimate.total.sum() == 11 * sum(range(100, 1100)) and estimate.n_timed == len(timed) == 23 * 2 + 8


def test_a_deep_networks_steps_are_grouped_by_their_place_in_the_sample():
    rng = np.random.default_rng(0)
    loads = (np.tile(np.repeat([1000, 2000, 3000, 4000], 5), 200) * rng.normal(1, 0.03, 4000)).astype(np.int64)
    exact = (loads * np.tile(rng.uniform(1, 2, 20), 200)).astype(np.int64)
    by_step, by_load = (drawn(loads, loads, exact, n_steps=n_steps)[0] for n_steps in (20, 1))
    assert by_step.interval[0] <= exact.sum() <= by_step.interval[1] and 5 * by_step.n_timed < by_load.n_timed


def test_rare_overruns_are_all_found_though_no_bound_shows_them():
    bounds = np.arange(1000, 6000)
    exact = bounds + 100
    estimate, _ = drawn(bounds, bounds, exact, tick=6070)
    assert estimate.overruns == 29 and estimate.total.sum() == np.maximum(exact, 6070).sum()


def test_designs_time_the_same_steps_but_for_their_longest():
    loads, bounds, _ = made_up_steps("skewed")
    other = np.random.default_rng(2).permutation(bounds)
    first, second = (drawn(loads, own, own + 5)[1] for own in (bounds, other))
    assert len(first & second) >= 46 and len(first) == len(second) == 54


@pytest.mark.parametrize("has_tick", [False, True])
def test_times_are_close_and_all_else_is_exact(has_tick):
    settings = SETTINGS | ({"sync.tick": f"{run().latency_s / 12 * 1e9:.0f}ns"} if has_tick else {})
    whole, part = run(settings, timing_tolerance=0), run(settings, timing_tolerance="2%")
    assert whole.estimate is None and part.timed.steps < part.timed.all_steps / 2 == whole.timed.steps / 2
    assert part.timed.latency_s.low < whole.latency_s < part.timed.latency_s.high <= 1.02 * part.latency_s
    assert part.timed.energy_j.low < whole.energy_j.total < part.timed.energy_j.high
    assert part.counts == whole.counts | {key: part.counts[key] for key in TIMED_COUNTS}
    assert all(part.counts[key] == pytest.approx(whole.counts[key], rel=0.2) for key in TIMED_COUNTS)
    assert dict(part.energy_j) | {"total": 0, "static": 0} == dict(whole.energy_j) | {"total": 0, "static": 0}
    assert part.time_shares == pytest.approx(whole.time_shares, abs=0.04) and whole.time_shares["network"] > 0.03
    assert part.pipelined.throughput_per_s == pytest.approx(whole.pipelined.throughput_per_s, rel=0.02)
    by_step = part.details.step_time_s
    causes = (by_step.neuron_units, by_step.synapse_units, by_step.network, by_step.barrier, by_step.idle)
    assert np.sum(causes) == pytest.approx(part.latency_s) and np.min(causes) >= 0


def test_a_tolerance_that_needs_every_step_gives_the_exact_result():
    assert run(timing_tolerance=1e-9).model_dump(exclude={"wall_s"}) == run().model_dump(exclude={"wall_s"})


def test_the_estimate_depends_on_the_seed_but_not_on_threads_windows_or_memory(monkeypatch):
    one = run(timing_tolerance=0.02, threads=1).model_dump(exclude={"wall_s"})
    assert run(timing_tolerance=0.02, seed=1).latency_s != one["latency_s"]
    monkeypatch.setattr(windows, "WINDOW_VALUES", 500)
    monkeypatch.setattr(waits, "_MOST_HELD_BYTES", 0)
    assert run(timing_tolerance=0.02, threads=3).model_dump(exclude={"wall_s"}) == one


@pytest.mark.parametrize("highest", [0, 1, 3, 2**16 - 1])
def test_held_frames_come_back_as_they_were_or_not_at_all(highest):
    words = np.random.default_rng(0).integers(0, highest + 1, (6, 200)).astype(np.uint16)
    words[:2, :70] = words[2:4, 100:] = 0
    held, cramped = HeldFrames(10_000), HeldFrames(5)
    for first in (4, 0, 2):
        held.add(windows.Window(first, words[first : first + 2]))
        cramped.add(windows.Window(first, words[first : first + 2]))
    assert held.is_whole and np.array_equal([held.words(frame) for frame in range(6)], words)
    assert not cramped.is_whole


def test_a_sweeps_rows_are_the_runs_and_are_marked():
    options = {"mapping": MAPPING, "settings": SETTINGS, "timing_tolerance": "2%"}
    sweep = neurosim.run_sweep(NETWORK, SPIKES, vary={"time.packet_receive": "500ns,900ns"}, **options)
    own = run(timing_tolerance="2%")
    flat = own.flat()
    assert all(sweep.best[key] == flat[key] for key in flat if key.startswith(("timed.", "latency_s", "counts.")))
    assert f"Times are estimates from {own.timed.steps} of the 2,400 chip steps" in neurosim.report_html(sweep)


def test_the_command_and_its_report_say_what_is_estimated(cli, tmp_path):
    done = cli(*"run --steps 4 --effort low --no-advice --timing-tolerance 5% --tables --out o --report p.md".split())
    timed = json.loads((tmp_path / "o/result.json").read_text())["timed"]
    drawn_from = f"{timed['steps']} of the {timed['all_steps']:,} chip steps"
    assert all(f"estimated from {drawn_from}" in text for text in (done.out, (tmp_path / "p.md").read_text()))
    assert f"Only {drawn_from}" in done.err and "--timing-tolerance 0 times every step" in done.err
    for wrong in ("1", "some", "-1%", "nan", "50%"):
        done = cli("run", "--timing-tolerance", wrong)
        assert done.status == 2 and f"--timing-tolerance is {wrong}, but" in done.err
    for other in (["--timed-samples", "9"], ["--timing", "analytic"]):
        done = cli("run", "--timing-tolerance", "1%", *other)
        assert done.status == 2 and other[0] in done.err
