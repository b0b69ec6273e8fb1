"""`neurosim hw`: look at chips, check a description, and fit its prices."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import neurosim
from neurosim.cli.console import say, say_notes
from neurosim.cli.options import Overwrite, assignments
from neurosim.common.files import check_writable, write_whole

if TYPE_CHECKING:
    from neurosim.report.document import ReportTable


app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="List, show, check and calibrate chips.")

ChipArgument = Annotated[str, Argument(metavar="PRESET|FILE", help="A preset or a hardware YAML.")]
SetOption = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a hardware key. May be repeated.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON, and nothing else.")]


def _show(table: "ReportTable", lines: list[str]) -> None:
    from rich.console import Console

    from neurosim.report.terminal import plain, rich_table

    shown = rich_table(table, has_total=False, justify="left")
    Console().print(shown, *(["", *map(plain, lines)] if lines else []), sep="\n")


def _json(tree: Any) -> str:
    return json.dumps(tree, indent=1, default=dict) + "\n"


@app.command("list")
def list_(as_json: AsJson = False) -> None:
    """List the presets."""
    from neurosim.report.tables import presets_table

    chips = neurosim.list_hardware()
    if as_json:
        sys.stdout.write(
            _json([{"name": c.name, "cores": c.system.n_cores, "description": c.description} for c in chips])
        )
    else:
        _show(presets_table(chips), [])


@app.command()
def show(
    chip: ChipArgument,
    settings: SetOption = None,
    as_json: AsJson = False,
    out: Annotated[Path | None, Option(metavar="FILE", help="Save it as a YAML that stands alone.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Show every value of a chip, with its range, standing and source."""
    from neurosim.report.tables import figures_table

    hardware = neurosim.load_hardware(chip, assignments("--set", settings))
    saved = out and neurosim.save_hardware(hardware, out, overwrite)
    if as_json:
        sys.stdout.write(_json(neurosim.describe_hardware(hardware)))
    elif not saved:
        _show(*figures_table(hardware.name, neurosim.describe_hardware(hardware)))
    if saved:
        say(f"Saved {saved}")


@app.command()
def check(chip: ChipArgument, settings: SetOption = None) -> None:
    """Check a hardware YAML, and say what will weaken its results."""
    remarks = neurosim.check_hardware(chip, assignments("--set", settings))
    print(f"{chip} is a valid chip.")
    say_notes(remarks)


@app.command()
def schema(
    out: Annotated[Path | None, Option(metavar="FILE", help="Save it here.")] = None, overwrite: Overwrite = False
) -> None:
    """Print the JSON Schema of a hardware YAML, for editors."""
    text = _json(neurosim.hardware_schema())
    if out is None:
        sys.stdout.write(text)
    else:
        say(f"Saved {write_whole(out, text, overwrite)}")


@app.command()
def calibrate(
    measurements: Annotated[Path, Argument(metavar="CSV", help="A row for each run: its counts and its energy.")],
    hw: Annotated[str, Option(metavar="PRESET|FILE", help="The chip that was measured.")],
    settings: SetOption = None,
    uncounted: Annotated[
        str | None,
        Option(metavar="included|excluded", help="Whether the measured energy holds the events that have no column."),
    ] = None,
    as_json: AsJson = False,
    out: Annotated[Path | None, Option(metavar="FILE", help="Save the calibrated YAML here.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Fit a chip's energy prices to runs measured on your own board."""
    from neurosim.report.tables import calibration_lines, figures_table

    if out is not None:
        check_writable(out, overwrite)
    choice: Any = uncounted
    fit = neurosim.calibrate(measurements, neurosim.load_hardware(hw, assignments("--set", settings)), choice)
    saved = out and fit.save(out, overwrite)
    if as_json:
        sys.stdout.write(
            _json(vars(fit) | {"hardware": fit.hardware.name, "leave_one_out_error": fit.leave_one_out_error})
        )
    else:
        table, sources = figures_table(fit.hardware.name, fit.prices)
        _show(table, [*sources, "", *calibration_lines(fit)])
    say_notes(fit.notes)
    say(f"Saved {saved}" if saved else "Nothing was saved. Add --out FILE for the calibrated YAML.")
