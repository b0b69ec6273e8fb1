"""The kinds of value in a hardware YAML, parsed from text. Energies are in joules, sizes in bits."""

from typing import Annotated, NamedTuple, TypeVar

from pydantic import BeforeValidator, Field, PlainValidator

from neurosim.hardware import units


class Duration(NamedTuple):
    amount: float
    in_cycles: bool


def _duration(value: object) -> Duration:
    if str(value).strip().endswith(("cycle", "cycles")):
        cycles = units.parse_count(value, ("cycles", "cycle"))
        if cycles < 0:
            raise ValueError("a time cannot be negative")
        return Duration(cycles, in_cycles=True)
    return Duration(units.parse(value, "s"), in_cycles=False)


def _period(value: object) -> float:
    is_frequency = str(value).strip().endswith("Hz")
    number = units.parse(value, "Hz" if is_frequency else "s")
    if number == 0:
        raise ValueError("a clock cannot be 0")
    return 1 / number if is_frequency else number


def _word(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


def _absent_as_none(value: object) -> object:
    return None if _word(value) in ("none", "null", "unlimited", "~") else value


_T = TypeVar("_T")
Optional = Annotated[_T | None, BeforeValidator(_absent_as_none)]
Word = Annotated[_T, BeforeValidator(_word)]
Index = Annotated[int, BeforeValidator(units.parse_count), Field(ge=0)]
Count = Annotated[Index, Field(ge=1)]
Width = Annotated[int, BeforeValidator(lambda value: units.parse_count(value, ("bits", "bit"))), Field(le=64)]
Size = Annotated[int, BeforeValidator(units.parse_bits), Field(ge=1)]
Joules = Annotated[float, BeforeValidator(lambda value: units.parse(value, "J"))]
Watts = Annotated[float, BeforeValidator(lambda value: units.parse(value, "W"))]
Time = Annotated[Duration, PlainValidator(_duration)]
Period = Annotated[float, BeforeValidator(_period)]
SquareMillimetres = Annotated[float, BeforeValidator(units.parse_area)]
OrUnknown = Annotated[_T | None, BeforeValidator(lambda value: None if _word(value) == "unknown" else value)]
OneOrMore = Annotated[tuple[_T, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
