"""What deployment does to a network's answers, and which cause does it."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

from neurosim.data.inputs import Inputs
from neurosim.deploy.deployment import Deployment
from neurosim.deploy.pipeline import Pipeline
from neurosim.engine.activity import Activity
from neurosim.result import Stage


def compare_stages(
    deployment: Deployment, deployed: Activity, inputs: Inputs, simulate: Callable[[Pipeline], Activity]
) -> dict[str, Any]:
    """The result's fields on accuracy. Each stage that differs from the rest is simulated."""
    runs, pipelines = {deployed.pipeline: deployed}, deployment.stages
    if deployed.pipeline is not pipelines["state"]:
        pipelines = pipelines | {"added_neurons": deployed.pipeline}
    for pipeline in pipelines.values():
        if pipeline not in runs:
            runs[pipeline] = simulate(pipeline)
    trained, labels = runs[deployment.stages["trained"]].classify()[0], inputs.data.labels
    stages = {}
    for name, pipeline in pipelines.items():
        classes, spikes = runs[pipeline].classify()[0], runs[pipeline].layer_spikes()
        accuracy = None if labels is None else float((classes == labels).mean())
        agreement = float((classes == trained).mean())
        stages[name] = Stage(accuracy=accuracy, spikes=sum(spikes.values()), layer_spikes=spikes, agreement=agreement)
    scores = {name: stage.agreement if stage.accuracy is None else stage.accuracy for name, stage in stages.items()}
    last = list(stages.values())[-1]
    predictions, ties, silent = deployed.classify()
    return {
        "accuracy": last.accuracy,
        "agreement": last.agreement,
        "predictions": predictions.tolist(),
        "ties": ties,
        "silent": silent,
        "trained": stages.pop("trained"),
        "stages": stages,
        "loss": {after: round(scores[before] - scores[after], 12) for before, after in pairwise(scores)},
    }
