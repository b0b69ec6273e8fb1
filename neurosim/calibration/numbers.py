"""A table's numbers, whose decimal mark is a point unless the table shows that it is a comma."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass

from neurosim.errors import InputError

_CELL = re.compile(r"(?P<digits>[-+]?[0-9.,]+(?:e[-+]?[0-9]+)?)(?P<unit>[a-zµμ]*)")
_SPACES = re.compile(r"(?<=[0-9])\s(?=[0-9]{3}(?![0-9]))|\s+(?=[a-zµμ])")
# For each decimal mark: a plain number, or one with its thousands set apart by the other mark.
_FORMS = {
    mark: re.compile(rf"[-+]?([0-9]*|[1-9][0-9]{{0,2}}([{other}][0-9]{{3}})+(?![0-9e]))([{mark}][0-9]*)?(e.*)?")
    for mark, other in (".,", ",.")
}


def _parts(cell: str) -> tuple[list[str], str, str]:
    """The decimal marks with which the cell is a number, its digits and its unit."""
    match = _CELL.fullmatch(_SPACES.sub("", cell.lower()))
    digits, unit = match.groups() if match else ("", "")
    return [mark for mark, form in _FORMS.items() if digits and form.fullmatch(digits)], digits, unit


@dataclass(frozen=True)
class Numbers:
    shown: frozenset[str]
    """The decimal marks that some cell cannot be read without."""

    @classmethod
    def of(cls, cells: Iterable[str]) -> "Numbers":
        readings = (_parts(cell)[0] for cell in cells if "." in cell or "," in cell)
        return cls(frozenset(marks[0] for marks in readings if len(marks) == 1))

    def read(self, name: str, cell: str) -> tuple[float, str]:
        """A number of 0 or more, and its unit in lower case."""
        marks, digits, unit = _parts(cell)
        if len(marks) > 1 and (len(self.shown) != 1 if "," in digits else "." in digits and len(self.shown) > 1):
            raise InputError(
                f"{name} is '{cell}', and the file does not show which mark is the decimal one. Write numbers with a "
                "decimal point and without commas."
            )
        has_comma = marks == [","] or self.shown == {","}
        try:
            number = float(digits.replace(".", "").replace(",", ".") if has_comma else digits.replace(",", ""))
        except ValueError:
            number = math.nan
        if not marks or not (number == 0 or 1e-30 < number < 1e30):
            raise InputError(f"{name} is '{cell}'. Write a number of 0 or more.")
        return number, unit
