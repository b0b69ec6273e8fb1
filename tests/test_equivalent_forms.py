"""Networks that compute the same thing cost the same, however they were written."""

from itertools import pairwise

import numpy as np
import pytest
from scipy import sparse

import neurosim
from neurosim.deploy.forms import in_equivalent_form
from neurosim.mapping.core_mapping import CoreMapping
from tests.graphs import Graph, RandomGraph, chain, conv, linear, neurons, node, pool

QUICK = {"timing": "analytic", "effort": "low"}


def max_pool(size, **fields):
    return pool(size, metadata={"reduce": "max"}, **fields)


def csr(weight, bias=0.0):
    matrix = sparse.csr_array(weight)
    parts = {"weight": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr}
    return node("SparseAffine", **parts, shape=np.array(matrix.shape), bias=np.array(bias))


def graph_of(shape, edges, **nodes):
    """`edges` is a string of paths, such as "input a b output, a output"."""
    paths = [path.split() for path in edges.split(",")]
    nodes = {"input": node("Input", shape=np.atleast_1d(shape)), **nodes, "output": node("Output")}
    return Graph(nodes, [edge for path in paths for edge in pairwise(path)])


def grid(rng, *shape, density=1.0):
    """Weights on a binary grid, so that any order of summation gives the same bits."""
    return rng.choice([-2, -1, 1, 2, 3], shape) / 8 * (rng.random(shape) < density)


def spikes(rng, *shape):
    return rng.random((2, 6, *shape)) < 0.3


def on_one_core(*layers):
    return CoreMapping.from_places({layer.name: np.zeros((layer.size, 3), int) for layer in layers})


def stored_bits(result):
    return sum(core.memory_bits.weights for core in result.cores)


def costs(result):
    figures = {"energy": result.energy_j, "latency": result.latency_s, "stored": stored_bits(result)}
    return figures | {"counts": result.counts, "predictions": result.predictions}


class Rewritable(Graph):
    """A convolution, a block with a shortcut, a pool and a pruned classifier; and rewrites that keep its function."""

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.shapes = {"c1": (2, 4, 4), "c2": (3, 4, 4), "c3": (3, 4, 4), "w": (12,)}
        """Of each layer of weights' input."""
        plain = graph_of(
            [2, 4, 4],
            "input c1 a c2 b sum c3 c p flat w d output, a sum",
            c1=conv(grid(rng, 3, 2, 3, 3), padding=1, bias=grid(rng, 3)),
            a=neurons(1.0),
            c2=conv(grid(rng, 3, 3, 3, 3, density=rng.choice([0.3, 1])), padding=1, bias=grid(rng, 3)),
            b=neurons(1.0),
            sum=node("Scale", scale=1.0),
            c3=conv(grid(rng, 3, 3, 3, 3), padding=1, bias=grid(rng, 3)),
            c=neurons(2.0),
            p=[pool(2), pool(2, "AvgPool2d"), max_pool(2)][rng.integers(3)],
            flat=node("Flatten", start_dim=0, end_dim=-1),
            w=linear(grid(rng, 8, 12, density=rng.choice([0.08, 0.4, 0.9, 1])), grid(rng, 8)),
            d=neurons(0.5),
        )
        super().__init__(plain.nodes, plain.edges)
        self.input = spikes(rng, 2, 4, 4)

    def insert_before(self, name, new):
        added = f"{name}.{len(self.nodes)}"
        self.nodes[added] = new
        self.edges = [(source, added if target == name else target) for source, target in self.edges]
        self.edges.append((added, name))

    def insert_after(self, name, new):
        (reader,) = (target for source, target in self.edges if source == name)
        added = f"{name}.{len(self.nodes)}"
        self.nodes[added] = new
        self.edges.remove((name, reader))
        self.edges += [(name, added), (added, reader)]

    def change(self, name, **fields):
        self.nodes[name] = self.nodes[name] | fields

    def diagonal(self, name, factors, bias):
        """A scale and a bias for each channel, written as a layer of weights."""
        if name == "w":
            return linear(np.diag(factors), bias)
        return conv(factors.reshape(-1, 1, 1, 1), bias=bias, groups=len(factors))

    def identity_nodes(self, name):
        self.insert_before(name, node("Delay", delay=0))
        self.insert_after(name, node("Scale", scale=1.0))
        if name != "w":
            self.insert_before(name, pool(1, "AvgPool2d"))
            self.insert_before(name, max_pool(1))

    def scale_before(self, name):
        self.change(name, weight=self.nodes[name]["weight"] / 4)
        self.insert_before(name, node("Scale", scale=4.0))

    def batch_norm_behind(self, name):
        weight, bias = self.nodes[name]["weight"], self.nodes[name]["bias"]
        factors = self.rng.choice([-2, 0.5, 4], len(weight))
        self.change(name, weight=(weight.T / factors).T, bias=0 * bias)
        self.insert_after(name, self.diagonal(name, factors, bias))

    def batch_norm_before(self, name):
        weight = self.nodes[name]["weight"]
        factors = self.rng.choice([-2, 0.5, 4], weight.shape[1])
        self.change(name, weight=(weight.swapaxes(1, -1) / factors).swapaxes(1, -1))
        self.insert_before(name, self.diagonal(name, factors, 0 * factors))

    def two_in_a_row(self, name):
        weight, bias = self.nodes[name]["weight"], self.nodes[name]["bias"]
        order = np.roll(np.arange(len(weight)), 1)
        back = np.eye(len(weight))[order].T
        self.change(name, weight=weight[order], bias=bias[order])
        self.insert_after(name, linear(back) if name == "w" else conv(back[:, :, None, None]))

    def split_in_two(self, name):
        weight = self.nodes[name]["weight"]
        part = weight * (self.rng.random(weight.shape) < 0.5)
        twin = f"{name}.{len(self.nodes)}"
        self.nodes[twin] = self.nodes[name] | {"weight": part, "bias": 0 * self.nodes[name]["bias"]}
        self.change(name, weight=weight - part)
        self.edges += [(source, twin) for source, target in self.edges if target == name]
        self.edges += [(twin, target) for source, target in self.edges if source == name]

    def distributed_sum(self, _):
        self.nodes["c3.again"] = self.nodes["c3"] | {"bias": np.zeros(3)}
        self.edges.remove(("a", "sum"))
        self.edges += [("a", "c3.again"), ("c3.again", "c")]

    def scale_before_the_pool(self, _):
        self.change("w", weight=self.nodes["w"]["weight"] / 4)
        self.insert_before("p", node("Scale", scale=4.0))

    def sparse_matrix(self, _):
        self.nodes["w"] = csr(self.nodes["w"]["weight"], self.nodes["w"]["bias"])

    def scaled_neurons(self, name):
        (target,) = (target for source, target in self.edges if source == name)
        weight, bias = self.nodes[name]["weight"], self.nodes[name]["bias"]
        factors = self.rng.choice([1 / 64, 1, 300], len(weight))
        self.change(name, weight=(weight.T * factors).T, bias=bias * factors)
        thresholds = self.nodes[target]["v_threshold"] * factors
        self.change(target, v_threshold=thresholds if name == "w" else thresholds[:, None, None])


REWRITES = [
    Rewritable.identity_nodes,
    Rewritable.scale_before,
    Rewritable.batch_norm_behind,
    Rewritable.batch_norm_before,
    Rewritable.two_in_a_row,
    Rewritable.split_in_two,
    Rewritable.distributed_sum,
    Rewritable.scale_before_the_pool,
    Rewritable.sparse_matrix,
    Rewritable.scaled_neurons,
]


@pytest.mark.parametrize("seed", range(3))
def test_a_rewrite_changes_neither_the_spikes_nor_the_cost_on_a_given_mapping(seed):
    plain = Rewritable(seed)
    chip = neurosim.load_hardware(["generic", "loihi", "loihi2"][seed % 3])
    layers = plain.load().layers
    cores = [(x, 0, 0) for x in range(3)]
    mapping = CoreMapping.from_places({layer.name: plain.rng.choice(cores, layer.size) for layer in layers})
    expected = neurosim.run(plain.load(), plain.input, chip, mapping=mapping)
    assert min(layer.spikes for layer in expected.layers.values()) > 0
    for rewrite in REWRITES:
        graph = Rewritable(seed)
        name = plain.rng.choice(list(graph.shapes))
        rewrite(graph, name)
        result = neurosim.run(graph.load(), graph.input, chip, mapping=mapping)
        assert costs(result) == costs(expected), (rewrite.__name__, name)
        assert result.trained.layer_spikes == expected.trained.layer_spikes, (rewrite.__name__, name)
        # The mapper would be given the same layers.
        assert list(in_equivalent_form(graph.load(), False, chip).index) == ["input", *result.layers], (
            rewrite.__name__,
            name,
        )
        if rewrite not in (Rewritable.distributed_sum, Rewritable.split_in_two):
            assert (result.ann, result.memory_bits) == (expected.ann, expected.memory_bits), (rewrite.__name__, name)


@pytest.mark.parametrize("seed", range(30))
def test_each_form_of_a_random_graph_computes_what_was_written(seed):
    graph = RandomGraph(seed)
    network, data = graph.network(), graph.data()
    expected = neurosim.trace(network, data)
    for chip in (None, neurosim.load_hardware("generic"), neurosim.load_hardware("loihi")):
        form = in_equivalent_form(network, graph.encoding == "direct", chip)
        for name, trace in neurosim.trace(form, data).items():
            if not form[name].is_added:
                np.testing.assert_array_equal(trace, expected[name], err_msg=name)


@pytest.mark.parametrize("chip", ["generic", "loihi", "loihi2"])
def test_a_sum_of_spikes_before_a_convolution_stores_the_kernel_once(chip):
    rng = np.random.default_rng(0)
    nodes = {"a": neurons(), "b": neurons(1.5), "c": conv(grid(rng, 5, 4, 3, 3), padding=1), "n": neurons()}
    graph, data = graph_of([4, 6, 6], "input a c n output, input b c", **nodes), spikes(rng, 4, 6, 6)
    alone = graph_of([4, 6, 6], "input a c n output, input b", **nodes)
    mapping = on_one_core(*graph.load().layers)
    both, one = (neurosim.run(own.load(), data, chip, mapping=mapping) for own in (graph, alone))
    assert stored_bits(both) == stored_bits(one)
    assert both.counts["macs"] == 0 and both.layers["n"].counts["conv_ops"] > one.layers["n"].counts["conv_ops"]


def test_a_sum_of_real_values_is_made_once_and_then_weighted():
    rng = np.random.default_rng(0)
    branches = {name: conv(rng.uniform(0.1, 1, (3, 2, 1, 1))) for name in "xyz"}
    edges = "input x c n output, input y c, input z c"
    graph = graph_of([2, 4, 4], edges, **branches, c=conv(np.ones((5, 3, 2, 2)), stride=2), n=neurons())
    result = neurosim.run(graph.load(), np.ones((1, 1, 2, 4, 4), bool), "generic", **QUICK)
    assert list(result.layers) == ["c.sum", "n"]
    # 4 windows of 3 x 2 x 2 values reach 5 channels; before that, 32 spikes reach 3 channels in each branch.
    assert (result.counts["macs"], result.counts["synaptic_ops"]) == (4 * 12 * 5, 32 * 3 * 3)


@pytest.mark.parametrize(
    ("edges", "inputs_weighted"),
    [("input u w n output, input v w", 8), ("input u half w n output, input v w", 8), ("input u p w n output", 2)],
)
def test_sums_and_pools_of_trained_real_values_are_made_first_too(edges, inputs_weighted):
    nodes = {"u": node("I", r=1.0), "v": node("I", r=2.0), "half": node("Scale", scale=0.5), "p": pool(2)}
    nodes |= {"w": linear(np.arange(1, 3 * inputs_weighted + 1).reshape(3, -1)), "n": neurons()}
    graph = graph_of(
        [2, 2, 2], edges, **{name: nodes[name] for name in nodes if name in edges.replace(",", "").split()}
    )
    assert neurosim.count(graph.load(), np.ones((1, 1, 2, 2, 2), bool))["macs"] == 3 * inputs_weighted


def test_a_real_input_is_pooled_before_it_is_weighted():
    graph = chain([1, 4, 4], p=pool(2, "AvgPool2d"), w=linear(np.arange(1, 13).reshape(3, 4)), n=neurons())
    real, binary = (neurosim.count(graph.load(), np.full((1, 1, 1, 4, 4), value)) for value in (0.5, 1))
    assert (real["macs"], binary["macs"], binary["synaptic_ops"]) == (4 * 3, 0, 16 * 3)


def residual_stream():
    """As in MS-ResNet: each block adds to a sum that no neuron has touched, and a shortcut weights that sum."""
    rng = np.random.default_rng(0)
    weights = {name: linear(grid(rng, 6, 6)) for name in ("stem", "w1", "w2", "w3", "shortcut")}
    edges = "input stem n1 w1 n2 w2 n3 w3 n4 output, stem n2, stem n3, w1 n3"
    edges += ", stem shortcut n4, w1 shortcut, w2 shortcut"
    return graph_of(6, edges, **weights, **{f"n{i}": neurons(0.25) for i in range(1, 5)}), spikes(rng, 6)


def test_a_residual_stream_applies_and_stores_each_layer_of_weights_once():
    graph, data = residual_stream()
    result = neurosim.run(graph.load(), data, "generic", numerics="float", **QUICK)
    traces = neurosim.trace(graph.load(), data)
    assert [name for name, layer in result.layers.items() if layer.added] == ["stem", "w1.sum", "w2.sum"]
    assert result.counts["macs"] == 6 * np.count_nonzero(traces["stem"] + traces["w1"] + traces["w2"])
    assert result.counts["synaptic_ops"] == 6 * (data.sum() + sum(traces[f"n{i}"].sum() for i in (1, 2, 3)))
    assert result.layers["n4"].spikes == traces["n4"].sum() > 0
    with pytest.raises(neurosim.DoesNotFitError, match="real values"):
        neurosim.run(graph.load(), data, "loihi")


def test_a_mapping_chooses_the_layers_that_hold_sums(tmp_path):
    graph, data = residual_stream()
    network = graph.load()
    found = neurosim.run(network, data, "generic", **QUICK)
    neurosim.map_network(network, "generic", data=data, effort="low").save(tmp_path / "found.csv")
    again = neurosim.run(network, data, "generic", mapping=tmp_path / "found.csv", timing="analytic")
    assert costs(again) == costs(found)
    # The first release held each addend in a layer of its own.
    on_one_core(*network.layers).save(tmp_path / "addends.csv")
    addends = neurosim.run(network, data, "generic", mapping=tmp_path / "addends.csv", numerics="float")
    assert [name for name, layer in addends.layers.items() if layer.added] == ["stem", "w1", "w2"]
    neurons_only = on_one_core(*(layer for layer in network.layers if not layer.is_added))
    folded = neurosim.run(network, data, "generic", mapping=neurons_only, numerics="float")
    assert folded.counts["spikes"] == addends.counts["spikes"] == found.trained.spikes
    assert folded.counts["macs"] == 0


def test_weights_that_two_layers_read_are_applied_once_or_copied_where_no_real_value_travels():
    graph = graph_of(3, "input w a output, w b", w=linear(np.ones((2, 3))), a=neurons(), b=neurons(1.5))
    held, copied = (neurosim.run(graph.load(), [[[1, 1, 0]]], chip, **QUICK) for chip in ("generic", "loihi"))
    assert (held.counts["synaptic_ops"], held.counts["macs"], held.counts["added_macs"]) == (4, 0, 4)
    assert (copied.counts["synaptic_ops"], list(copied.layers)) == (8, ["a", "b"])


@pytest.mark.parametrize(
    ("middle", "chip", "is_kept"), [(2, "generic", True), (2, "loihi", False), (40, "generic", False)]
)
def test_two_linear_layers_become_one_unless_they_are_a_cheaper_bottleneck(middle, chip, is_kept):
    rng = np.random.default_rng(0)
    graph = chain(100, first=linear(grid(rng, middle, 100)), second=linear(grid(rng, 50, middle)), n=neurons())
    result = neurosim.run(graph.load(), spikes(rng, 100), chip, **QUICK)
    assert ("first" in result.layers) == is_kept == (result.counts["macs"] > 0)
    assert result.ann.macs == min(100 * middle + middle * 50, 100 * 50)
    if chip == "generic":
        assert "first" in neurosim.run(graph.load(), spikes(rng, 100), chip, pins={"first": 0}, **QUICK).layers
        assert "first.potentials" in neurosim.probe(graph.load(), spikes(rng, 100), chip, layers="first")


def test_a_low_rank_loop_still_closes_in_one_step():
    rng = np.random.default_rng(0)
    factors = {"down": linear(grid(rng, 1, 60)), "up": linear(grid(rng, 60, 1))}
    graph = graph_of(60, "input n output, n down up n", n=neurons(), **factors)
    data = spikes(rng, 60)
    result = neurosim.run(graph.load(), data, "generic", numerics="float", **QUICK)
    assert result.counts["spikes"] == neurosim.trace(graph.load(), data)["n"].sum() > data.sum()
    assert list(result.layers) == ["n"] and not any("loop" in note for note in result.notes)


@pytest.mark.parametrize("chip", ["generic", "loihi", "loihi2"])
def test_scaled_spikes_stay_spikes_through_a_max_pool(chip):
    graph = chain([1, 2, 2], scale=node("Scale", scale=2.5), p=max_pool(2), w=linear([[1], [2], [3]]), n=neurons(4.0))
    result = neurosim.run(graph.load(), np.ones((1, 1, 1, 2, 2), bool), chip, **QUICK)
    assert [result.counts[name] for name in ("synaptic_ops", "macs", "added_ops", "added_macs")] == [3, 0, 4, 0]
    assert result.counts["spikes"] == 2
    assert neurosim.count(graph.load(), np.ones((1, 1, 1, 2, 2), bool))["synaptic_ops"] == 3


@pytest.mark.parametrize(
    "edges", ["input a norm p w n output", "input a p w n output, input b p", "input a mean norm p w n output"]
)
def test_spike_counts_reach_a_max_pool_through_a_batch_norm_a_sum_or_a_mean(edges):
    rng = np.random.default_rng(0)
    nodes = {"a": neurons(), "b": neurons(1.5), "mean": pool(2, "AvgPool2d", stride=1), "p": max_pool(2)}
    nodes |= {"norm": conv(np.reshape([0.5, 3], (2, 1, 1, 1)), bias=np.array([0.25, -1]), groups=2)}
    nodes |= {"w": linear(grid(rng, 5, 8)), "n": neurons()}
    graph = graph_of(
        [2, 5, 5], edges, **{name: nodes[name] for name in nodes if name in edges.replace(",", "").split()}
    )
    data = spikes(rng, 2, 5, 5)
    result = neurosim.run(graph.load(), data, "generic", numerics="float", **QUICK)
    assert result.counts["macs"] == result.counts["added_macs"] == 0
    assert result.layers["n"].spikes == neurosim.trace(graph.load(), data)["n"].sum() > 0


def test_a_channel_that_is_scaled_to_nothing_stays_spikes_through_a_max_pool():
    scale = node("Scale", scale=np.reshape([0, 2.0], (2, 1, 1)))
    graph = chain([2, 2, 2], scale=scale, p=max_pool(2), w=linear([[1, 1], [1, 3]]), n=neurons(4.0))
    assert neurosim.outputs(graph.load(), np.ones((1, 1, 2, 2, 2), bool), "loihi").tolist() == [[0, 1]]


def test_the_headline_has_the_trained_neurons_spikes_and_lists_a_max_pool_apart():
    graph = chain([1, 2, 4], a=neurons(), p=max_pool(2), b=neurons())
    result = neurosim.run(graph.load(), np.ones((1, 1, 1, 2, 4), bool), "generic", **QUICK)
    assert result.counts["spikes"] == result.trained.spikes == result.stages["state"].spikes == 8 + 2
    assert (result.counts["added_spikes"], result.counts["spike_events"]) == (2, 12)
    assert result.layers["p"].added and result.layers["p"].spikes == 2 and result.layers["p"].energy_j.soma > 0
    assert result.memory_bits.potentials == 10 * 24
    assert "10 per sample as deployed, 10 as trained" in (text := neurosim.summary(result, width=200, tables=True))
    assert "make 2 more spikes" in text and "Added layers, per sample" in text


def classifier(channels, side, classes):
    weights = np.random.default_rng(0).uniform(0.1, 1, (classes, channels))
    return chain([channels, side, side], p=pool(side, "AvgPool2d"), w=linear(weights), n=neurons()).load()


def test_a_classifier_behind_a_global_pool_takes_its_own_size():
    data = np.random.default_rng(0).random((1, 2, 512, 7, 7)) < 0.05
    result = neurosim.run(classifier(512, 7, 1000), data, "loihi2", **QUICK)
    # The pool is a layer, whose 512 neurons each send one graded spike with their count.
    assert result.layers["w.sum"].neurons == 512 and stored_bits(result) <= 1.01 * 512 * 1000 * 8
    assert result.counts["synaptic_ops"] == 1000 * data.any(axis=(3, 4)).sum() and result.counts["macs"] == 0
    shared = neurosim.fit_network(classifier(512, 7, 1000), "loihi", effort="low")
    assert list(shared.mapping.layers) == ["n"] and shared.usage["synapse_bits"].sum() < 2 * 512 * 1000 * 8


def test_a_pool_becomes_a_layer_where_its_copies_of_the_weights_would_not_fit():
    settings = {"core.pooling": "expand", "mesh.width": 1, "mesh.height": 1}
    network, data = classifier(8, 4, 20), spikes(np.random.default_rng(0), 8, 4, 4)
    roomy, tight = (
        neurosim.run(network, data, neurosim.load_hardware("generic", settings | {"core.synapse_memory": size}))
        for size in ("4 KiB", "1 KiB")
    )
    assert (list(roomy.layers), list(tight.layers)) == (["n"], ["w.sum", "n"])
    assert tight.layers["n"].spikes == roomy.layers["n"].spikes > 0
    assert tight.counts["synaptic_ops"] == roomy.counts["synaptic_ops"]
    assert any("does not fit in its cheapest form" in note for note in tight.notes)


def test_the_price_of_a_layer_behind_a_pool_does_not_jump_at_the_limit_of_axons():
    network, data = classifier(8, 4, 20), spikes(np.random.default_rng(0), 8, 4, 4)
    mapping = on_one_core(*network.layers)
    chips = (neurosim.load_hardware("loihi", {"core.max_input_axons": axons}) for axons in (128, 127))
    at, below = (neurosim.run(network, data, chip, mapping=mapping) for chip in chips)
    assert costs(at) == costs(below) and at.counts["dense_ops"] == 20 * data.sum()


def test_a_pool_before_a_convolution_along_one_axis_leaves_it_a_kernel():
    along = node("Conv1d", weight=np.arange(1.0, 25).reshape(2, 4, 3))
    graph = chain([4, 16], p=pool(np.array([1, 2])), c=along, n=neurons())
    assert stored_bits(neurosim.run(graph.load(), np.ones((1, 1, 4, 16), bool), "generic", max_cores=1)) == 24 * 8


def test_a_sweep_takes_the_form_of_each_design_and_of_a_given_mapping(tmp_path):
    network, data = classifier(8, 4, 20), spikes(np.random.default_rng(0), 8, 4, 4)
    chip = neurosim.load_hardware("generic", {"core.pooling": "expand", "mesh.width": 1, "mesh.height": 1})
    sizes = ["4 KiB", "1 KiB"]
    tight = neurosim.load_hardware(chip, {"core.synapse_memory": "1 KiB"})
    pooled = neurosim.map_network(network, tight, data=data).save(tmp_path / "pooled.csv")
    for mapping in (None, pooled):
        rows = neurosim.run_sweep(network, data, chip, vary={"core.synapse_memory": sizes}, mapping=mapping)
        for size, row in zip(sizes, rows, strict=True):
            alone = neurosim.run(
                network, data, neurosim.load_hardware(chip, {"core.synapse_memory": size}), mapping=mapping
            )
            assert row["energy_j.total"] == pytest.approx(alone.energy_j.total)
            assert (row["counts.added_spikes"] > 0) == (mapping is pooled or size == "1 KiB")
