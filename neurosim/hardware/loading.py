"""Presets and files, with `extends:` and `--set`, into a checked `Hardware`."""

from collections.abc import Iterator, Mapping
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple, get_args

from pydantic import ValidationError

from neurosim.errors import InputError, suggest
from neurosim.files import PathLike, read_text
from neurosim.hardware.schema import FORMAT_VERSION, Figure, Hardware, SettingError, Standing
from neurosim.hardware.sections import Section
from neurosim.hardware.yaml_text import Entry, parse_yaml

DEFAULT_PRESET = "loihi"

# A wheel carries the presets inside the package; a checkout keeps them at its root.
_PRESETS = next(folder / "hw_configs" for folder in Path(__file__).parents if (folder / "hw_configs").is_dir())


class _Setting(NamedTuple):
    figure: Figure
    place: str


def _keys() -> Iterator[tuple[str, bool]]:
    for name, field in Hardware.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            yield from ((f"{name}.{key}", own.is_required()) for key, own in field.annotation.model_fields.items())
        elif name != "figures":
            yield name, field.is_required()


KEYS = dict(_keys())
"""Each dotted key, and whether it must be given."""
COST_SECTIONS = ("energy.", "time.", "sync.", "power.", "sram.", "area.")
_SECTIONS = {key.partition(".")[0] for key in KEYS if "." in key}


def presets() -> list[str]:
    return sorted(path.stem for path in _PRESETS.glob("*.yaml"))


def load_hardware(
    source: PathLike | Hardware = DEFAULT_PRESET, settings: Mapping[str, object] | None = None, *, option: str = "--set"
) -> Hardware:
    """A preset by name, a YAML file by path, or a loaded chip, with `settings` such as `{"bits.weight": 4}`.

    Errors blame a bad setting on `option`.
    """
    if isinstance(source, Hardware):
        origin = source.name
        found = {key: _Setting(figure, origin) for key, figure in source.figures.items()}
    else:
        origin = str(source)
        found = _read_file(_locate(origin, Path()), extended_by=())
    for key, value in (settings or {}).items():
        place = f"{option} {key}={value}"
        entry = parse_yaml(str(list(value) if isinstance(value, tuple) else value), place, with_lines=False)
        found.update(_settings(key.strip().lower(), entry, sources={}))
    hardware = _validate(found, origin)
    _check_ranges(hardware, found)
    return hardware


def at_ends_of_ranges(hardware: Hardware) -> tuple[Hardware, Hardware]:
    """The chip with every cost at the low end of its range, and at the high end."""
    settings = {key: _Setting(figure, hardware.name) for key, figure in hardware.figures.items()}
    ranged = [key for key, figure in hardware.figures.items() if figure.range and key.startswith(COST_SECTIONS)]
    ends = (_at_end(settings, 0), _at_end(settings, 1))
    low, high = (hardware.with_values({key: attrgetter(key)(end) for key in ranged}) for end in ends)
    return low, high


def _at_end(settings: Mapping[str, _Setting], end: int) -> Hardware:
    moved = {
        key: _Setting(Figure(value=figure.range[end]), f"{place}, in the range")
        for key, (figure, place) in settings.items()
        if figure.range and key.startswith(COST_SECTIONS)
    }
    return _validate({**settings, **moved}, "")


def _check_ranges(hardware: Hardware, settings: Mapping[str, _Setting]) -> None:
    def amount(chip: Hardware, key: str) -> Any:
        durations = [chip.exact_cycles(duration) for name, duration in chip.durations() if name == key]
        return max(durations) if durations else attrgetter(key)(chip)

    low, high = _at_end(settings, 0), _at_end(settings, 1)
    for key, (figure, place) in settings.items():
        if figure.range and key.startswith(COST_SECTIONS):
            amounts = [amount(chip, key) for chip in (low, hardware, high)]
            if None in amounts or amounts != sorted(amounts):
                raise InputError(f"{place}: {key} is '{figure.value}', outside its range. Write [low, high] around it.")


def _locate(name: str, folder: Path) -> Path:
    if name.lower() in presets():
        return _PRESETS / f"{name.lower()}.yaml"
    if not (folder / name).exists():
        raise InputError(f"'{name}' is neither a hardware preset nor a file. {suggest(name, presets())}")
    return folder / name


def _read_file(path: Path, extended_by: tuple[Path, ...]) -> dict[str, _Setting]:
    if path.resolve() in extended_by:
        raise InputError(f"{path} extends itself, directly or through other files. Remove one 'extends'.")
    entries = parse_yaml(read_text(path), str(path)).value
    if not isinstance(entries, dict):
        raise InputError(f"{path}: this is not a hardware description. Start one with 'extends: generic'.")
    _check_version(entries.pop("format_version", None))
    inherited = {}
    if parent := entries.pop("extends", None):
        try:
            parent_path = _locate(str(parent.plain()), path.parent)
        except InputError as error:
            raise InputError(f"{parent.place}: {error}") from None
        inherited = _read_file(parent_path, (*extended_by, path.resolve()))
        inherited.pop("description", None)
    sources = entries.pop("sources", Entry({}, "")).plain()
    own: dict[str, _Setting] = {}
    for name, entry in entries.items():
        for key, setting in _settings(name, entry, sources if isinstance(sources, dict) else {}):
            if key in own:
                raise InputError(f"{setting.place}: '{key}' is given twice (also at {own[key].place}). Keep one.")
            own[key] = setting
    return inherited | {"name": _Setting(Figure(value=path.stem), str(path))} | own


def _check_version(entry: Entry | None) -> None:
    """A file that names no version has the first."""
    if entry and entry.value != str(FORMAT_VERSION):
        raise InputError(
            f"{entry.place}: its format version is {entry.plain()}, but this neurosim reads version "
            f"{FORMAT_VERSION}. Upgrade neurosim."
        )


def _settings(key: str, entry: Entry, sources: Mapping[str, Any]) -> Iterator[tuple[str, _Setting]]:
    if key in KEYS:
        yield key, _Setting(_figure(entry, sources), entry.place)
    elif key not in _SECTIONS:
        known = KEYS if "." in key else [*sorted(_SECTIONS), *KEYS, "extends", "format_version", "sources"]
        raise InputError(f"{entry.place}: unknown key '{key}'. {suggest(key, known)}")
    elif not isinstance(entry.value, dict):
        example = next(known for known in KEYS if known.startswith(f"{key}."))
        raise InputError(f"{entry.place}: '{key}' is a section. Set one of its keys, such as {example}.")
    else:
        for name, child in entry.value.items():
            yield from _settings(f"{key}.{name}", child, sources)


def _figure(entry: Entry, sources: Mapping[str, Any]) -> Figure:
    written = entry.plain()
    if not isinstance(written, dict) or "value" not in written:
        return Figure(value=written)
    if isinstance(source := written.get("source"), str):
        written["source"] = sources.get(source.lower(), source)
    try:
        return Figure(**written)
    except ValidationError:
        raise InputError(
            f"{entry.place}: a figure has a 'value', and may have a 'source', a 'range' of [low, high] and a "
            f"'standing', which is one of: {', '.join(get_args(Standing))}."
        ) from None


def _validate(settings: Mapping[str, _Setting], origin: str) -> Hardware:
    if missing := [key for key, required in KEYS.items() if required and key not in settings]:
        listed = ", ".join(missing[:8]) + (f" and {len(missing) - 8} more" if len(missing) > 8 else "")
        raise InputError(
            f"{origin}: no value for {listed}. Nothing counts as zero by default: give each, or start from "
            "a preset with 'extends: generic'."
        )
    tree: dict[str, Any] = {"figures": {key: settings[key].figure for key in KEYS if key in settings}}
    for key, setting in settings.items():
        section, _, name = key.rpartition(".")
        (tree.setdefault(section, {}) if section else tree)[name] = setting.figure.value
    try:
        return Hardware.model_validate(tree)
    except ValidationError as error:
        fault = error.errors()[0]
        cause = fault.get("ctx", {}).get("error", fault["msg"].replace("Input should", "it should"))
        key = cause.key if isinstance(cause, SettingError) else ".".join(map(str, fault["loc"][:2]))
        figure, place = settings[key]
        raise InputError(f"{place}: {key} is '{figure.value}': {cause}.") from None
