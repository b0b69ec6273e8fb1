"""Each command is a thin call of a public function. Heavy imports wait until one runs."""

import sys
import time
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option, Typer

import neurosim
from neurosim.cli import hardware as hardware_commands
from neurosim.cli import reports, training
from neurosim.cli.console import progress_bar, say, say_notes, say_saved
from neurosim.cli.options import ChipOptions, DataOptions, NetworkOptions, Overwrite, RunOptions, with_option_groups
from neurosim.cli.sweep import SweepCommand, sweep
from neurosim.common.files import check_writable

probe_commands = Typer(rich_markup_mode=None)
NumericsOption = Annotated[str, Option(metavar="chip|float", help="The chip's arithmetic, or the network as trained.")]


def _loaded(model: NetworkOptions, data: DataOptions, chip: ChipOptions) -> tuple[Any, Any, Any]:
    return model.load(), data.load(model), chip.load()


@probe_commands.command()
@with_option_groups
def probe(
    out: Annotated[Path, Option(metavar="FILE", help="The .npz to write.")],
    model: NetworkOptions,
    data: DataOptions,
    chip: ChipOptions,
    layer: Annotated[list[str] | None, Option(metavar="NAME", help="May be repeated; by default all layers.")] = None,
    numerics: NumericsOption = "chip",
    overwrite: Overwrite = False,
) -> None:
    """Save the spikes and potentials of some layers, in every step."""
    options: dict[str, Any] = {"layers": layer, "numerics": numerics, "out": out, "overwrite": overwrite}
    arrays = neurosim.probe(*_loaded(model, data, chip), **options | chip.goal())
    say_notes(arrays.notes)
    say(f"Saved {len(arrays)} arrays in {out}")


@probe_commands.command()
@with_option_groups
def timeline(
    out: Annotated[Path, Option(metavar="FILE", help="The .json to write.")],
    model: NetworkOptions,
    data: DataOptions,
    chip: ChipOptions,
    sample: Annotated[int, Option(help="Counted from 0.")] = 0,
    window: Annotated[str, Option(metavar="FIRST:STOP", help="The chip steps from FIRST to before STOP.")] = "0:10",
    mapping: Annotated[Path | None, Option(metavar="FILE", help="A mapping CSV, in place of the mapper's.")] = None,
    numerics: NumericsOption = "chip",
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
    report: reports.ReportOption = None,
    advice: Annotated[bool, Option(help="Also simulate the changes that might help most.")] = True,
    overwrite: Overwrite = False,
) -> None:
    """Map a network and simulate it. With no arguments, the built-in example."""
    from rich.console import Console

    from neurosim.experiment.notes import file_hashes
    from neurosim.report.terminal import renderable
    from neurosim.results.schema import FILE_NAME

    if out is not None:
        check_writable(out / FILE_NAME, overwrite)
    reports.check_reports(report, overwrite)
    started = time.perf_counter()
    hardware, network, dataset = chip.load(), model.load(), data.load(model)
    loading = time.perf_counter() - started
    with reports.reporting_refusal(report, overwrite), progress_bar("Simulating") as bar:
        result = neurosim.run(network, dataset, hardware, progress=bar, advice=advice, **chip.goal(), **vars(options))
    result.wall_s.load += loading
    result.setup.command = reports.command_to_repeat()
    result.setup.hashes = file_hashes(model.network, model.verify, chip.hw) | result.setup.hashes
    saved = [] if out is None else [str(result.save(out, overwrite))]
    saved += reports.write_reports(result, report, overwrite)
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
    if hosted := fitted.mapped.deployed.network.host_layers:
        cores += f", with {len(hosted)} layer(s) on the host"
    print(f"\nThe network fits {hardware.name}, on {cores}. The tightest resource is {fitted.fit.binding}.")
    say_notes(fitted.notes)
    say_saved(saved)


app.command(cls=SweepCommand)(sweep)


app.command()(reports.report)
app.add_typer(probe_commands)
