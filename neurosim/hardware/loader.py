"""Presets and YAML files, with `extends:` and single settings on top, into a checked `Chip`."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple, get_args

from pydantic import ValidationError
from pydantic.fields import FieldInfo

from neurosim.common.files import PathLike, existing_file
from neurosim.common.messages import Message, Option, public, with_options
from neurosim.errors import InputError, errors_at, suggest
from neurosim.hardware import quantities
from neurosim.hardware.chip import FORMAT_VERSION, MAX_CORES, Chip, SettingError, SourcedFigure, Standing
from neurosim.hardware.sections import ChipSection
from neurosim.hardware.yaml_text import YamlEntry, parse_yaml, read_yaml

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
    figure: SourcedFigure
    place: str


ChipSettings = Mapping[str, Setting]


def _fields() -> Iterator[tuple[str, FieldInfo]]:
    for name, field in Chip.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, ChipSection):
            yield from ((f"{name}.{key}", own) for key, own in field.annotation.model_fields.items())
        elif name != "figures":
            yield name, field


FIELDS = dict(_fields())
"""By dotted key."""
_REQUIRED = [key for key, field in FIELDS.items() if field.is_required()]


def presets() -> list[str]:
    return sorted(path.stem for path in _PRESETS.glob("*.yaml"))


def read_settings(source: PathLike) -> dict[str, Setting]:
    """A preset by name, or a file by path."""
    return _read_file(_locate(str(source), Path()), extended_by=())


def parse_settings(settings: Mapping[str, object], option: str) -> Iterator[tuple[str, Setting]]:
    names = [key.strip().lower() for key in settings]
    for name in (name for name in names if names.count(name) > 1):
        raise InputError(Option(option), f" names {name} twice. Keep one.")
    for key, value in settings.items():
        yield from _parsed_setting(key, value, Message(Option(option, {key: value})))


def _parsed_setting(key: str, value: object, place: str) -> Iterator[tuple[str, Setting]]:
    text = str(list(value) if isinstance(value, tuple) else value).strip()
    # To YAML, a bare >= would open a block of text.
    entry = YamlEntry(text, place) if text.startswith(">") else parse_yaml(text, place, with_lines=False)
    return _settings(key.strip().lower(), entry, sources={})


def overlaid(base: ChipSettings, changes: ChipSettings) -> dict[str, Setting]:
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


def _n_cores(settings: ChipSettings) -> int:
    return math.prod(quantities.parse_count(settings[key].figure.value) for key in _MESH_KEYS)


def _for_other_cores(setting: Setting, unit: str, before: int, after: int) -> Setting:
    if before == after or min(before, after) < 1 or after > MAX_CORES:
        return setting

    def scaled(value: object) -> str:
        return quantities.render_fully(quantities.parse(value, unit) * after / before, unit)

    figure = setting.figure
    remark = f"scaled from {figure.value} for {before:,} core(s)"
    scaled_figure = SourcedFigure(
        value=scaled(figure.value),
        range=figure.range and (scaled(figure.range[0]), scaled(figure.range[1])),
        standing=figure.standing,
        source=f"{figure.source}; {remark}" if figure.source else remark,
    )
    return Setting(scaled_figure, setting.place)


def validated_chip(settings: ChipSettings, origin: str) -> Chip:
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
        return Chip.model_validate(tree)
    except ValidationError as error:
        fault = error.errors()[0]
        cause = fault.get("ctx", {}).get("error", fault["msg"].replace("Input should", "it should"))
        key = cause.key if isinstance(cause, SettingError) else ".".join(map(str, fault["loc"][:2]))
        figure, place = settings[key]
        raise InputError(place, f": {key} is '{figure.value}': {cause}.") from None


def _evidence(settings: ChipSettings, prices: tuple[str, ...]) -> str:
    figures = [setting.figure for key, setting in settings.items() if key.startswith(prices)]
    is_from_silicon = [figure.standing in ("measured", "fitted") for figure in figures]
    if all(is_from_silicon):
        return "silicon"
    return "mixed" if any(is_from_silicon) else "model"


def figure_ranges(settings: ChipSettings) -> dict[str, tuple[Any, Any]]:
    return {key: f.range for key, (f, _) in settings.items() if f.range and key.startswith(_RANGED)}


def at_ends(settings: ChipSettings, ends: Mapping[str, Any]) -> Chip:
    """With some keys at an end of their range."""
    moved = {
        key: Setting(SourcedFigure(value=end), Message(settings[key].place, ", in the range"))
        for key, end in ends.items()
    }
    return validated_chip({**settings, **moved}, "")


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
        with errors_at(parent.place):
            parent_path = _locate(str(parent.plain()), path.parent)
        inherited = _read_file(parent_path, (*extended_by, path.resolve()))
        inherited.pop("description", None)
    sources = _sources(entries.pop("sources", None))
    own: dict[str, Setting] = {}
    for name, entry in entries.items():
        for key, setting in _settings(name, entry, sources):
            if key in own:
                raise InputError(setting.place, f": '{key}' is given twice (also at {own[key].place}). Keep one.")
            own[key] = setting
    return overlaid(inherited, {"name": Setting(SourcedFigure(value=path.stem), str(path))} | own)


def _sources(entry: YamlEntry | None) -> dict[str, Any]:
    """The text of each label. A plain list of references has no labels, and is only for the file's reader."""
    table = entry.plain() if entry else {}
    return table if isinstance(table, dict) else {}


def _settings(key: str, entry: YamlEntry, sources: Mapping[str, Any]) -> Iterator[tuple[str, Setting]]:
    if key in FIELDS:
        yield key, Setting(_figure(entry, sources), entry.place)
    elif not (example := next((known for known in FIELDS if known.startswith(f"{key}.")), None)):
        sections = sorted({known.partition(".")[0] for known in FIELDS if "." in known})
        known = FIELDS if "." in key else [*sections, *FIELDS, "extends", "format_version", "sources"]
        raise InputError(entry.place, f": unknown key '{key}'. {suggest(key, known)}")
    elif not isinstance(entry.value, dict):
        raise InputError(entry.place, f": '{key}' is a section. Set one of its keys, such as {example}.")
    else:
        for name, child in entry.value.items():
            yield from _settings(f"{key}.{name}", child, sources)


def outside_range(key: str, setting: Setting) -> InputError:
    return InputError(
        setting.place, f": {key} is '{setting.figure.value}', outside its range. Write [low, high] around it."
    )


def _check_version(entry: YamlEntry | None) -> None:
    """A file that names no version has the first."""
    if entry and entry.value != str(FORMAT_VERSION):
        raise InputError(
            entry.place,
            f": its format version is {entry.plain()}, but this neurosim reads version "
            f"{FORMAT_VERSION}. Upgrade neurosim.",
        )


def _figure(entry: YamlEntry, sources: Mapping[str, Any]) -> SourcedFigure:
    written = entry.plain()
    if not isinstance(written, dict) or "value" not in written:
        return SourcedFigure(value=written)
    if isinstance(source := written.get("source"), str):
        written["source"] = sources.get(source.lower(), source)
    try:
        return SourcedFigure(**written)
    except ValidationError:
        raise InputError(
            entry.place,
            ": a figure has a 'value', and may have a 'source', a 'range' of [low, high] and a "
            f"'standing', which is one of: {', '.join(get_args(Standing))}.",
        ) from None


DEFAULT_PRESET = "loihi"
KEYS = {key: field.is_required() for key, field in FIELDS.items()}
"""Each dotted key, and whether it must be given."""
_ACCELERATOR_KEYS = {"process": "ann.process", "power.idle": "ann.idle", "bits.weight": "ann.weight_bits"}
"""Keys of a chip that an accelerator's file may mean as its own, and what those are called."""


def list_hardware() -> list[Chip]:
    """Every preset."""
    return [load_hardware(name) for name in presets()]


@public()
def load_hardware(
    source: PathLike | Chip = DEFAULT_PRESET,
    settings: Mapping[str, object] | None = None,
    *,
    accelerator: PathLike | None = None,
    ann_rate: float | str | None = None,
    option: str = "settings",
) -> Chip:
    """A preset by name, a YAML file by path, or a loaded chip, with `settings` such as `{"bits.weight": 4}`.

    `accelerator` is a YAML file whose `ann` section changes the chip's, and `ann_rate` is the ANN's frame rate.
    Errors blame a bad setting on the option that is named `option`.
    """
    origin = source.name if isinstance(source, Chip) else str(source)
    found = _settings_of(source) if isinstance(source, Chip) else _default_ann() | read_settings(source)
    if accelerator is not None:
        found = _with_accelerator(found, accelerator)
    changes = dict(parse_settings(settings or {}, option))
    if ann_rate is not None:
        changes.update(_parsed_setting("ann.rate", ann_rate, Message(Option("ann_rate", ann_rate))))
    return _checked(overlaid(found, changes), origin)


def with_figures(chip: Chip, figures: Mapping[str, SourcedFigure]) -> Chip:
    return _checked(_settings_of(chip) | {key: Setting(f, chip.name) for key, f in figures.items()}, "")


def at_ends_of_ranges(chip: Chip) -> tuple[Chip, Chip]:
    """The chip with every cost at the low end of its range, and at the high end."""
    return with_parsed_values(chip, chip._ends[0]), with_parsed_values(chip, chip._ends[1])


def with_parsed_values(chip: Chip, values: Mapping[str, Any]) -> Chip:
    """A copy for pricing alone, with unchecked values for some dotted keys. It cannot be loaded again, or saved."""
    sections: dict[str, dict[str, Any]] = {}
    for key, value in values.items():
        section, _, name = key.partition(".")
        sections.setdefault(section, {})[name] = value
    changed = {section: getattr(chip, section).model_copy(update=own) for section, own in sections.items()}
    return chip.model_copy(update=changed)


@cache
def _default_ann() -> dict[str, Setting]:
    return _ann_section(read_settings(Path(__file__).with_name("ann.yaml")))


def _ann_section(settings: ChipSettings) -> dict[str, Setting]:
    return {key: setting for key, setting in settings.items() if key.startswith("ann.")}


def _with_accelerator(chip: ChipSettings, path: PathLike) -> dict[str, Setting]:
    """Only the file's `ann` section counts. A whole chip may lend its own; in any other file, more keys are a slip."""
    settings = read_settings(existing_file(path))
    ann = _ann_section(settings)
    if not ann:
        raise InputError(f"{path}: it has no 'ann' section. 'neurosim hw show generic' lists the keys of one.")
    is_whole_chip = all(
        key in settings for key, is_required in KEYS.items() if is_required and not key.startswith("ann.")
    )
    strays = sorted(settings.keys() - ann.keys() - {"name", "description"})
    if is_whole_chip or not strays:
        return {**chip, **ann}
    for key, namesake in _ACCELERATOR_KEYS.items():
        if key in strays and namesake not in ann:
            raise InputError(
                f"{settings[key].place}: '{key}' is a key of the chip, and only the 'ann' section is taken from this "
                f"file. For the accelerator, write {namesake}",
                with_options("; for the chip, give it with {settings}."),
            )
    earlier = chip["caveat"].figure.value if "caveat" in chip else ""
    caveat = f"{earlier} Only the 'ann' section of {path} is used, and not {', '.join(strays)}.".strip()
    return {**chip, **ann, "caveat": Setting(SourcedFigure(value=caveat), str(path))}


def _settings_of(chip: Chip) -> dict[str, Setting]:
    """A chip is loaded again and saved from its figures, so one whose values no longer follow them is refused."""
    settings = {key: Setting(figure, chip.name) for key, figure in chip.figures.items()}
    as_written = validated_chip(settings, chip.name)
    for key in KEYS:
        if attrgetter(key)(chip) != attrgetter(key)(as_written):
            raise InputError(
                f"{chip.name}: its {key} was changed after it was loaded, and the change would be lost. Make it "
                f"with load_hardware(chip, {{'{key}': ...}})."
            )
    return settings


def _checked(settings: ChipSettings, origin: str) -> Chip:
    hardware, ranges = validated_chip(settings, origin), figure_ranges(settings)
    low, high = (at_ends(settings, {key: ends[end] for key, ends in ranges.items()}) for end in (0, 1))
    hardware._ends = [{key: attrgetter(key)(end) for key in ranges} for end in (low, high)]
    chips = [(chip, _longest_times(chip)) for chip in (low, hardware, high)]
    for key in ranges:
        amounts: list[Any] = [times[key] if key in times else attrgetter(key)(chip) for chip, times in chips]
        if None in amounts or amounts != sorted(amounts):
            raise outside_range(key, settings[key])
    return hardware


def _longest_times(chip: Chip) -> dict[str, float]:
    """In cycles. Of a table's entries, the longest is sorted last and so stays."""
    return dict(sorted((key, chip.exact_cycles(duration)) for key, duration in chip.durations()))
