"""What a chip's keys resolve to, and what a valid description still leaves open."""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any

from neurosim.files import PathLike
from neurosim.hardware.loading import load_hardware
from neurosim.hardware.reading import COST_SECTIONS, FIELDS
from neurosim.hardware.schema import Figure, Hardware


def describe_hardware(source: PathLike | Hardware, settings: Mapping[str, object] | None = None) -> dict[str, Figure]:
    """Every key that has a value after `extends` and `settings`. One that was left out has the source 'default'."""
    chip = load_hardware(source, settings)
    defaults = {key: attrgetter(key)(chip) for key in FIELDS if key not in chip.figures}
    shown = {key: Figure(value=as_text(value), source="default") for key, value in defaults.items() if _set(key, value)}
    shown |= chip.figures
    return {key: shown[key] for key in FIELDS if key in shown}


def _set(key: str, value: object) -> bool:
    """An absent limit is no limit, but an absent cost is no figure."""
    return value != "" and (value is not None or ("." in key and not key.startswith((*COST_SECTIONS, "ann."))))


def as_text(value: Any) -> str:
    """A figure's value or range as it would be typed."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {as_text(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(as_text, value))}]"
    return "unlimited" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def unknown_prices(chip: Hardware) -> list[str]:
    prices = [key for key in chip.figures if key.startswith("energy.") or key == "power.idle"]
    return [key for key in prices if attrgetter(key)(chip) is None]


def check_hardware(source: PathLike | Hardware, settings: Mapping[str, object] | None = None) -> list[str]:
    """Raise an `InputError` at a fault. Otherwise give remarks on what will weaken the chip's results."""
    chip = load_hardware(source, settings)
    costs = {
        key: figure
        for key, figure in chip.figures.items()
        if key.startswith(COST_SECTIONS) and attrgetter(key)(chip) is not None
    }
    remarks = {
        "Unknown, as is the energy of a run that needs one, until 'neurosim hw calibrate'": unknown_prices(chip),
        "Without a standing, so not counted as assumed": [key for key, figure in costs.items() if not figure.standing],
        "Assumed, but without a range": [key for key, f in costs.items() if f.standing == "assumed" and not f.range],
        "Rounded up to whole clock cycles": chip.rounded_times(),
    }
    return [f"{remark}: {', '.join(dict.fromkeys(keys))}." for remark, keys in remarks.items() if keys]
