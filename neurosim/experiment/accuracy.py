"""What deploying does to a network's answers, and which step of it does that."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from neurosim.common.arrays import Doubles, Ints
from neurosim.data.dataset import Inputs
from neurosim.data.selection import draw_fairly
from neurosim.deploy.deployment import Deployment
from neurosim.deploy.schedule import DeployedNetwork
from neurosim.engine.activity import Activity
from neurosim.engine.dynamics.windows import DivergenceError
from neurosim.experiment.targets import OutputScores, Targets
from neurosim.results.answers import Answers, NoiseSpread, StageAccuracy

_MOST_TRIAL_SAMPLES = 256
"""Enough to tell a difference of a few points of accuracy."""
_MOST_TRIAL_UPDATES = 2**29
"""Neuron updates in one pass of a trial, which is about a second's work. A larger network is tried on fewer samples."""
_DRAWN_SHARE = 10
_FEWEST_DRAWN_SAMPLES = 500
"""Further draws of the noise run on one sample in so many, but on enough to show a point of accuracy."""
_LOSS_DECIMALS = 12
"""So that 0.97 - 0.96 is reported as 0.01."""
_UNKNOWN = StageAccuracy(accuracy=None, spikes=None, layer_spikes={}, agreement=None)

ActivityOf = Callable[[DeployedNetwork, Inputs], Activity]
ScoresOf = Callable[[Activity, Inputs], OutputScores]


@dataclass(frozen=True)
class _Judge:
    """Sets a network's outputs on some inputs against their labels, their targets and the trained network's."""

    inputs: Inputs
    reference: Activity | None
    classifies: bool
    scores_of: ScoresOf

    def __call__(self, own: Activity | None) -> StageAccuracy:
        if own is None:
            return _UNKNOWN.model_copy()
        labels = self.inputs.data.labels
        reference = self.reference
        return StageAccuracy(
            accuracy=None if labels is None else float((_classes(own) == labels).mean()),
            spikes=own.trained_spikes(),
            layer_spikes=own.layer_spikes(),
            agreement=float((_classes(own) == _classes(reference)).mean()) if reference and self.classifies else None,
            deviation=_relative_distance(own.first_output, reference.first_output) if reference else None,
            **self.scores_of(own, self.inputs)._asdict(),
        )

    def of_samples(self, chosen: Ints) -> "_Judge":
        reference = self.reference and _with_outputs_of(self.reference, chosen)
        return replace(self, inputs=self.inputs.take(chosen), reference=reference)


def compare_stages(
    deployment: Deployment, activity: Activity, inputs: Inputs, activity_of: ActivityOf, scores_of: ScoresOf
) -> Answers:
    """Judge each stage from the trained network to the chip's, whose `activity` is given."""
    recorded_layers = activity.deployed.network.recordings
    networks = dict(deployment.stages)
    if recorded_layers:
        # Recorded spikes hide what each later stage would change.
        networks = {"trained": networks["trained"]}
    elif activity.deployed not in networks.values():
        networks["added_neurons"] = activity.deployed
    activities = {activity.deployed: activity}
    for network in dict.fromkeys(networks.values()):
        if network not in activities:
            # The chip's state is bounded, so its network may run where an earlier stage diverges.
            with suppress(DivergenceError):
                activities[network] = activity_of(network, inputs)

    targets = Targets.of(activity.deployed.network, inputs)
    # The one neuron of an output would always lead.
    classifies = inputs.data.labels is not None or (targets is None and activity.first_output.shape[1] > 1)
    as_trained = activities.get(networks["trained"])
    # A silent network gives no answers to agree with.
    reference = None if as_trained is None or as_trained.is_silent() else as_trained
    judge = _Judge(inputs, reference, classifies, scores_of)

    stages = {name: judge(activities.get(network)) for name, network in networks.items()}
    loss = _losses({name: _score(stage) for name, stage in stages.items()})
    *_, on_chip = [_UNKNOWN] if recorded_layers else stages.values()
    spread = None
    if deployment.other_draws and not recorded_layers and (first_draw := activities.get(networks["analog"])):
        spread = _noise_spread(first_draw, deployment.other_draws, judge, activity_of)
    trained = stages.pop("trained")
    _, ties, silent = activity.classify()
    return Answers(
        **on_chip.model_dump(include={"accuracy", "agreement", "deviation", "error", "metric"}),
        target_spread=targets and targets.spread(inputs),
        classifies=classifies and not recorded_layers,
        recorded_layers=recorded_layers,
        ties=ties if classifies else 0,
        silent=silent,
        trained=trained,
        stages=stages,
        loss=loss,
        noise_spread=spread,
    )


def _noise_spread(
    first: Activity, others: Sequence[DeployedNetwork], judge: _Judge, activity_of: ActivityOf
) -> NoiseSpread | None:
    """Return the spread of the first figure that all the draws have.

    The `others` run on a share of a large data set. Each then differs from the `first` by as much as it does there.
    """
    inputs = judge.inputs
    on_all = judge(first)
    n_samples = max(inputs.samples // _DRAWN_SHARE, _FEWEST_DRAWN_SAMPLES)
    # What a network learns depends on all the samples before.
    if n_samples < inputs.samples and not first.deployed.network.learns:
        chosen = draw_fairly(n_samples, inputs.samples, inputs.data.labels)
        judge = judge.of_samples(chosen)
        first = _with_outputs_of(first, chosen)
    draws = [judge(first), *(judge(activity_of(other, judge.inputs)) for other in others)]
    for figure, most in (("accuracy", 1), ("error", np.inf), ("agreement", 1), ("deviation", np.inf)):
        on_share = [getattr(draw, figure) for draw in draws]
        if None not in on_share:
            values = np.clip(np.add(on_share, getattr(on_all, figure) - on_share[0]), 0, most)
            extremes = {"mean": values.mean(), "low": values.min(), "high": values.max()}
            return NoiseSpread(figure=figure, draws=len(draws), samples=judge.inputs.samples, **extremes)
    return None


def _with_outputs_of(activity: Activity, chosen: Ints) -> Activity:
    """Keep only some samples' outputs. The totals remain those of all."""
    outcome = activity.outcome
    kept = replace(outcome, outputs=outcome.outputs[chosen], is_silent=outcome.is_silent[chosen])
    return replace(activity, outcome=kept)


def _score(stage: StageAccuracy) -> float | None:
    """Return the most telling figure that a stage has, with the sign by which higher is better."""
    figures = ((stage.accuracy, 1), (stage.error, -1), (stage.agreement, 1), (stage.deviation, -1))
    return next((sign * figure for figure, sign in figures if figure is not None), None)


def _losses(scores: dict[str, float | None]) -> dict[str, float]:
    """Return what each stage takes off the score of the one before."""
    return {
        cause: round(before - after, _LOSS_DECIMALS)
        for (_, before), (cause, after) in pairwise(scores.items())
        if before is not None and after is not None
    }


def _relative_distance(outputs: Doubles, reference: Doubles) -> float | None:
    size = np.linalg.norm(reference)
    return float(np.linalg.norm(outputs - reference) / size) if size else None


def _classes(activity: Activity) -> Ints:
    return activity.classify()[0]


def _deviation(activity: Activity, as_trained: Activity, classifies: bool) -> tuple[int, int, float]:
    """Return how far a network is from the trained one. Each figure counts only where those before it are equal."""
    spike_ratio = activity.trained_spikes() / max(as_trained.trained_spikes(), 1)
    spike_doublings = int(np.log2(max(spike_ratio, 1)))  # A network that runs away is worse than any that does not.
    changed_classes = int(np.count_nonzero(_classes(activity) != _classes(as_trained))) if classifies else 0
    output_distance = float(np.abs(activity.outcome.outputs - as_trained.outcome.outputs).sum())
    return spike_doublings, changed_classes, output_distance


def second_is_as_near(first: Deployment, second: Deployment, inputs: Inputs, activity_of: ActivityOf) -> bool:
    """Try two deployments on some samples, and return whether the second is at least as near to the trained network.

    Labels play no part, so the accuracy that is reported later was not chosen on them.
    """
    trained = first.stages["trained"]
    updates_per_sample = int(trained.network.starts[-1]) * inputs.steps
    few = inputs.fair_draw(int(np.clip(_MOST_TRIAL_UPDATES // updates_per_sample, 1, _MOST_TRIAL_SAMPLES)))
    try:
        as_trained = activity_of(trained, few)
        of_second = _deviation(activity_of(second.deployed, few), as_trained, inputs.data.targets is None)
        of_first = _deviation(activity_of(first.deployed, few), as_trained, inputs.data.targets is None)
    except DivergenceError:
        return False
    return of_second <= of_first
