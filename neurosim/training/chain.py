"""A structure with its weights: what training ends in, and conversion starts from."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from neurosim.network.builder import NetworkBuilder
from neurosim.network.model import Network
from neurosim.training.structure import Layer, Structure


def weigh(layer: Layer, values: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Images are kept with their channels last, in which convolutions and pools are several times faster."""
    if layer.pool > 1:
        values = functional.avg_pool2d(values, layer.pool)
    if not layer.kernel:
        return functional.linear(values.flatten(1), weight, bias)
    weight = weight.to(memory_format=torch.channels_last)
    return functional.conv2d(values, weight, bias, layer.stride, layer.padding, layer.dilation, layer.groups)


def per_output(factors: Tensor, weight: Tensor) -> Tensor:
    return weight * factors.reshape(-1, *[1] * (weight.ndim - 1))


@dataclass(frozen=True, eq=False)
class Chain:
    structure: Structure
    weights: list[Tensor]
    biases: list[Tensor]

    def current(self, i: int, values: Tensor) -> Tensor:
        return weigh(self.structure.layers[i], values, self.weights[i], self.biases[i])

    def activations(self, values: Tensor) -> Iterator[Tensor]:
        """As an ANN: each hidden layer after its ReLU, and then the scores."""
        for i in range(len(self.weights)):
            values = self.current(i, values)
            yield values.relu_() if i + 1 < len(self.weights) else values

    def scores(self, values: Tensor) -> Tensor:
        return list(self.activations(values))[-1]

    def to(self, device: torch.device | str) -> "Chain":
        return Chain(self.structure, [w.to(device) for w in self.weights], [b.to(device) for b in self.biases])

    def network(self, name: str, decay: float = 1.0, **neuron: Any) -> Network:
        """As an SNN, in which every layer has the same `neuron`, as `NetworkBuilder.neurons` takes it."""
        builder, structure = NetworkBuilder(name=name), self.structure
        source = builder.input("input", structure.input_shape)
        parts = zip(structure.names, structure.layers, structure.shapes[1:], self.weights, self.biases, strict=True)
        for target, layer, shape, weight, bias in parts:
            builder.neurons(target, shape, tau=-1 / math.log(decay) if decay < 1 else math.inf, **neuron)
            connect: Any = builder.convolve if layer.kernel else builder.connect
            window = layer.window if layer.kernel else {}
            connect(source, target, weight.cpu().numpy(), bias=bias.cpu().numpy(), pool=layer.pool, **window)
            source = target
        return builder.build(source)
