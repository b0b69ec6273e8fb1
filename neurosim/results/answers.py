"""The part of a result that says how well the network answers, as trained and on the chip."""

from pydantic import Field

from neurosim.results.parts import ResultPart


class StageAccuracy(ResultPart):
    """The network at one stage of its way from the framework to the chip."""

    accuracy: float | None
    spikes: int | None
    """None if it diverges."""
    layer_spikes: dict[str, int]
    agreement: float | None
    """The share of samples for which it gives the trained network's class."""
    deviation: float | None = None
    """The distance of its outputs from the trained network's, as a share of their size."""
    error: float | None = None
    """The root of the mean squared difference from the data's targets."""
    metric: float | None = None
    """What the user's own function gave."""


class NoiseSpread(ResultPart):
    """The accuracy, or else the first of error, agreement and deviation, over several draws of a crossbar's noise."""

    figure: str
    draws: int
    samples: int
    """Those on which the draws were compared."""
    mean: float
    low: float
    high: float


class Answers(ResultPart):
    """How well the network answers on the chip, and where it lost accuracy."""

    accuracy: float | None
    ties: int
    silent: int
    agreement: float | None
    deviation: float | None = None
    error: float | None = None
    metric: float | None = None
    target_spread: float | None = None
    """The `error` of always answering with the targets' mean."""
    classifies: bool = True
    """False if the outputs are real values, among which no class is chosen, or if they are unknown."""
    recorded_layers: list[str] = Field(default_factory=list)
    """Those that replay recorded spikes. Nothing is then known of the deployed network's answers."""
    trained: StageAccuracy
    stages: dict[str, StageAccuracy] = Field(repr=False)
    """The network after it has taken the chip's `neuron_model`, then its `weights`, then its `state`."""
    loss: dict[str, float]
    """What each of those stages costs in accuracy, or else in error, agreement or deviation."""
    noise_spread: NoiseSpread | None = None
