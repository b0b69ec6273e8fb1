"""How an output's steps become a sample's scores."""

import numpy as np
import pytest

import neurosim
from tests.graphs import chain, linear, node

# The first integrator goes 3, 0, -1, and the second -1, 0, 2. In the second sample they go -3, -6, -9 and 1, 2, 3.
GRAPH = chain(3, w=linear([[3, -3, -1], [-1, 1, 2]]), v=node("I", r=1.0))
INPUT = np.array([np.eye(3, dtype=int), [[0, 1, 0]] * 3])
SCORES = {"sum": [[2, 1], [-18, 6]], "last": [[-1, 2], [-9, 3]], "max": [[3, 2], [-3, 3]]}


@pytest.mark.parametrize("readout", SCORES)
def test_scores_by_hand(readout):
    network = GRAPH.load(readout=readout)
    assert neurosim.outputs(network, INPUT).tolist() == SCORES[readout]
    assert neurosim.run(network, INPUT, "loihi").predictions == np.argmax(SCORES[readout], axis=1).tolist()
    expected = {"input": INPUT, "output": SCORES[readout]}
    assert neurosim.verify_network(GRAPH, expected, "nir", dt=1, conventions={"readout": readout}).readout == readout


def test_a_potential_of_zero_can_be_the_largest():
    assert neurosim.outputs(GRAPH.load(readout="max"), np.array([[[0, 1, 0], [1, 0, 0], [0, 1, 0]]]))[0, 0] == 0


def test_a_readout_is_not_for_one_node():
    with pytest.raises(neurosim.InputError, match="Write readout=last"):
        GRAPH.load(**{"v.readout": "last"})
