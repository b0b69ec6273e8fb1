from dataclasses import replace

import numpy as np
import pytest

import neurosim
from neurosim.network.nir_file import with_data_options


@pytest.fixture
def folder(tmp_path):
    """One neuron behind a pool, which fires whenever all four inputs do."""
    builder = neurosim.NetworkBuilder()
    builder.connect(builder.input("input", (1, 2, 2)), builder.neurons("out", 1, tau=1e-9), np.ones((1, 1)), pool=2)
    network = builder.build("out")
    tree = with_data_options(network.tree, "frames", {"encoding": "bernoulli", "steps": 7})
    replace(network, tree=tree).save(tmp_path / "model.nir")
    np.save(tmp_path / "frames.npy", np.array([[[255, 255], [255, 255]], [[255, 255], [255, 0]]], np.uint8))
    np.save(tmp_path / "spikes.npy", np.ones((1, 9, 4), np.uint8))
    return tmp_path


def test_a_file_remembers_how_it_takes_frames(folder, cli):
    assert neurosim.outputs(folder / "model.nir", folder / "frames.npy").tolist() == [[7], [0]]
    finished = cli("run", "model.nir", "--input", "frames.npy", "--steps", 3)
    assert "2 sample(s) of 3 steps" in finished.out and "file gave --encoding bernoulli." in finished.err


def test_spikes_are_not_encoded_again(folder):
    assert neurosim.outputs(folder / "model.nir", folder / "spikes.npy").tolist() == [[9]]
