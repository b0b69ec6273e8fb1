"""A user's own PyTorch ANN as a chain, by following one forward pass."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from neurosim.arrays import Shape
from neurosim.errors import InputError, at
from neurosim.torch_import.operations import tensors_in
from neurosim.torch_import.passes import as_example
from neurosim.torch_import.recorder import Recorder
from neurosim.torch_import.values import Example, Softmax, Unsupported, Value
from neurosim.training.chain import Chain
from neurosim.training.folding import Folder, Relu

_ALLOWED = "Use a chain of Conv2d, Linear, BatchNorm, ReLU, AvgPool2d, Dropout and Flatten."
_ACTIVATIONS = (
    "celu elu gelu hardsigmoid hardswish hardtanh leaky_relu mish prelu relu6 selu sigmoid silu softplus tanh"
)
_REMEDIES = dict.fromkeys(_ACTIVATIONS.split(), "Only a ReLU acts like a firing rate. Use nn.ReLU, and train again.")
_REMEDIES |= dict.fromkeys(("layer_norm", "group_norm", "instance_norm", "rms_norm"), "Use batch norm instead.")
_REMEDIES |= dict.fromkeys(("lstm", "gru", "rnn_tanh", "rnn_relu"), "Train an SNN with 'neurosim train' instead.")


class _AnnRecorder(Recorder):
    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        result = super().__torch_function__(func, types, args, kwargs)
        name = func.__name__.strip("_")
        for tensor in tensors_in(result):
            value = self.known(tensor)
            if type(value) is Unsupported and value.reason.startswith(f"{name} is not supported"):
                value.reason = f"{name} cannot be converted. {_REMEDIES.get(name, _ALLOWED)}"
                if name == "relu":
                    self.values[tensor] = Relu(value.place, value.shape, value.operands)
        return result


def follow(model: nn.Module, shape: Shape) -> Chain:
    """The model is left as it was. The chain is checked against its scores."""
    example = as_example(model, torch.rand((3, *shape), generator=torch.Generator().manual_seed(0)))
    try:
        output, scores = _record(model, example)
    except InputError as failure:
        try:
            output, scores = _record(model, example.flatten(1))
        except InputError:
            raise failure from failure.__cause__
    folder = Folder(shape)
    for value in _in_order(output):
        with at(f"'{value.place}'"):
            folder.take(value)
    chain = folder.chain()
    found = chain.scores(example.float().cpu())
    if found.shape != scores.shape or (found - scores).abs().max() > 1e-2 * scores.abs().max():
        raise InputError(f"its layers, read as a chain, do not give its scores. {_ALLOWED}")
    return chain


def _record(model: nn.Module, example: Tensor) -> tuple[Value, Tensor]:
    recorder, given = _AnnRecorder(None), example.clone()
    recorder.values[given] = Example("input", tuple(given.shape), ())
    with recorder.watching(model):
        try:
            result = model(given)
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"its forward pass fails on a batch of shape {list(given.shape)} ({type(error).__name__}: {error}). "
                "Check that the model and the data belong together."
            ) from error
    if (output := recorder.known(result)) is None or recorder.layers:
        raise InputError("it must be an ANN that returns one tensor of scores. For an SNN, use from_torch.")
    if isinstance(output, Softmax):
        result, output = output.scores, output.operands[0]
    return output, result.detach().float().cpu()


def _in_order(value: Value) -> list[Value]:
    values = []
    while not isinstance(value, Example):
        if isinstance(value, Unsupported):
            raise InputError(f"'{value.place}': {value.reason}")
        if len(value.operands) != 1:
            raise InputError(f"'{value.place}': a skip or a join of branches cannot be converted. {_ALLOWED}")
        values.append(value)
        value = value.operands[0]
    return values[::-1]
