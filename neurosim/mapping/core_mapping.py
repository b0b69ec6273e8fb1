"""Which core holds each neuron, and the CSV file that says so."""

import math
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from neurosim.common.arrays import Doubles, Flags, Ints
from neurosim.common.csv_files import csv_cell, csv_line, read_table
from neurosim.common.files import PathLike, write_whole
from neurosim.common.messages import Message, Option
from neurosim.errors import DoesNotFitError, InputError, listed, suggest
from neurosim.hardware.chip import MAX_CORES
from neurosim.hardware.topology import Topology
from neurosim.network.model import Network

COLUMNS = ("layer", "neuron", "x", "y", "core")
RELAY = ".relay"
"""The relays of a layer are named by the layer's name, this, and from their second level on a number."""

_CHIP_COLUMN = re.compile(r"(chip|board|die)[ _-]?(id|index|number|x|y|row|column)?")


@dataclass(frozen=True, eq=False)
class CoreMapping:
    """The core of each neuron. Only the cores in use are numbered."""

    places: Ints
    """[core in use, 3]: its tile's x and y, and its number within the tile."""
    layers: dict[str, Ints]
    """For each neuron of each layer, its row of `places`."""

    @classmethod
    def from_places(cls, places: dict[str, Ints]) -> "CoreMapping":
        """Return the mapping that has an (x, y, core) row for each neuron of each layer."""
        rows = np.concatenate(list(places.values()))
        extent = tuple(rows.max(axis=0) + 1)
        used, core = np.unique(np.ravel_multi_index(tuple(rows.T), extent), return_inverse=True)
        layer_ends = np.cumsum([len(layer) for layer in places.values()])
        layers = dict(zip(places, np.split(core, layer_ends[:-1]), strict=True))
        return cls(np.column_stack(np.unravel_index(used, extent)), layers)

    @property
    def n_cores(self) -> int:
        return len(self.places)

    @cached_property
    def n_tiles(self) -> int:
        return len({(x, y) for x, y, _ in self.places.tolist()})

    def places_of(self, layer: str) -> Ints:
        """Return an (x, y, core) row for each neuron of the layer."""
        return self.places[self.layers[layer]]

    def layer_names(self, network: Network) -> frozenset[str]:
        """Return the layers that it maps. With this and `for_network`, a mapping can stand in for a `MappingFile`."""
        return frozenset(self.layers)

    def for_network(self, network: Network) -> "CoreMapping":
        return self

    def of_layers(self, network: Network) -> "CoreMapping":
        """Return the mapping without the layers on the host, and without relays that the network does not have yet."""
        hosted = {layer.name for layer in network.host_layers}
        kept = [name for name in self.layers if name in network.index or not _is_relay(name, network)]
        kept = [name for name in kept if name not in hosted] or kept
        if len(kept) == len(self.layers):
            return self
        return CoreMapping.from_places({name: self.places_of(name) for name in kept})

    def describe(self, core: int) -> str:
        """Return words that name the core and its layers, to be the subject of a sentence."""
        x, y, number = self.places[core]
        held = [f"'{name}'" for name, cores in self.layers.items() if (cores == core).any()]
        return f"core {number} of tile ({x}, {y}), with {listed(held, most=4)},"

    def check_covers(self, network: Network, topology: Topology) -> None:
        """Refuse a mapping that is for other layers, or that names a core which the chip does not have."""
        sizes = {name: len(cores) for name, cores in self.layers.items()}
        if sizes != {layer.name: layer.size for layer in network.layers}:
            raise InputError(f"the mapping is for other layers ({sizes}) than the network's. Map it again.")
        outside = _first(~topology.contains(self.places))
        if outside is not None:
            raise DoesNotFitError(
                f"The mapping does not fit: {self.describe(outside)} is outside the mesh of {topology.width} x "
                f"{topology.height} tiles with {topology.cores_per_tile} core(s) each. "
                "Count from 0, or enlarge the mesh."
            )

    def save(self, path: PathLike, overwrite: bool = False) -> Path:
        """Write a CSV file with a row for each neuron."""
        return write_whole(Path(path), self._lines(), overwrite)

    def _lines(self) -> Iterator[str]:
        yield csv_line(COLUMNS)
        places = [csv_line(place) for place in self.places.tolist()]
        for name, cores in self.layers.items():
            layer = csv_cell(name)
            yield "".join(f"{layer},{neuron},{places[core]}" for neuron, core in enumerate(cores.tolist()))


class MappingFile(NamedTuple):
    """The cells of a mapping's CSV file, before they are matched with a network."""

    path: PathLike
    lines: list[int]
    """The number of each row's line in the file."""
    columns: dict[str, list[str]]
    """The `COLUMNS`, and any that name a neuron's chip. Those are only checked, as x and y count over all the chips."""
    notes: tuple[str, ...]

    @classmethod
    def read(cls, path: PathLike) -> "MappingFile":
        header, rows = read_table(path, set(COLUMNS).issubset, f"Start the file with: {','.join(COLUMNS)}")
        wanted = [i for i, name in enumerate(header) if name in COLUMNS or _CHIP_COLUMN.fullmatch(name)]
        lines, cells = _read_columns(path, rows, len(header), wanted)
        columns: dict[str, list[str]] = {}
        for position, column in zip(wanted, cells, strict=True):
            name = header[position]
            if name in COLUMNS and columns.get(name, column) != column:
                raise InputError(f"{path}: it has two columns '{name}', which differ. Remove or rename one.")
            columns[name] = column
        unread = [name for i, name in enumerate(header) if name and (name not in COLUMNS or name in header[:i])]
        notes = (f"These columns of {path} are not read: {', '.join(unread)}.",) if unread else ()
        return cls(path, lines, columns, notes)

    def check_chip_columns(self, topology: Topology) -> None:
        """Refuse a file that names each neuron's chip, and counts x and y within that chip."""
        for name, labels in self.columns.items():
            if name in COLUMNS:
                continue
            tiles: Any = np.column_stack([self._numbers("x"), self._numbers("y")])
            first_on_chip: dict[tuple[float, ...], int] = {}
            for row, chip in enumerate(topology.chips_of(tiles).tolist()):
                first = first_on_chip.setdefault(tuple(chip), row)
                if labels[row] != labels[first]:
                    raise InputError(
                        f"{self.path}: lines {self.lines[first]} and {self.lines[row]} differ in '{name}', but by x "
                        f"and y they are on one chip of {topology.chip_width} x {topology.chip_height} tiles. Count x "
                        "and y over all the chips, or remove that column."
                    )

    def layer_names(self, network: Network) -> frozenset[str]:
        """Return the layers that it maps, spelt as in the network if that has them."""
        return frozenset(_layer_named(written, network) for written in set(self.columns["layer"]))

    def for_network(self, network: Network) -> CoreMapping:
        """Return the mapping, or refuse a file that does not place each of the network's neurons exactly once."""
        name_of = {written: _layer_named(written, network) for written in dict.fromkeys(self.columns["layer"])}
        names = list(dict.fromkeys([*name_of.values(), *(layer.name for layer in network.layers)]))
        index = {name: i for i, name in enumerate(names)}
        layer = np.array([index[name_of[written]] for written in self.columns["layer"]], np.int64)
        neuron = self._numbers("neuron")
        places = np.column_stack([self._numbers(column) for column in ("x", "y", "core")])
        order = np.lexsort((neuron, layer))
        rows_of = dict(zip(names, np.split(order, np.searchsorted(layer[order], range(1, len(names)))), strict=True))

        sizes = {name: len(rows_of[name]) for name in names if _is_relay(name, network)}
        # A file may have rows for a layer on the host, which the checker then leaves out.
        sizes |= {own.name: own.size for own in network.host_layers if own.name in names}
        sizes |= {own.name: own.size for own in network.layers}
        faults = list(self._faults(names, sizes, layer, neuron, places, order))
        if faults:
            row, message = min(faults, key=itemgetter(0))
            raise InputError(f"{self.path}, line {self.lines[row]}: {message}")
        for name, size in sizes.items():
            if len(rows_of[name]) < size:
                raise self._missing_rows(name, size, placed=neuron[rows_of[name]])
        return CoreMapping.from_places({name: places[rows_of[name]].astype(np.int64) for name in sizes})

    def _numbers(self, column: str) -> Doubles:
        """Return the column's numbers, with NaN for a cell that is not a whole number from 0."""
        cells = self.columns[column]
        parsed = {text: _whole_number(text) for text in set(cells)}
        return np.array([parsed[text] for text in cells], float)

    def _faults(
        self, names: list[str], sizes: dict[str, int], layer: Ints, neuron: Doubles, places: Doubles, order: Ints
    ) -> Iterator[tuple[int, str]]:
        """Yield the first row with each kind of fault, and the fault. `order` sorts the rows by layer and neuron."""
        size = np.array([sizes.get(name, 0) for name in names])[layer]
        is_repeat = np.zeros(len(layer), bool)
        is_repeat[order[1:]] = (np.diff(layer[order]) == 0) & (np.diff(neuron[order]) == 0)
        if (row := _first(size == 0)) is not None:
            yield row, f"no layer of neurons is named '{names[layer[row]]}'. {suggest(names[layer[row]], sizes)}"
        if (row := _first(np.isnan(neuron) | np.isnan(places).any(axis=1))) is not None:
            cells = [self.columns[column][row] for column in COLUMNS[1:]]
            yield row, f"neuron, x, y and core must be whole numbers from 0, not {cells}."
        if (row := _first(neuron >= size)) is not None:
            yield row, f"'{names[layer[row]]}' has no neuron {neuron[row]:.0f}. Number them 0 to {size[row] - 1}."
        if (row := _first((places >= MAX_CORES).any(axis=1))) is not None:
            yield row, f"{places[row].max():,.0f} is outside any mesh. Count tiles and cores from 0."
        if (row := _first(is_repeat)) is not None:
            written = self.columns["neuron"][row]
            # A spreadsheet may have saved 1000 as 1.000.
            remedy = "Write numbers in digits only" if "." in written else "Keep one row"
            yield row, f"neuron {written} of '{names[layer[row]]}' is placed twice. {remedy}."

    def _missing_rows(self, name: str, size: int, placed: Doubles) -> InputError:
        missing = np.setdiff1d(np.arange(size), placed)
        remedy = "Add a row for every neuron"
        if not placed.size:
            remedy = Message(remedy, ", or add ", Option("host", name), " if the mapping was made with it")
        fault = f"{missing.size:,} neuron(s) of '{name}' have no row, the first being {missing[0]}"
        return InputError(f"{self.path}: {fault}. ", remedy, ".")


def _read_columns(
    path: PathLike, rows: Iterator[tuple[int, list[str]]], width: int, positions: list[int]
) -> tuple[list[int], list[list[str]]]:
    """Return the number of each line below a header of that `width`, and the columns at the `positions`."""
    lines = []
    # One flat list, as a list for each row would keep the garbage collector busy.
    cells: list[str] = []
    wanted_cells = itemgetter(*positions)
    for number, row in rows:
        # A remark does no harm, but a number is what 1,024 pushes out of the last column.
        if len(row) > width and row[width].isdecimal():
            raise InputError(f"{path}, line {number}: it has more cells than the header. Write numbers in digits only.")
        lines.append(number)
        cells += wanted_cells(row)
    return lines, [cells[i :: len(positions)] for i in range(len(positions))]


def _whole_number(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        return math.nan
    return number if number.is_integer() and number >= 0 else math.nan


def _first(flags: Flags | np.bool_) -> int | None:
    return int(flags.argmax()) if flags.any() else None


def _layer_named(written: str, network: Network) -> str:
    """Return the layer that a cell means. A spreadsheet may change its case or Unicode form, or add an apostrophe."""

    def folded(name: str) -> str:
        return unicodedata.normalize("NFKC", name).casefold().strip().removeprefix("'")

    if written in network.index:
        return written
    for name in (written, written.removeprefix("'")):
        if _is_relay(name, network):
            return name
    alike = [layer.name for layer in (*network.layers, *network.host_layers) if folded(layer.name) == folded(written)]
    return alike[0] if len(alike) == 1 else written


def _is_relay(name: str, network: Network) -> bool:
    source, mark, level = name.rpartition(RELAY)
    return bool(mark) and source in network.index and (not level or level.isdigit())
