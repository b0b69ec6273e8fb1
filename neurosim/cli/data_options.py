"""The options that name a data set and its encoding."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from neurosim.cli.options import NetworkOptions
from neurosim.errors import InputError

if TYPE_CHECKING:
    from neurosim.data.inputs import Dataset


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
        from neurosim.simulation.remembered import data_for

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
