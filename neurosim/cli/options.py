"""Options, in groups that mean the same in every command."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import neurosim
from neurosim.errors import InputError

if TYPE_CHECKING:
    from neurosim.data.dataset import Dataset
    from neurosim.hardware.chip import Chip
    from neurosim.network.model import Network


Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier output.")]
TimedSamplesOption = Annotated[
    str | None, Option(metavar="N|all", help="Time so many, drawn at random; by default all, up to 600 M packets.")
]


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each dataclass parameter as options, and hand the command the dataclass."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {name: p.annotation for name, p in own.items() if is_dataclass(p.annotation)}
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @functools.wraps(command)
    def wrapper(**values: Any) -> None:
        built = {name: groups[name](**{key: values.pop(key) for key in fields[name]}) for name in groups}
        command(**built, **values)

    flat = [p.replace(kind=p.KEYWORD_ONLY) for name in own for p in fields.get(name, {name: own[name]}).values()]
    wrapper.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return wrapper


def assignments(option: str, texts: list[str] | None) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in texts or []:
        key, _, value = (part.strip() for part in text.partition("="))
        if not key or not value:
            raise InputError(f"{option} {text}: write it as KEY=VALUE.")
        if key in found:
            raise InputError(f"{option} names {key} twice. Keep one.")
        found[key] = value
    return found


def seconds(option: str, text: str | None) -> float | None:
    from neurosim.hardware.quantities import parse

    try:
        return None if text is None else parse(text, "s", bare=True)
    except ValueError as error:
        raise InputError(f"{option} {text}: {error}.") from None


@dataclass(frozen=True)
class NetworkOptions:
    network: Annotated[
        Path | None, Argument(metavar="[NETWORK]", help="A NIR file. Without one, the built-in MNIST example.")
    ] = None
    framework: Annotated[
        str | None,
        Option(
            "--from",
            metavar="NAME",
            help="Who exported the file: snntorch, spikingjelly, norse, sinabs, rockpool or nir.",
        ),
    ] = None
    dt: Annotated[str | None, Option(metavar="TIME", help="The length of a step, such as 1ms or 1e-4.")] = None
    reset: Annotated[
        str | None, Option(metavar="RULE", help="zero, subtract, subtract_late, zero_late, subtract_recheck or none.")
    ] = None
    v_min: Annotated[float | None, Option(help="A floor for the potential.")] = None
    convention: Annotated[
        list[str] | None, Option(metavar="[NODE.]KEY=VALUE", help="Override any convention. May be repeated.")
    ] = None
    verify: Annotated[
        Path | None, Option(metavar="FILE", help="An .npz of the framework's input and output: find what matches.")
    ] = None

    def load(self) -> "Network":
        return self._loaded

    @functools.cached_property
    def _loaded(self) -> "Network":
        from neurosim import example

        source = self.network or example.NETWORK
        rules: dict[str, Any] = {"dt": seconds("--dt", self.dt), "reset": self.reset and self.reset.lower()}
        rules |= {"v_min": self.v_min, "conventions": assignments("--convention", self.convention)}
        if self.verify is None:
            return neurosim.load_network(source, self.framework, **rules)
        return neurosim.verify_network(source, self.verify, self.framework, **rules)


@dataclass(frozen=True)
class ChipOptions:
    hw: Annotated[str, Option(metavar="PRESET|FILE", help="A preset (see 'neurosim hw list') or a hardware YAML.")] = (
        "loihi"
    )
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a hardware key. May be repeated.")
    ] = None
    objective: Annotated[
        str, Option(metavar="NAME", help="What the mapper lowers: edp (energy x latency), latency, energy or cores.")
    ] = "edp"
    effort: Annotated[str, Option(metavar="low|default|high", help="How long the mapper searches.")] = "default"
    max_cores: Annotated[int | None, Option(help="Let the mapper use at most so many cores.")] = None
    pin: Annotated[
        list[str] | None, Option(metavar="LAYER=CORES", help="Keep a layer on cores such as 0-3,8. May be repeated.")
    ] = None
    host: Annotated[
        list[str] | None, Option(metavar="LAYER", help="Keep a first or a last layer off the chip. May be repeated.")
    ] = None
    accelerator: Annotated[
        Path | None, Option(metavar="FILE", help="A YAML whose ann section changes the ANN accelerator.")
    ] = None
    ann_rate: Annotated[
        str | None, Option(metavar="RATE", help="Run the ANN at this frame rate, such as 100Hz. It needs --step-time.")
    ] = None

    def goal(self) -> dict[str, Any]:
        """The mapper's options and the host's layers, as the public functions take them."""
        pins = assignments("--pin", self.pin)
        mapper = {"objective": self.objective, "effort": self.effort, "max_cores": self.max_cores, "pins": pins}
        return mapper | {"host": self.host}

    def load(self) -> "Chip":
        settings = assignments("--set", self.settings)
        return neurosim.load_hardware(self.hw, settings, accelerator=self.accelerator, ann_rate=self.ann_rate)


@dataclass(frozen=True)
class RunOptions:
    mapping: Annotated[Path | None, Option(metavar="FILE", help="A mapping CSV, in place of the mapper's.")] = None
    numerics: Annotated[
        str, Option(metavar="chip|float", help="The chip's neuron and arithmetic, or the network as trained.")
    ] = "chip"
    timing: Annotated[
        str, Option(metavar="cycle|analytic", help="Every packet to the cycle, or the busiest unit's bound.")
    ] = "cycle"
    timed_samples: TimedSamplesOption = None
    threads: Annotated[int | None, Option(help="Threads to use; by default all. No result depends on it.")] = None
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Work on a Dask cluster, such as tcp://host:8786.")
    ] = None


def _for_reading(metavar: str, text: str) -> Any:
    return Option(metavar=metavar, help=text, rich_help_panel="What the data leaves open")


def _for_events(metavar: str, text: str) -> Any:
    return Option(metavar=metavar, help=text, rich_help_panel="Event recordings")


@dataclass(frozen=True)
class DataOptions:
    input: Annotated[
        Path | None, Option(metavar="DATA", help="An .npz or .npy, an event file, a data set or a folder of classes.")
    ] = None
    split: Annotated[str | None, Option(metavar="NAME", help="test (the default), train, validation or all.")] = None
    encoding: Annotated[
        str | None,
        Option(metavar="NAME", help="spikes, direct, bernoulli, poisson or latency; for events, binary or intensity."),
    ] = None
    steps: Annotated[int | None, Option(help="Steps per sample; by default each runs for its own length.")] = None
    step_time: Annotated[
        str | None, Option(metavar="TIME", help="The real length of a step; by default --bin. It changes no spike.")
    ] = None
    sample_kind: Annotated[
        str | None,
        Option(metavar="picture|series", help="Whether an ANN would see a sample once, or once for each step."),
    ] = None
    samples: Annotated[
        int | None, Option(help="Use only so many samples: the first, or some of each class if they are sorted.")
    ] = None
    seed: Annotated[int, Option(help="The seed of random encodings.")] = 0
    layout: Annotated[str | None, _for_reading("NAME", "samples-first (the default), steps-first or steps-last.")] = (
        None
    )
    full_scale: Annotated[float | None, _for_reading("VALUE", "The value that stands for 1, such as 255.")] = None
    key: Annotated[str | None, _for_reading("NAME", "The array or group to read, in a file with several.")] = None
    alpha: Annotated[str | None, _for_reading("NAME", "For transparent pictures: black, white, only or ignore.")] = None
    classes: Annotated[str | None, _for_reading("ORDER", "Of class folders: text, numeric, or their names.")] = None
    bin: Annotated[str | None, _for_events("TIME", "The time that one step covers, such as 1ms.")] = None
    start: Annotated[str | None, _for_events("TIME|first", "Where the first bin starts.")] = None
    time_unit: Annotated[str | None, _for_events("UNIT", "s, ms, us or ns, for text, HDF5 and arrays.")] = None
    sensor: Annotated[str | None, _for_events("WxH", "The sensor's size, if the file does not tell it.")] = None
    crop: Annotated[str | None, _for_events("X,Y,W,H", "Keep only this part of the sensor.")] = None
    downsample: Annotated[int | None, _for_events("N", "Join N by N pixels into one.")] = None
    polarity: Annotated[str | None, _for_events("NAME", "split (two channels, the default), merge, on or off.")] = None
    on_value: Annotated[int | None, _for_events("0|1", "The stored p of an ON event; by default the format's.")] = None
    flip: Annotated[str | None, _for_events("LIST", "Any of x, y, p and transpose, joined by commas; or none.")] = None
    columns: Annotated[str | None, _for_events("LIST", "The columns of text or an array, as in x,y,p,t_ms.")] = None

    def load(self, network: NetworkOptions) -> "Dataset | None":
        from neurosim.example import example_data
        from neurosim.experiment.config import data_for

        options: dict[str, Any] = {key: value for key, value in vars(self).items() if key != "input"}
        # The file that verifies a network also serves as its input.
        if (source := self.input or network.verify) is not None:
            return data_for(network.load(), source, **options)
        if network.network is None:
            return example_data(**options)
        # The seed is also the mapper's.
        for name in (name for name, value in options.items() if value is not None and name != "seed"):
            raise InputError(f"--{name.replace('_', '-')} describes the data, but there is none. Add --input.")
        return None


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
    timed_samples: TimedSamplesOption = None
    as_json: Annotated[bool, Option("--json", help="Print the table as JSON, and nothing else.")] = False
