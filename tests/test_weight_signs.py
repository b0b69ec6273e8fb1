"""Chips whose axons have one sign."""

import numpy as np
import pytest

import neurosim
from neurosim.deploy.added_neurons import mixed_sources
from neurosim.deploy.deployment import deploy
from tests.graphs import RandomGraph, chain, linear, neurons

TWO_AXONS = {"core.weight_signs": "two_axons"}


def mixed_mlp(n_inputs, n_hidden):
    """Each source excites two of every three targets, and inhibits the third."""
    first, second = (np.resize([2, 2, -1], n)[:, None] * np.ones(m) for n, m in ((n_hidden, n_inputs), (3, n_hidden)))
    return chain(n_inputs, w1=linear(first), a=neurons(), w2=linear(second), b=neurons()).load()


@pytest.mark.parametrize("seed", range(12))
def test_copies_leave_every_neuron_one_sign_and_change_no_output(seed):
    graph, chip = RandomGraph(seed), neurosim.load_hardware("generic", TWO_AXONS)
    pipeline = deploy(graph.network(), chip, graph.encoding == "direct", "float").deployed
    assert all(source.is_input for source in mixed_sources(pipeline))
    result = neurosim.run(graph.network(), graph.data(), chip, numerics="float", effort="low")
    assert result.agreement == 1


def test_a_source_of_both_signs_takes_two_of_odins_rows():
    result = neurosim.run(mixed_mlp(4, 6), [[[1, 0, 0, 0]]], "odin")
    # The input's two rows, then those of 4 hidden neurons and their copies, and of 2 outputs.
    assert result.cores[0].usage["input_axons"] == 2 * 4 + 2 * 6 + 3
    assert result.counts["synaptic_ops"] == 256 * (2 + 2 * 4 + 2)
    assert result.agreement == 1


@pytest.mark.usefixtures("spelt_as_flags")
def test_without_room_for_second_axons_a_network_is_refused():
    with pytest.raises(
        neurosim.DoesNotFitError,
        match=rf"needs {2 * 196 + 2 * 57 + 3} rows.*one sign for each source.*core\.weight_signs=stronger",
    ):
        neurosim.map_network(mixed_mlp(196, 57), "odin")


def test_the_user_may_keep_only_each_sources_stronger_sign():
    chip = neurosim.load_hardware("odin", {"core.weight_signs": "stronger"})
    result = neurosim.run(mixed_mlp(196, 57), np.ones((1, 1, 196), int), chip)
    assert result.cores[0].usage["input_axons"] == 256
    lost, all_synapses = 196 * 19 + 57, 196 * 57 + 57 * 3
    assert any(f"{lost:,} of {all_synapses:,} synapses are lost" in note for note in result.notes)


def test_a_truenorth_core_takes_128_sources_of_both_signs():
    def cores(n_inputs):
        network = chain(n_inputs, w=linear(np.array([[1], [-1]]) * np.ones(n_inputs)), n=neurons()).load()
        return neurosim.map_network(network, "truenorth", objective="cores").n_cores

    assert (cores(128), cores(129)) == (1, 2)
