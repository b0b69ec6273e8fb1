"""A sweep's YAML file, which holds the command's options by name."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from typer.core import TyperCommand

from neurosim.cli.sweep_networks import own_options
from neurosim.errors import InputError, at, suggest

if TYPE_CHECKING:
    from neurosim.hardware.yaml_text import Entry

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
            args = [*self._arguments(Path(first)), *others]
        return super().parse_args(ctx, args)

    def _arguments(self, path: Path) -> Iterator[str]:
        parameters = {parameter.opts[0].lstrip("-"): parameter for parameter in self.params}
        yield f"--out={path.with_suffix('')}"
        for name, entry in _entries(path).items():
            with at(entry.place):
                if (key := name.replace("_", "-")) not in parameters:
                    raise InputError(
                        f"unknown key '{name}'. {suggest(name, [own.replace('-', '_') for own in parameters])}"
                    )
            yield from _option(parameters[key], key, entry, path.parent)


def _entries(path: Path) -> "dict[str, Entry]":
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


def _option(parameter: Any, key: str, entry: "Entry", folder: Path) -> list[str]:
    if isinstance(entry.value, dict) and parameter.multiple:
        return [f"--{key}={name}={text}" for name, text in _assignments(key, entry.value, folder)]
    items = entry.value if isinstance(entry.value, list) else [entry]
    texts = [item.value for item in items if isinstance(item.value, str)]
    with at(entry.place):
        if len(texts) < len(items) or not all(texts):
            raise InputError(f"'{key}' takes a plain value.")
        if getattr(parameter, "is_flag", False):
            if (word := ",".join(texts).lower()) not in _SWITCHES:
                raise InputError(f"'{key}' is true or false.")
            return [f"--{key}"] * _SWITCHES[word]
        texts = [_located(key, text, folder) for text in (texts if parameter.multiple else [",".join(texts)])]
    return texts if key == "network" else [f"--{key}={text}" for text in texts]


def _assignments(
    option: str, entries: "dict[str, Entry]", folder: Path, section: str = ""
) -> Iterator[tuple[str, str]]:
    """Hardware keys may be dotted, or nested as in a chip's file."""
    from neurosim.hardware.loading import KEYS
    from neurosim.sweep.axes import Axis

    for name, entry in entries.items():
        key, written = section + name, entry.plain()
        if isinstance(entry.value, dict) and key not in KEYS:
            yield from _assignments(option, entry.value, folder, f"{key}.")
        elif option in ("vary", "pin"):
            with at(entry.place):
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
    from neurosim.hardware.reading import presets

    is_path = key in _PATHS or (key == "hw" and text.lower() not in presets())
    return str(folder / Path(text).expanduser()) if is_path else text
