"""Values with units, as people write them, and the kinds of value in a hardware YAML."""

import math
import re
from functools import lru_cache
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

from pydantic import BeforeValidator, Field, GetJsonSchemaHandler, PlainValidator, TypeAdapter, WithJsonSchema
from quantiphy import InvalidNumber, Quantity

_EXAMPLES = {"J": "23.6 pJ", "s": "3.8 ns", "W": "29.6 mW", "Hz": "200 MHz"}
_BITS_PER_UNIT = {"bit": 1, "bits": 1, "B": 8, "byte": 8, "bytes": 8}
_KINDS = {"J": "energy", "s": "time", "W": "power", "Hz": "frequency", "m": "length", "B": "size", "bit": "size"}
_WRITTEN = re.compile(r"([-+]?[0-9_.]*[0-9.](?:[eE][-+]?[0-9]+)?)\s*(.*)")
_PREFIX = "[afpnuµμmkgt]?"
_WRONG_CASE = re.compile(r"([MP][JWs]|m(Hz|B|bits?|bytes?))\s*$")
# Far beyond any chip, and near enough to 1 for products and ratios to stay finite.
_LEAST, _MOST = 1e-30, 1e30


@lru_cache(maxsize=4096)
def _split(text: str, binary: bool = False) -> tuple[float, str]:
    # quantiphy drops commas, which would read the decimal comma of "3,5 ns" as 35.
    if "," in text:
        raise ValueError("write the number with a decimal point and without commas")
    if found := _WRONG_CASE.search(text):
        raise ValueError(
            f"in '{found[0].strip()}', check the prefix's letter case: m is milli, M mega, p pico and P peta"
        )
    try:
        quantity = Quantity(text, binary=binary)
    except InvalidNumber:
        return math.nan, ""
    return float(quantity), quantity.units


def parse(value: object, unit: str, bare: bool = False) -> float:
    """A value that is not negative, in the SI `unit`. Only zero may lack its unit, unless `bare`."""
    number, found = _split(str(value))
    unit_may_be_missing = (bare and str(value)[-1:].isdigit()) or number == 0
    if not 0 <= number < math.inf or not (found == unit or (not found and unit_may_be_missing)):
        check_letter_case(value, unit)
        remedy = f"write a value of 0 or more in {unit}, with its unit, such as '{_EXAMPLES[unit]}'"
        raise ValueError(f"{remedy}: {_fault(str(value), unit)}")
    if number and not _LEAST <= number <= _MOST:
        raise ValueError(f"write 0, or a value from {_LEAST:g} to {_MOST:g} {unit}")
    return number


def check_letter_case(value: object, *units: str) -> None:
    """Refuse a value that could not be read, if its unit is one of these in other letters, as in '100 Mhz'."""
    written = _WRITTEN.fullmatch(str(value).strip())
    for unit in units:
        found = written and re.fullmatch(f"({_PREFIX}i?){unit}", written[2], re.IGNORECASE)
        if not written or not found:
            continue
        # Of a frequency or a size, only multiples make sense; of the others, only fractions.
        prefix = found[1].capitalize() if unit in ("Hz", *_BITS_PER_UNIT) else found[1].lower()
        meant = {"K": "k"}.get(prefix, prefix) + unit
        if meant != written[2]:
            raise ValueError(f"letter case matters in a unit: write '{meant}', not '{written[2]}'")


def _fault(text: str, unit: str) -> str:
    """Why the text is no value in the unit."""
    written = _WRITTEN.fullmatch(text.strip())
    if not written:
        return "this is not a number"
    if not written[2]:
        return "this has no unit"
    number, found = _split(text)
    if found == unit:
        return "this is negative" if number < 0 else "this is not finite"
    if found in _KINDS:
        return f"'{written[2]}' is a unit of {_KINDS[found]}, not of {_KINDS[unit]}"
    return f"the unit '{written[2]}' is unknown"


def parse_bits(value: object) -> int:
    text = str(value)
    if text.rstrip().endswith("KB"):
        raise ValueError("KB can mean 1,000 or 1,024 bytes; write KiB or kB")
    number, unit = _split(text, binary="i" in text.removesuffix("bits").removesuffix("bit"))
    if unit not in _BITS_PER_UNIT or not 0 <= number < 2**60:
        if text.rstrip().endswith("b"):
            raise ValueError("b can mean bits or bytes; write bit or B, as in '4096 bit' or '128 KiB'")
        check_letter_case(text, *_BITS_PER_UNIT)
        raise ValueError("write a size with its unit, such as '128 KiB' or '4096 bit'")
    return round(number * _BITS_PER_UNIT[unit])


def _plain_number(value: object, units: tuple[str, ...]) -> float:
    """It may be written `1e3` or be followed by one of `units`. NaN if it is no number."""
    text = str(value).strip()
    for unit in units:
        text = text.removesuffix(unit)
    try:
        return float(text)
    except ValueError:
        check_letter_case(value, *units)
        return math.nan


def parse_count(value: object, units: tuple[str, ...] = ()) -> int:
    number = _plain_number(value, units)
    if not number.is_integer() or abs(number) > 2**53:
        raise ValueError("write a whole number, in digits only")
    return int(number)


def parse_cycles(value: object) -> float:
    """A number of clock cycles, which need not be whole."""
    cycles = _plain_number(value, ("cycles", "cycle"))
    if cycles < 0:
        raise ValueError("a time cannot be negative")
    if not cycles <= 2**53:
        raise ValueError("write a number of cycles in digits, such as '2 cycles'")
    return cycles


def in_base_unit(text: str) -> tuple[float, str]:
    """Any value without its prefix: sizes in bits and areas in mm2. NaN if it is no number."""
    if text.endswith(("m2", "m^2", "m²")):
        return parse_area(text), "mm2"
    return (parse_bits(text), "bit") if text.endswith(tuple(_BITS_PER_UNIT)) else _split(text)


def render(value: float | None, unit: str) -> str:
    """Three significant digits with an SI prefix."""
    if value is None:
        return "unknown"
    text: str = Quantity(value, unit).render(prec=2, strip_zeros=value == 0)
    return text.replace(" u", " µ")


def render_fully(value: float, unit: str) -> str:
    """With an SI prefix, and with all the digits that `parse` needs to give the value back."""
    text: str = Quantity(value, unit).render(prec=14)
    return text


def parse_area(value: object) -> float:
    """In square millimetres."""
    found = re.fullmatch(r"([0-9.]+(?:[eE][-+]?[0-9]{1,2})?) *(m|[uµμ])m(?:2|\^2|²)", str(value).strip())
    if not found:
        check_letter_case(value, "m2")
        raise ValueError("write an area with its unit, such as '60 mm2' or '0.3 um2'")
    return float(found[1]) * (1 if found[2] == "m" else 1e-6)


def parse_node(value: object) -> float:
    """A process node, in nanometres."""
    number, unit = _split(str(value))
    if unit != "m" or not 1 <= (nanometres := round(number * 1e9, 6)) <= 1000:
        check_letter_case(value, "m")
        raise ValueError("write a process node from 1 to 1000 nm with its unit, such as '14 nm'")
    return nanometres


# The kinds of value in a hardware YAML, parsed from text. Energies are in joules, sizes in bits.


class Duration(NamedTuple):
    amount: float
    in_cycles: bool


def _duration(value: object) -> Duration:
    if str(value).strip().lower().endswith(("cycle", "cycles")):
        return Duration(parse_cycles(value), in_cycles=True)
    return Duration(parse(value, "s"), in_cycles=False)


def _period(value: object) -> float:
    is_time = str(value).strip().lower().endswith(("s", "sec"))
    number = parse(value, "s" if is_time else "Hz")
    if number == 0:
        raise ValueError("a clock cannot be 0")
    return number if is_time else 1 / number


def _frequency(value: object) -> float:
    if (hertz := parse(value, "Hz")) == 0:
        raise ValueError("a rate cannot be 0")
    return hertz


def _word(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


def _absent_as_none(value: object) -> object:
    return None if _word(value) in _ABSENT else value


class _Also:
    """Further ways to write a value, for the JSON Schema."""

    def __init__(self, *schemas: dict[str, Any]) -> None:
        self.schemas = schemas

    def __get_pydantic_json_schema__(self, schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return {"anyOf": [handler(schema), *self.schemas]}


class _OrOneItem:
    def __get_pydantic_json_schema__(self, schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        several = handler(schema)
        return {"anyOf": [several, several["items"]]}


def _text(unit: str, *examples: str) -> dict[str, Any]:
    number = r"\+?([0-9][0-9_]*\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"
    return {"type": "string", "pattern": f"^{number} *({unit})$", "examples": list(examples)}


def _with_unit(unit: str, *examples: str) -> WithJsonSchema:
    return WithJsonSchema({"anyOf": [_text(f"[afpnuµμmkKMGT]?({unit})", *examples), {"const": 0}]})


def _whole(unit: str, *examples: str) -> WithJsonSchema:
    return WithJsonSchema({"anyOf": [{"type": "integer", "minimum": 0}, _text(unit, *examples)]})


_ABSENT = ("none", "null", "unlimited", "~")
_T = TypeVar("_T")
Optional = Annotated[_T | None, BeforeValidator(_absent_as_none), _Also({"enum": list(_ABSENT)})]
Word = Annotated[_T, BeforeValidator(_word)]
Index = Annotated[int, BeforeValidator(parse_count), Field(ge=0), _whole("")]
Count = Annotated[Index, Field(ge=1)]
Width = Annotated[
    int, BeforeValidator(lambda value: parse_count(value, ("bits", "bit"))), Field(le=64), _whole("bits?|", "8 bit")
]
Size = Annotated[int, BeforeValidator(parse_bits), Field(ge=1), _with_unit("i?(bits?|B|bytes?)", "128 KiB", "4096 bit")]
Joules = Annotated[float, BeforeValidator(lambda value: parse(value, "J")), _with_unit("J", "23.6 pJ")]
Watts = Annotated[float, BeforeValidator(lambda value: parse(value, "W")), _with_unit("W", "29.6 mW")]
Time = Annotated[Duration, PlainValidator(_duration), _with_unit("s|cycles?", "3.8 ns", "2 cycles")]
Period = Annotated[float, BeforeValidator(_period), _with_unit("s|Hz", "500 MHz", "0.1 ns")]
SquareMillimetres = Annotated[float, BeforeValidator(parse_area), _with_unit(r"m(2|\^2|²)", "0.5 mm2")]
Nanometres = Annotated[float, BeforeValidator(parse_node), _with_unit("m", "14 nm")]
Hertz = Annotated[float, BeforeValidator(_frequency), _with_unit("Hz", "30 Hz")]
OrChips = Annotated[
    _T | None, BeforeValidator(lambda value: None if _word(value) == "chip" else value), _Also({"const": "chip"})
]
OrUnknown = Annotated[
    _T | None, BeforeValidator(lambda value: None if _word(value) == "unknown" else value), _Also({"const": "unknown"})
]
OneOrMore = Annotated[
    tuple[_T, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value), _OrOneItem()
]
Evidence = Word[Literal["silicon", "model", "mixed"]]
"""What a device's prices describe: hardware that was built, a design on paper, or some of each."""
_TIME = TypeAdapter(Time).json_schema()
TimeByTiles = Annotated[
    dict[Count, Time],
    BeforeValidator(lambda value: value if isinstance(value, dict) else {1: value}),
    WithJsonSchema(
        {"anyOf": [_TIME, {"type": "object", "patternProperties": {"^[0-9]+$": _TIME}, "additionalProperties": False}]}
    ),
]
