"""Networks from arrays, against traces worked by hand."""

import math

import nir
import numpy as np
import pytest
from scipy import sparse

import neurosim
from neurosim import InputError, NetworkBuilder
from tests.graphs import chain, conv, neurons, node, pool

HALF_LIFE = 1 / math.log(2)


def single(weight, kernel=None, **neuron):
    builder = NetworkBuilder()
    builder.connect(builder.input("x", 1), builder.neurons("n", 1, **neuron), [[weight]], kernel=kernel)
    return builder.build("n")


def respond(network, spikes):
    return neurosim.trace(network, np.reshape(spikes, (1, -1, 1)))["n"].ravel().tolist()


def test_the_potential_starts_at_rest_and_returns_to_it():
    assert respond(single(4, threshold=None, tau=HALF_LIFE, v_rest=-1), [0, 1, 0, 0]) == [-1, 3, 1, 0]


def test_a_spike_leaves_the_reset_potential():
    assert respond(single(1, threshold=2, v_reset=-1), [1] * 6) == [0, 1, 0, 0, 1, 0]


def test_a_synaptic_current():
    assert respond(single(4, threshold=None, tau_syn=HALF_LIFE), [1, 0, 0]) == [4, 6, 7]


def test_a_refractory_neuron_ignores_its_input():
    assert respond(single(1, threshold=2, refractory_steps=2), [1] * 7) == [0, 1, 0, 0, 0, 1, 0]


def test_an_adaptive_threshold_rises_and_relaxes():
    # After the first spike the threshold is 5, 3 and 2, while the potential climbs 1, 2 and 3.
    network = single(1, threshold=1, adaptation=4, adaptation_tau=HALF_LIFE)
    assert respond(network, [1] * 5) == [1, 0, 0, 1, 0]
    both = neurosim.trace(network, np.ones((2, 4, 1), int))["n"]
    np.testing.assert_array_equal(both[0], both[1])


def test_a_synaptic_kernel_spreads_a_spike_and_its_multiplies_are_counted():
    network = single(2, kernel=[1, 0.5, 0.25], threshold=None)
    assert respond(network, [1, 0, 1, 0, 0, 0]) == [2, 3, 5.5, 6.5, 7, 7]
    assert neurosim.run(network, np.reshape([1, 0, 1, 0, 0, 0], (1, -1, 1)), "generic").counts["macs"] == 5
    assert neurosim.run(single(2, kernel=[1]), [[[1]]], "generic").counts["macs"] == 0


def test_sparse_and_dense_weights_give_the_same_spikes_and_the_same_work(tmp_path):
    rng = np.random.default_rng(0)
    weights = rng.integers(-2, 4, (30, 30)) * (rng.random((30, 30)) < 0.2) / 4
    spikes, results = (rng.random((2, 10, 30)) < 0.3), []
    for form in (np.asarray, sparse.coo_array):
        builder = NetworkBuilder()
        builder.connect(builder.input("x", 30), builder.neurons("n", 30), 1.0)
        builder.connect("n", "n", form(weights), delay=2, bias=0.25)
        saved = builder.build("n").save(tmp_path / f"{form.__name__}.nir")
        results.append(neurosim.run(saved, spikes, "generic", numerics="float").counts)
    assert results[0] == results[1] and results[0]["spikes"] > 100


def test_several_inputs_and_outputs_and_a_file_that_nir_opens(tmp_path):
    builder = NetworkBuilder(dt=1e-3)
    builder.input("image", (1, 4, 4))
    builder.convolve("image", builder.neurons("c", (1, 1, 1), threshold=None), np.ones((1, 1, 2, 2)), pool=2)
    builder.connect(builder.input("cue", 1), builder.neurons("n", 1), [[1]], delay=1)
    path = builder.build("n", "c").save(tmp_path / "model.nir")
    assert isinstance(nir.read(path, type_check=False).nodes["image_to_c"], nir.Conv2d)
    assert neurosim.outputs(path, np.ones((1, 2, 17), int)).tolist() == [[1, 4 + 8]]


def test_an_override_beats_the_stored_conventions(tmp_path):
    path = single(3, threshold=2, reset="subtract").save(tmp_path / "model.nir")
    assert neurosim.load_network(path, reset="zero")["n"].neuron.reset == "zero"
    assert neurosim.load_network(path, "snntorch")["n"].neuron.reset == "subtract"


def test_mistakes_are_explained():
    builder = NetworkBuilder()
    builder.input("x", 2), builder.neurons("n", 3)
    with pytest.raises(InputError, match="no layer 'm'"):
        builder.connect("x", "m", 1)
    with pytest.raises(InputError, match="'x' is taken"):
        builder.input("x", 2)
    builder.connect("x", "n", np.ones((2, 3)))
    with pytest.raises(InputError, match=r"'x_to_n'.*takes 3 inputs"):
        builder.build("n")


@pytest.mark.parametrize("before", [{}, {"c": conv([[[[-1]]]])}, {"n": neurons(0.5)}])
@pytest.mark.parametrize("encoding", ["spikes", "direct"])
def test_max_pooling_of_spikes_and_of_values(before, encoding):
    data = np.random.default_rng(1).integers(-2 * (encoding == "direct"), 3, (2, 5, 1, 4, 4))
    graph = chain([1, 4, 4], **before, p=pool(2, metadata={"reduce": "max"}), out=node("Scale", scale=1.0))
    traces = neurosim.trace(graph.load(), neurosim.load_data(data, encoding=encoding))
    source = traces[next(iter(before))] if before else data
    np.testing.assert_array_equal(traces["out"], source.reshape(2, 5, 1, 2, 2, 2, 2).max(axis=(4, 6)))
