"""Values with units, as people write them: reading them, saying what is wrong with them, and showing them.

Each parser raises a `ValueError` whose text is a remedy, which the caller puts after the key and the place.
"""

import math
import re
from typing import NamedTuple

from quantiphy import Quantity

from neurosim.common.units import split_quantity

_EXAMPLES = {"J": "23.6 pJ", "s": "3.8 ns", "W": "29.6 mW", "Hz": "200 MHz", "V": "0.8 V"}
_DIMENSIONS = {"J": "energy", "s": "time", "W": "power", "Hz": "frequency", "m": "length", "B": "size", "bit": "size"}
_BITS_PER_UNIT = {"bit": 1, "bits": 1, "B": 8, "byte": 8, "bytes": 8}
_NUMBER_AND_UNIT = re.compile(r"(?P<number>[-+]?[0-9_.]*[0-9.](?:[eE][-+]?[0-9]+)?)\s*(?P<unit>.*)")
_AREA = re.compile(r"(?P<number>[0-9.]+(?:[eE][-+]?[0-9]{1,2})?) *(?P<prefix>[muµμ])m(?:2|\^2|²)")
_UNLIKELY_PREFIX = re.compile(r"([MP][JWsV]|m(Hz|B|bits?|bytes?))\s*$")
"""Valid, as in megajoules or millihertz, but on a chip always a slip of the letter case."""
# Far beyond any chip, and near enough to 1 for products and ratios to stay finite.
_SMALLEST_VALUE = 1e-30
_LARGEST_VALUE = 1e30
_LARGEST_COUNT = 2**53
"""Past this, a float no longer holds every whole number."""
_MOST_BITS = 2**60
"""So that a few sizes still add up within an int64."""


class Duration(NamedTuple):
    """A time in seconds, or in cycles of a clock that may be set later."""

    amount: float
    in_cycles: bool

    def cycles_of(self, clock: float) -> float:
        # Rounding keeps a float's error from making 3 ns on a clock of 0.1 ns a little more than 30 cycles.
        return self.amount if self.in_cycles else round(self.amount / clock, 6)


def parse(value: object, unit: str, bare: bool = False) -> float:
    """Read a value of 0 or more in the SI `unit`. Only zero may lack its unit, unless `bare` numbers are allowed."""
    text = str(value)
    number, written_unit = _split(text)
    may_lack_unit = number == 0 or (bare and text[-1:].isdigit())
    has_right_unit = written_unit == unit or (may_lack_unit and not written_unit)
    if not (has_right_unit and 0 <= number < math.inf):
        _check_letter_case(text, unit)
        remedy = f"write a value of 0 or more in {unit}, with its unit, such as '{_EXAMPLES[unit]}'"
        raise ValueError(f"{remedy}: {_fault(text, unit)}")
    if number and not _SMALLEST_VALUE <= number <= _LARGEST_VALUE:
        raise ValueError(f"write 0, or a value from {_SMALLEST_VALUE:g} to {_LARGEST_VALUE:g} {unit}")
    return number


def parse_bits(value: object) -> int:
    """Read a size in bits or bytes, and return its bits."""
    text = str(value)
    if text.rstrip().endswith("KB"):
        raise ValueError("KB can mean 1,000 or 1,024 bytes; write KiB or kB")
    has_binary_prefix = "i" in text.removesuffix("bits").removesuffix("bit")
    number, unit = _split(text, has_binary_prefix)
    if unit in _BITS_PER_UNIT and 0 <= number < _MOST_BITS:
        return round(number * _BITS_PER_UNIT[unit])
    if text.rstrip().endswith("b"):
        raise ValueError("b can mean bits or bytes; write bit or B, as in '4096 bit' or '128 KiB'")
    _check_letter_case(text, *_BITS_PER_UNIT)
    raise ValueError("write a size with its unit, such as '128 KiB' or '4096 bit'")


def parse_count(value: object, units: tuple[str, ...] = ()) -> int:
    """Read a whole number, which may be written as `1e3` or be followed by one of the `units`."""
    number = _number_without_prefix(value, units)
    if not number.is_integer() or abs(number) > _LARGEST_COUNT:
        raise ValueError("write a whole number, in digits only")
    return int(number)


def parse_share(value: object) -> float:
    """Read a part of a whole, which may be written as a percentage."""
    text = str(value).strip()
    try:
        return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        raise ValueError("write a share, such as 0.05 or '5 %'") from None


def parse_duration(value: object) -> Duration:
    """Read a time, or a number of clock cycles, which need not be whole."""
    if not str(value).strip().lower().endswith(("cycle", "cycles")):
        return Duration(parse(value, "s"), in_cycles=False)
    cycles = _number_without_prefix(value, ("cycles", "cycle"))
    if cycles < 0:
        raise ValueError("a time cannot be negative")
    if math.isnan(cycles) or cycles > _LARGEST_COUNT:
        raise ValueError("write a number of cycles in digits, such as '2 cycles'")
    return Duration(cycles, in_cycles=True)


def parse_period(value: object) -> float:
    """Read a clock's period or its frequency, and return the period in seconds."""
    is_period = str(value).strip().lower().endswith(("s", "sec"))
    number = parse(value, "s" if is_period else "Hz")
    if number == 0:
        raise ValueError("a clock cannot be 0")
    return number if is_period else 1 / number


def parse_rate(value: object) -> float:
    """Read a rate, and return it in hertz."""
    hertz = parse(value, "Hz")
    if hertz == 0:
        raise ValueError("a rate cannot be 0")
    return hertz


def parse_area(value: object) -> float:
    """Read an area, and return it in square millimetres."""
    area = _AREA.fullmatch(str(value).strip())
    if not area:
        _check_letter_case(value, "m2")
        raise ValueError("write an area with its unit, such as '60 mm2' or '0.3 um2'")
    return float(area["number"]) * (1 if area["prefix"] == "m" else 1e-6)


def parse_node(value: object) -> float:
    """Read a process node, and return it in nanometres."""
    metres, unit = _split(str(value))
    nanometres = round(metres * 1e9, 6)
    if unit != "m" or not 1 <= nanometres <= 1000:
        _check_letter_case(value, "m")
        raise ValueError("write a process node from 1 to 1000 nm with its unit, such as '14 nm'")
    return nanometres


def in_base_unit(text: str) -> tuple[float, str]:
    """Return any value and its unit without a prefix: sizes in bits, and areas in mm2. Other text gives NaN."""
    if text.endswith(("m2", "m^2", "m²")):
        return parse_area(text), "mm2"
    if text.endswith(tuple(_BITS_PER_UNIT)):
        return parse_bits(text), "bit"
    return _split(text)


def render(value: float | None, unit: str) -> str:
    """Return three significant digits with an SI prefix."""
    if value is None:
        return "unknown"
    text: str = Quantity(value, unit).render(prec=2, strip_zeros=value == 0)
    return text.replace(" u", " µ")


def render_fully(value: float, unit: str) -> str:
    """Return the value with an SI prefix, and with all the digits that `parse` needs to give it back."""
    return str(Quantity(value, unit).render(prec=14))


def _split(text: str, has_binary_prefix: bool = False) -> tuple[float, str]:
    if "," in text:
        raise ValueError("write the number with a decimal point and without commas")
    if slip := _UNLIKELY_PREFIX.search(text):
        raise ValueError(
            f"in '{slip[0].strip()}', check the prefix's letter case: m is milli, M mega, p pico and P peta"
        )
    return split_quantity(text, has_binary_prefix)


def _number_without_prefix(value: object, units: tuple[str, ...]) -> float:
    """Return the number in front of one of the `units`, or NaN if there is none."""
    text = str(value).strip()
    for unit in units:
        text = text.removesuffix(unit)
    try:
        return float(text)
    except ValueError:
        _check_letter_case(value, *units)
        return math.nan


def _check_letter_case(value: object, *units: str) -> None:
    """Refuse a value that could not be read, if its unit is one of these in other letters, as in '100 Mhz'."""
    parts = _NUMBER_AND_UNIT.fullmatch(str(value).strip())
    written = parts["unit"] if parts else ""
    for unit in units:
        if match := re.fullmatch(f"([afpnuµμmkgt]?i?){unit}", written, re.IGNORECASE):
            # Of a frequency or a size, only multiples make sense; of the others, only fractions.
            is_multiple = unit == "Hz" or unit in _BITS_PER_UNIT
            prefix = match[1].capitalize() if is_multiple else match[1].lower()
            meant = ("k" if prefix == "K" else prefix) + unit
            if meant != written:
                raise ValueError(f"letter case matters in a unit: write '{meant}', not '{written}'")


def _fault(text: str, unit: str) -> str:
    """Say why the text is no value in the unit."""
    parts = _NUMBER_AND_UNIT.fullmatch(text.strip())
    if not parts:
        return "this is not a number"
    if not parts["unit"]:
        return "this has no unit"
    number, base_unit = _split(text)
    if base_unit == unit:
        return "this is negative" if number < 0 else "this is not finite"
    if base_unit in _DIMENSIONS:
        return f"'{parts['unit']}' is a unit of {_DIMENSIONS[base_unit]}, not of {_DIMENSIONS[unit]}"
    return f"the unit '{parts['unit']}' is unknown"
