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
    from neurosim.hardware.schema import Hardware
    from neurosim.network.model import Network

Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier output.")]
TimedSamples = Annotated[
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
    from neurosim.hardware.units import parse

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

    def load(self) -> "Hardware":
        chip = neurosim.load_hardware(self.hw, assignments("--set", self.settings), accelerator=self.accelerator)
        if self.ann_rate is None:
            return chip
        return neurosim.load_hardware(chip, {"ann.rate": self.ann_rate}, option="--ann-rate, as")


@dataclass(frozen=True)
class RunOptions:
    mapping: Annotated[Path | None, Option(metavar="FILE", help="A mapping CSV, in place of the mapper's.")] = None
    numerics: Annotated[
        str, Option(metavar="chip|float", help="The chip's neuron and arithmetic, or the network as trained.")
    ] = "chip"
    timing: Annotated[
        str, Option(metavar="cycle|analytic", help="Every packet to the cycle, or the busiest unit's bound.")
    ] = "cycle"
    timed_samples: TimedSamples = None
    threads: Annotated[int | None, Option(help="Threads to use; by default all. No result depends on it.")] = None
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Work on a Dask cluster, such as tcp://host:8786.")
    ] = None
