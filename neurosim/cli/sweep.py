"""`neurosim sweep`: its options, its YAML file, and the networks that it varies."""

import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from typer import Option
from typer.core import TyperCommand

import neurosim
from neurosim.cli import reports as reporting
from neurosim.cli.console import as_flag, progress_bar, say, say_notes, say_saved
from neurosim.cli.options import ChipOptions, DataOptions, NetworkOptions, RunOptions, assignments, with_option_groups
from neurosim.common import messages
from neurosim.common.messages import spelling_as
from neurosim.errors import InputError, errors_at, suggest

if TYPE_CHECKING:
    from neurosim.data.dataset import Dataset
    from neurosim.hardware.yaml_text import YamlEntry
    from neurosim.network.model import Network


_Group = TypeVar("_Group", NetworkOptions, DataOptions)
_EXAMPLE = "a.nir,[b.nir,b.npz],{network: c.nir, from: sinabs, input: c.npz}"
_FIELDS = {
    "from" if field.name == "framework" else field.name: field.name
    for group in (NetworkOptions, DataOptions)
    for field in fields(group)
}
"""By the name of the option."""


def own_options(written: Any) -> dict[str, Any]:
    """One value, which is a file, a file and its data, or options by name."""
    if isinstance(written, str):
        return {"network": written}
    if isinstance(written, list) and len(written) in (1, 2) and all(isinstance(file, str) for file in written):
        return dict(zip(("network", "input"), written, strict=False))
    if not isinstance(written, dict) or not isinstance(written.get("network"), str):
        raise InputError(f"give files, each alone, with its data or with its own options, as in {_EXAMPLE}.")
    options = {name.replace("-", "_"): value for name, value in written.items()}
    for name in options.keys() - _FIELDS:
        raise InputError(f"'{name}' is no option of a network or its data. {suggest(name, _FIELDS)}")
    if isinstance(rules := options.get("convention"), dict):
        options["convention"] = [f"{key}={value}" for key, value in rules.items()]
    elif isinstance(rules, str):
        options["convention"] = [rules]
    return options


def load_networks(text: str, model: NetworkOptions, data: DataOptions) -> "dict[str, tuple[Network, Dataset | None]]":
    """Each network and its data, by file. `model` and `data` hold the options that a network does not give itself."""
    from neurosim.hardware.yaml_text import parse_yaml

    if model.network is not None:
        raise InputError(f"{model.network} would not be run, as --vary names the networks. Add it there.")
    items = parse_yaml(f"[{text}]", "--vary network", with_lines=False).plain()
    with errors_at("--vary network"):
        options = {own["network"]: own for own in map(own_options, items)}
        if len(options) < len(items):
            raise InputError("it names a file twice. Keep one.")
        groups = {file: (_overridden(model, own), _overridden(data, own)) for file, own in options.items()}
    if model.framework is not None:
        _check_one_exporter([file for file, own in options.items() if "from" not in own], model.framework.lower())
    return {file: (own_model.load(), own_data.load(own_model)) for file, (own_model, own_data) in groups.items()}


def _overridden(group: _Group, options: dict[str, Any]) -> _Group:
    from pydantic import TypeAdapter, ValidationError

    own = {_FIELDS[name]: value for name, value in options.items() if hasattr(group, _FIELDS[name])}
    try:
        parsed = TypeAdapter(type(group)).validate_python(own)
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"{fault['loc'][0]} is '{fault['input']}': {fault['msg']}.") from None
    return replace(group, **{name: getattr(parsed, name) for name in own})


def _check_one_exporter(files: list[str], framework: str) -> None:
    """Refuse one `--from` for files that look like the work of different exporters."""
    from neurosim.network.importers.nir_conventions import likely_exporters
    from neurosim.network.importers.nir_exchange import NirSource
    from neurosim.network.importers.nir_file import stored_conventions

    # The specification, read literally, is no exporter's.
    if framework == "nir" or len(files) < 2:
        return
    graphs = {file: NirSource.open(file).graph for file in files}
    likely = {file: likely_exporters(graph) for file, graph in graphs.items() if not stored_conventions(graph)}
    if len({tuple(names) for names in likely.values()}) < 2:
        return
    for file, names in likely.items():
        if framework not in names:
            example = f"{{network: {file}, from: {names[0]}}}"
            raise InputError(
                f"--from {framework} would hold for every network, but {file} looks like an export from "
                f"{' or '.join(names)}. Give it its own, as in --vary 'network=...,{example}'."
            )


FORMAT_VERSION = "1"
_PATHS = ("network", "input", "verify", "mapping", "accelerator", "out", "report")
_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class SweepCommand(TyperCommand):
    """Reads a YAML file that stands in place of the network. Options on the command line come after the file's."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        first = self.make_parser(ctx).parse_args(list(args))[0].get("network")
        if isinstance(first, str) and first.lower().endswith((".yaml", ".yml")):
            others = list(args)
            others.remove(first)
            ctx.meta["spelling"] = partial(_as_in_file_unless_typed, {word.partition("=")[0] for word in others})
            with spelling_as(ctx.meta["spelling"]):
                args = [*self._arguments(Path(first)), *others]
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        with spelling_as(ctx.meta.get("spelling", as_flag)):
            return super().invoke(ctx)

    def _arguments(self, path: Path) -> Iterator[str]:
        parameters = {parameter.opts[0].lstrip("-"): parameter for parameter in self.params}
        yield f"--out={path.with_suffix('')}"
        for name, entry in _entries(path).items():
            with errors_at(entry.place):
                if (key := name.replace("_", "-")) not in parameters:
                    raise InputError(
                        f"unknown key '{name}'. {suggest(name, [own.replace('-', '_') for own in parameters])}"
                    )
            yield from _option(parameters[key], key, entry, path.parent)


def _as_in_file_unless_typed(typed: set[str], option: messages.Option) -> str:
    """Leave to overwrite is given once, and so does not belong in a file."""
    is_flag = as_flag(messages.Option(option.name)) in {*typed, "--overwrite"}
    return as_flag(option) if is_flag else messages.as_yaml_key(option)


def _entries(path: Path) -> "dict[str, YamlEntry]":
    from neurosim.hardware.yaml_text import read_yaml

    entries = read_yaml(path).value
    if (
        isinstance(entries, dict)
        and (version := entries.pop("format_version", None))
        and version.value != FORMAT_VERSION
    ):
        raise InputError(
            f"{version.place}: its format version is {version.plain()}, not {FORMAT_VERSION}. Upgrade neurosim."
        )
    if isinstance(entries, dict) and {"architecture", "mappings"} & entries.keys():
        raise InputError(f"{path}: this is a file for SANA-FE, whose format neurosim does not read.")
    if not isinstance(entries, dict) or "extends" in entries:
        raise InputError(f"{path}: this is not a sweep. It needs 'vary:'; a chip's file goes after --hw.")
    return entries


def _option(parameter: Any, key: str, entry: "YamlEntry", folder: Path) -> list[str]:
    if isinstance(entry.value, dict) and parameter.multiple:
        return [f"--{key}={name}={text}" for name, text in _assignments(key, entry.value, folder)]
    items = entry.value if isinstance(entry.value, list) else [entry]
    texts = [item.value for item in items if isinstance(item.value, str)]
    with errors_at(entry.place):
        if len(texts) < len(items) or not all(texts):
            raise InputError(f"'{key}' takes a plain value.")
        if getattr(parameter, "is_flag", False):
            if (word := ",".join(texts).lower()) not in _SWITCHES:
                raise InputError(f"'{key}' is true or false.")
            return [f"--{key}"] * _SWITCHES[word]
        texts = [_located(key, text, folder) for text in (texts if parameter.multiple else [",".join(texts)])]
    return texts if key == "network" else [f"--{key}={text}" for text in texts]


def _assignments(
    option: str, entries: "dict[str, YamlEntry]", folder: Path, section: str = ""
) -> Iterator[tuple[str, str]]:
    """Hardware keys may be dotted, or nested as in a chip's file."""
    from neurosim.hardware.loader import KEYS
    from neurosim.sweep.space import Axis

    for name, entry in entries.items():
        key, written = section + name, entry.plain()
        if isinstance(entry.value, dict) and key not in KEYS:
            yield from _assignments(option, entry.value, folder, f"{key}.")
        elif option in ("vary", "pin"):
            with errors_at(entry.place):
                text = ",".join(_value(key, item, folder) for item in _listed(key, written))
                if option == "vary" and key != "network":
                    Axis.of(key, text or ())
            yield key, text
        else:
            yield key, _value(key, written, folder)


def _listed(key: str, written: Any) -> list[Any]:
    if isinstance(written, str) and key in ("network", "hw"):
        return [name.strip() for name in written.split(",")]
    return written if isinstance(written, list) else [written]


def _value(key: str, written: Any, folder: Path) -> str:
    if key == "network":
        options = own_options(written)
        located = {
            name: _located(name, text, folder) if isinstance(text, str) else text for name, text in options.items()
        }
        return json.dumps(located, ensure_ascii=False)
    return _located(key, written, folder) if isinstance(written, str) and key == "hw" else _flow(written)


def _flow(written: Any) -> str:
    """As it would be typed after `--set`."""
    if isinstance(written, dict):
        return "{" + ", ".join(f"{key}: {_flow(value)}" for key, value in written.items()) + "}"
    if isinstance(written, list):
        return "[" + ", ".join(map(_flow, written)) + "]"
    return json.dumps(written) if written.startswith(">") else str(written)


def _located(key: str, text: str, folder: Path) -> str:
    """Paths are relative to the file."""
    from neurosim.hardware.loader import presets

    is_path = key in _PATHS or (key == "hw" and text.lower() not in presets())
    return str(folder / Path(text).expanduser()) if is_path else text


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
    report: reporting.ReportOption = None,
) -> None:
    """Run a network on many designs, and find the best. A YAML file of these options may stand for NETWORK."""
    from rich.console import Console

    from neurosim.report.sweeps import sweep_summary
    from neurosim.sweep.space import Axis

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
