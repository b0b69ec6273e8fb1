"""Outputs that are no classes: how they are set against the data's targets, and the error between the two."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from neurosim.common.messages import Message, with_options
from neurosim.data.dataset import Dataset, Inputs
from neurosim.data.dense_arrays import same_layout
from neurosim.data.labels import are_class_numbers
from neurosim.engine.activity import Activity, run_dynamics
from neurosim.engine.dynamics.windows import Dynamics
from neurosim.engine.observers import TraceRecorder
from neurosim.errors import InputError
from neurosim.network.model import Network

UserMetric = Callable[[NDArray[Any], Any], Any]
"""Takes the outputs of all samples and their targets, or else their labels or None, and returns a number."""

_READ_OUT_AS = {"sum": "summed over the steps", "last": "in the last step", "max": "at its largest"}


class Targets(NamedTuple):
    """A data set's targets, matched with a network's first output."""

    values: NDArray[Any]
    """[sample, ...] or, if they are `per_step`, [sample, step, ...]."""
    per_step: bool

    @classmethod
    def of(cls, network: Network, inputs: Inputs) -> "Targets | None":
        """Return None if the data has no targets, and refuse those that the output cannot be compared with."""
        data = inputs.data
        if data.targets is None:
            return None
        output = network[network.outputs[0]]
        frame = output.model_shape if network.n_scores == output.size else (network.n_scores,)
        if same_layout(data.targets.shape[1:], frame):
            return cls(data.targets, per_step=False)
        series = np.moveaxis(data.targets, -1, 1) if data.layout == "steps-last" else data.targets
        steps = inputs.steps + output.extra_steps
        has_steps = network.head is None or network.head.n_per_step == len(network.head.stages)
        if has_steps and series.ndim > 1 and same_layout(series.shape[2:], frame):
            is_cut = data.requested_steps is not None and series.shape[1] > steps
            if is_cut or series.shape[1] == steps:
                return cls(series[:, :steps], per_step=True)
        shape = ", ".join(map(str, frame))
        each_step = f", and [samples, {steps}, {shape}] step by step" if has_steps else ""
        raise InputError(
            f"{data.name}: its targets have shape {list(data.targets.shape)}, but the output '{output.name}' gives "
            f"[samples, {shape}] when it is read out{each_step}. Reshape them, with channels first."
        )

    def spread(self, inputs: Inputs) -> float:
        """Return the error of always answering with the targets' mean."""
        counted = self._counted(self.values, inputs)
        return _root_mean_square(counted - counted.mean(axis=0, dtype=np.float64))

    def error(self, outputs: NDArray[Any], inputs: Inputs) -> float:
        return _root_mean_square(self._counted(outputs - self.values, inputs))

    def _counted(self, values: NDArray[Any], inputs: Inputs) -> NDArray[Any]:
        """Leave out the steps after the end of a shorter sample."""
        if not self.per_step:
            return values
        steps_short = inputs.steps - inputs.lengths[:, None]
        return np.asarray(values[np.arange(values.shape[1]) < values.shape[1] - steps_short])


def _root_mean_square(values: NDArray[Any]) -> float:
    return float(np.sqrt(np.mean(np.square(values, dtype=np.float64))))


def with_classes_as_labels(network: Network, data: Dataset) -> Dataset:
    """torchvision calls its classes targets. One whole number can mean nothing else to an output of several neurons."""
    targets = data.targets
    if targets is None or targets.ndim > 1 or network.n_scores == 1 or not are_class_numbers(targets):
        return data
    labels = targets.astype(np.int64) if data.labels is None else data.labels
    return replace(data, labels=labels, targets=None)


class OutputScores(NamedTuple):
    """Each is None if there is nothing to compute it from."""

    error: float | None = None
    metric: float | None = None


def score_outputs(activity: Activity, inputs: Inputs, metric: UserMetric | None, threads: int) -> OutputScores:
    """Return a network's error against the targets, and the user's metric of the same outputs."""
    targets = Targets.of(activity.deployed.network, inputs)
    outputs = _each_step(activity, inputs, threads) if targets and targets.per_step else _read_out(activity, inputs)
    if targets is None:
        return OutputScores(metric=_user_score(metric, outputs, inputs.data.labels))
    outputs = outputs.reshape(targets.values.shape)
    return OutputScores(targets.error(outputs, inputs), _user_score(metric, outputs, targets.values))


def _read_out(activity: Activity, inputs: Inputs) -> NDArray[Any]:
    network = activity.deployed.network
    scale = network.output_scale
    steps = inputs.lengths[:, None] + network[network.outputs[0]].extra_steps
    factor = 1 / steps if scale == "mean" else scale
    return np.asarray(activity.first_output * factor)


def _each_step(activity: Activity, inputs: Inputs, threads: int) -> NDArray[Any]:
    """A run keeps only what is read out, so this takes a further pass."""
    deployed = activity.deployed
    name = deployed.network.outputs[0]
    dynamics = Dynamics(deployed, inputs, keep_potentials=deployed.sends_values(name))
    recorder = TraceRecorder(dynamics, inputs.samples, [name])
    run_dynamics(dynamics, inputs, [[recorder]] * threads)
    series: NDArray[Any] = recorder.traces[name]
    if head := deployed.network.head:
        series = head.each_step(series.reshape(-1, series.shape[2])).reshape(*series.shape[:2], -1)
    scale = deployed.network.output_scale
    return series if scale == "mean" else series * np.float32(scale)


def _user_score(metric: UserMetric | None, outputs: NDArray[Any], expected: NDArray[Any] | None) -> float | None:
    if metric is None:
        return None
    # The function gets copies, as every stage of the deployment is judged on the same targets.
    score = metric(outputs.copy(), None if expected is None else expected.copy())
    try:
        number = float(score)
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"`metric` returned a {type(score).__name__}, but must return one number.") from None
    return number if np.isfinite(number) else None


def notes_on_targets(network: Network, inputs: Inputs) -> list[str]:
    """Say what the targets are compared with, since a wrong readout gives a plausible error."""
    targets = Targets.of(network, inputs)
    # A head gives just what the model returned.
    if targets is None or network.head:
        return []
    scale = network.output_scale
    how = "averaged over the steps" if scale == "mean" else _READ_OUT_AS[network.readout]
    factor = "" if scale in ("mean", 1) else f", times {scale:g}"
    start = f"The targets are compared with '{network.outputs[0]}'"
    if targets.per_step:
        return [f"{start} in each step{factor}."]
    others = with_options("{conventions:output_scale=mean} averages it, and {conventions:readout=last} takes its end.")
    is_stated = any(network.conventions.get(key) for key in ("readout", "output_scale"))
    return [f"{start}, {how}{factor}." if is_stated else Message(f"{start}, {how}. ", others)]
