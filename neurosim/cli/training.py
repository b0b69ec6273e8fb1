"""neurosim train, convert and compare."""

import re
import runpy
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

import neurosim
from neurosim.cli import reports as reporting
from neurosim.cli.console import progress_bar, say, say_notes, say_saved
from neurosim.cli.options import (
    ChipOptions,
    ConversionOptions,
    DataOptions,
    Overwrite,
    RecipeOptions,
    SplitOptions,
    with_option_groups,
)
from neurosim.common.files import existing_file
from neurosim.errors import InputError, need_torch

if TYPE_CHECKING:
    from neurosim.report.document import ReportTable


app = Typer(rich_markup_mode=None)

_STRUCTURE = "Such as 784-512-10 or 32C3-AP2-32C3-AP2-128FC-10."
_ANN = "A file from 'neurosim train --model ann', or FILE.py:NAME for a PyTorch model of your own."


@contextmanager
def _options(label: str, data: DataOptions, *groups: Any) -> Iterator[dict[str, Any]]:
    """The keywords of a public function, with a progress bar."""
    if data.input is None or data.split is not None:
        raise InputError(
            "give a whole data set with --input, and no --split: it is trained on one and tested on another."
        )
    options = {key: value for group in (data, *groups) for key, value in vars(group).items()}
    own = {key: value for key, value in options.items() if key not in ("input", "split", "weights", "as_json")}
    with progress_bar(label) as bar:
        yield own | {"progress": bar, "log": say}


def _ann(command: str, source: str, weights: Path | None) -> Any:
    need_torch(command)
    if re.fullmatch(r".+\.py:\w+", source):
        return _load_module(source, weights)
    if weights is not None:
        raise InputError(f"--weights is for a model given as FILE.py:NAME, and {source} is not. Leave it out.")
    return Path(source)


def _load_module(source: str, weights: Path | None) -> Any:
    """From FILE.py:NAME, where NAME is a module, or a class or function that makes one. This runs the file."""
    from torch import nn

    from neurosim.training.ann import read_tensors

    text, _, name = source.rpartition(":")
    file = existing_file(text)
    sys.path.insert(0, str(file.parent))
    try:
        found = runpy.run_path(text)[name]
        module = found if isinstance(found, nn.Module) else found()
    except Exception as error:
        raise InputError(
            f"{source}: making the model fails ({type(error).__name__}: {error}). Name a module, or a class or "
            "function that makes one without arguments."
        ) from error
    finally:
        sys.path.remove(str(file.parent))
    if not isinstance(module, nn.Module) or (isinstance(found, type) and weights is None):
        raise InputError(f"{source}: it gives no trained torch.nn.Module. Check the name, and add --weights FILE.")
    if weights is not None:
        remedy = "Save the model with torch.save(model.state_dict(), FILE)."
        try:
            module.load_state_dict(read_tensors(weights, remedy))
        except (RuntimeError, TypeError, AttributeError) as error:
            raise InputError(f"{weights}: it does not suit {name} ({' '.join(str(error).split())}). {remedy}") from None
    return module


def _show(outcome: Any, table: "ReportTable", as_json: bool) -> None:
    from rich.console import Console, Group

    from neurosim.report.terminal import plain, rich_table

    if as_json:
        sys.stdout.write(outcome.to_json())
    else:
        Console().print(Group(rich_table(table, has_total=False), *map(plain, outcome.verdicts)))
    say_notes(outcome.notes)


@app.command()
@with_option_groups
def train(
    structure: Annotated[str, Argument(metavar="STRUCTURE", help=_STRUCTURE)],
    out: Annotated[Path, Option(metavar="FILE", help="Save the model here, and FILE.checkpoint after each epoch.")],
    data: DataOptions,
    splits: SplitOptions,
    recipe: RecipeOptions,
    model: Annotated[str, Option(metavar="snn|ann", help="An SNN by STBP, or an ANN by back-propagation.")] = "snn",
    overwrite: Overwrite = False,
) -> None:
    """Train an SNN or an ANN, and test it."""
    with _options("Training", data, splits, recipe) as options:
        trained = neurosim.train(structure, data.input, model=model, out=out, overwrite=overwrite, **options)
    print(f"Accuracy: {trained.accuracy:.2%} on {trained.samples:,} test samples")
    if trained.spikes:
        engine, trainer = sum(trained.spikes.values()), sum(trained.trainer_spikes.values())
        print(f"Spikes: {engine / trained.samples:,.1f} per sample ({engine:,} in all; the trainer gives {trainer:,})")
    say_notes(trained.notes)
    say(f"Saved {out}")


@app.command()
@with_option_groups
def convert(
    ann: Annotated[str, Argument(metavar="ANN", help=_ANN)],
    data: DataOptions,
    splits: SplitOptions,
    chip: ChipOptions,
    conversion: ConversionOptions,
    out: Annotated[Path | None, Option(metavar="FILE", help="Save the SNN here, and its figure as FILE.svg.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Convert an ANN to an SNN.

    Shows its accuracy and cost against the number of steps, up to --steps (by default 32).
    """
    with _options("Simulating", data, splits, conversion) as options:
        model, options = _ann("convert", ann, conversion.weights), options | chip.goal()
        converted = neurosim.convert(model, data.input, chip.load(), out=out, overwrite=overwrite, **options)
    from neurosim.training.rows import steps_table

    _show(converted, steps_table(converted.rows), conversion.as_json)
    if out is not None:
        say(f"Saved {out} and {out}.svg")


@app.command()
@with_option_groups
def compare(
    data: DataOptions,
    splits: SplitOptions,
    chip: ChipOptions,
    recipe: RecipeOptions,
    conversion: ConversionOptions,
    structure: Annotated[str | None, Argument(metavar="[STRUCTURE]", help=f"What to train. {_STRUCTURE}")] = None,
    ann: Annotated[list[str] | None, Option("--ann", metavar="ANN", help=f"{_ANN} Twice, for events.")] = None,
    converted: Annotated[Path | None, Option(metavar="FILE", help="An SNN from 'neurosim convert'.")] = None,
    snn: Annotated[Path | None, Option(metavar="FILE", help="A trained SNN, as a NIR file.")] = None,
    framework: Annotated[str | None, Option("--from", metavar="NAME", help="Who exported the --snn.")] = None,
    ann_epochs: Annotated[int | None, Option(help="Epochs for the ANNs; by default --epochs.")] = None,
    converted_steps: Annotated[int | None, Option(help="Steps for the converted SNN; by default 32.")] = None,
    out: Annotated[
        Path | None, Option(metavar="FOLDER", help="Save the table, the figure and the models here.")
    ] = None,
    report: reporting.ReportOption = None,
    overwrite: Overwrite = False,
) -> None:
    """Train three models, and compare their accuracy and cost.

    For frames: an ANN, the SNN converted from it, and an SNN by STBP. For events: ANNs on binary and on intensity
    images, and an SNN by STBP.
    """
    reporting.check_reports(report, overwrite)
    if framework is not None and snn is None:
        raise InputError("--from is for a network given with --snn. Add that, or leave it out.")
    if conversion.weights is not None and not ann:
        raise InputError("--weights is for a model given with --ann FILE.py:NAME. Add that, or leave it out.")
    with _options("Working", data, splits, recipe, conversion) as options:
        options |= chip.goal() | {"ann_epochs": ann_epochs, "converted_steps": converted_steps, "overwrite": overwrite}
        options["anns"] = [_ann("compare", source, conversion.weights) for source in ann or ()]
        options |= {"converted": converted, "snn": snn and neurosim.load_network(snn, framework)}
        comparison = neurosim.compare(structure, data.input, chip.load(), out=out, **options)
    from neurosim.training.rows import comparison_table

    reports = reporting.write_reports(comparison, report, overwrite, reporting.command_to_repeat())
    _show(comparison, comparison_table(comparison.rows), conversion.as_json)
    if out is not None:
        say(f"Saved comparison.csv, comparison.json and comparison.svg in {out}")
    say_saved(reports)
