"""A neuron's weights, bias and threshold times one factor are the same neuron, on a chip too."""

import numpy as np
import pytest

import neurosim
from neurosim.deploy.deployment import deploy
from neurosim.network.importers.nir_exchange import NirSource
from tests.graphs import Graph, chain, conv, linear, neurons, node


def leaky(threshold):
    return node("LIF", tau=4.0, r=4.0, v_threshold=threshold)


def scaled_cnn(seed, spread):
    """Each channel of the convolution, and each neuron of the dense layer, has a factor within `spread` decades."""
    rng = np.random.default_rng(seed)
    kernel, dense = rng.normal(0.05, 0.3, (6, 2, 3, 3)), rng.normal(0.02, 0.15, (10, 6 * 16))
    biases = rng.normal(0, 0.05, 6), rng.normal(0, 0.05, 10)
    first, second = 10 ** (spread * rng.uniform(-1, 1, 6)), 10 ** (spread * rng.uniform(-1, 1, 10))
    graph = chain(
        [2, 6, 6],
        c=conv(kernel * first[:, None, None, None], bias=biases[0] * first),
        a=leaky(np.ones((6, 4, 4)) * first[:, None, None]),
        w=linear(dense * second[:, None], biases[1] * second),
        b=leaky(second),
    )
    return graph.load(), rng.random((4, 12, 2, 6, 6)) < 0.3


def thresholds(network, chip):
    layers = deploy(network, chip, real_input=False).deployed.network.layers
    return [len(np.unique(layer.neuron.threshold)) for layer in layers]


@pytest.mark.parametrize("chip", ["generic", "loihi", "loihi2", "spinnaker2", "truenorth", "tianjic"])
@pytest.mark.parametrize("seed", range(3))
def test_scaling_neurons_changes_no_spike_on_a_chip(chip, seed):
    plain, scaled = (neurosim.trace(*scaled_cnn(seed, spread), chip) for spread in (0, 3))
    assert plain["b"].sum() > 10
    for name, spikes in plain.items():
        np.testing.assert_array_equal(scaled[name], spikes)


def test_the_mnist_mlp_keeps_its_accuracy_with_one_neuron_times_300(reference):
    folder = reference / "cases" / "mnist_mlp"
    tree = NirSource.open(next(folder.glob("*.nir"))).tree
    nodes = {name: dict(fields) for name, fields in tree["nodes"].items()}
    weights = next(fields for fields in nodes.values() if np.shape(fields.get("weight")) == (512, 784))
    hidden = next(fields for fields in nodes.values() if np.shape(fields.get("v_threshold")) == (512,))
    data = neurosim.load_data(folder / "case.npz", samples=200)
    plain = neurosim.outputs(Graph(nodes, tree["edges"]).load("snntorch"), data, "generic")
    factor = np.r_[300, np.ones(511)]
    weights.update(weight=weights["weight"] * factor[:, None], bias=weights["bias"] * factor)
    hidden.update(v_threshold=hidden["v_threshold"] * factor)
    for chip in ("loihi", "generic"):
        scaled = neurosim.outputs(Graph(nodes, tree["edges"]).load("snntorch"), data, chip)
        assert (scaled.argmax(axis=1) == data.labels).mean() >= 0.98
    np.testing.assert_array_equal(scaled, plain)


@pytest.mark.parametrize(("most", "expected"), [(1, 1), (8, 2), (16, 3)])
def test_a_layer_has_no_more_thresholds_than_its_share_of_the_chips(most, expected):
    rng = np.random.default_rng(0)
    weights = rng.uniform(0.5, 1, (30, 40)) * np.repeat([0.03, 0.1, 0.3], 10)[:, None]
    scale = rng.uniform(0.1, 10, 30)
    network = chain(40, w=linear(weights * scale[:, None]), n=neurons(scale)).load()
    assert thresholds(network, neurosim.load_hardware("generic", {"core.max_thresholds": most})) == [expected]


def test_one_neuron_with_large_weights_does_not_coarsen_the_others():
    weights = np.random.default_rng(0).uniform(0.05, 0.1, (20, 40))
    weights[0] *= 300
    network, data = chain(40, w=linear(weights), n=neurons(10.0)).load(), np.ones((1, 50, 40), bool)
    trained = neurosim.outputs(network, data)
    for chip in ("generic", "loihi"):
        np.testing.assert_allclose(neurosim.outputs(network, data, chip), trained, atol=1)


@pytest.mark.parametrize("chip", ["generic", "loihi"])
@pytest.mark.parametrize("lowest", [-127, -7])
def test_weights_that_were_trained_on_a_grid_are_not_rounded_again(chip, lowest):
    levels = np.random.default_rng(0).integers(lowest, -lowest, (50, 9), endpoint=True)
    network = chain(9, w=linear(levels * 0.00713), n=neurons(0.2837)).load()
    stages = deploy(network, neurosim.load_hardware(chip), real_input=False).stages
    assert stages["weights"] is stages["neuron_model"]
    integers = stages["state"].network.projections[0].connectivity.to_sparse().matrix.toarray().T
    largest = np.abs(levels).max(axis=1, keepdims=True)
    np.testing.assert_array_equal(integers * largest, levels * np.abs(integers).max(axis=1, keepdims=True))
