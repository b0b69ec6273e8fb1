"""The options of a data set, checked once."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from quantiphy import InvalidNumber, Quantity

from neurosim.common.messages import Option, with_options
from neurosim.common.units import time_unit_named
from neurosim.errors import InputError, at_least, checked_choice

MAX_STEPS = 10_000_000
MAX_SAMPLE_VALUES = 2**31
MAX_SIDE = 2**16
SPLITS = ("test", "train", "validation", "all")
POLARITIES = ("split", "merge", "on", "off")
FLIPS = ("x", "y", "p", "transpose")
MICROSECONDS_PER = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}
ALPHAS = ("black", "white", "only", "ignore")
LAYOUTS = {"samples-first": 1, "steps-first": 0, "steps-last": -1}
"""The axis of the steps in each."""
SKIPPED_COLUMN = "_"
SAMPLE_KINDS = ("picture", "series")

PixelNumbers = str | Sequence[int]


@dataclass(frozen=True)
class EventOptions:
    """How events become steps and neurons. Each field has the name of its option."""

    bin: int | None = None
    """In nanoseconds."""
    start: int | str | None = None
    """In microseconds, or 'first'."""
    time_unit: str | None = None
    sensor: tuple[int, ...] | None = None
    crop: tuple[int, ...] | None = None
    downsample: int | None = None
    polarity: str | None = None
    on_value: int | None = None
    flip: tuple[str, ...] | None = None
    columns: tuple[str, ...] | None = None

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "EventOptions":
        """From a user's options, checked."""
        downsample = at_least(Option("downsample"), given.get("downsample"), 1)
        return cls(
            bin=bin_ns(given.get("bin")),
            start=start_us(given.get("start")),
            time_unit=time_unit(given.get("time_unit")),
            sensor=pixels(Option("sensor"), given.get("sensor"), "WIDTHxHEIGHT"),
            crop=pixels(Option("crop"), given.get("crop"), "X,Y,WIDTH,HEIGHT"),
            downsample=downsample and min(downsample, MAX_SIDE),
            polarity=word(Option("polarity"), given.get("polarity"), POLARITIES),
            on_value=on_value(given.get("on_value")),
            flip=flips(given.get("flip")),
            columns=names(given.get("columns")),
        )

    def given(self) -> list[Option]:
        return [Option(key) for key, value in vars(self).items() if value is not None]


@dataclass(frozen=True)
class ReadOptions:
    """What a loader needs to find the samples of a source."""

    split: str | None
    limit: int | None
    """The option `samples`."""
    key: str | None
    alpha: str | None
    classes: tuple[str, ...] | None
    events: EventOptions
    expects_events: bool
    """The user gave an option that only events take."""

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "ReadOptions":
        """From a user's options, by their names in `load_data`, checked."""
        events = EventOptions.of(given)
        return cls(
            split=word(Option("split"), given.get("split"), SPLITS),
            limit=at_least(Option("samples"), given.get("samples"), 1),
            key=given.get("key"),
            alpha=word(Option("alpha"), given.get("alpha"), ALPHAS),
            classes=names(given.get("classes")),
            events=events,
            expects_events=bool(events.given()) or str(given.get("encoding")).lower() in ("binary", "intensity"),
        )


def names(value: str | Sequence[str] | None) -> tuple[str, ...] | None:
    if value is None:
        return None
    return tuple(str(name).strip() for name in (value.split(",") if isinstance(value, str) else value))


def word(option: Option, value: str | None, choices: Sequence[str]) -> str | None:
    return None if value is None else checked_choice(option, value, choices)


def checked_steps(steps: int, dense_inputs: int = 0) -> int:
    """A sample is encoded whole, so `dense_inputs` values are in memory for each of its steps."""
    if steps > MAX_STEPS:
        raise InputError(
            f"{steps:,} steps are past the limit of {MAX_STEPS:,}. ", with_options("Ask for fewer with {steps}.")
        )
    if steps * dense_inputs > MAX_SAMPLE_VALUES:
        raise InputError(
            f"{steps:,} steps of {dense_inputs:,} inputs are past the limit of {MAX_SAMPLE_VALUES:,} values in a "
            "sample. ",
            with_options("Ask for fewer with {steps}."),
        )
    return steps


def time_unit(value: str | None) -> str | None:
    return word(Option("time_unit"), value and (time_unit_named(value.strip()) or value), tuple(MICROSECONDS_PER))


def bin_ns(value: float | str | None) -> int | None:
    if value is None:
        return None
    if not 1e-6 <= (seconds := _seconds(Option("bin"), value)) <= 1e5:
        raise InputError(Option("bin"), f" is {value}, but must be from 1 µs to 100,000 s.")
    return round(seconds * 1e9)


def step_time_s(value: float | str | None) -> float | None:
    if value is None:
        return None
    if not 1e-9 <= (seconds := _seconds(Option("step_time"), value)) <= 1e5:
        raise InputError(Option("step_time"), f" is {value}, but must be from 1 ns to 100,000 s.")
    return seconds


def start_us(value: float | str | None) -> int | str | None:
    if isinstance(value, str) and value.lower() == "first":
        return "first"
    return None if value is None else round(_seconds(Option("start"), value) * 1e6)


def _seconds(option: Option, value: float | str) -> float:
    seconds = math.nan
    if not isinstance(value, str):
        seconds = value
    elif "," not in value:
        try:
            quantity = Quantity(value)
        except InvalidNumber:
            quantity = Quantity(math.nan)
        # A bare 1000 is more likely meant as microseconds than as seconds.
        if quantity.units == "s" or (value[-1:].isdigit() and quantity < 1):
            seconds = float(quantity)
    if not abs(seconds) < 4e9:
        raise InputError(Option(option.name, value), ": write a time with its unit, such as 1ms or 2.5s.")
    return seconds


def pixels(option: Option, value: PixelNumbers | None, form: str) -> tuple[int, ...] | None:
    """Whole numbers as in `form`, of which the last two are a width and a height."""
    if value is None:
        return None
    fields = re.split(r"\s*[,x×\s]\s*", value.strip().lower()) if isinstance(value, str) else list(map(str, value))
    numbers = tuple(int(field) if field.isdecimal() else -1 for field in fields)
    if len(numbers) != len(re.split("[,x]", form)) or min(numbers) < 0 or 0 in numbers[-2:] or max(numbers) > MAX_SIDE:
        raise InputError(Option(option.name, value), f": write it as {form}, in whole pixels up to {MAX_SIDE:,}.")
    return numbers


def on_value(value: int | None) -> int | None:
    if value not in (None, 0, 1):
        raise InputError(Option("on_value"), f" is {value}, but a polarity is stored as 0 or 1.")
    return value


def flips(value: str | None) -> tuple[str, ...] | None:
    if value is None:
        return None
    parts = [checked_choice(Option("flip"), part, (*FLIPS, "none")) for part in value.split(",")]
    return tuple(part for part in parts if part != "none")
