"""Chips whose layout is fixed: a convolution on each core, a reservoir with a readout, and a closed crossbar."""

import numpy as np
import pytest

import neurosim
from neurosim import DoesNotFitError
from neurosim.api import fit_network
from tests.graphs import Graph, chain, conv, linear, mlp, neurons, node, pool

FLAT = node("Flatten", start_dim=0, end_dim=-1)


def ones(*shape):
    return np.ones(shape)


def dense_on(shape, n_out, **before):
    size = np.prod(shape) // (4 if before else 1)
    return chain(shape, **before, flat=FLAT, w=linear(ones(n_out, size)), n=neurons())


def with_edges(graph, *edges, **nodes):
    return Graph(graph.nodes | nodes, [*graph.edges, *edges])


def residual_block():
    layers = {}
    for i, (n_out, n_in) in enumerate([(2, 1), (2, 2), (4, 2)], start=1):
        layers |= {f"c{i}": conv(ones(n_out, n_in, 1, 1)), f"n{i}": neurons()}
    return with_edges(chain([1, 16, 16], **layers), ("n1", "c3"))


def recurrent(sizes, weights, layer="n1"):
    return with_edges(mlp(*sizes), (layer, "loop"), ("loop", layer), loop=linear(weights))


def test_a_residual_block_takes_three_of_specks_cores_and_keeps_its_spikes():
    network, spikes = residual_block().load(), np.random.default_rng(0).random((2, 5, 1, 16, 16)) < 0.3
    result = neurosim.run(network, spikes, "speck", numerics="float")
    assert result.cores_used == 3
    assert result.counts["spikes"] == neurosim.run(network, spikes, "generic", numerics="float").counts["spikes"]
    assert sorted(core.usage["synapse_bits"] for core in result.cores) == [2 * 8, 4 * 8, 8 * 8]


def test_a_dense_layer_on_speck_is_a_kernel_over_its_whole_map():
    # 5 x 5 rounds up to 32, and 10 outputs to 16.
    for graph in (dense_on([3, 5, 5], 10), dense_on([3, 10, 10], 10, p=pool(2))):
        assert fit_network(graph.load(), "speck").usage["synapse_bits"].tolist() == [3 * 32 * 16 * 8]


IMAGE, KERNEL = [1, 16, 16], conv(ones(1, 1, 1, 1))
FAN = {f"c{i}": KERNEL for i in (1, 2, 3)} | {f"n{i}": neurons() for i in (1, 2, 3)}
FAN_EDGES = [edge for i in (1, 2, 3) for edge in (("n", f"c{i}"), (f"c{i}", f"n{i}"))]


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (dense_on([2, 34, 34], 16), "'input' -> 'n', a dense layer.*2 x 34 x 34.*needs 34 as its kernel side.*pool"),
        (dense_on([48, 9, 9], 10), "'n', needs 786,432 bits of synapse memory"),
        (dense_on([2, 4, 6], 3), "'n' has a dense layer on a map of 4 x 6"),
        (mlp(1025, 2), "needs 1,025 as its channels"),
        (chain(IMAGE, c=conv(ones(1, 1, 3, 1)), n=neurons()), "window in 'c' that is not square"),
        (chain(IMAGE, c=conv(ones(1, 1, 3, 3), stride=[3, 4]), n=neurons()), "'c' needs 3 as its stride"),
        (chain(IMAGE, p=pool(2, stride=1), c=KERNEL, n=neurons()), "pool 'p', whose windows do not tile"),
        (chain(IMAGE, p=pool(2), q=pool(4), c=KERNEL, n=neurons()), "needs 8 as its pool side"),
        (chain(IMAGE, c=KERNEL, p=pool(2), n=neurons()), "pool 'p' between its weights and its neurons"),
        (chain(IMAGE, c=KERNEL, n=neurons(), m=neurons()), "'m' takes 'n' without weights"),
        (with_edges(residual_block(), ("n1", "c"), ("c", "n3"), c=conv(ones(4, 2, 1, 1))), "2 layers of weights"),
        (recurrent((2, 3, 2), ones(3, 3)), "'n1' is part of a loop"),
        (chain(2, d=node("Delay", delay=1), w=linear(ones(2, 2)), n=neurons()), "no steps: train without the delay"),
        (with_edges(chain(IMAGE, c=KERNEL, n=neurons()), *FAN_EDGES, **FAN), "target cores.*feed fewer layers"),
    ],
)
def test_speck_refuses(graph, message):
    with pytest.raises(DoesNotFitError, match=message):
        neurosim.map_network(graph.load(), "speck")


def banded(size, fan_out):
    return (np.subtract.outer(np.arange(size), np.arange(size)) % size < fan_out).astype(float)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (mlp(16, 1004, 4), "needs 1,004 hidden neurons.*is 1,000. Shrink 'n1'"),
        (recurrent((16, 20, 4), ones(4, 4), "n2"), "'n2' is a recurrent output.*Add a last layer"),
        (recurrent((16, 900, 4), banded(900, 45)), "needs 324,000 bits of synapse memory.*is 256,000"),
        (recurrent((16, 65, 8), ones(65, 65)), "needs 65 synapses of fan-out"),
        (mlp(16, 8), "'n1' is an output that takes 'input' directly"),
    ],
)
def test_xylo_refuses(graph, message):
    with pytest.raises(DoesNotFitError, match=message):
        neurosim.map_network(graph.load(), "xylo")


@pytest.mark.parametrize(("size", "fan_out"), [(64, 64), (1000, 32)])
def test_xylos_input_and_readout_weights_have_banks_of_their_own(size, fan_out):
    fitted = fit_network(recurrent((16, size, 8), banded(size, fan_out)).load(), "xylo")
    assert fitted.usage["synapse_bits"].tolist() == [size * fan_out * 8]


def test_no_note_says_that_the_zeros_of_xylos_banks_are_free():
    graph = chain(2, w1=linear(np.tri(2)), n1=neurons(), w2=linear(np.tri(2)), n2=neurons())
    assert not any("sparse lists" in note for note in fit_network(graph.load(), "xylo").notes)


def step_cycles(network, events, chip):
    """What one more step of this input adds."""
    shorter, longer = (neurosim.run(network, np.tile(events, (1, steps, 1)), chip) for steps in (3, 4))
    return (longer.latency_s - shorter.latency_s) / neurosim.load_hardware(chip).clock


@pytest.mark.parametrize("events", [1, 4, 15])
def test_a_step_of_xylo_takes_as_long_for_any_number_of_events(events):
    # 16 x (1 + 3.5 x 100) for the inputs, 22 for each hidden neuron and 12 for each output. No neuron fires.
    assert step_cycles(mlp(16, 100, 8, weight=-1).load(), [events] * 16, "xylo") == pytest.approx(7912)


def test_each_hidden_spike_of_xylo_reads_a_whole_row_of_the_readout():
    # All 6 hidden neurons fire, for 4 + 8 x 3 cycles each. Two of them have 4 recurrent synapses of 7 cycles.
    network = mlp(1, 2, 4, 3).load()
    assert step_cycles(network, [15], "xylo") == pytest.approx((1 + 3.5 * 6) + 6 * 22 + 3 * 12 + 6 * 28 + 2 * 4 * 7)


def test_a_shortcut_arrives_early_where_it_cannot_be_delayed():
    network, spikes = with_edges(mlp(1, 1, 1, 1), ("n1", "w3")).load(), [[[1], [0], [0], [0]]]
    early = neurosim.load_hardware("generic", {"core.short_branches": "early", "core.max_delay_steps": 1})
    outputs = [neurosim.trace(network, spikes, chip)["n3"].ravel().tolist() for chip in ("generic", early)]
    assert outputs == [[1, 0, 0, 0], [1, 1, 0, 0]]
    assert any("cannot delay the shortcut n1 -> n3" in note for note in neurosim.run(network, spikes, "xylo").notes)


def test_odins_inputs_and_spiking_neurons_share_its_rows():
    with pytest.raises(DoesNotFitError, match=r"needs 356 rows.*is 256. Shrink 'input'"):
        neurosim.map_network(mlp(196, 60, 100).load(), "odin")
    assert fit_network(mlp(196, 50, 10).load(), "odin").usage["input_axons"].tolist() == [256]
    # Where no neuron feeds another, the loop is open.
    assert fit_network(mlp(256, 256).load(), "odin").usage["input_axons"].tolist() == [256]


def test_each_spike_reads_one_row_of_odin():
    counts = neurosim.run(recurrent((1, 2, 1), np.eye(2)).load(), [[[1], [0], [0]]], "odin").counts
    assert counts["spikes"] > 3 and counts["synaptic_ops"] == 256 * (1 + counts["spikes"])


def test_a_shortcut_on_xylo_is_an_alias_and_takes_no_synapses():
    fitted = fit_network(with_edges(mlp(2, 40, 40, 40, 2), ("n1", "w3")).load(), "xylo")
    assert fitted.usage["synapse_bits"].tolist() == [2 * 40 * 40 * 8]


def test_the_host_counts_the_spikes_of_a_pool_that_ends_the_network():
    network = chain(IMAGE, c=KERNEL, n=neurons(), p=pool(2)).load()
    result = neurosim.run(network, np.ones((1, 2, *IMAGE), int), "speck")
    assert (result.cores_used, list(result.host.layers)) == (1, ["p"])


@pytest.mark.parametrize("decay", [0.2, 0.27, 0.3])
def test_a_brief_synaptic_current_still_reaches_xylos_potential(decay):
    builder = neurosim.NetworkBuilder()
    builder.input("input", 1)
    for source, name in (("input", "hidden"), ("hidden", "last")):
        builder.neurons(name, 1, tau=20, tau_syn=-1 / np.log(decay), reset="subtract", multi_spike=True)
        builder.connect(source, name, [[0.5]])
    network, spikes = builder.build("last"), np.ones((1, 100, 1), int)
    as_trained, on_chip = (neurosim.trace(network, spikes, chip)["hidden"].sum() for chip in (None, "xylo"))
    assert on_chip == pytest.approx(as_trained, rel=0.45)
