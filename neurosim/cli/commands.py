"""Each command is a thin call of a public function. Heavy imports wait until one runs."""

import sys
import time
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import neurosim
from neurosim.cli import hardware as hardware_commands
from neurosim.cli import probes, reporting, training
from neurosim.cli.data_options import DataOptions
from neurosim.cli.notes import say_notes, say_saved
from neurosim.cli.options import ChipOptions, NetworkOptions, Overwrite, RunOptions, with_option_groups
from neurosim.cli.sweep import sweep
from neurosim.cli.sweep_file import SweepCommand
from neurosim.files import check_writable

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.add_typer(hardware_commands.app, name="hw")
app.add_typer(training.app)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"neurosim {neurosim.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Map a trained spiking network onto a neuromorphic chip, and count what it costs.

    Exit status: 0 done, 2 bad input, 3 does not fit.
    """


@app.command()
@with_option_groups
def run(
    model: NetworkOptions,
    data: DataOptions,
    chip: ChipOptions,
    options: RunOptions,
    as_json: Annotated[bool, Option("--json", help="Print the result as JSON, and nothing else.")] = False,
    out: Annotated[Path | None, Option(metavar="FOLDER", help="Save result.json here.")] = None,
    report: reporting.Report = None,
    advice: Annotated[bool, Option(help="Also simulate the changes that might help most.")] = True,
    overwrite: Overwrite = False,
) -> None:
    """Map a network and simulate it. With no arguments, the built-in example."""
    from rich.console import Console

    from neurosim.cli.progress import progress_bar
    from neurosim.report.terminal import renderable
    from neurosim.result import FILE_NAME
    from neurosim.simulation.provenance import file_hashes

    if out is not None:
        check_writable(out / FILE_NAME, overwrite)
    reporting.check_reports(report, overwrite)
    started = time.perf_counter()
    hardware, network, dataset = chip.load(), model.load(), data.load(model)
    loading = time.perf_counter() - started
    with reporting.reporting_refusal(report, overwrite), progress_bar("Simulating") as bar:
        result = neurosim.run(network, dataset, hardware, progress=bar, advice=advice, **chip.goal(), **vars(options))
    result.wall_s.load += loading
    result.setup.command = reporting.command_to_repeat()
    result.setup.hashes = file_hashes(model.network, model.verify, chip.hw) | result.setup.hashes
    saved = [] if out is None else [str(result.save(out, overwrite))]
    saved += reporting.write_reports(result, report, overwrite)
    if as_json:
        sys.stdout.write(result.to_json())
    else:
        Console().print(renderable(result))
    say_notes(result.notes)
    say_saved(saved)


@app.command("map")
@with_option_groups
def map_(
    model: NetworkOptions,
    data: DataOptions,
    chip: ChipOptions,
    out: Annotated[Path | None, Option(metavar="FILE", help="Save the mapping CSV here.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Say whether a network fits, and write its mapping."""
    from rich.console import Console

    from neurosim.report.tables import fit_table
    from neurosim.report.terminal import rich_table

    if out is not None:
        check_writable(out, overwrite)
    hardware = chip.load()
    try:
        fitted = neurosim.fit_network(model.load(), hardware, data=data.load(model), seed=data.seed, **chip.goal())
    except neurosim.DoesNotFitError as error:
        Console().print(rich_table(fit_table(error.needs), has_total=False))
        raise
    saved = [] if out is None else [fitted.mapping.save(out, overwrite)]
    Console().print(rich_table(fit_table(fitted.fit.needs), has_total=False))
    cores = f"{fitted.mapping.n_cores:,} of {hardware.system.n_cores:,} cores"
    if hosted := fitted.placement.pipeline.network.host_layers:
        cores += f", with {len(hosted)} layer(s) on the host"
    print(f"\nThe network fits {hardware.name}, on {cores}. The tightest resource is {fitted.fit.binding}.")
    say_notes(fitted.notes)
    say_saved(saved)


app.command(cls=SweepCommand)(sweep)


app.command()(reporting.report)
app.add_typer(probes.app)
