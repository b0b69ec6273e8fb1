"""The kinds of value in a hardware YAML, parsed from text. Energies are in joules, sizes in bits."""

from typing import Annotated, Any, Literal, NamedTuple, TypeVar

from pydantic import BeforeValidator, Field, GetJsonSchemaHandler, PlainValidator, TypeAdapter, WithJsonSchema

from neurosim.hardware import units


class Duration(NamedTuple):
    amount: float
    in_cycles: bool


def _duration(value: object) -> Duration:
    if str(value).strip().lower().endswith(("cycle", "cycles")):
        return Duration(units.parse_cycles(value), in_cycles=True)
    return Duration(units.parse(value, "s"), in_cycles=False)


def _period(value: object) -> float:
    is_time = str(value).strip().lower().endswith(("s", "sec"))
    number = units.parse(value, "s" if is_time else "Hz")
    if number == 0:
        raise ValueError("a clock cannot be 0")
    return number if is_time else 1 / number


def _frequency(value: object) -> float:
    if (hertz := units.parse(value, "Hz")) == 0:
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
Index = Annotated[int, BeforeValidator(units.parse_count), Field(ge=0), _whole("")]
Count = Annotated[Index, Field(ge=1)]
Width = Annotated[
    int,
    BeforeValidator(lambda value: units.parse_count(value, ("bits", "bit"))),
    Field(le=64),
    _whole("bits?|", "8 bit"),
]
Size = Annotated[
    int, BeforeValidator(units.parse_bits), Field(ge=1), _with_unit("i?(bits?|B|bytes?)", "128 KiB", "4096 bit")
]
Joules = Annotated[float, BeforeValidator(lambda value: units.parse(value, "J")), _with_unit("J", "23.6 pJ")]
Watts = Annotated[float, BeforeValidator(lambda value: units.parse(value, "W")), _with_unit("W", "29.6 mW")]
Time = Annotated[Duration, PlainValidator(_duration), _with_unit("s|cycles?", "3.8 ns", "2 cycles")]
Period = Annotated[float, BeforeValidator(_period), _with_unit("s|Hz", "500 MHz", "0.1 ns")]
SquareMillimetres = Annotated[float, BeforeValidator(units.parse_area), _with_unit(r"m(2|\^2|²)", "0.5 mm2")]
Nanometres = Annotated[float, BeforeValidator(units.parse_node), _with_unit("m", "14 nm")]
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
