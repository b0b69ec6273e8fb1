"""NIR files, against traces worked by hand."""

import h5py
import nir
import numpy as np
import pytest

import neurosim
from neurosim import InputError
from tests.graphs import Graph, chain, conv, linear, neurons, node, pool


def output(graph, sample, **conventions):
    network = graph.load(**conventions)
    data = neurosim.load_data(np.array([sample], float), encoding="direct")
    return neurosim.trace(network, data)[network.outputs[0]][0]


@pytest.mark.parametrize(
    ("reset", "spikes"), [("zero", [0, 1, 0, 1, 0, 1, 0, 1]), ("subtract", [0, 1, 1, 0, 1, 1, 1, 0])]
)
def test_the_reset_rule_decides_the_spikes_and_is_named(reset, spikes):
    graph = chain(1, n=neurons(1.0))
    assert output(graph, [[0.75]] * 8, reset=reset).ravel().tolist() == spikes
    result = neurosim.run(graph.load(reset=reset), np.full((1, 8, 1), 0.75), "generic")
    assert (result.counts["spikes"], result.setup.conventions["reset"]) == (sum(spikes), reset)


@pytest.mark.parametrize(
    ("dt", "trace"), [(1e-3, [0.125, 0.15625, 0.1484375]), (1e-4, [0.00125, 0.00240625, 0.00347422])]
)
def test_a_cuba_neuron_follows_the_step(dt, trace):
    # i = (1 - dt / 2 ms) i + x dt / 2 ms, and v = (1 - dt / 4 ms) v + i dt / 4 ms.
    graph = chain(1, n=node("CubaLIF", tau_syn=2e-3, tau_mem=4e-3, r=1.0, w_in=1.0, v_leak=0.0, v_threshold=9.0))
    np.testing.assert_allclose(output(graph, [[1], [0], [0]], dt=dt, reset="none").ravel(), trace, rtol=1e-5)


@pytest.mark.parametrize(("tau", "r"), [(np.inf, np.inf), (-1e-3, -10.0)])
def test_snntorch_decays_of_one_and_above_integrate(tau, r):
    graph = chain(1, n=node("LIF", tau=tau, r=r, v_leak=0.0, v_threshold=9.0))
    assert output(graph, [[1]] * 3, framework="snntorch", reset="none").ravel().tolist() == [1, 2, 3]


def test_scalar_parameters_take_the_size_of_their_input():
    assert chain(3, w=linear(np.ones((2, 3))), n=neurons()).load()["n"].shape == (2,)


def test_a_batch_axis_is_dropped_before_a_convolution():
    graph = chain([1, 2, 4, 4], c=conv(np.ones((1, 2, 1, 3))))
    assert output(graph, np.ones((1, 2, 4, 4))).tolist() == np.full((1, 1, 4, 2), 6).tolist()


@pytest.mark.parametrize(("n_in", "expected"), [(8, [28]), (4, [6, 22])])
def test_flatten_takes_the_reading_that_fits(n_in, expected):
    graph = chain([2, 2, 2], f=node("Flatten", start_dim=1, end_dim=-1), w=linear(np.ones((1, n_in))))
    assert output(graph, [np.arange(8).reshape(2, 2, 2)]).ravel().tolist() == expected


def test_conv1d_with_same_padding():
    graph = chain([1, 4], c=node("Conv1d", weight=np.array([[[1.0, 10.0]]]), padding="same"))
    assert output(graph, [[[1, 2, 3, 4]]]).ravel().tolist() == [21, 32, 43, 4]


def test_a_loop_is_one_step_late_whether_nested_or_flat():
    cell = {"n": neurons(), "back": linear([[0, 0], [1, 0]])}
    loop = [("input", "n"), ("n", "back"), ("back", "n"), ("n", "output")]
    flat = Graph(chain(2, **cell).nodes, loop)
    for graph in (flat, chain(2, inner=flat.to_dict())):
        assert output(graph, [[1, 0], [0, 0], [0, 0]]).tolist() == [[1, 0], [0, 1], [0, 0]]


def test_a_graph_of_the_nir_package_loads_from_memory_and_from_its_file(tmp_path):
    graph = nir.NIRGraph.from_list(
        nir.Affine(np.array([[1.0, 2.0]]), np.array([0.5])), nir.Delay(np.array([2e-3])), nir.I(np.array([1e3]))
    )
    nir.write(tmp_path / "model.nir", graph)
    for source in (graph, tmp_path / "model.nir"):
        (trace,) = neurosim.trace(neurosim.load_network(source, "nir", dt=1e-3), np.ones((1, 4, 2), int)).values()
        assert trace.ravel().tolist() == [0, 0, 3.5, 7]


def test_a_convolution_and_its_pooling_stay_a_kernel():
    graph = chain([8, 64, 64], p=pool(2), c=conv(np.ones((16, 8, 3, 3)), padding=1), q=pool(2), n=neurons())
    (projection,) = graph.load().projections
    assert projection.connectivity.weights.size < 4 * 16 * 8 * 3 * 3


def test_a_padded_convolution_of_an_image_pooled_to_one_pixel_uses_its_middle_weights():
    weight = np.arange(18).reshape(2, 1, 3, 3)
    graph = chain([1, 2, 2], p=pool(2), c=conv(weight, padding=1), n=node("I", r=1.0))
    network = graph.load()
    sample = np.array([1, 0, 1, 1]).reshape(1, 1, 1, 2, 2)
    assert neurosim.outputs(network, sample).ravel().tolist() == [3 * 4, 3 * 13]
    assert neurosim.count(network, sample)["synaptic_ops"] == 3 * 2


BAD_GRAPHS = [
    (chain(2, odd=node("MaxPool")), "node 'odd' has the unsupported type MaxPool. Replace it"),
    (chain(3, w=linear(np.ones((2, 4)))), r"node 'w' \(Linear\): it takes 4 inputs, but receives shape \[3\]"),
    (chain(2, w=linear([[1, np.nan]])), r"node 'w'.*1 NaN or infinite value.*\[0, 1\].*export"),
    (chain(3, n=neurons(np.ones(4))), r"node 'n'.*shape \[4\], but its input has shape \[3\]"),
    (chain([3, 4, 4], c=conv(np.ones((1, 2, 3, 3)))), r"node 'c'.*2 channel.*\[3, 4, 4\]"),
    (chain([1, 2, 2], c=conv(np.ones((1, 1, 3, 3)))), r"node 'c'.*window \[3, 3\] does not fit"),
    (chain([1, 4, 4], c=conv(np.ones((1, 1, 3, 3)), stride=0)), "node 'c'.*'stride' cannot be"),
    (chain(1, d=node("Delay", delay=0.5)), "node 'd'.*0.5 steps.*--dt"),
    (chain(1, n=node("LIF", tau=0.01, r=1.0, v_threshold=1.0)), "node 'n'.*shorter than the step.*--dt"),
    (chain(1, n=node("IF", r=1.0)), "node 'n'.*no 'v_threshold'"),
    (chain([2**20, 2**20], n=neurons()), "node 'input'.*a layer must have 1 to"),
    (Graph(chain(1).nodes, [("input", "outptu")]), "an edge names 'outptu'.*Did you mean 'output'"),
    (Graph(chain(1, n=neurons()).nodes, [("input", "output")]), "no path leads from an input to node 'n'"),
    (Graph(chain(1, w=linear(1)).nodes, [*chain(1, w=0).edges, ("w", "w")]), "the loop w has no neuron"),
]


@pytest.mark.parametrize(("graph", "message"), BAD_GRAPHS)
@pytest.mark.usefixtures("spelt_as_flags")
def test_a_bad_graph_is_explained(graph, message, tmp_path):
    with pytest.raises(InputError, match=f"model.nir: .*{message}"):
        neurosim.load_network(graph.save(tmp_path / "model.nir"), "nir", dt=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "looks like an export from sinabs or norse or nir. If so, add --from sinabs or"),
        ({"framework": "nir"}, "Add --dt"),
        ({"framework": "snntorhc"}, "Did you mean 'snntorch'"),
        ({"framework": "snntorch", "reset": "soft"}, "reset=soft.*'subtract'"),
        ({"framework": "sinabs", "reset": "zero_late"}, "multi_spike=false"),
        ({"framework": "snntorch", "conventions": {"m.reset": "zero"}}, "'m', which is no neuron node"),
    ],
)
@pytest.mark.usefixtures("spelt_as_flags")
def test_conventions_are_never_guessed(arguments, message):
    with pytest.raises(InputError, match=message):
        neurosim.load_network(chain(1, n=neurons()), **arguments)


def test_a_wrong_file_is_explained(tmp_path):
    whole = chain(1, n=neurons()).save(tmp_path / "whole.nir")
    (tmp_path / "cut.nir").write_bytes(whole.read_bytes()[:2000])
    (tmp_path / "text.nir").write_text("hello")
    with h5py.File(tmp_path / "other.nir", "w") as file:
        file["x"] = 1
    with h5py.File(tmp_path / "huge.nir", "w") as file:
        file.create_dataset("node/weight", (2**20, 2**20), chunks=True, dtype="f4")
    with h5py.File(whole) as file:
        start = file["node/type"].id.get_offset()
    content = whole.read_bytes()
    (tmp_path / "long.nir").write_bytes(content[:start] + (2**30).to_bytes(4, "little") + content[start + 4 :])
    first_size = content.index(b"GCOL") + 24
    (tmp_path / "heap.nir").write_bytes(content[:first_size] + b"\x00\x08" + content[first_size + 2 :])
    causes = {
        "heap": "damaged.*cannot be found",
        "cut": "cut short",
        "long": "damaged.*declares 1,073,741,824 bytes",
        "text": "not a NIR file.*from_torch",
        "other": "no NIR graph",
        "huge": "past the limit",
    }
    for name, cause in (causes | {"missing": "no such file"}).items():
        with pytest.raises(InputError, match=f"{name}.nir: .*{cause}"):
            neurosim.load_network(tmp_path / f"{name}.nir", "snntorch")


def test_a_threshold_node_has_no_memory():
    graph = chain(1, n=node("Threshold", threshold=1.0))
    assert output(graph, [[0.75], [0.75], [1.5], [1.0]]).ravel().tolist() == [0, 0, 1, 0]


def test_a_cuba_readout():
    # The current is 2, 1 and 0.5; the potential keeps half of itself and takes half of that.
    graph = chain(1, n=node("CubaLI", tau_syn=2.0, tau_mem=2.0, r=1.0, w_in=1.0, v_leak=0.0))
    assert output(graph, [[4], [0], [0]]).ravel().tolist() == [1, 1, 0.75]
