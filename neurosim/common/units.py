"""Numbers with units, and the names of the units of time, as people write them."""

import math
import re
from functools import lru_cache

from quantiphy import InvalidNumber, Quantity

_TIME_UNIT_SPELLINGS = {
    "s": "s|secs?|seconds?",
    "ms": "ms|msecs?|millis|milli_?sec(ond)?s?",
    "us": "[uµμ]s|[uµμ]secs?|micros|micro_?sec(ond)?s?",
    "ns": "ns|nsecs?|nanos|nano_?sec(ond)?s?",
}


@lru_cache(maxsize=4096)
def split_quantity(text: str, binary: bool = False) -> tuple[float, str]:
    """Return the number and the unit without its prefix: "3.5 ns" gives (3.5e-9, "s"). Other text gives (nan, "").

    With `binary`, the prefixes are Ki, Mi and so on. Results are kept, as a sweep reads the same values many times.
    """
    # quantiphy drops commas, and so would read the decimal comma of "3,5 ns" as 35.
    if "," in text:
        return math.nan, ""
    try:
        quantity = Quantity(text, binary=binary)
    except InvalidNumber:
        return math.nan, ""
    return float(quantity), quantity.units


def time_unit_named(word: str) -> str | None:
    """Return "s", "ms", "us" or "ns" for any usual spelling of them, and None for any other word."""
    for unit, spellings in _TIME_UNIT_SPELLINGS.items():
        if re.fullmatch(spellings, word.lower()):
            return unit
    return None
