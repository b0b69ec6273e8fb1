"""A YAML file of figures, with `extends:` and single settings on top, into a `Hardware`."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, get_args

from pydantic import ValidationError
from pydantic.fields import FieldInfo

from neurosim.errors import InputError, at, suggest
from neurosim.files import PathLike
from neurosim.hardware import units
from neurosim.hardware.schema import FORMAT_VERSION, MAX_CORES, Figure, Hardware, SettingError, Standing
from neurosim.hardware.sections import Section
from neurosim.hardware.yaml_text import Entry, parse_yaml, read_yaml

MAX_EXTENDS = 32
COST_SECTIONS = ("energy.", "time.", "sync.", "power.", "sram.", "area.")
_RANGED = (*COST_SECTIONS, "ann.")
_MESH_KEYS = ("mesh.width", "mesh.height", "mesh.cores_per_tile")
_OF_A_WHOLE_CHIP = {"power.idle": "W", "power.per_cycle": "J"}
"""With their units."""
_PRICES_AS_EVIDENCE = {
    "evidence": ("energy.", "power.idle"),
    "ann.evidence": ("ann.multiply", "ann.add", "ann.register_per_bit", "ann.sram_per_bit", "ann.idle"),
}
"""For the chip and for the accelerator, how the keys begin whose standings tell its kind of evidence."""
_OTHER_FILES = {
    "architecture": "this is a chip for SANA-FE, whose format neurosim does not read. For its Loihi, use the preset "
    "loihi-sanafe; for another, start a file with 'extends: loihi-sanafe' and give its values.",
    "mappings": "this is a network for SANA-FE, not a chip. neurosim takes networks as NIR files.",
    "vary": "this is a sweep, not a chip. Run it with 'neurosim sweep FILE'.",
}
"""By a key that only such a file has."""

# A wheel carries the presets inside the package; a checkout keeps them at its root.
_PRESETS = next(folder / "hw_configs" for folder in Path(__file__).parents if (folder / "hw_configs").is_dir())


class Setting(NamedTuple):
    figure: Figure
    place: str


Settings = Mapping[str, Setting]


def _fields() -> Iterator[tuple[str, FieldInfo]]:
    for name, field in Hardware.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            yield from ((f"{name}.{key}", own) for key, own in field.annotation.model_fields.items())
        elif name != "figures":
            yield name, field


FIELDS = dict(_fields())
"""By dotted key."""
_REQUIRED = [key for key, field in FIELDS.items() if field.is_required()]


def presets() -> list[str]:
    return sorted(path.stem for path in _PRESETS.glob("*.yaml"))


def read(source: PathLike) -> dict[str, Setting]:
    """A preset by name, or a file by path."""
    return _read_file(_locate(str(source), Path()), extended_by=())


def parse(settings: Mapping[str, object], option: str) -> Iterator[tuple[str, Setting]]:
    names = [key.strip().lower() for key in settings]
    for name in (name for name in names if names.count(name) > 1):
        raise InputError(f"{option} names {name} twice. Keep one.")
    for key, value in settings.items():
        place = f"{option} {key}={value}"
        text = str(list(value) if isinstance(value, tuple) else value).strip()
        # To YAML, a bare >= would open a block of text.
        entry = Entry(text, place) if text.startswith(">") else parse_yaml(text, place, with_lines=False)
        yield from _settings(key.strip().lower(), entry, sources={})


def overlaid(base: Settings, changes: Settings) -> dict[str, Setting]:
    """Return the `base` with the `changes`.

    A chip's idle power was given for its number of cores. So if only the mesh changes, each core keeps its share.
    """
    merged = {**base, **changes}
    for key, unit in _OF_A_WHOLE_CHIP.items():
        if key in changes:
            continue
        # An absent or unknown power has nothing to scale, and a faulty value is for `validate` to name.
        with suppress(KeyError, ValueError):
            merged[key] = _for_other_cores(base[key], unit, _n_cores(base), _n_cores(merged))
    return merged


def _n_cores(settings: Settings) -> int:
    return math.prod(units.parse_count(settings[key].figure.value) for key in _MESH_KEYS)


def _for_other_cores(setting: Setting, unit: str, before: int, after: int) -> Setting:
    if before == after or min(before, after) < 1 or after > MAX_CORES:
        return setting

    def scaled(value: object) -> str:
        return units.render_fully(units.parse(value, unit) * after / before, unit)

    figure = setting.figure
    remark = f"scaled from {figure.value} for {before:,} core(s)"
    scaled_figure = Figure(
        value=scaled(figure.value),
        range=figure.range and (scaled(figure.range[0]), scaled(figure.range[1])),
        standing=figure.standing,
        source=f"{figure.source}; {remark}" if figure.source else remark,
    )
    return Setting(scaled_figure, setting.place)


def validate(settings: Settings, origin: str) -> Hardware:
    if missing := [key for key in _REQUIRED if key not in settings]:
        listed = ", ".join(missing[:8]) + (f" and {len(missing) - 8} more" if len(missing) > 8 else "")
        raise InputError(
            f"{origin}: no value for {listed}. Nothing counts as zero by default: give each, or start from "
            f"a preset with 'extends: generic'."
        )
    tree: dict[str, Any] = {"figures": {key: settings[key].figure for key in FIELDS if key in settings}}
    values = {key: _evidence(settings, prices) for key, prices in _PRICES_AS_EVIDENCE.items()}
    values |= {key: setting.figure.value for key, setting in settings.items()}
    for key, value in values.items():
        section, _, name = key.rpartition(".")
        (tree.setdefault(section, {}) if section else tree)[name] = value
    try:
        return Hardware.model_validate(tree)
    except ValidationError as error:
        fault = error.errors()[0]
        cause = fault.get("ctx", {}).get("error", fault["msg"].replace("Input should", "it should"))
        key = cause.key if isinstance(cause, SettingError) else ".".join(map(str, fault["loc"][:2]))
        figure, place = settings[key]
        raise InputError(f"{place}: {key} is '{figure.value}': {cause}.") from None


def _evidence(settings: Settings, prices: tuple[str, ...]) -> str:
    figures = [setting.figure for key, setting in settings.items() if key.startswith(prices)]
    is_from_silicon = [figure.standing in ("measured", "fitted") for figure in figures]
    if all(is_from_silicon):
        return "silicon"
    return "mixed" if any(is_from_silicon) else "model"


def ranges(settings: Settings) -> dict[str, tuple[Any, Any]]:
    return {key: f.range for key, (f, _) in settings.items() if f.range and key.startswith(_RANGED)}


def at_ends(settings: Settings, ends: Mapping[str, Any]) -> Hardware:
    """With some keys at an end of their range."""
    moved = {key: Setting(Figure(value=end), f"{settings[key].place}, in the range") for key, end in ends.items()}
    return validate({**settings, **moved}, "")


def _locate(name: str, folder: Path) -> Path:
    if name.lower() in presets():
        return _PRESETS / f"{name.lower()}.yaml"
    if not (folder / name).exists():
        raise InputError(f"'{name}' is neither a hardware preset nor a file. {suggest(name, presets())}")
    return folder / name


def _read_file(path: Path, extended_by: tuple[Path, ...]) -> dict[str, Setting]:
    if path.resolve() in extended_by:
        raise InputError(f"{path} extends itself, directly or through other files. Remove one 'extends'.")
    if len(extended_by) > MAX_EXTENDS:
        raise InputError(
            f"{extended_by[0]}: its chain of 'extends' is past the limit of {MAX_EXTENDS}. Join some files."
        )
    entries = read_yaml(path).value
    if not isinstance(entries, dict):
        raise InputError(f"{path}: this is not a hardware description. Start one with 'extends: generic'.")
    for key in _OTHER_FILES.keys() & entries.keys():
        raise InputError(f"{path}: {_OTHER_FILES[key]}")
    _check_version(entries.pop("format_version", None))
    inherited = {}
    if parent := entries.pop("extends", None):
        with at(parent.place):
            parent_path = _locate(str(parent.plain()), path.parent)
        inherited = _read_file(parent_path, (*extended_by, path.resolve()))
        inherited.pop("description", None)
    sources = _sources(entries.pop("sources", None))
    own: dict[str, Setting] = {}
    for name, entry in entries.items():
        for key, setting in _settings(name, entry, sources):
            if key in own:
                raise InputError(f"{setting.place}: '{key}' is given twice (also at {own[key].place}). Keep one.")
            own[key] = setting
    return overlaid(inherited, {"name": Setting(Figure(value=path.stem), str(path))} | own)


def _sources(entry: Entry | None) -> dict[str, Any]:
    """The text of each label. A plain list of references has no labels, and is only for the file's reader."""
    table = entry.plain() if entry else {}
    return table if isinstance(table, dict) else {}


def _settings(key: str, entry: Entry, sources: Mapping[str, Any]) -> Iterator[tuple[str, Setting]]:
    if key in FIELDS:
        yield key, Setting(_figure(entry, sources), entry.place)
    elif not (example := next((known for known in FIELDS if known.startswith(f"{key}.")), None)):
        sections = sorted({known.partition(".")[0] for known in FIELDS if "." in known})
        known = FIELDS if "." in key else [*sections, *FIELDS, "extends", "format_version", "sources"]
        raise InputError(f"{entry.place}: unknown key '{key}'. {suggest(key, known)}")
    elif not isinstance(entry.value, dict):
        raise InputError(f"{entry.place}: '{key}' is a section. Set one of its keys, such as {example}.")
    else:
        for name, child in entry.value.items():
            yield from _settings(f"{key}.{name}", child, sources)


def outside_range(key: str, setting: Setting) -> InputError:
    return InputError(
        f"{setting.place}: {key} is '{setting.figure.value}', outside its range. Write [low, high] around it."
    )


def _check_version(entry: Entry | None) -> None:
    """A file that names no version has the first."""
    if entry and entry.value != str(FORMAT_VERSION):
        raise InputError(
            f"{entry.place}: its format version is {entry.plain()}, but this neurosim reads version "
            f"{FORMAT_VERSION}. Upgrade neurosim."
        )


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
