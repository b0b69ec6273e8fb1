"""The operations of a user's ANN, folded one by one into a chain of layers."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from neurosim.arrays import Shape
from neurosim.errors import InputError
from neurosim.torch_import.values import Move, Operator, Rescale, TimeSum, Value
from neurosim.training.chain import Chain, per_output
from neurosim.training.structure import Layer, Structure


class Relu(Value):
    pass


def _tensor(values: Any) -> Tensor:
    return torch.as_tensor(values).detach().to("cpu", torch.float64)


@dataclass
class Folder:
    """Takes the operations in order. Batch norm and other scalings end up in the nearest weights."""

    input_shape: Shape
    layers: list[Layer] = field(default_factory=list)
    weights: list[Tensor] = field(default_factory=list)
    biases: list[Tensor] = field(default_factory=list)
    awaits_relu: bool = False
    pool: int = 1
    scalings: list[Value] = field(default_factory=list)
    """What has happened to the values since the last ReLU, if any of it was a scaling."""

    def take(self, value: Value) -> None:
        if isinstance(value, Relu):
            if self.scalings or not self.layers:
                raise InputError("this ReLU follows no layer of weights. Put it right after one, or its batch norm.")
            self.awaits_relu = False
        elif isinstance(value, Rescale):
            self._rescale(value)
        elif isinstance(value, Move):
            if isinstance(value, TimeSum) or not np.array_equal(value.taken, np.arange(value.operands[0].size)):
                raise InputError("slicing or reordering cannot be converted. Use Flatten, or AvgPool2d for a mean.")
        elif isinstance(value, Operator):
            (self._pool if value.kind.endswith("Pool2d") else self._weights)(value)

    def chain(self) -> Chain:
        if not self.layers or not self.awaits_relu or self.layers[-1].kernel:
            raise InputError("it must end in a Linear layer that gives the scores, with no ReLU after it.")
        structure = Structure(input_shape=self.input_shape, layers=tuple(self.layers))
        chain = Chain(structure, [w.float() for w in self.weights], [b.float() for b in self.biases])
        if [w.shape for w in chain.weights] != structure.weight_shapes:
            raise InputError("it reshapes its values between layers. Only flatten them, before a Linear layer.")
        return chain

    def _rescale(self, value: Rescale) -> None:
        if not self.awaits_relu:
            self.scalings.append(value)
            return
        factor, offset = _by_channel(value, len(self.biases[-1]))
        self.weights[-1], self.biases[-1] = per_output(factor, self.weights[-1]), factor * self.biases[-1] + offset

    def _pool(self, value: Operator) -> None:
        size, stride, padding = (value.fields[key] for key in ("kernel_size", "stride", "padding"))
        if value.kind != "AvgPool2d":
            raise InputError("of the pools, only the average can be converted. Use nn.AvgPool2d, and train again.")
        if self.awaits_relu:
            raise InputError("a pool between weights and their ReLU cannot be converted. Put it after the ReLU.")
        if len({*size, *stride}) > 1 or padding.any():
            raise InputError("only square windows that tile the image can be converted. Use nn.AvgPool2d(N).")
        self.pool *= int(size[0])

    def _weights(self, value: Operator) -> None:
        if self.awaits_relu:
            raise InputError("it follows other weights with no ReLU between. Add one, or merge the two layers.")
        if value.kind == "Conv1d":
            raise InputError("a 1-D convolution cannot be converted. Use nn.Conv2d with a kernel of (1, N).")
        weight, bias = _tensor(value.fields["weight"]), value.fields["bias"]
        layer = Layer(width=len(weight), pool=self.pool, **(_window(value) if value.kind == "Conv2d" else {}))
        bias = _tensor([0] * len(weight) if bias is None else bias)
        for scaling in reversed(self.scalings):
            weight, bias = _absorbed(scaling, layer, weight, bias)
        self.layers.append(layer)
        self.weights.append(weight)
        self.biases.append(bias)
        self.awaits_relu, self.pool, self.scalings = True, 1, []


def _window(value: Operator) -> dict[str, Any]:
    fields, kernel = value.fields, np.array(value.fields["weight"].shape[2:])
    padding, reach = fields["padding"], fields["dilation"] * (kernel - 1)
    if isinstance(padding, str):
        if padding == "same" and (reach % 2).any():
            raise InputError("its padding is uneven. Use an odd kernel, or give the padding as a number.")
        padding = reach // 2 * (padding == "same")
    pairs = {"kernel": kernel, "stride": fields["stride"], "padding": padding, "dilation": fields["dilation"]}
    return {key: pair.tolist() for key, pair in pairs.items()} | {"groups": fields["groups"]}


def _by_channel(scaling: Any, channels: int) -> tuple[Tensor, Tensor]:
    factor, offset = (
        _tensor(x).expand(scaling.shape)[0].reshape(channels, -1) for x in (scaling.factor, scaling.offset)
    )
    if (factor != factor[:, :1]).any() or (offset != offset[:, :1]).any():
        raise InputError("a scaling that differs from pixel to pixel cannot be converted. Use one for each channel.")
    return factor[:, 0], offset[:, 0]


def _absorbed(scaling: Value, layer: Layer, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """The weights and bias that do the scaling of their input too."""
    channels = scaling.shape[1]
    factor, offset = _by_channel(scaling, channels)
    if any(layer.padding) and offset.any():
        raise InputError(
            f"no bias can hold the offset of '{scaling.place}', as this convolution is padded. Put batch norm before "
            "the ReLU; or normalise the data instead, and use --encoding direct."
        )
    grouped = weight.reshape(layer.groups, len(weight) // layer.groups, channels // layer.groups, -1)
    factor, offset = (x.reshape(layer.groups, 1, -1, 1) for x in (factor, offset))
    return (grouped * factor).reshape(weight.shape), bias + (grouped * offset).sum((2, 3)).flatten()
