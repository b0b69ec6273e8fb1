"""Pruned layers: how a chip stores them, and what they cost in either form."""

import numpy as np
import pytest

import neurosim
from neurosim.mapping.core_mapping import CoreMapping
from tests.graphs import chain, conv, linear, neurons
from tests.test_equivalent_forms import costs, csr, on_one_core, spikes


def pruned(density, form=linear, shape=(256, 700)):
    rng = np.random.default_rng(0)
    weights = rng.uniform(0.1, 0.3, shape) * (rng.random(shape) < density)
    return chain(shape[1], w=form(weights), n=neurons(2.0)).load(), weights, spikes(rng, shape[1])


@pytest.mark.parametrize("chip", ["generic", "loihi", "loihi2", "spinnaker2"])
@pytest.mark.parametrize("density", [0.05, 0.5, 0.9])
def test_a_pruned_layer_costs_the_same_as_an_array_and_as_a_sparse_matrix(chip, density):
    results = []
    for form in (linear, csr):
        network, weights, data = pruned(density, form)
        mapping = CoreMapping.from_places({"n": np.array([(neuron // 32, 0, 0) for neuron in range(256)])})
        results.append(neurosim.run(network, data, chip, mapping=mapping, timing="analytic"))
    array, matrix = results
    assert costs(array) == costs(matrix)
    assert (array.ann, array.memory_bits, array.notes) == (matrix.ann, matrix.memory_bits, matrix.notes)
    nonzero = int((data @ np.count_nonzero(weights, axis=0)).sum())
    assert array.ann.customary_snn_energy_j == pytest.approx(nonzero / 2 * 0.9e-12)
    if density == 0.05:
        assert array.counts["sparse_ops"] == array.counts["synaptic_ops"] == nonzero
        assert array.ann.macs == np.count_nonzero(weights)
        assert any("input -> n (95% zeros)" in note for note in array.notes)


@pytest.mark.parametrize(
    ("chip", "choice", "form", "density", "counts_zeros"),
    [
        ("loihi", "dense", csr, 0.05, True),
        ("loihi", "sparse", linear, 0.9, False),
        ("generic", "cheapest", linear, 0.5, False),
        ("generic", "smallest", csr, 0.5, True),
        ("loihi-sanafe", None, linear, 0.05, True),
        ("loihi-sanafe", None, csr, 0.9, False),
    ],
)
def test_the_user_chooses_the_storage(chip, choice, form, density, counts_zeros):
    network, weights, data = pruned(density, form, (40, 50))
    hardware = neurosim.load_hardware(chip, choice and {"core.synapse_storage": choice})
    result = neurosim.run(network, data, hardware, mapping=on_one_core(*network.layers))
    fan_out = np.full(50, 40) if counts_zeros else np.count_nonzero(weights, axis=0)
    assert result.counts["synaptic_ops"] == (data @ fan_out).sum()


def test_the_smaller_storage_runs_where_the_cheaper_does_not_fit():
    network, _, data = pruned(0.5, linear, (40, 50))
    chip = neurosim.load_hardware("generic", {"core.synapse_memory": "2000 B", "mesh.width": 1, "mesh.height": 1})
    for mapping in (None, on_one_core(*network.layers)):
        assert neurosim.run(network, data, chip, mapping=mapping).counts["dense_ops"] == 40 * data.sum()


@pytest.mark.parametrize("chip", ["generic", "loihi", "loihi2", "spinnaker2"])
@pytest.mark.parametrize("is_convolution", [False, True])
def test_pruning_more_never_costs_more(chip, is_convolution):
    rng = np.random.default_rng(0)
    shape = (32, 8, 3, 3) if is_convolution else (32, 8 * 16)
    weights, order, data = rng.uniform(0.1, 0.3, shape), rng.random(shape), spikes(rng, 8, 4, 4)
    joules = []
    for density in (0.05, 0.2, 0.4, 0.5, 0.53, 0.56, 0.6, 0.63, 0.66, 0.8, 1):
        layer = (conv if is_convolution else linear)(weights * (order < density))
        network = chain([8, 4, 4], w=layer, n=neurons(1000.0)).load()
        options = {"mapping": on_one_core(*network.layers), "timing": "analytic", "numerics": "float"}
        joules.append(neurosim.run(network, data, chip, **options).energy_j.synapse)
    assert joules == sorted(joules) and joules[0] < 0.1 * joules[-1]
