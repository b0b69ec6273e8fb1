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
    found.update({} if accelerator is None else _ann_section(accelerator))
    return _checked(reading.overlaid(found, dict(reading.parse(settings or {}, option))), origin)


def with_figures(hardware: Hardware, figures: Mapping[str, Figure]) -> Hardware:
    return _checked(_settings_of(hardware) | {key: Setting(f, hardware.name) for key, f in figures.items()}, "")


def at_ends_of_ranges(hardware: Hardware) -> tuple[Hardware, Hardware]:
    """The chip with every cost at the low end of its range, and at the high end."""
    return hardware.with_values(hardware._ends[0]), hardware.with_values(hardware._ends[1])


@cache
def _default_ann() -> dict[str, Setting]:
    return _ann_section(Path(__file__).with_name("ann.yaml"))


def _ann_section(path: PathLike) -> dict[str, Setting]:
    found = {key: setting for key, setting in reading.read(existing_file(path)).items() if key.startswith("ann.")}
    if not found:
        raise InputError(f"{path}: it has no 'ann' section. 'neurosim hw show generic' lists the keys of one.")
    return found


def _settings_of(hardware: Hardware) -> dict[str, Setting]:
    return {key: Setting(figure, hardware.name) for key, figure in hardware.figures.items()}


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
