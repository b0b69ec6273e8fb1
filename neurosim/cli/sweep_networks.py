"""The values of `--vary network`: files, each with any options of its own for reading it and its data."""

from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any, TypeVar

from neurosim.cli.data_options import DataOptions
from neurosim.cli.options import NetworkOptions
from neurosim.errors import InputError, at, suggest

if TYPE_CHECKING:
    from neurosim.data.inputs import Dataset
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
    with at("--vary network"):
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
    from neurosim.network.exporters import likely_exporters
    from neurosim.network.loading import Source
    from neurosim.network.nir_file import stored_conventions

    # The specification, read literally, is no exporter's.
    if framework == "nir" or len(files) < 2:
        return
    graphs = {file: Source.open(file).graph for file in files}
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
