"""`neurosim probe` and `neurosim timeline`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option, Typer

import neurosim
from neurosim.cli.data_options import DataOptions
from neurosim.cli.notes import say, say_notes
from neurosim.cli.options import ChipOptions, NetworkOptions, Overwrite, with_option_groups

app = Typer(rich_markup_mode=None)
Numerics = Annotated[str, Option(metavar="chip|float", help="The chip's arithmetic, or the network as trained.")]


def _loaded(model: NetworkOptions, data: DataOptions, chip: ChipOptions) -> tuple[Any, Any, Any]:
    return model.load(), data.load(model), chip.load()


@app.command()
@with_option_groups
def probe(
    out: Annotated[Path, Option(metavar="FILE", help="The .npz to write.")],
    model: NetworkOptions,
    data: DataOptions,
    chip: ChipOptions,
    layer: Annotated[list[str] | None, Option(metavar="NAME", help="May be repeated; by default all layers.")] = None,
    numerics: Numerics = "chip",
    overwrite: Overwrite = False,
) -> None:
    """Save the spikes and potentials of some layers, in every step."""
    options: dict[str, Any] = {"layers": layer, "numerics": numerics, "out": out, "overwrite": overwrite}
    arrays = neurosim.probe(*_loaded(model, data, chip), **options | chip.goal())
    say_notes(arrays.notes)
    say(f"Saved {len(arrays)} arrays in {out}")


@app.command()
@with_option_groups
def timeline(
    out: Annotated[Path, Option(metavar="FILE", help="The .json to write.")],
    model: NetworkOptions,
    data: DataOptions,
    chip: ChipOptions,
    sample: Annotated[int, Option(help="Counted from 0.")] = 0,
    window: Annotated[str, Option(metavar="FIRST:STOP", help="The chip steps from FIRST to before STOP.")] = "0:10",
    mapping: Annotated[Path | None, Option(metavar="FILE", help="A mapping CSV, in place of the mapper's.")] = None,
    numerics: Numerics = "chip",
    overwrite: Overwrite = False,
) -> None:
    """Save what each core does in some chip steps, to the cycle, as a Chrome trace that Perfetto opens."""
    options: dict[str, Any] = chip.goal() | {
        "sample": sample,
        "window": window,
        "mapping": mapping,
        "numerics": numerics,
    }
    trace = neurosim.timeline(*_loaded(model, data, chip), out=out, overwrite=overwrite, **options)
    say_notes(trace["otherData"]["notes"])
    say(f"Saved {len(trace['traceEvents']):,} events in {out}")
