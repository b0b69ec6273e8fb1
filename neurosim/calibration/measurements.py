"""The CSV of measured runs: each row's counts, its energy and its latency, all for one sample."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

from neurosim.common.csv_files import read_table
from neurosim.common.files import PathLike
from neurosim.common.units import time_unit_named
from neurosim.errors import InputError, errors_at
from neurosim.results.schema import Result, load_result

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
class NumberReader:
    shown: frozenset[str]
    """The decimal marks that some cell cannot be read without."""

    @classmethod
    def of(cls, cells: Iterable[str]) -> "NumberReader":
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


MAX_RUNS = 100_000
COUNTS = (
    *"synaptic_ops dense_ops sparse_ops conv_ops macs neuron_updates active_updates spikes spike_events".split(),
    *"packets input_packets packets_received output_packets hops hops_x hops_y chip_hops".split(),
    *"added_ops added_macs added_spikes".split(),
)
_UNITS = {"energy": "J", "dynamic_energy": "J", "power": "W", "dynamic_power": "W", "latency": "s"}
_PREFIXES = {"": 1.0, "m": 1e-3, "u": 1e-6, "µ": 1e-6, "μ": 1e-6, "n": 1e-9, "p": 1e-12}
_MEASURED = re.compile(rf"(?P<said>measured_)?(?P<name>{'|'.join(_UNITS)})(?:_(?:in_)?(?P<unit>[a-zµμ]{{1,2}}))?")
_UNIT = re.compile(f"({'|'.join(_PREFIXES)})[jws]")
_TIME_WORDS = {"time", "runtime", "duration", "latency", "delay", "elapsed"}
_RESULT_KEY = re.compile(r"[a-z_]+(\.\w+)+")
_SWEEP_COLUMNS = "network hw objective status reason timing mapping meets_constraints on_front".split()
_NEAR_MISS = 0.8
"""How like a count's name a column's must be, to be taken for a slip."""
_SUMMARY = re.compile(r"((grand |sub)?totals?|sum|mean|average|avg|median|std|stdev):?", re.IGNORECASE)
_REMEDY = (
    "It needs a column 'energy', or 'power' and 'latency', with units as in 'energy (uJ)'; and either 'result', "
    "the path of a saved result, or counts such as 'synaptic_ops'."
)


class Run(NamedTuple):
    counts: dict[str, float]
    energy_j: float
    latency_s: float | None
    simulated_latency_s: float | None
    cores_used: float | None


@dataclass(frozen=True)
class Measurements:
    runs: list[Run]
    is_dynamic: bool
    """The idle power has been taken off."""
    unmeasured: int
    """Rows that were left out."""
    unused_columns: list[str]


def read_measurements(path: PathLike) -> Measurements:
    header, table = read_table(path, _is_header, _REMEDY)
    rows = list(table)
    if len(rows) > MAX_RUNS:
        raise InputError(f"{path}: {len(rows):,} rows are past the limit of {MAX_RUNS:,}. Keep fewer.")
    names = [_name(cell) for cell in header]
    if rows and _is_units(names, rows[0][1]):
        names = [_with_unit(name, unit) for name, unit in zip(names, rows.pop(0)[1], strict=False)]
    # A column that was left empty is not there.
    names = [name if not rows or any(row[i] for _, row in rows) else "" for i, name in enumerate(names)]
    with errors_at(path):
        sheet = _Sheet(names, [row for _, row in rows], Path(path).parent)
        unused = sheet.unused_columns()
        for i in unused:
            sheet.check_harmless(header[i], names[i], [row[i] for _, row in rows])
    runs = []
    for line, row in rows:
        with errors_at(f"{path}, line {line}"):
            if any(row[len(header) :]):
                raise InputError("it has more cells than the header. Write numbers with a decimal point.")
            if _SUMMARY.fullmatch(label := next(filter(None, row))):
                raise InputError(
                    f"'{label}' looks like a summary of the other rows. Remove the row, or rename the run."
                )
            if row[sheet.measured[sheet.reading].at]:
                runs.append(sheet.run(row))
    is_dynamic = sheet.reading.startswith("dynamic")
    return Measurements(runs, is_dynamic, len(rows) - len(runs), [header[i] for i in unused])


def _name(cell: str) -> str:
    """Words are joined by underscores, and a last one that is a unit of time gets its symbol."""
    *words, last = re.sub(r"[^\w.]+", "_", cell).strip("_").split("_")
    return "_".join([*words, time_unit_named(last) or last])


def _is_header(cells: list[str]) -> bool:
    names = [_name(cell) for cell in cells]
    has_counts = any(name == "result" or name.rpartition(".")[2] in COUNTS for name in names)
    return has_counts and any(map(_MEASURED.fullmatch, names))


def _is_units(names: list[str], row: list[str]) -> bool:
    """Instruments write the units in a row below the header."""
    cells = [_name(cell.lower()) for name, cell in zip(names, row, strict=False) if _MEASURED.fullmatch(name)]
    return any(_UNIT.fullmatch(cell) for cell in cells) and not re.search("[0-9]", "".join(row))


def _with_unit(name: str, cell: str) -> str:
    unit = _name(cell.lower())
    is_measured = _MEASURED.fullmatch(name)
    if not _UNIT.fullmatch(unit) or (is_measured and is_measured["unit"]):
        return name
    return f"{name}_{unit}"


def _is_time(name: str, cells: list[str]) -> bool:
    words = name.split("_")
    units = [words[-1], *(re.sub(r"^[0-9.,]+\s*", "", cell) for cell in cells if cell[:1].isdigit())]
    return bool(_TIME_WORDS.intersection(words)) or any(map(time_unit_named, units))


class _Column(NamedTuple):
    at: int
    unit: str


class _Sheet:
    def __init__(self, names: list[str], rows: list[list[str]], folder: Path) -> None:
        self.names, self.folder = names, folder
        if twice := next((name for name in names if name.rpartition(".")[2] in COUNTS and names.count(name) > 1), None):
            raise InputError(f"there are two columns '{twice}'. Keep one.")
        # A sweep's table has a latency of its own, which nobody measured.
        self.simulated = "latency_s" if "energy_j.total" in names else None
        self.measured = self._measured_columns()
        readings = [name for name in ("energy", "power", "dynamic_energy", "dynamic_power") if name in self.measured]
        if not readings or (readings[0].endswith("power") and "latency" not in self.measured):
            raise InputError(f"it has no measured energy. {_REMEDY}")
        self.reading = readings[0]
        self.numbers = NumberReader.of(cell for row in rows for cell in row)

    def _measured_columns(self) -> dict[str, _Column]:
        matches = {
            i: m for i, name in enumerate(self.names) if name != self.simulated and (m := _MEASURED.fullmatch(name))
        }
        columns = {}
        for name in _UNITS:
            found = [i for i, match in matches.items() if match["name"] == name]
            found = [i for i in found if matches[i]["said"]] or found
            if len(found) > 1:
                raise InputError(
                    f"both '{self.names[found[0]]}' and '{self.names[found[1]]}' give the {name}. Keep one."
                )
            if found:
                columns[name] = _Column(found[0], matches[found[0]]["unit"] or "")
        return columns

    def unused_columns(self) -> list[int]:
        """The places of the columns that were neither read nor written by a sweep."""
        used = {self.measured[name].at for name in (self.reading, "latency") if name in self.measured}
        known = {"", "result", "cores_used", *COUNTS}
        known.update(name for name in self.names if _RESULT_KEY.fullmatch(name))
        if any(name.startswith("counts.") for name in self.names):
            known.add("samples")
        if self.simulated:
            known.update(_SWEEP_COLUMNS, Result.model_fields)
        return [i for i, name in enumerate(self.names) if i not in used and name not in known]

    def check_harmless(self, heading: str, name: str, cells: list[str]) -> None:
        """Refuse a column that is not understood, if it may hold a figure that the fit would otherwise lack."""
        if "latency" not in self.measured and _is_time(name, cells):
            raise InputError(
                f"the column '{heading}' holds a time, which may be the latency. If it is how long one sample took, "
                "name it 'latency', with a unit as in 'latency (ms)'; otherwise remove it."
            )
        present = {name.rpartition(".")[2] for name in self.names}
        missing = [count for count in (*COUNTS, "cores_used") if count not in present]
        if "result" not in present and (alike := get_close_matches(name, missing, n=1, cutoff=_NEAR_MISS)):
            raise InputError(f"the column '{heading}' is unknown. If it is '{alike[0]}', name it so; or remove it.")

    def run(self, row: list[str]) -> Run:
        cells = dict(zip(self.names, row, strict=False))
        latency = self._measured("latency", row) if "latency" in self.measured else None
        energy = self._measured(self.reading, row) * (latency if latency and self.reading.endswith("power") else 1)
        if cells.get("result"):
            result = load_result(self.folder / cells["result"])
            return Run(result.per_sample, energy, latency, result.latency_s, result.cores_used)
        counts = {count: value for count in COUNTS if (value := self._count(count, cells)) is not None}
        if not counts:
            raise InputError("it has neither counts nor the path of a result. Add them, or remove the row.")
        simulated, cores = (
            self._plain(n, cells) if n and cells.get(n) else None for n in (self.simulated, "cores_used")
        )
        return Run(counts, energy, latency, simulated, cores)

    def _count(self, count: str, cells: dict[str, str]) -> float | None:
        if name := next((name for name in (f"per_sample.{count}", count) if name in cells), None):
            return self._plain(name, cells)
        if f"counts.{count}" not in cells:
            return None
        samples = self._plain("samples", cells) if "samples" in cells else 1
        if samples == 0:
            raise InputError("samples is 0. Give the number of samples that the counts are totals of.")
        return self._plain(f"counts.{count}", cells) / samples

    def _plain(self, name: str, cells: dict[str, str]) -> float:
        number, unit = self.numbers.read(name, cells[name])
        if unit:
            raise InputError(f"{name} is '{cells[name]}'. Write a plain number.")
        return number

    def _measured(self, name: str, row: list[str]) -> float:
        column, base = self.measured[name], _UNITS[name]
        number, unit = self.numbers.read(name, row[column.at])
        unit = unit or column.unit
        if not unit.endswith(base.lower()) or unit[:-1] not in _PREFIXES:
            raise InputError(
                f"{name} is '{row[column.at]}', which needs a unit such as m{base}: in the cell, or in the header "
                f"as '{name} (m{base})'."
            )
        if number == 0:
            raise InputError(f"{name} is 0. Give the measured value, or remove the row.")
        return number * _PREFIXES[unit[:-1]]
