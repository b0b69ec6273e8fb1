"""Files from five frameworks' own exporters, and from the NIR paper, against those frameworks' outputs."""

import json
import re

import numpy as np
import pytest

import neurosim
from neurosim import InputError
from tests.graphs import chain, linear, neurons

# What a user of each network has to say beyond --from.
CASES = {
    "snntorch/dense_subtract": {},
    "snntorch/conv_groups_zero": {"reset": "zero"},
    "snntorch/rsynaptic_zero": {"reset": "zero_late"},
    "snntorch/rleaky_readout": {"out.reset": "none"},
    "spikingjelly/dense_lif": {},
    "spikingjelly/conv_if_readout": {},
    "spikingjelly/conv1d_cuba_dt1ms": {},
    "spikingjelly/residual": {},
    "norse/lifbox_readout": {},
    "norse/cuba": {},
    "norse/conv_iaf": {},
    "norse/lifbox_subtract_dt1": {"dt": 1e-3, "reset": "subtract"},
    "sinabs/conv_iaf_multispike": {},
    "sinabs/iaf_single_zero_floor": {"reset": "zero", "multi_spike": False, "v_min": -1},
    "sinabs/lif_readout": {},
    "sinabs/lif_scalar_unnormalised": {"gain": "one"},
    "rockpool/cuba_multispike": {},
    "rockpool/cuba_single": {"multi_spike": False},
    "rockpool/lif_readout": {},
}


@pytest.fixture
def exporters(reference):
    return reference / "cases/exporters"


def load_case(exporters, case):
    return neurosim.load_network(exporters / case / "model.nir", case.split("/")[0], conventions=CASES[case])


def assert_reproduces(network, path):
    with np.load(path) as expected:
        traces = neurosim.trace(network, expected["input"])
        layers = [name for name in expected if name.startswith("spikes.")]
        assert layers
        for name in layers:
            np.testing.assert_array_equal(traces[name.removeprefix("spikes.")], expected[name])
        np.testing.assert_allclose(traces[network.outputs[0]], expected["output"], atol=1e-5)


@pytest.mark.parametrize("case", CASES)
def test_every_spike_is_reproduced_and_a_saved_copy_needs_no_options(exporters, case, tmp_path):
    network = load_case(exporters, case)
    assert_reproduces(network, exporters / case / "case.npz")
    assert_reproduces(neurosim.load_network(network.save(tmp_path / "copy.nir")), exporters / case / "case.npz")


@pytest.mark.parametrize("case", CASES)
@pytest.mark.usefixtures("spelt_as_flags")
def test_without_from_the_likely_exporter_is_named(exporters, case):
    with pytest.raises(InputError, match=f"--from {case.split('/')[0]}"):
        neurosim.load_network(exporters / case / "model.nir")


@pytest.mark.parametrize("case", CASES)
def test_verify_recovers_the_conventions_from_the_output_alone(exporters, case):
    with np.load(exporters / case / "case.npz") as arrays:
        expected = {name: arrays[name] for name in ("input", "output")}
    assert_reproduces(neurosim.verify_network(exporters / case / "model.nir", expected), exporters / case / "case.npz")


def test_verify_on_the_command_line(exporters, cli):
    good, lossy = exporters / "snntorch/rsynaptic_zero", exporters / "rockpool/lossy_recurrent_bias"
    done = cli("run", good / "model.nir", "--verify", good / "case.npz", "--json")
    assert json.loads(done.out)["setup"]["conventions"]["reset"] == "zero_late"
    assert "Verified: --from snntorch --reset zero_late" in done.err
    done = cli("run", lossy / "model.nir", "--verify", lossy / "case.npz")
    assert done.status == 2 and re.search(r"first differs in sample 0, step \d+, neuron \d+ of '1_LIFTorch'", done.err)


@pytest.mark.parametrize(
    ("expected", "message"),
    [
        ({"input": np.ones((1, 2, 1))}, "needs the arrays 'input' and 'output'"),
        ({"input": np.ones((1, 2, 1)), "output": np.zeros((1, 2, 1))}, "proves nothing"),
        ({"input": np.ones((1, 2, 1)), "output": np.ones((1, 3, 1))}, r"has shape \[1, 3, 1\]"),
    ],
)
def test_verify_refuses_what_cannot_be_checked(expected, message):
    with pytest.raises(InputError, match=message):
        neurosim.verify_network(chain(1, n=neurons()), expected)


@pytest.mark.usefixtures("spelt_as_flags")
def test_a_norse_file_with_another_dt_is_not_run_at_the_default(exporters):
    with pytest.raises(InputError, match="Add --dt"):
        neurosim.load_network(exporters / "norse/lifbox_subtract_dt1/model.nir", "norse")


@pytest.mark.parametrize("framework", ["norse", "rockpool"])
def test_batch_and_time_axes_of_the_input_are_dropped(framework):
    assert chain([5, 7, 3], w=linear(np.ones((2, 3))), n=neurons()).load(framework)["n"].shape == (2,)


@pytest.mark.parametrize(
    ("name", "framework", "conventions"),
    [
        ("cnn_sinabs", "sinabs", {"v_min": -1}),
        ("braille_noDelay_bias_zero", "snntorch", {"reset": "zero_late", "lif2.reset": "zero"}),
        ("braille_noDelay_noBias_subtract", "snntorch", {"lif2.reset": "subtract_recheck"}),
    ],
)
def test_the_networks_of_the_nir_paper(exporters, name, framework, conventions):
    network = neurosim.load_network(exporters / f"nir-paper/{name}.nir", framework, conventions=conventions)
    assert_reproduces(network, exporters / f"nir-paper/{name}.case.npz")


@pytest.mark.parametrize(("framework", "options"), [("norse", {"dt": 1e-4}), ("rockpool", {})])
def test_the_single_neuron_of_the_nir_paper(exporters, framework, options):
    network = neurosim.load_network(exporters / f"nir-paper/lif_{framework}.nir", framework, **options)
    given, _, spikes = np.loadtxt(exporters / f"nir-paper/lif_{framework}.csv", delimiter=",").T
    (ours,) = neurosim.trace(network, given.reshape(1, -1, 1)).values()
    assert ours.ravel().tolist() == spikes.tolist() and spikes.sum() == 4


def test_the_papers_malformed_file_is_explained(exporters):
    with pytest.raises(InputError, match=r"an edge names 'lif1\.lif'"):
        neurosim.load_network(exporters / "nir-paper/braille_noDelay_bias_zero_subgraph.nir", "snntorch")


@pytest.mark.parametrize("case", ["snntorch/dense_subtract", "snntorch/rleaky_readout", "snntorch/rsynaptic_zero"])
def test_counts_equal_neurobenchs(exporters, case):
    counted = json.loads((exporters / case / "case.json").read_text())["neurobench"]
    counted = counted.get("counted_once", counted)
    result = neurosim.run(load_case(exporters, case), exporters / case / "case.npz", "generic", numerics="float")
    assert result.per_sample["effective_acs"] == counted["Effective_ACs"]
    assert result.ann.macs / result.ann.passes * result.steps == counted["Dense"]
