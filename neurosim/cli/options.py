"""The flags, in groups that mean the same in every command. A field is named as its keyword is in Python."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option as Flag

import neurosim
from neurosim.common.messages import Option
from neurosim.errors import parse_assignments

if TYPE_CHECKING:
    from neurosim.hardware.chip import Chip

_ASSIGNMENTS = ("conventions", "settings", "pins", "vary")
"""The options that are typed as KEY=VALUE, any number of times, and that Python takes as a dict."""

Overwrite = Annotated[bool, Flag("--overwrite", help="Replace an earlier output.")]
AsJson = Annotated[bool, Flag("--json", help="Print JSON, and nothing else.")]
Settings = Annotated[
    list[str] | None, Flag("--set", metavar="KEY=VALUE", help="Change a hardware key. May be repeated.")
]
Threads = Annotated[int | None, Flag(help="Threads to use; by default all. No simulation's result depends on it.")]
MappingPath = Annotated[Path | None, Flag(metavar="FILE", help="A mapping CSV, in place of the mapper's.")]
Numerics = Annotated[
    str, Flag(metavar="chip|float", help="The chip's neuron and arithmetic, or the network as trained.")
]
Timing = Annotated[str, Flag(metavar="cycle|analytic", help="Every packet to the cycle, or the busiest unit's bound.")]
TimedSamples = Annotated[
    str | None, Flag(metavar="N|all", help="Time so many, drawn at random; by default all, up to 600 M packets.")
]


def with_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each dataclass parameter as flags, and hand the command the dataclass."""
    groups = {}
    flags: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        group_type: Any = parameter.annotation
        if isinstance(group_type, type) and is_dataclass(group_type):
            groups[name] = inspect.signature(group_type).parameters
            flags += groups[name].values()
        else:
            flags.append(parameter)

    @functools.wraps(command)
    def call_with_groups(**values: Any) -> None:
        for name, fields in groups.items():
            group_type = command.__annotations__[name]
            values[name] = group_type(**{field: values.pop(field) for field in fields})
        command(**values)

    # As keywords, parameters with and without defaults may stand in any order.
    signature = inspect.Signature([flag.replace(kind=flag.KEYWORD_ONLY) for flag in flags])
    call_with_groups.__signature__ = signature  # type: ignore[attr-defined]
    call_with_groups.__annotations__ = {flag.name: flag.annotation for flag in flags}
    return call_with_groups


def keywords(*groups: Any) -> dict[str, Any]:
    """Return the flags of these groups as the public functions take them."""
    values = {name: value for group in groups for name, value in vars(group).items()}
    for name in _ASSIGNMENTS:
        if name in values:
            values[name] = parse_assignments(Option(name), values[name])
    return values


@dataclass(frozen=True)
class NetworkFlags:
    """A network's file, and how to read it."""

    network: Annotated[
        Path | None, Argument(metavar="[NETWORK]", help="A NIR file. Without one, the built-in MNIST example.")
    ] = None
    framework: Annotated[
        str | None,
        Flag(
            "--from",
            metavar="NAME",
            help="Who exported the file: snntorch, spikingjelly, norse, sinabs, rockpool or nir.",
        ),
    ] = None
    dt: Annotated[str | None, Flag(metavar="TIME", help="The length of a step, such as 1ms or 1e-4.")] = None
    reset: Annotated[
        str | None, Flag(metavar="RULE", help="zero, subtract, subtract_late, zero_late, subtract_recheck or none.")
    ] = None
    v_min: Annotated[float | None, Flag(help="A floor for the potential.")] = None
    conventions: Annotated[
        list[str] | None,
        Flag("--convention", metavar="[NODE.]KEY=VALUE", help="Override any convention. May be repeated."),
    ] = None
    verify: Annotated[
        Path | None, Flag(metavar="FILE", help="An .npz of the framework's input and output: find what matches.")
    ] = None


@dataclass(frozen=True)
class DataFlags:
    """The data, and the options of `load_data`."""

    data: Annotated[
        Path | None,
        Flag("--input", metavar="DATA", help="An .npz or .npy, an event file, a data set or a folder of classes."),
    ] = None
    split: Annotated[str | None, Flag(metavar="NAME", help="test (the default), train, validation or all.")] = None
    encoding: Annotated[
        str | None,
        Flag(metavar="NAME", help="spikes, direct, bernoulli, poisson or latency; for events, binary or intensity."),
    ] = None
    steps: Annotated[int | None, Flag(help="Steps per sample; by default each runs for its own length.")] = None
    step_time: Annotated[
        str | None, Flag(metavar="TIME", help="The real length of a step; by default --bin. It changes no spike.")
    ] = None
    sample_kind: Annotated[
        str | None,
        Flag(metavar="picture|series", help="Whether an ANN would see a sample once, or once for each step."),
    ] = None
    samples: Annotated[
        int | None, Flag(help="Use only so many samples: the first, or some of each class if they are sorted.")
    ] = None
    seed: Annotated[int, Flag(help="The seed of random encodings.")] = 0

    # What a file of arrays or pictures may leave open.
    layout: Annotated[
        str | None, Flag(metavar="NAME", help="samples-first (the default), steps-first or steps-last.")
    ] = None
    full_scale: Annotated[float | None, Flag(metavar="VALUE", help="The value that stands for 1, such as 255.")] = None
    key: Annotated[str | None, Flag(metavar="NAME", help="The array or group to read, in a file with several.")] = None
    alpha: Annotated[
        str | None, Flag(metavar="NAME", help="For transparent pictures: black, white, only or ignore.")
    ] = None
    classes: Annotated[str | None, Flag(metavar="ORDER", help="Of class folders: text, numeric, or their names.")] = (
        None
    )

    # How events become steps and neurons.
    bin: Annotated[str | None, Flag(metavar="TIME", help="The time that one step covers, such as 1ms.")] = None
    start: Annotated[str | None, Flag(metavar="TIME|first", help="Where the first bin starts.")] = None
    time_unit: Annotated[str | None, Flag(metavar="UNIT", help="s, ms, us or ns, for text, HDF5 and arrays.")] = None
    sensor: Annotated[str | None, Flag(metavar="WxH", help="The sensor's size, if the file does not tell it.")] = None
    crop: Annotated[str | None, Flag(metavar="X,Y,W,H", help="Keep only this part of the sensor.")] = None
    downsample: Annotated[int | None, Flag(metavar="N", help="Join N by N pixels into one.")] = None
    polarity: Annotated[
        str | None, Flag(metavar="NAME", help="split (two channels, the default), merge, on or off.")
    ] = None
    on_value: Annotated[
        int | None, Flag(metavar="0|1", help="The stored p of an ON event; by default the format's.")
    ] = None
    flip: Annotated[
        str | None, Flag(metavar="LIST", help="Any of x, y, p and transpose, joined by commas; or none.")
    ] = None
    columns: Annotated[str | None, Flag(metavar="LIST", help="The columns of text or an array, as in x,y,p,t_ms.")] = (
        None
    )


@dataclass(frozen=True)
class ChipFlags:
    """A chip, and the ANN accelerator that it is compared with."""

    hardware: Annotated[
        str, Flag("--hw", metavar="PRESET|FILE", help="A preset (see 'neurosim hw list') or a hardware YAML.")
    ] = "loihi"
    settings: Settings = None
    accelerator: Annotated[
        Path | None, Flag(metavar="FILE", help="A YAML whose ann section changes the ANN accelerator.")
    ] = None
    ann_rate: Annotated[
        str | None, Flag(metavar="RATE", help="Run the ANN at this frame rate, such as 100Hz. It needs --step-time.")
    ] = None

    def load(self) -> "Chip":
        options = keywords(self)
        return neurosim.load_hardware(options.pop("hardware"), **options)


@dataclass(frozen=True)
class MapperFlags:
    """What the mapper aims for, and which layers it leaves to the host."""

    objective: Annotated[
        str, Flag(metavar="NAME", help="What the mapper lowers: edp (energy x latency), latency, energy or cores.")
    ] = "edp"
    effort: Annotated[str, Flag(metavar="low|default|high", help="How long the mapper searches.")] = "default"
    max_cores: Annotated[int | None, Flag(help="Let the mapper use at most so many cores.")] = None
    pins: Annotated[
        list[str] | None,
        Flag("--pin", metavar="LAYER=CORES", help="Keep a layer on cores such as 0-3,8. May be repeated."),
    ] = None
    host: Annotated[
        list[str] | None, Flag(metavar="LAYER", help="Keep a first or a last layer off the chip. May be repeated.")
    ] = None


@dataclass(frozen=True)
class SimulationFlags:
    """How a mapped network is simulated, and where."""

    mapping: MappingPath = None
    numerics: Numerics = "chip"
    timing: Timing = "cycle"
    timed_samples: TimedSamples = None
    threads: Threads = None
    scheduler: Annotated[
        str | None, Flag(metavar="ADDRESS", help="Work on a Dask cluster, such as tcp://host:8786.")
    ] = None


@dataclass(frozen=True)
class SweepFlags:
    """What a sweep varies, what it looks for, and where it is saved."""

    vary: Annotated[
        list[str] | None,
        Flag(
            metavar="KEY=VALUES",
            help="A hardware key, hw, network, steps or objective, and values such as 1,2,4 or 2..8 or "
            "1pJ..100pJ:5:log. May be repeated.",
        ),
    ] = None
    out: Annotated[Path | None, Flag(metavar="FOLDER", help="Save results.csv here. The same command resumes.")] = None
    points: Annotated[int | None, Flag(help="Run a random sample of so many points, chosen by --seed.")] = None
    require: Annotated[
        list[str] | None, Flag(metavar="CONSTRAINT", help="Such as 'latency_s < 1ms'. May be repeated.")
    ] = None
    front: Annotated[
        str | None, Flag(metavar="LIST", help="The front's metrics: energy, latency, area, accuracy, cores or edp.")
    ] = None
    best: Annotated[str | None, Flag(metavar="METRIC", help="What picks the best design; by default edp.")] = None
    screen: Annotated[bool, Flag("--screen", help="Time analytically, and confirm the front to the cycle.")] = False
    plot: Annotated[
        str | None, Flag(metavar="KEY[,KEY]", help="The keys to plot; by default the two that matter most.")
    ] = None
    overwrite: Annotated[bool, Flag("--overwrite", help="Replace another sweep, or edited files, in the folder.")] = (
        False
    )


@dataclass(frozen=True)
class TrainingFlags:
    """The data and the machine for training, converting and comparing."""

    test: Annotated[Path | None, Flag(metavar="DATA", help="Test data, if --input has no splits of its own.")] = None
    train_samples: Annotated[int | None, Flag(help="Use only so many training samples; --samples limits the test.")] = (
        None
    )
    device: Annotated[str, Flag(metavar="cpu|cuda|cuda:N", help="Where PyTorch computes.")] = "cpu"
    threads: Threads = None


@dataclass(frozen=True)
class RecipeFlags:
    """How a model is trained. None leaves the default to `TrainingSettings`."""

    epochs: Annotated[int | None, Flag(help="Passes over the training data; by default 10.")] = None
    batch_size: Annotated[int | None, Flag(help="Samples for each update; by default 64.")] = None
    learning_rate: Annotated[float | None, Flag(help="The peak of its one cycle; by default 0.005.")] = None
    shift: Annotated[int | None, Flag(help="Move images by up to so many pixels; by default side / 16.")] = None
    mirror: Annotated[bool, Flag("--mirror", help="Mirror half of the images, left to right.")] = False
    decay: Annotated[float | None, Flag(help="What a step leaves of the potential; by default 0.5.")] = None
    threshold: Annotated[float | None, Flag(help="The potential at which a neuron fires; by default 1.")] = None
    surrogate_width: Annotated[float | None, Flag(help="The rectangular window's width; by default 1.")] = None
    spike_penalty: Annotated[float | None, Flag(help="Add this times the hidden firing rate to the loss.")] = None
    resume: Annotated[bool, Flag("--resume", help="Continue from the checkpoint beside the output.")] = False


@dataclass(frozen=True)
class ConversionFlags:
    """How an ANN becomes an SNN, and how that is simulated."""

    percentile: Annotated[float | None, Flag(help="Of the activations, to normalise by; by default 99.9.")] = None
    reset: Annotated[
        str | None, Flag(metavar="subtract|zero", help="Of converted neurons; subtract, if the chip has it.")
    ] = None
    numerics: Numerics = "chip"
    timing: Timing = "cycle"
    timed_samples: TimedSamples = None
