"""The options of train, convert and compare."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from neurosim.cli.options import TimedSamples


def _for_training(text: str, *names: str, **more: Any) -> Any:
    return Option(*names, help=text, rich_help_panel="Training", **more)


@dataclass(frozen=True)
class SplitOptions:
    test: Annotated[Path | None, Option(metavar="DATA", help="Test data, if --input has no splits of its own.")] = None
    train_samples: Annotated[
        int | None, Option(help="Use only so many training samples; --samples limits the test.")
    ] = None
    device: Annotated[str, Option(metavar="cpu|cuda|cuda:N", help="Where PyTorch computes.")] = "cpu"
    threads: Annotated[int | None, Option(help="Threads to use; by default all.")] = None


@dataclass(frozen=True)
class RecipeOptions:
    """The defaults are those of `Settings`."""

    epochs: Annotated[int | None, _for_training("Passes over the training data; by default 10.")] = None
    batch_size: Annotated[int | None, _for_training("Samples for each update; by default 64.")] = None
    learning_rate: Annotated[float | None, _for_training("The peak of its one cycle; by default 0.005.")] = None
    shift: Annotated[int | None, _for_training("Move images by up to so many pixels; by default side / 16.")] = None
    mirror: Annotated[bool, _for_training("Mirror half of the images, left to right.", "--mirror")] = False
    decay: Annotated[float | None, _for_training("What a step leaves of the potential; by default 0.5.")] = None
    threshold: Annotated[float | None, _for_training("The potential at which a neuron fires; by default 1.")] = None
    surrogate_width: Annotated[float | None, _for_training("The rectangular window's width; by default 1.")] = None
    spike_penalty: Annotated[float | None, _for_training("Add this times the hidden firing rate to the loss.")] = None
    resume: Annotated[bool, _for_training("Continue from the checkpoint beside the output.", "--resume")] = False


@dataclass(frozen=True)
class ConversionOptions:
    percentile: Annotated[float | None, Option(help="Of the activations, to normalise by; by default 99.9.")] = None
    reset: Annotated[
        str | None, Option(metavar="subtract|zero", help="Of converted neurons; subtract, if the chip has it.")
    ] = None
    weights: Annotated[Path | None, Option(metavar="FILE", help="The state_dict of an ANN from FILE.py:NAME.")] = None
    numerics: Annotated[str, Option(metavar="chip|float", help="As in 'neurosim run'.")] = "chip"
    timing: Annotated[str, Option(metavar="cycle|analytic", help="As in 'neurosim run'.")] = "cycle"
    timed_samples: TimedSamples = None
    as_json: Annotated[bool, Option("--json", help="Print the table as JSON, and nothing else.")] = False
