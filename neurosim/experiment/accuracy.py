"""What deployment does to a network's answers, and which cause does it."""

from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np

from neurosim.common.arrays import Ints
from neurosim.data.dataset import Inputs
from neurosim.deploy.deployment import Deployment
from neurosim.deploy.schedule import DeployedNetwork
from neurosim.engine.activity import Activity, simulate
from neurosim.engine.dynamics.windows import DivergenceError
from neurosim.results.schema import StageAccuracy


def compare_stages(
    deployment: Deployment, activity: Activity, inputs: Inputs, simulate: Callable[[DeployedNetwork], Activity]
) -> dict[str, Any]:
    """The result's fields on accuracy. Each stage that differs from the rest is simulated."""
    networks = deployment.stages
    if activity.deployed is not networks["state"]:
        networks = networks | {"added_neurons": activity.deployed}
    runs = {activity.deployed: activity}
    for deployed in dict.fromkeys(own for own in networks.values() if own is not activity.deployed):
        # The chip's state is bounded, so the deployed network may run where an earlier stage does not.
        with suppress(DivergenceError):
            runs[deployed] = simulate(deployed)
    trained, labels = runs.get(networks["trained"]), inputs.data.labels
    stages = {name: _stage(runs.get(deployed), trained, labels) for name, deployed in networks.items()}
    scores = [(name, stage.agreement if labels is None else stage.accuracy) for name, stage in stages.items()]
    last, (predictions, ties, silent) = list(stages.values())[-1], activity.classify()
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


def _stage(own: Activity | None, trained: Activity | None, labels: Ints | None) -> StageAccuracy:
    """An activity is None if its network diverged."""
    if own is None:
        return StageAccuracy(accuracy=None, spikes=None, layer_spikes={}, agreement=None)
    classes, spikes = own.classify()[0], own.layer_spikes()
    accuracy = None if labels is None else float((classes == labels).mean())
    # A silent network gives no answers to agree with.
    agreement = None if trained is None or trained.is_silent() else float((classes == trained.classify()[0]).mean())
    return StageAccuracy(accuracy=accuracy, spikes=own.trained_spikes(), layer_spikes=spikes, agreement=agreement)


_TRIAL_SAMPLES = 256
_TRIAL_UPDATES = 2**29
"""Of neurons, in one pass: about a second's work. A larger network is tried on fewer samples."""


def second_is_as_near(first: Deployment, second: Deployment, inputs: Inputs, threads: int = 1) -> bool:
    """Whether the second changes fewer of the trained network's classes, or as many and its outputs no more.

    Before that, the one loses that runs away to more doublings of the trained spikes. Labels play no part, so the
    accuracy that is then reported was not chosen on them.
    """
    trained = first.stages["trained"]
    updates = int(trained.network.starts[-1]) * inputs.steps
    samples = int(np.clip(_TRIAL_UPDATES // updates, 1, _TRIAL_SAMPLES))
    tried = inputs.fair_draw(samples)

    def error(deployed: DeployedNetwork) -> tuple[int, int, float]:
        own, _ = simulate(deployed, tried, threads)
        doublings = np.log2(max(own.trained_spikes() / max(expected.trained_spikes(), 1), 1))
        wrong_classes = np.count_nonzero(own.classify()[0] != expected.classify()[0])
        return int(doublings), int(wrong_classes), float(np.abs(own.outcome.outputs - expected.outcome.outputs).sum())

    try:
        expected, _ = simulate(trained, tried, threads)
        return error(second.deployed) <= error(first.deployed)
    except DivergenceError:
        return False
