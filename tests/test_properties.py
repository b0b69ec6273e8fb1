"""Random graphs, chips and mappings against the twins."""

import numpy as np
import pytest

import neurosim
from neurosim.deploy.pipeline import skew
from neurosim.engine import dynamics
from neurosim.engine.routers import PACKET, build_mesh, route
from tests.graphs import RandomGraph, chain, linear, neurons, placed, random_chip, random_mapping
from tests.twins.chip import run_chip
from tests.twins.interpreter import interpret
from tests.twins.mesh import run_step


def small_graph(seed):
    """One that the chip twin gets through quickly."""
    while True:
        graph = RandomGraph(seed)
        network = graph.network()
        result = neurosim.run(network, graph.data(), "generic", numerics="float", timing="analytic")
        work = sum(result.counts[key] for key in ("synaptic_ops", "macs", "neuron_updates"))
        if work < 40_000 and not skew(network, graph.encoding == "direct").notes:
            return graph, network
        seed += 1000


@pytest.mark.parametrize("seed", range(150))
def test_dynamics_equal_the_interpreter(seed):
    graph = RandomGraph(seed)
    traces = neurosim.trace(graph.network(), graph.data())
    for i, sample in enumerate(graph.input):
        expected, _ = interpret(graph, sample)
        for name, trace in traces.items():
            np.testing.assert_array_equal(trace[i].reshape(len(sample), -1), expected[name], err_msg=name)


def test_the_random_graphs_spike():
    graphs = [RandomGraph(seed) for seed in range(30)]
    results = [neurosim.run(graph.network(), graph.data(), "generic", numerics="float") for graph in graphs]
    assert sum(result.counts["spikes"] > 20 for result in results) >= 20


@pytest.mark.parametrize("seed", range(40))
def test_a_run_equals_the_chip_twin_to_the_cycle(seed):
    rng = np.random.default_rng(seed)
    graph, network = small_graph(seed)
    chip = random_chip(rng, **{"core.shared_kernels": bool(seed % 2)})
    mapping = random_mapping(rng, network, chip)
    expected = run_chip(graph, skew(network, graph.encoding == "direct"), chip, mapping)
    result = neurosim.run(network, graph.data(), chip, mapping=mapping, numerics="float")
    assert round(result.latency_s / chip.clock * result.samples) == expected.pop("cycles")
    assert {key: result.counts[key] for key in expected} == expected
    assert result.counts["packets"] == result.counts["packets_received"]


@pytest.mark.parametrize("seed", range(60))
def test_routers_equal_the_twin_under_heavy_traffic(seed):
    rng = np.random.default_rng(seed)
    places = np.unique(rng.integers(0, (4, 4, 3), (12, 3)), axis=0)
    time = {key: int(rng.integers(1, 5)) for key in ("hop_x", "hop_y", "link_x", "link_y", "inject", "eject")}
    capacity, n = int(rng.choice([1, 2, 4])), int(rng.integers(1, 25))
    gaps, work = rng.integers(0, rng.integers(1, 9, (2, 1, 1)), (2, len(places), n))
    targets = rng.integers(0, rng.integers(1, len(places) + 1), (len(places), n))
    endpoints = [tuple(place) for place in places.tolist()]
    jobs = {
        sender: [(gaps[i, k], (endpoints[targets[i, k]], work[i, k])) for k in range(n)]
        for i, sender in enumerate(endpoints)
    }
    latencies = np.array([time["hop_x"], time["hop_y"], time["eject"]])
    mesh = build_mesh(places, capacity, time["inject"], latencies, np.array([time["link_x"], time["link_y"], 1]))
    packets = np.zeros(targets.size, PACKET)
    packets["time"], packets["work"], packets["target"] = gaps.cumsum(axis=1).ravel(), work.ravel(), targets.ravel()
    mesh.endpoints["first"] = np.arange(len(places)) * n
    mesh.endpoints["end"], mesh.endpoints["busy"] = mesh.endpoints["first"] + n, gaps.sum(axis=1)
    finish, delivered = route(mesh, packets)
    stalls = (mesh.endpoints["stalls"].sum(), mesh.endpoints["stalled"].sum())
    assert (finish, delivered, stalls) == run_step(jobs, capacity, time)
    assert delivered == targets.size


def test_all_to_all_traffic_gets_through_one_packet_buffers():
    places = [(x, y, core) for x in range(5) for y in range(4) for core in range(2)]
    n = len(places)
    graph = chain(1, w1=linear(np.ones((n, 1))), a=neurons(), w2=linear(np.ones((n, n))), b=neurons())
    settings = {"noc.buffer_packets": 1, "mesh.cores_per_tile": 2, "io.output_tile": "none"}
    chip = neurosim.load_hardware("generic", settings)
    result = neurosim.run(graph.load(), np.ones((1, 4, 1), int), chip, mapping=placed(a=places, b=places))
    assert result.counts["packets"] == result.counts["packets_received"] == 4 * (n + n * n)
    assert result.counts["stalls"] > 0


@pytest.mark.parametrize("seed", range(30))
def test_mapping_never_changes_a_spike_and_cycle_timing_is_never_below_the_bound(seed):
    rng, graph = np.random.default_rng(seed), RandomGraph(seed)
    network, chip = graph.network(), random_chip(rng)
    pipeline = skew(network, graph.encoding == "direct")
    traces = neurosim.trace(pipeline.network, graph.data())
    expected = {name: 0 if pipeline.sends_values(name) else trace.sum() for name, trace in traces.items()}
    for mapping in (None, random_mapping(rng, network, chip), random_mapping(rng, network, chip)):
        cycle, bound = (
            neurosim.run(network, graph.data(), chip, mapping=mapping, numerics="float", timing=timing)
            for timing in ("cycle", "analytic")
        )
        assert {name: layer.spikes for name, layer in cycle.layers.items()} == expected
        assert cycle.predictions == traces[network.outputs[0]].sum(axis=1).reshape(3, -1).argmax(axis=1).tolist()
        assert cycle.latency_s >= bound.latency_s > 0


@pytest.mark.parametrize("seed", range(15))
def test_threads_and_windows_change_nothing(seed, monkeypatch):
    rng, graph = np.random.default_rng(seed), RandomGraph(seed)
    network, chip = graph.network(), random_chip(rng)
    mapping = random_mapping(rng, network, chip)
    results = []
    for threads, window in ((1, 2**20), (2, 1), (5, 3 * int(network.starts[-1])), (3, 2**12)):
        monkeypatch.setattr(dynamics, "WINDOW_VALUES", window)
        result = neurosim.run(network, graph.data(), chip, mapping=mapping, threads=threads)
        results.append(result.model_dump(exclude={"wall_s"}))
    assert all(result == results[0] for result in results)
