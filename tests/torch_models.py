"""The frameworks, which tests skip without, and what the tests of `from_torch` share."""

import importlib
import os

import numpy as np
import pytest

import neurosim


def require(name):
    if os.environ.get("CI"):
        return importlib.import_module(name)
    return pytest.importorskip(name, reason=f"{name} is not installed; .ci/run shows how", exc_type=ImportError)


torch = require("torch")
snn = require("snntorch")
jelly = require("spikingjelly.activation_based.neuron")
jelly_layer = require("spikingjelly.activation_based.layer")
jelly_functional = require("spikingjelly.activation_based.functional")
sl = require("sinabs.layers")
sinabs_activation = require("sinabs.activation")
nn, F = torch.nn, torch.nn.functional
STEPS, BATCH = 12, 3


class Model(nn.Module):
    """Named layers, and a forward pass given as a function."""

    def __init__(self, code, **layers):
        super().__init__()
        self.code = code
        for name, layer in layers.items():
            self.add_module(name, layer)

    def forward(self, x):
        return self.code(self, x)


def spikes(*shape, seed=0):
    return (torch.rand(shape, generator=torch.Generator().manual_seed(seed)) < 0.4).float()


def lively(model, seed=0):
    """Weights and statistics on a binary grid, large enough that every layer fires."""
    rng = np.random.default_rng(seed)

    def fill(tensor, low, high, unit):
        if tensor is not None:
            tensor.data = torch.tensor(rng.integers(low, high, tensor.shape) * unit, dtype=tensor.dtype)

    for module in model.modules():
        if isinstance(module, nn.Linear | nn.Conv1d | nn.Conv2d):
            fill(module.weight, -6, 9, 1 / 8 if module.weight[0].numel() < 30 else 1 / 32)
            fill(module.bias, -2, 3, 1 / 16)
        elif isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
            module.eps = 2**-10
            module.running_var[:] = 4 - module.eps
            fill(module.running_mean, -2, 3, 1 / 4)
            fill(module.weight, 2, 6, 1 / 2)
            fill(module.bias, -1, 3, 1 / 8)
    return model


def assert_gives(network, given, expected):
    """Both are [samples, steps, ...], or `expected` is summed over the steps."""
    found = neurosim.trace(network, neurosim.load_data(given.numpy(), encoding="direct"))[network.outputs[0]]
    expected = expected.detach().numpy()
    found = found if found.size == expected.size else found.sum(axis=1)
    assert len(np.unique(expected)) > 1
    np.testing.assert_allclose(found.reshape(expected.shape), expected, atol=1e-4)


def over_steps(model, series):
    """For a model that takes one step in a call. Both series are [samples, steps, ...]."""
    results = [model(frame) for frame in series.unbind(1)]
    return torch.stack([x[0] if isinstance(x, tuple) else x for x in results], dim=1)
