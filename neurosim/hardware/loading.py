"""Presets and files, with `extends:` and `--set`, into a checked `Hardware`."""

from collections.abc import Mapping
from functools import cache
from operator import attrgetter
from pathlib import Path
from typing import Any

from neurosim.errors import InputError
from neurosim.files import PathLike, existing_file
from neurosim.hardware import reading
from neurosim.hardware.reading import Setting, Settings, outside_range
from neurosim.hardware.schema import Figure, Hardware

DEFAULT_PRESET = "loihi"
KEYS = {key: field.is_required() for key, field in reading.FIELDS.items()}
"""Each dotted key, and whether it must be given."""
_ACCELERATOR_KEYS = {"process": "ann.process", "power.idle": "ann.idle", "bits.weight": "ann.weight_bits"}
"""Keys of a chip that an accelerator's file may mean as its own, and what those are called."""


def list_hardware() -> list[Hardware]:
    """Every preset."""
    return [load_hardware(name) for name in reading.presets()]


def load_hardware(
    source: PathLike | Hardware = DEFAULT_PRESET,
    settings: Mapping[str, object] | None = None,
    *,
    accelerator: PathLike | None = None,
    option: str = "--set",
) -> Hardware:
    """A preset by name, a YAML file by path, or a loaded chip, with `settings` such as `{"bits.weight": 4}`.

    `accelerator` is a YAML file whose `ann` section changes the chip's. Errors blame a bad setting on `option`.
    """
    origin = source.name if isinstance(source, Hardware) else str(source)
    found = _settings_of(source) if isinstance(source, Hardware) else _default_ann() | reading.read(source)
    if accelerator is not None:
        found = _with_accelerator(found, accelerator)
    return _checked(reading.overlaid(found, dict(reading.parse(settings or {}, option))), origin)


def with_figures(hardware: Hardware, figures: Mapping[str, Figure]) -> Hardware:
    return _checked(_settings_of(hardware) | {key: Setting(f, hardware.name) for key, f in figures.items()}, "")


def at_ends_of_ranges(hardware: Hardware) -> tuple[Hardware, Hardware]:
    """The chip with every cost at the low end of its range, and at the high end."""
    return with_parsed_values(hardware, hardware._ends[0]), with_parsed_values(hardware, hardware._ends[1])


def with_parsed_values(hardware: Hardware, values: Mapping[str, Any]) -> Hardware:
    """A copy for pricing alone, with unchecked values for some dotted keys. It cannot be loaded again, or saved."""
    sections: dict[str, dict[str, Any]] = {}
    for key, value in values.items():
        section, _, name = key.partition(".")
        sections.setdefault(section, {})[name] = value
    changed = {section: getattr(hardware, section).model_copy(update=own) for section, own in sections.items()}
    return hardware.model_copy(update=changed)


@cache
def _default_ann() -> dict[str, Setting]:
    return _ann_section(reading.read(Path(__file__).with_name("ann.yaml")))


def _ann_section(settings: Settings) -> dict[str, Setting]:
    return {key: setting for key, setting in settings.items() if key.startswith("ann.")}


def _with_accelerator(chip: Settings, path: PathLike) -> dict[str, Setting]:
    """Only the file's `ann` section counts. A whole chip may lend its own; in any other file, more keys are a slip."""
    settings = reading.read(existing_file(path))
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
                f"file. For the accelerator, write {namesake}; for the chip, give it with --set."
            )
    earlier = chip["caveat"].figure.value if "caveat" in chip else ""
    caveat = f"{earlier} Only the 'ann' section of {path} is used, and not {', '.join(strays)}.".strip()
    return {**chip, **ann, "caveat": Setting(Figure(value=caveat), str(path))}


def _settings_of(hardware: Hardware) -> dict[str, Setting]:
    """A chip is loaded again and saved from its figures, so one whose values no longer follow them is refused."""
    settings = {key: Setting(figure, hardware.name) for key, figure in hardware.figures.items()}
    as_written = reading.validate(settings, hardware.name)
    for key in KEYS:
        if attrgetter(key)(hardware) != attrgetter(key)(as_written):
            raise InputError(
                f"{hardware.name}: its {key} was changed after it was loaded, and the change would be lost. Make it "
                f"with load_hardware(chip, {{'{key}': ...}})."
            )
    return settings


def _checked(settings: Settings, origin: str) -> Hardware:
    hardware, ranges = reading.validate(settings, origin), reading.ranges(settings)
    low, high = (reading.at_ends(settings, {key: ends[end] for key, ends in ranges.items()}) for end in (0, 1))
    hardware._ends = [{key: attrgetter(key)(end) for key in ranges} for end in (low, high)]
    chips = [(chip, _longest_times(chip)) for chip in (low, hardware, high)]
    for key in ranges:
        amounts: list[Any] = [times[key] if key in times else attrgetter(key)(chip) for chip, times in chips]
        if None in amounts or amounts != sorted(amounts):
            raise outside_range(key, settings[key])
    return hardware


def _longest_times(chip: Hardware) -> dict[str, float]:
    """In cycles. Of a table's entries, the longest is sorted last and so stays."""
    return dict(sorted((key, chip.exact_cycles(duration)) for key, duration in chip.durations()))
