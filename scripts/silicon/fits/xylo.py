"""Xylo's limits and cycles, against Rockpool's mapper and its model of cycles."""

import itertools
import warnings
from types import SimpleNamespace

import numpy as np

import neurosim

from .verdicts import Verdicts, fits, samna_mocked

with samna_mocked(), warnings.catch_warnings():
    warnings.simplefilter("ignore")
    from rockpool.devices.xylo.syns61201.power_cycles_model import cycles_model
    from rockpool.devices.xylo.syns61201.xylo_mapper import DRCError, DRCWarning, mapper
    from rockpool.nn.combinators import Residual, Sequential
    from rockpool.nn.modules import LIF, Linear

KINDS = ("hidden neurons", "inputs and outputs", "layout", "fan-out", "recurrent weights")
# Only samna checks these two. They are from Rockpool's overview of Xylo, and are applied to its mapper's matrix.
MAX_FAN_OUT, MAX_RECURRENT_WEIGHTS = 64, 32 * 1000
STEP = {"tau": 8.0, "tau_syn": 2.0, "reset": "subtract", "multi_spike": True}


class Case:
    """A seeded chain of layers that comes near one of the limits. Weights are [source, target]."""

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.kind = KINDS[seed % len(KINDS)]
        n_inputs, n_outputs = int(rng.integers(1, 17)), int(rng.integers(1, 9))
        hidden = rng.integers(8, 30, rng.integers(1, 4)).tolist()
        fan_out = 5
        is_recurrent = [bool(rng.integers(2)) for _ in hidden] + [False]
        self.has_shortcut = False
        if self.kind == "hidden neurons":
            hidden[0] = int(rng.integers(992, 1010)) - sum(hidden[1:])
        elif self.kind == "inputs and outputs":
            n_inputs, n_outputs = int(rng.integers(14, 18)), int(rng.integers(7, 10))
        elif self.kind == "fan-out":
            hidden, is_recurrent = [int(rng.integers(70, 120)), 70], [True, False, False]
            fan_out = int(rng.integers(31, 35))
        elif self.kind == "recurrent weights":
            fan_out, is_recurrent = int(rng.integers(33, 60)), [True, False]
            hidden = [MAX_RECURRENT_WEIGHTS // fan_out + int(rng.integers(-3, 5))]
        else:
            layout = rng.choice(["recurrent output", "no hidden layer", "shortcut", "shortcut"])
            is_recurrent[-1] = layout == "recurrent output"
            if layout == "no hidden layer":
                hidden, is_recurrent = [], [False]
            elif layout == "shortcut":
                # Without an alias, the first layer's fan-out would be twice as large.
                hidden, is_recurrent, self.has_shortcut = [70] * 3, [False] * 4, True
                fan_out = int(rng.integers(61, 66))
        self.sizes = [n_inputs, *hidden, n_outputs]
        pairs = list(itertools.pairwise(self.sizes))
        is_between_hidden = [0 < i < len(pairs) - 1 for i in range(len(pairs))]
        self.forward = [
            self._weights(*pair, fan_out if is_sparse else pair[1])
            for pair, is_sparse in zip(pairs, is_between_hidden, strict=True)
        ]
        self.recurrent = [
            self._weights(size, size, fan_out) if has_loop else None
            for size, has_loop in zip(self.sizes[1:], is_recurrent, strict=True)
        ]

    def _weights(self, n_sources, n_targets, fan_out):
        """Whole numbers that are not zero, as many for each source."""
        is_kept = self.rng.random((n_sources, n_targets)).argsort(axis=1) < fan_out
        signs = self.rng.choice([-1, 1], is_kept.shape)
        return (self.rng.integers(20, 128, is_kept.shape) * signs * is_kept).astype(float)

    def network(self):
        builder = neurosim.NetworkBuilder()
        names = [f"layer{i}" for i in range(len(self.sizes))]
        builder.input(names[0], self.sizes[0])
        for i, (forward, recurrent) in enumerate(zip(self.forward, self.recurrent, strict=True), start=1):
            builder.neurons(names[i], self.sizes[i], threshold=300, **STEP)
            builder.connect(names[i - 1], names[i], forward.T)
            if recurrent is not None:
                builder.connect(names[i], names[i], recurrent.T, delay=1)
        if self.has_shortcut:
            builder.connect(names[1], names[3], self.forward[2].T)
        return builder.build(names[-1])

    def their_mapping(self):
        """None if Rockpool refuses the network. It only warns of too many inputs, which samna then refuses."""
        layers = []
        for forward, recurrent in zip(self.forward, self.recurrent, strict=True):
            neurons = LIF(forward.shape[1], has_rec=recurrent is not None, w_rec=recurrent)
            layers.append([Linear(forward.shape, weight=forward), neurons])
        if self.has_shortcut:
            layers[1] = [Residual(*layers[1])]
        with warnings.catch_warnings():
            warnings.simplefilter("error", DRCWarning)
            try:
                return mapper(Sequential(*itertools.chain(*layers)).as_graph())
            except DRCError:
                return None


def compare(seed):
    case = Case(seed)
    mapped = case.their_mapping()
    if mapped is not None:
        fan_out = np.count_nonzero(mapped["weights_rec"], axis=1)
    they_accept = mapped is not None and fan_out.max() <= MAX_FAN_OUT and fan_out.sum() <= MAX_RECURRENT_WEIGHTS
    return Verdicts(case.kind, bool(they_accept), fits(neurosim.map_network, case.network(), "xylo"))


def cycles(seed, steps=50):
    """A sample's cycles by Rockpool's model and by neurosim, for the spikes that neurosim finds."""
    case = Case(seed)
    mapped, network = case.their_mapping(), case.network()
    shape = (1, steps, case.sizes[0])
    spikes = case.rng.integers(1, 16, shape) * (case.rng.random(shape) < 0.2)
    result, trace = neurosim.run(network, spikes, "xylo"), neurosim.trace(network, spikes, "xylo")
    hidden = np.hstack([trace[layer.name][0] for layer in network.layers[:-1]])
    configuration = SimpleNamespace(
        input=SimpleNamespace(weights=mapped["weights_in"]),
        readout=SimpleNamespace(weights=mapped["weights_out"]),
        synapse2_enable=False,
    )

    def their_step(fan_outs, input_share, hidden_share):
        configuration.reservoir = SimpleNamespace(
            weights=fan_outs, neurons=[SimpleNamespace(alias_target=None)] * hidden.shape[1]
        )
        return cycles_model(configuration, input_share, hidden_share, 0.0)[0]

    # The model takes the mean fan-out. Give it that of the neurons that fired, once for each step in which they did.
    fired = np.nonzero(hidden)[1]
    shares = np.count_nonzero(spikes) / spikes.size, len(fired) / hidden.size
    running = steps * their_step(mapped["weights_rec"][fired if len(fired) else [0]], *shares)
    draining = (result.chip_steps - steps) * their_step(mapped["weights_rec"], 0.0, 0.0)
    return running + draining, result.latency_s / neurosim.load_hardware("xylo").clock
