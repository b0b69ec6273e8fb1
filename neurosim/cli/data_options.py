"""The options that name a data set and its encoding."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import neurosim
from neurosim.cli.options import NetworkOptions

if TYPE_CHECKING:
    from neurosim.data.inputs import Dataset


@dataclass(frozen=True)
class DataOptions:
    input: Annotated[Path | None, Option(metavar="DATA", help="An .npz or .npy file of samples.")] = None
    encoding: Annotated[str | None, Option(metavar="NAME", help="spikes, direct or bernoulli.")] = None
    steps: Annotated[int | None, Option(help="Steps per sample.")] = None
    samples: Annotated[int | None, Option(help="Use only so many samples, from the start.")] = None
    seed: Annotated[int, Option(help="The seed of random encodings.")] = 0

    def load(self, network: NetworkOptions) -> "Dataset | None":
        from neurosim.example import example_data

        options: dict[str, Any] = {key: value for key, value in vars(self).items() if key != "input"}
        if self.input is not None:
            return neurosim.load_data(self.input, **options)
        return example_data(**options) if network.network is None else None
