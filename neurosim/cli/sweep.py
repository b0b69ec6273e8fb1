"""`neurosim sweep`."""

import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import neurosim
from neurosim.cli import reporting
from neurosim.cli.data_options import DataOptions
from neurosim.cli.notes import say, say_notes, say_saved
from neurosim.cli.options import ChipOptions, NetworkOptions, RunOptions, assignments, with_option_groups
from neurosim.cli.sweep_networks import load_networks

_LOG_WIDTH = 200


@dataclass(frozen=True)
class SweepOptions:
    points: Annotated[int | None, Option(help="Run a random sample of so many points, chosen by --seed.")] = None
    front: Annotated[
        str | None, Option(metavar="LIST", help="The front's metrics: energy, latency, area, accuracy, cores or edp.")
    ] = None
    best: Annotated[str | None, Option(metavar="METRIC", help="What picks the best design; by default edp.")] = None
    screen: Annotated[bool, Option("--screen", help="Time analytically, and confirm the front to the cycle.")] = False
    plot: Annotated[
        str | None, Option(metavar="KEY[,KEY]", help="The keys to plot; by default the two that matter most.")
    ] = None
    overwrite: Annotated[bool, Option("--overwrite", help="Replace another sweep, or edited files, in the folder.")] = (
        False
    )


@with_option_groups
def sweep(
    vary: Annotated[
        list[str],
        Option(
            metavar="KEY=VALUES",
            help="A hardware key, hw, network, steps or objective, and values such as 1,2,4 or 2..8 or "
            "1pJ..100pJ:5:log. May be repeated.",
        ),
    ],
    out: Annotated[Path, Option(metavar="FOLDER", help="Save results.csv here. The same command resumes.")],
    own: SweepOptions,
    model: NetworkOptions,
    data: DataOptions,
    chip: ChipOptions,
    options: RunOptions,
    require: Annotated[
        list[str] | None, Option(metavar="CONSTRAINT", help="Such as 'latency_s < 1ms'. May be repeated.")
    ] = None,
    report: reporting.Report = None,
) -> None:
    """Run a network on many designs, and find the best. A YAML file of these options may stand for NETWORK."""
    from rich.console import Console

    from neurosim.cli.progress import progress_bar
    from neurosim.report.sweeps import sweep_summary
    from neurosim.sweep.axes import Axis

    reporting.check_reports(report, own.overwrite)
    varied: dict[str, Any] = assignments("--vary", [_key_in_lower_case(text) for text in vary])
    if "steps" in varied:
        data = replace(data, steps=max(Axis.of("steps", varied["steps"]).values))
    if "hw" in varied:
        varied["hw"] = {name: replace(chip, hw=name).load() for name in Axis.of("hw", varied["hw"]).labels}
    hardware = chip.hw if "hw" in varied else chip.load()
    network, dataset = None, None
    if "network" in varied:
        varied["network"] = load_networks(varied["network"], model, data)
    else:
        network, dataset = model.load(), data.load(model)
    arguments = vars(own) | vars(options) | chip.goal()
    arguments.update(require=require or (), seed=data.seed, out=out)
    try:
        with progress_bar("Sweeping") as bar:
            done = neurosim.run_sweep(network, dataset, hardware, vary=varied, progress=bar, **arguments)
    except KeyboardInterrupt:
        say("Stopped. The finished rows are saved, and the same command resumes.")
        raise
    reports = reporting.write_reports(done, report, own.overwrite, reporting.command_to_repeat("--out"))
    Console(width=None if sys.stdout.isatty() else _LOG_WIDTH).print(sweep_summary(done))
    say_notes(done.notes)
    say(f"Saved {out / 'results.csv'}, and beside it: {_others(out)}")
    say_saved(reports)


def _others(out: Path) -> str:
    from neurosim.sweep.store import BEST, FRONT, IMPORTANCE, PLOTS

    return ", ".join(name for name in (FRONT, IMPORTANCE, BEST, *PLOTS, "mappings") if (out / name).exists())


def _key_in_lower_case(assignment: str) -> str:
    key, equals, values = assignment.partition("=")
    return key.lower() + equals + values
