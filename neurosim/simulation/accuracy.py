"""What deployment does to a network's answers, and which cause does it."""

from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from typing import Any

from neurosim.arrays import Ints
from neurosim.data.inputs import Inputs
from neurosim.deploy.deployment import Deployment
from neurosim.deploy.pipeline import Pipeline
from neurosim.engine.activity import Activity
from neurosim.engine.dynamics import DivergenceError
from neurosim.result import Stage


def compare_stages(
    deployment: Deployment, deployed: Activity, inputs: Inputs, simulate: Callable[[Pipeline], Activity]
) -> dict[str, Any]:
    """The result's fields on accuracy. Each stage that differs from the rest is simulated."""
    pipelines = deployment.stages
    if deployed.pipeline is not pipelines["state"]:
        pipelines = pipelines | {"added_neurons": deployed.pipeline}
    runs = {deployed.pipeline: deployed}
    for pipeline in dict.fromkeys(own for own in pipelines.values() if own is not deployed.pipeline):
        # The chip's state is bounded, so the deployed network may run where an earlier stage does not.
        with suppress(DivergenceError):
            runs[pipeline] = simulate(pipeline)
    trained, labels = runs.get(pipelines["trained"]), inputs.data.labels
    stages = {name: _stage(runs.get(pipeline), trained, labels) for name, pipeline in pipelines.items()}
    scores = [(name, stage.agreement if labels is None else stage.accuracy) for name, stage in stages.items()]
    last, (predictions, ties, silent) = list(stages.values())[-1], deployed.classify()
    return {
        "accuracy": last.accuracy,
        "agreement": last.agreement,
        "predictions": predictions.tolist(),
        "ties": ties,
        "silent": silent,
        "trained": stages.pop("trained"),
        "stages": stages,
        "loss": {
            cause: round(before - after, 12)
            for (_, before), (cause, after) in pairwise(scores)
            if before is not None and after is not None
        },
    }


def _stage(own: Activity | None, trained: Activity | None, labels: Ints | None) -> Stage:
    """An activity is None if its network diverged."""
    if own is None:
        return Stage(accuracy=None, spikes=None, layer_spikes={}, agreement=None)
    classes, spikes = own.classify()[0], own.layer_spikes()
    accuracy = None if labels is None else float((classes == labels).mean())
    # A silent network gives no answers to agree with.
    agreement = None if trained is None or trained.is_silent() else float((classes == trained.classify()[0]).mean())
    return Stage(accuracy=accuracy, spikes=own.trained_spikes(), layer_spikes=spikes, agreement=agreement)
