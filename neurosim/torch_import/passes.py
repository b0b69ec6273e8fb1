"""Running a model over time, whether it takes all steps in a call or one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from neurosim.arrays import Doubles
from neurosim.errors import InputError
from neurosim.torch_import.neurons import doubles
from neurosim.torch_import.operations import tensors_in
from neurosim.torch_import.recorder import Recorder
from neurosim.torch_import.values import Example, Layer, Softmax, Value

STILL_STEPS = 24
"""For how long a model that takes one step in a call is shown a still example."""

Feed = Literal["whole", "still", "stepwise"]


class Returned(NamedTuple):
    value: Value
    numbers: Doubles


@dataclass(frozen=True)
class Pass:
    example: Tensor
    feed: Feed
    layers: list[Layer]
    returned: list[Returned]
    dense_on_sequence: bool

    @property
    def steps(self) -> int:
        return len(self.layers[0].drives)


class _ModelFailedError(InputError):
    """The model's own code raised."""


def as_example(model: nn.Module, example: Any) -> Tensor:
    """In the type and on the device of the model's weights."""
    if not isinstance(model, nn.Module) or any(isinstance(x, torch.jit.ScriptModule) for x in model.modules()):
        raise InputError("from_torch takes a plain torch.nn.Module. Build the model, and load its state_dict into it.")
    like = next((weight for weight in model.parameters() if weight.is_floating_point()), torch.zeros(0))
    if like.dtype not in (torch.float32, torch.float64):
        raise InputError(f"its weights are {like.dtype}, too coarse to check. Pass model.float().")
    if not isinstance(example, Tensor | np.ndarray):
        raise InputError(f"the example is a {type(example).__name__}. Pass one tensor, without its labels.")
    tensor = (example.detach() if isinstance(example, Tensor) else torch.tensor(example.astype(float))).to(like)
    if not tensor.ndim or not tensor.numel() or not tensor.isfinite().all():
        raise InputError("the example is empty, or holds NaN or infinite values. Pass a small batch of real data.")
    return tensor.contiguous()


def first_pass(model: nn.Module, example: Tensor) -> Pass:
    """Find out how the model takes its steps."""
    try:
        whole = run_pass(model, example, "whole")
    except _ModelFailedError as failure:
        if example.ndim < 3:
            raise
        try:
            stepwise = run_pass(model, example, "stepwise")
        except _ModelFailedError:
            raise failure from failure.__cause__
        if stepwise.steps != max(example.shape[:2]):
            raise
        return stepwise
    if whole.steps > 1:
        return whole
    if any(layer.cell.layout != "one_step" for layer in whole.layers):
        raise InputError("the example lasts one step, which shows no dynamics. Pass one with more steps.")
    return run_pass(model, example, "stepwise" if whole.dense_on_sequence and example.ndim > 2 else "still")


def run_pass(model: nn.Module, example: Tensor, feed: Feed, kicks: np.random.Generator | None = None) -> Pass:
    recorder = Recorder(kicks)
    try:
        outputs = _run(model, example, feed, recorder)
    except InputError:
        raise
    except Exception as error:
        raise _whose_fault(model, example, feed, error) from error
    layers = list(recorder.layers.values())
    _check_steps(layers)
    returned = [Returned(value, doubles(tensor)) for tensor in outputs if (value := recorder.known(tensor))]
    return Pass(example, feed, layers, returned, recorder.dense_on_sequence)


def _run(model: nn.Module, example: Tensor, feed: Feed, recorder: Recorder) -> list[Tensor]:
    given = example.clone()
    recorder.values[given] = Example("input", tuple(given.shape), ())
    with recorder.watching(model):
        if feed == "whole":
            return _outputs(model(given), recorder)
        each_step = [_outputs(model(frame.clone()), recorder) for frame in _frames(given, feed)]
        return [torch.stack(series) for series in zip(*each_step, strict=True)]


def _frames(example: Tensor, feed: Feed) -> Sequence[Tensor]:
    """What the model is given in each call."""
    if feed == "stepwise":
        # Either of the first two axes will do as time: the network comes out the same.
        return example.unbind(int(np.argmax(example.shape[:2])))
    return [example] * (STILL_STEPS if feed == "still" else 1)


def _whose_fault(model: nn.Module, example: Tensor, feed: Feed, error: Exception) -> InputError:
    """A failure is the model's only if it also fails while nothing is recorded."""
    idle = Recorder(kicks=None)
    idle.paused = True
    frames = _frames(example, feed)
    try:
        with idle.watching(model):
            for frame in frames:
                model(frame.clone())
    except Exception as own:
        return _ModelFailedError(
            f"its forward pass fails on an example of shape {list(frames[0].shape)} ({type(own).__name__}: {own}). "
            "Pass a batch as the model takes it, and wrap a model that needs more arguments."
        )
    return InputError(
        f"neurosim failed to follow its forward pass ({type(error).__name__}: {error}). The model and the example "
        "run by themselves, so the fault is neurosim's. Please report it; a NIR export may work meanwhile."
    )


def _outputs(result: Any, recorder: Recorder) -> list[Tensor]:
    """A list with a tensor for each step counts as one, and a last softmax does not change the class."""
    if isinstance(result, Tensor):
        value = recorder.known(result)
        return [value.scores if isinstance(value, Softmax) else result]
    parts = list(result.values() if isinstance(result, dict) else result if isinstance(result, list | tuple) else ())
    values = [value for value in map(recorder.known, parts) if value]
    if len({value.when[0] for value in values}) == len(parts) > 1 and len({value.shape for value in values}) == 1:
        return [torch.stack(tensors_in(parts))]
    return [tensor for part in parts for tensor in _outputs(part, recorder)]


def _check_steps(layers: list[Layer]) -> None:
    if not layers:
        raise InputError(
            "it ran no neuron module of snnTorch, SpikingJelly or Sinabs. For another framework, export a NIR file."
        )
    least, most = (pick(layers, key=lambda layer: len(layer.drives)) for pick in (min, max))
    if len(least.drives) != len(most.drives):
        raise InputError(
            f"'{most.name}' ran for {len(most.drives)} steps but '{least.name}' for {len(least.drives)}. Give each "
            "layer a neuron module of its own, and run each once in every step."
        )
