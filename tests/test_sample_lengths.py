"""Samples of different lengths: a run gives the mean of running each of them alone."""

import numpy as np
import pytest

import neurosim
from tests.graphs import RandomGraph, mlp

EVENTS = {"bin": "1ms", "time_unit": "us", "sensor": "4x1", "polarity": "merge"}


def close(value):
    return pytest.approx(value, rel=1e-9, abs=0)


def recording(milliseconds):
    """An event on each of four pixels in every millisecond."""
    t, x = np.divmod(np.arange(4 * milliseconds), 4)
    return {"t": 1000 * t, "x": x, "y": 0 * x, "p": 0 * x}


def ragged(seed):
    graph = RandomGraph(seed)
    data, rng = graph.input, np.random.default_rng(seed)
    samples = [sample[: rng.integers(1, len(sample))] for sample in data for _ in range(2)]
    return graph.network(), [*samples, data[0]], graph.encoding


def test_one_long_recording_does_not_lengthen_the_others():
    network, chip = mlp(4, 3).load(), neurosim.load_hardware("generic", {"sync.tick": "1ms"})
    recordings = [recording(100)] * 19 + [recording(1000)]
    result = neurosim.run(network, neurosim.load_data(recordings, **EVENTS), chip)
    assert (result.steps, result.mean_steps, result.chip_steps) == (1000, 145, 1001)
    assert (result.per_sample["neuron_updates"], result.latency_s) == (3 * 146, close(0.146))
    assert "145.0 steps on average and 1,000 at most" in neurosim.summary(result)
    fixed = neurosim.run(network, neurosim.load_data(recordings, steps=1000, **EVENTS), chip)
    assert (fixed.mean_steps, fixed.latency_s) == (1000, close(1.001))


def test_a_draw_that_misses_the_long_recording_still_counts_its_steps():
    chip = neurosim.load_hardware("generic", {"sync.tick": "1ms"})
    data = neurosim.load_data([recording(10)] * 19 + [recording(100)], **EVENTS)
    for seed in range(3):
        assert neurosim.run(mlp(4, 3).load(), data, chip, timed_samples=2, seed=seed).latency_s == close(0.0155)


@pytest.mark.parametrize("seed", range(8))
def test_a_run_is_the_mean_of_its_samples_run_alone(seed):
    network, samples, encoding = ragged(seed)
    data = neurosim.load_data(samples, encoding=encoding)
    mapping = neurosim.fit_network(network, "generic", data=data, effort="low").mapping
    together = neurosim.run(network, data, "generic", mapping=mapping, threads=1 + seed % 3)
    singles = [neurosim.load_data(sample[None], encoding=encoding, steps=len(sample)) for sample in samples]
    alone = [neurosim.run(network, single, "generic", mapping=mapping) for single in singles]
    assert together.predictions == [result.predictions[0] for result in alone]
    assert together.counts == {key: sum(result.counts[key] for result in alone) for key in together.counts}
    for key in ("latency_s", "energy_j.total", "energy_j.static", "mean_steps"):
        assert together.flat()[key] == close(np.mean([result.flat()[key] for result in alone]))
    energies = [result.energy_j.total for result in alone]
    spread, last_stop = together.details.energy_j, together.details.early_stops[-1]
    assert (spread.least, spread.most, last_stop.energy_j) == pytest.approx(
        (min(energies), max(energies), np.mean(energies)), rel=1e-4
    )
    assert (neurosim.outputs(network, data) == [neurosim.outputs(network, single)[0] for single in singles]).all()


def test_a_probe_and_a_timeline_end_with_their_sample():
    network, data = mlp(4, 3).load(), neurosim.load_data([recording(2), recording(5)], **EVENTS)
    (spikes,) = (array for name, array in neurosim.probe(network, data, "generic").items() if name.endswith("spikes"))
    assert spikes[:, :, 0].tolist() == [[1, 1, 0, 0, 0], [1, 1, 1, 1, 1]]
    for sample, chip_steps in ((0, 3), (1, 6)):
        events = neurosim.timeline(network, data, "generic", sample=sample)["traceEvents"]
        assert sum(event["name"].startswith("step ") for event in events) == chip_steps
