"""Speck's cores, against Sinabs' graph extraction and its mapper."""

import warnings

import numpy as np
import torch
from torch import nn

import neurosim
from neurosim.api import fit_network

from .verdicts import Verdicts, samna_mocked

with samna_mocked():
    from sinabs import layers
    from sinabs.backend.dynapcnn import DynapcnnNetwork
    from sinabs.backend.dynapcnn.chips.dynapcnn import DynapcnnConfigBuilder
    from sinabs.backend.dynapcnn.exceptions import InvalidEdge, InvalidGraphStructure

KINDS = ("neuron memory", "kernel memory", "dense layer", "number of layers", "layout")
REFUSALS = (ValueError, AssertionError, InvalidEdge, InvalidGraphStructure)


def neurons():
    return layers.IAFSqueeze(batch_size=1, min_v_mem=-1.0)


def convolution(n_in, n_out, kernel=3, **window):
    return nn.Conv2d(int(n_in), int(n_out), kernel, bias=False, **window)


def dense(n_in, n_out):
    return [nn.Flatten(), nn.Linear(int(n_in), int(n_out), bias=False), neurons()]


class Residual(nn.Module):
    """A shortcut past one layer, which joins before the next layer's weights or, if it is `late`, behind them."""

    def __init__(self, channels, is_late):
        super().__init__()
        self.is_late = is_late
        self.first, self.first_neurons = convolution(2, channels, padding=1), neurons()
        self.second, self.second_neurons = convolution(channels, channels, padding=1), neurons()
        self.third, self.third_neurons = convolution(channels, channels, padding=1), neurons()
        self.merge = layers.Merge()

    def forward(self, x):
        shortcut = self.first_neurons(self.first(x))
        branch = self.second_neurons(self.second(shortcut))
        if self.is_late:
            return self.third_neurons(self.merge(self.third(branch), shortcut))
        return self.third_neurons(self.third(self.merge(branch, shortcut)))


def _near(rng, size):
    """The size itself, or a little above or below."""
    return int(size + rng.integers(-2, 3))


def _fills_neuron_memory(rng):
    """Three cores hold 64 Ki neurons, and two more hold 32 Ki."""
    side = int(rng.choice([30, 31, 32, 32, 33]))
    model, before = [], 2
    for words in rng.choice([2**16, 2**15, 2**15, 2**14], rng.integers(2, 6)):
        channels = _near(rng, words // 2**10 - 1)
        model += [convolution(before, channels, 1), neurons()]
        before = channels
    return nn.Sequential(*model), (2, side, side)


def _fills_kernel_memory(rng):
    """Two cores hold 64 Ki weights, and two more hold 32 Ki."""
    kernel = int(rng.choice([3, 4]))
    model, before = [], 2
    for size in rng.choice([32, 32, 64], rng.integers(3, 7)):
        channels = _near(rng, size - 1)
        model += [convolution(before, channels, kernel, padding=kernel // 2), neurons()]
        before = channels
    return nn.Sequential(*model), (2, 4, 4)


def _ends_in_a_dense_layer(rng):
    side, pool, n_out = int(rng.integers(3, 12)), int(rng.choice([1, 2])), int(rng.integers(8, 40))
    words_per_channel = 2 ** np.ceil(np.log2(side * side)) * 2 ** np.ceil(np.log2(n_out))
    channels = min(_near(rng, 2**16 // words_per_channel), 1000)
    pools = [layers.SumPool2d(pool)] * (pool > 1)
    model = [convolution(2, channels, 1), neurons(), *pools, *dense(channels * side * side, n_out)]
    return nn.Sequential(*model), (2, side * pool, side * pool)


def _has_many_layers(rng):
    model = [module for _ in range(rng.integers(7, 11)) for module in (convolution(2, 2, padding=1), neurons())]
    return nn.Sequential(*model, *dense(2 * 6 * 6, 5)), (2, 6, 6)


def _has_a_layout(rng):
    channels = int(rng.integers(2, 9))
    first = [convolution(2, channels, padding=1), neurons()]
    last = [convolution(channels, 4, 1), neurons()]
    layouts = [
        [*first, nn.AvgPool2d(2), *last],
        [*first, layers.SumPool2d(2), layers.SumPool2d(2), *last],
        [*first, convolution(channels, 4, stride=2), neurons()],
        [nn.AvgPool2d(2), *first],
        [*first, convolution(channels, 4, (3, 1)), neurons()],
        [*first, layers.SumPool2d((2, 1)), *last],
        [*first, nn.AvgPool2d(2, stride=1), *last],
        [first[0], nn.AvgPool2d(2), first[1]],
        [*first, nn.AvgPool2d(2), neurons()],
        [first[0], *last],
    ]
    choice = int(rng.integers(len(layouts) + 5))
    if choice < len(layouts):
        return nn.Sequential(*layouts[choice]), (2, 12, 12)
    if choice == len(layouts):
        return nn.Sequential(*first, *dense(channels * 6 * 4, 5)), (2, 6, 4)
    return Residual(channels, is_late=choice == len(layouts) + 1), (2, 12, 12)


def draw(seed):
    """A seeded model and the shape of its input. Each keeps the limits of shape that only samna checks."""
    torch.manual_seed(seed)
    makers = (_fills_neuron_memory, _fills_kernel_memory, _ends_in_a_dense_layer, _has_many_layers, _has_a_layout)
    model, shape = makers[seed % len(KINDS)](np.random.default_rng(seed))
    for module in model.modules():
        if isinstance(module, nn.Conv2d | nn.Linear):
            # Every layer must fire, or the import cannot check itself.
            nn.init.uniform_(module.weight, 0, 3 / module.weight[0].numel())
    return model, shape


def their_memory(model, shape):
    """The neuron words and kernel words of each layer, sorted. None if Sinabs refuses the model."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            network = DynapcnnNetwork(model, input_shape=shape, dvs_input=True)
        DynapcnnConfigBuilder.map_layers_to_cores(network.dynapcnn_layers)
    except REFUSALS:
        return None
    summaries = [layer.memory_summary() for layer in network.dynapcnn_layers.values()]
    return sorted((int(words["neuron"]), int(words["kernel"])) for words in summaries)


def our_memory(model, shape):
    spikes = (torch.rand(4, *shape) < 0.8).float()
    try:
        usage = fit_network(neurosim.from_torch(model, spikes), "speck").usage
    except neurosim.DoesNotFitError:
        return None
    return sorted(zip(usage["neurons"].tolist(), (usage["synapse_bits"] // 8).tolist(), strict=True))


def compare(seed):
    model, shape = draw(seed)
    ours = our_memory(model, shape)
    theirs = their_memory(model, shape)
    return Verdicts(KINDS[seed % len(KINDS)], theirs is not None, ours is not None, ours == theirs)
