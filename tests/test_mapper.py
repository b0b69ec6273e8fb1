"""The search: its goals, its pins, and its own books against the checker's."""

from dataclasses import replace

import numpy as np
import pytest

import neurosim
from neurosim import DoesNotFitError, InputError
from neurosim.deploy.deployment import deploy
from neurosim.experiment.config import network_and_inputs
from neurosim.mapping.axon_table import MappedNetwork
from neurosim.mapping.checker import check_mapping
from neurosim.mapping.resources import measure_usage
from neurosim.mapping.search.attempts import AnnealingBudget, Attempt, Partitioner, Start
from neurosim.mapping.search.core_count import CoreCountSearch, search_plan
from neurosim.mapping.search.demands import NeuronDemands
from neurosim.mapping.search.goal import MapperGoal, mapping_key
from neurosim.mapping.search.hypergraph import build_hypergraph, cut_layers
from neurosim.mapping.search.partition import Partition
from neurosim.mapping.search.placement import CandidateCores
from neurosim.mapping.search.profile import Scenarios, measure_profile
from neurosim.mapping.search.refinement import spread_over_tiles
from tests.graphs import RandomGraph, chain, conv, linear, mlp, neurons

ROWS = {"rows.word": 16, "rows.block_synapses": 5, "rows.block_header": 7, "rows.min_index": 2}
ROWS |= {"rows.kernel_offsets": 4, "core.shared_axon_channels": 2}


def chip(settings=None):
    return neurosim.load_hardware("generic", {"mesh.width": 4, "mesh.height": 4} | (settings or {}))


def rows(mapping):
    return {name: mapping.places[cores].tolist() for name, cores in mapping.layers.items()}


@pytest.fixture(scope="module")
def cnn():
    """Its input is busy in one corner."""
    rng = np.random.default_rng(0)
    first, second = rng.normal(0.05, 0.2, (6, 2, 3, 3)), rng.normal(0.01, 0.1, (4, 6, 3, 3))
    graph = chain([2, 10, 10], c1=conv(first), n1=neurons(), c2=conv(second), n2=neurons())
    rate = np.full((10, 10), 0.02)
    rate[:5, :5] = 0.5
    return graph.load(), rng.random((4, 8, 2, 10, 10)) < rate


@pytest.mark.parametrize("seed", range(25))
def test_the_search_never_counts_less_than_the_checker(seed):
    limits = {"core.max_input_axons": 10**6, "core.max_output_axons": 10**6, "core.shared_kernels": seed % 3 > 0}
    has_rows = seed % 2
    hardware = chip(limits | {"core.delay_slots": 64 if seed % 4 else 1} | (ROWS if has_rows else {}))
    pipeline = deploy(RandomGraph(seed).network(), hardware, False, "float").deployed
    demands = NeuronDemands(pipeline, hardware, "edp", Scenarios.assumed(pipeline))
    partitioner = Partitioner(demands, {}, seed, profile=None)
    hypergraph = build_hypergraph(partitioner.senders, cut_layers(demands, 5, 4, 0.5, {}))
    partition = Partition(demands, hypergraph.arrays, CandidateCores.of(5, demands, {}), seed)
    partition.deal(shuffled=True)
    partition.anneal(4)
    core_of = partition.state.core_of
    mapping = partitioner.mapping(Attempt(Start(True), hypergraph, partition.cores, core_of, 5, excess=0, score=0))
    usage = measure_usage(MappedNetwork.of(pipeline, hardware, mapping))
    mapped_core = np.concatenate(list(mapping.layers.values()))
    books = partition.state.cores[core_of[hypergraph.piece_of[demands.on_chip]]]
    assert (books["neurons"] == usage["neurons"][mapped_core]).all()
    assert (np.greater_equal if has_rows else np.equal)(books["synapse_bits"], usage["synapse_bits"][mapped_core]).all()
    for axons in ("input_axons", "output_axons"):
        compare = np.greater_equal if limits["core.shared_kernels"] or has_rows else np.equal
        assert compare(books[axons], usage[axons][mapped_core]).all()


def dealt(cnn, settings, pinned, seed):
    hardware, (network, inputs) = chip(settings), network_and_inputs(*cnn)
    pipeline = deploy(network, hardware, False, "float").deployed
    profile = measure_profile(pipeline, inputs)
    demands = NeuronDemands(pipeline, hardware, "edp", Scenarios.measured(profile, pipeline, hardware))
    partitioner = Partitioner(demands, pinned, seed, profile)
    return partitioner, partitioner.attempt(12, Start(True, 0.5), AnnealingBudget(30, 1e9))


@pytest.mark.parametrize(
    "limit", [{"core.max_neurons": 80}, {"core.max_input_axons": 260}, {"core.max_output_axons": 120}]
)
@pytest.mark.parametrize("seed", range(2))
def test_refining_keeps_limits_and_pins(cnn, limit, seed):
    pinned = {"n2": np.array([[x, y, 0] for x in range(3) for y in range(3)])} if seed else {}
    partitioner, start = dealt(cnn, limit, pinned, seed)
    refined = partitioner.refined(start, AnnealingBudget(300, 1e9))
    assert not start.excess and (refined.core_of != start.core_of).mean() > 0.3
    mapping = check_mapping(
        partitioner.demands.deployed, partitioner.demands.chip, partitioner.mapping(refined)
    ).mapping
    assert not pinned or np.max(rows(mapping)["n2"]) < 3


@pytest.mark.parametrize("n_cores", [73, 130, 269])
def test_a_uniform_layer_is_dealt_evenly(n_cores):
    network = chain([4], fc=linear(np.ones((100 * n_cores, 4))), out=neurons()).load()
    hardware = neurosim.load_hardware("generic")
    pipeline = deploy(network, hardware, False, "float").deployed
    partitioner = Partitioner(NeuronDemands(pipeline, hardware, "edp", Scenarios.assumed(pipeline)), {}, 0, None)
    hypergraph = partitioner._hypergraph(n_cores, Start(shuffled=False))
    partition = Partition(
        partitioner.demands, hypergraph.arrays, CandidateCores.of(n_cores, partitioner.demands, {}), 0
    )
    partition.deal(shuffled=False)
    assert np.ptp(partition.state.cores["neurons"][:-1]) <= 2


def test_both_starts_are_tried_where_a_far_better_score_stays_the_best(cnn, monkeypatch):
    partitioner, real = dealt(cnn, {}, {}, 0)
    scores = {(16, False): 10, (16, True): 11, (10, False): 5, (10, True): 4}

    def attempt(n_cores, start, budget, variation):
        candidates = CandidateCores.of(n_cores, partitioner.demands, {})
        score = scores.get((n_cores, start.shuffled), 20)
        return replace(real, start=start, candidates=candidates, n_cores=n_cores, score=score, excess=0)

    monkeypatch.setattr(partitioner, "attempt", attempt)
    monkeypatch.setattr(CoreCountSearch, "_first_guess", lambda _: 16)
    plan = search_plan("high", [], has_tick=False)
    plan = plan._replace(core_ratio=1.6, rival_margin=1.25, last_attempts=1, refining=AnnealingBudget(0, 0))
    assert CoreCountSearch(partitioner, plan, fewest=1, most=16).best()[0].score == 4


def test_refining_shortens_the_steps(cnn):
    partitioner, start = dealt(cnn, {}, {}, 0)
    refined = partitioner.refined(start, AnnealingBudget(1000, 1e9))
    before, after = (neurosim.run(*cnn, chip(), mapping=partitioner.mapping(one)) for one in (start, refined))
    assert after.latency_s < 0.98 * before.latency_s


def test_cores_that_are_busy_together_get_different_tiles():
    hardware = chip({"mesh.cores_per_tile": 4, "sync.barrier": {1: "1 us", 4: "2 us"}})
    burst = np.arange(6) % 3
    deployed = deploy(mlp(1, 2).load(), hardware, False).deployed
    demands = NeuronDemands(deployed, hardware, "edp", Scenarios.assumed(deployed))
    places, _ = spread_over_tiles(100 * np.eye(3, dtype=np.float32)[burst], demands)
    assert len(np.unique(places, axis=0)) == 6 and len(np.unique(places[:, :2], axis=0)) == 3
    assert len(np.unique(np.column_stack([places[:, :2], burst]), axis=0)) == 6


def test_each_objective_wins_on_its_own_measure(cnn):
    found = {goal: neurosim.run(*cnn, chip(), objective=goal) for goal in ("edp", "latency", "energy", "cores")}
    edp = {goal: result.energy_j.total * result.latency_s for goal, result in found.items()}
    assert found["cores"].cores_used == 1 and edp["edp"] < edp["cores"] / 3
    assert found["latency"].latency_s < found["energy"].latency_s / 2
    assert found["energy"].energy_j.total < found["latency"].energy_j.total
    assert len({result.counts["spikes"] for result in found.values()}) == 1
    assert found["energy"].setup.goal["objective"] == "energy"


def test_activity_beats_structure_on_uneven_input(cnn):
    network, spikes = cnn
    guided, blind = (neurosim.map_network(network, chip(), data=data, max_cores=8) for data in (spikes[:2], None))
    guided, blind = (neurosim.run(network, spikes[2:], chip(), mapping=mapping) for mapping in (guided, blind))
    assert guided.cores_used <= 8 and guided.latency_s < 0.9 * blind.latency_s


def test_cores_that_gain_under_five_percent_are_not_taken(cnn):
    assert neurosim.run(*cnn, chip({"sync.barrier": "1 ms"}), objective="latency").cores_used == 1


def test_a_fixed_tick_is_met_on_few_cores(cnn):
    hardware = chip({"sync.tick": "3 us"})
    alone, result = neurosim.run(*cnn, hardware, max_cores=1), neurosim.run(*cnn, hardware, objective="energy")
    assert alone.counts["overruns"] > 0 == result.counts["overruns"] and result.cores_used < 10


def test_a_tick_is_met_by_samples_that_are_busier_than_those_the_mapper_saw():
    rng = np.random.default_rng(2)
    network = chain(300, w=linear(rng.normal(0, 0.1, (400, 300))), n=neurons(1.0)).load()
    spikes = rng.random((300, 4, 300)) < rng.normal(0.3, 0.08, (300, 1, 1))
    result = neurosim.run(network, spikes, neurosim.load_hardware("spinnaker2", {"sync.tick": "300 us"}))
    assert result.counts["overruns"] == 0


@pytest.mark.parametrize("read", ["stored", "nonzero"])
def test_map_gives_the_mapping_of_every_run(cnn, tmp_path, read):
    network, spikes = cnn
    hardware, options = chip({"core.synapses_read": read, "bits.weight": 3}), {"seed": 5, "effort": "low"}
    path = neurosim.map_network(network, hardware, data=spikes, **options).save(tmp_path / "mapping.csv")
    for how in ({"threads": 1}, {"threads": 3, "numerics": "float", "timing": "analytic"}):
        automatic, given = (neurosim.run(*cnn, hardware, **how, **own) for own in (options, {"mapping": path}))
        assert automatic.cores == given.cores and automatic.latency_s == given.latency_s


def test_equal_keys_give_equal_mappings(cnn):
    network, inputs = network_and_inputs(*cnn)
    base, other = chip(), chip({"noc.buffer_packets": 1, "bits.bias": 4, "area.core": "1 mm2"})
    assert mapping_key(base, MapperGoal()) == mapping_key(other, MapperGoal())
    first = neurosim.map_network(network, base, data=inputs.data, seed=0)
    assert rows(first) == rows(neurosim.map_network(network, other, data=inputs.data, seed=0))
    assert rows(first) != rows(neurosim.map_network(network, base, data=inputs.data, seed=1))
    dearer = chip({"energy.packet_send": "1 nJ"})
    assert mapping_key(base, MapperGoal()) != mapping_key(dearer, MapperGoal())
    assert mapping_key(base, MapperGoal("latency")) == mapping_key(dearer, MapperGoal("latency"))


def test_unknown_prices_still_spread_the_load(cnn):
    result = neurosim.run(*cnn, chip({"energy.conv_op": "unknown", "power.idle": "unknown"}))
    assert result.energy_j.total is None and result.cores_used > 4


def test_larger_cores_are_found():
    variants = {"core.max_neurons": 2, "core.variants": [{"cores": [13], "max_neurons": 30}]}
    mapping = neurosim.map_network(mlp(2, 30).load(), chip(variants), objective="cores")
    assert mapping.places.tolist() == [[3, 1, 0]]


def test_a_network_spills_onto_more_chips():
    hardware = chip({"mesh.width": 2, "mesh.height": 1, "chips.width": 3, "core.max_neurons": 4})
    assert neurosim.map_network(mlp(2, 10, 10).load(), hardware, objective="cores").n_cores == 5


@pytest.mark.parametrize("settings", [{}, {"core.whole_layers": True}])
def test_pinned_layers_stay_on_their_cores(settings):
    mapping = neurosim.map_network(mlp(4, 40, 6).load(), chip(settings), pins={"n1": "14 - 15", "n2": 6})
    found = {name: set(map(tuple, places)) for name, places in rows(mapping).items()}
    assert found["n1"] <= {(3, 2, 0), (3, 3, 0)} and found["n2"] == {(1, 2, 0)}


def test_a_pin_that_cannot_hold_its_layer_is_refused():
    with pytest.raises(DoesNotFitError, match=r"pinned network.*tile \(0, 1\), with 'n', needs 9 neurons.*is 4"):
        graph = chain(2, w=linear(np.ones((9, 2))), n=neurons())
        neurosim.map_network(graph.load(), chip({"core.max_neurons": 4}), pins={"n": [1]})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"objective": "latncy"}, "Did you mean 'latency'"),
        ({"effort": "most"}, "--effort most is unknown"),
        ({"max_cores": 0}, "--max-cores is 0"),
        ({"pins": {"n11": 0}}, "no layer of neurons is named 'n11'"),
        ({"pins": {"n1": 16}}, "no core 16. Use 0 to 15"),
        ({"pins": {"n1": "3-1"}}, "give core numbers"),
        ({"pins": {"n1": [-1]}}, "give core numbers"),
        ({"pins": {"n1": "0-2"}, "max_cores": 2}, "names 3 cores, but --max-cores is 2"),
    ],
)
@pytest.mark.usefixtures("spelt_as_flags")
def test_a_bad_goal_is_explained(options, message):
    with pytest.raises(InputError, match=message):
        neurosim.map_network(mlp(1, 2).load(), chip(), **options)


def test_layers_with_long_delays_share_cores_as_the_checker_allows():
    builder = neurosim.NetworkBuilder()
    source = builder.input("input", (4,))
    for name, size, delay in (("slow", 3, 5), ("slower", 2, 6), ("quick", 20, 0)):
        builder.connect(source, builder.neurons(name, (size,), tau=4.0), np.ones((size, 4)), delay=delay)
    network = builder.build("slow", "slower", "quick")
    # With two slots, a delay of 5 or 6 steps leaves a core a quarter of its 20 neurons.
    mapping = neurosim.map_network(network, chip({"core.max_neurons": 20, "core.delay_slots": 2}), objective="cores")
    assert mapping.n_cores == 2 and len({*mapping.layers["slow"], *mapping.layers["slower"]}) == 1
