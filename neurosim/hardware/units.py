"""Values with units, as people write them."""

import math
import re
from functools import lru_cache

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
