"""Which core holds each neuron, and the CSV file that says so, read as people save it."""

import math
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from neurosim.common.arrays import Doubles, Ints
from neurosim.common.csv_files import csv_cell, csv_line, read_table
from neurosim.common.files import PathLike, write_whole
from neurosim.common.messages import Message, Option
from neurosim.errors import DoesNotFitError, InputError, suggest
from neurosim.hardware.chip import MAX_CORES
from neurosim.hardware.sections import MeshSection
from neurosim.network.model import Network

COLUMNS = ("layer", "neuron", "x", "y", "core")
RELAY = ".relay"
"""Between a layer's name and an optional number, in the name of its relays."""


@dataclass(frozen=True, eq=False)
class CoreMapping:
    places: Ints
    """[core in use, 3]: its tile's x and y, and its number within the tile."""
    layers: dict[str, Ints]
    """For each neuron of each layer, its row of `places`."""

    @classmethod
    def from_places(cls, places: dict[str, Ints]) -> "CoreMapping":
        """From an [x, y, core] row for each neuron."""
        rows = np.concatenate(list(places.values()))
        extent = tuple(rows.max(axis=0) + 1)
        used, core = np.unique(np.ravel_multi_index(tuple(rows.T), extent), return_inverse=True)
        parts = np.split(core, np.cumsum([len(layer) for layer in places.values()])[:-1])
        return cls(np.column_stack(np.unravel_index(used, extent)), dict(zip(places, parts, strict=True)))

    def layer_names(self, network: Network) -> frozenset[str]:
        """Like `for_network`, this lets a mapping stand in for a `MappingFile`."""
        return frozenset(self.layers)

    def for_network(self, network: Network) -> "CoreMapping":
        return self

    def of_layers(self, network: Network) -> "CoreMapping":
        """Without the layers on the host, and the relays that the network does not have yet."""
        hosted = {layer.name for layer in network.host_layers}
        kept = [name for name in self.layers if name in network.index or not is_relay(name, network)]
        kept = [name for name in kept if name not in hosted] or kept
        if len(kept) == len(self.layers):
            return self
        return CoreMapping.from_places({name: self.places[self.layers[name]] for name in kept})

    @property
    def n_cores(self) -> int:
        return len(self.places)

    @cached_property
    def n_tiles(self) -> int:
        return len(np.unique(self.places[:, :2], axis=0))

    def describe(self, core: int) -> str:
        x, y, number = self.places[core]
        held = [f"'{name}'" for name, cores in self.layers.items() if (cores == core).any()]
        return f"core {number} of tile ({x}, {y}), with {', '.join(held[:4])}{', ...' if len(held) > 4 else ''},"

    def check_covers(self, network: Network, mesh: MeshSection) -> None:
        sizes = {name: len(cores) for name, cores in self.layers.items()}
        if sizes != {layer.name: layer.size for layer in network.layers}:
            raise InputError(f"the mapping is for other layers ({sizes}) than the network's. Map it again.")
        outside = (self.places >= (mesh.width, mesh.height, mesh.cores_per_tile)).any(axis=1)
        if outside.any():
            raise DoesNotFitError(
                f"The mapping does not fit: {self.describe(int(outside.argmax()))} is outside the mesh of "
                f"{mesh.width} x {mesh.height} tiles with {mesh.cores_per_tile} core(s) each. Count from 0, or "
                "enlarge the mesh."
            )

    def save(self, path: PathLike, overwrite: bool = False) -> Path:
        return write_whole(Path(path), self._lines(), overwrite)

    def _lines(self) -> Iterator[str]:
        yield csv_line(COLUMNS)
        places = [csv_line(place) for place in self.places.tolist()]
        for name, cores in self.layers.items():
            layer = csv_cell(name)
            yield "".join(f"{layer},{neuron},{places[core]}" for neuron, core in enumerate(cores.tolist()))


def is_relay(name: str, network: Network) -> bool:
    source, mark, level = name.rpartition(RELAY)
    return bool(mark) and source in network.index and (not level or level.isdigit())


_NAMES_A_CHIP = re.compile(r"(chip|board|die)[ _-]?(id|index|number|x|y|row|column)?")


class MappingFile(NamedTuple):
    """Its rows, before they are matched with a network."""

    path: PathLike
    lines: list[int]
    columns: list[list[str]]
    chip_columns: dict[str, list[str]]
    """Further columns that name a neuron's chip. They are only checked, as x and y count over all the chips."""
    notes: tuple[str, ...]

    @classmethod
    def read(cls, path: PathLike) -> "MappingFile":
        header, rows = read_table(path, set(COLUMNS).issubset, f"Start the file with: {','.join(COLUMNS)}")
        own = [header.index(name) for name in COLUMNS]
        others = {i: name for i, name in enumerate(header) if name and i not in own}
        checked = {i: name for i, name in others.items() if name in COLUMNS or _NAMES_A_CHIP.fullmatch(name)}
        lines, cells = _columns(path, rows, len(header), [*own, *checked])
        columns = cells[: len(COLUMNS)]
        chip_columns = {}
        for name, further in zip(checked.values(), cells[len(COLUMNS) :], strict=True):
            if name not in COLUMNS:
                chip_columns[name] = further
            elif further != columns[COLUMNS.index(name)]:
                raise InputError(f"{path}: it has two columns '{name}', which differ. Remove or rename one.")
        notes = (f"These columns of {path} are not read: {', '.join(others.values())}.",) if others else ()
        return cls(path, lines, columns, chip_columns, notes)

    def check_chips(self, mesh: MeshSection) -> None:
        """Refuse a file whose x and y count within each chip. `mesh` is that of one chip."""
        for name, labels in self.chip_columns.items():
            x, y = (_numbers(self.columns[COLUMNS.index(axis)]) for axis in "xy")
            first_on_chip: dict[tuple[float, float], int] = {}
            for row, chip in enumerate(zip(x // mesh.width, y // mesh.height, strict=True)):
                first = first_on_chip.setdefault(chip, row)
                if labels[row] != labels[first]:
                    raise InputError(
                        f"{self.path}: lines {self.lines[first]} and {self.lines[row]} differ in '{name}', but by x "
                        f"and y they are on one chip of {mesh.width} x {mesh.height} tiles. Count x and y over all "
                        "the chips, or remove that column."
                    )

    def layer_names(self, network: Network) -> frozenset[str]:
        """Spelt as in the network, where it has them."""
        return frozenset(_layer_named(written, network) for written in set(self.columns[0]))

    def for_network(self, network: Network) -> CoreMapping:
        return _as_mapping(self, network)


def read_mapping(path: PathLike, network: Network) -> CoreMapping:
    return MappingFile.read(path).for_network(network)


def _as_mapping(file: MappingFile, network: Network) -> CoreMapping:
    path, lines, (written, *columns), *_ = file
    named = {own: _layer_named(own, network) for own in dict.fromkeys(written)}
    index = {name: i for i, name in enumerate(dict.fromkeys([*named.values(), *(p.name for p in network.layers)]))}
    layer = np.array([index[named[own]] for own in written], np.int64)
    n_rows = np.bincount(layer, minlength=len(index))
    sizes = {name: int(n_rows[i]) for name, i in index.items() if is_relay(name, network)}
    # A file may have rows for a layer on the host, which the checker then leaves out.
    sizes |= {p.name: p.size for p in network.host_layers if p.name in index}
    sizes |= {p.name: p.size for p in network.layers}
    numbers = np.column_stack([_numbers(cells) for cells in columns])
    order = np.lexsort((numbers[:, 0], layer))
    if faults := list(_faults(list(index), sizes, layer, numbers, order, columns)):
        row, message = min(faults, key=itemgetter(0))
        raise InputError(f"{path}, line {lines[row]}: {message}")
    rows = np.split(numbers[order].astype(np.int64), np.cumsum(n_rows))
    for name, size in sizes.items():
        if n_rows[index[name]] < size:
            missing = np.setdiff1d(np.arange(size), rows[index[name]][:, 0])
            or_host = (
                ""
                if n_rows[index[name]]
                else Message(", or add ", Option("host", name), " if the mapping was made with it")
            )
            raise InputError(
                f"{path}: {missing.size:,} neuron(s) of '{name}' have no row, the first being {missing[0]}. "
                "Add a row for every neuron",
                or_host,
                ".",
            )
    return CoreMapping.from_places({name: rows[index[name]][:, 1:] for name in sizes})


def _layer_named(written: str, network: Network) -> str:
    """A name may be in another case or Unicode form, or carry the apostrophe that keeps it from being a formula."""

    def folded(name: str) -> str:
        return unicodedata.normalize("NFKC", name).casefold().strip().removeprefix("'")

    if written in network.index or is_relay(written, network):
        return written
    if is_relay(bare := written.removeprefix("'"), network):
        return bare
    alike = [layer.name for layer in (*network.layers, *network.host_layers) if folded(layer.name) == folded(written)]
    return alike[0] if len(alike) == 1 else written


def _faults(
    names: list[str], sizes: dict[str, int], layer: Ints, numbers: Doubles, order: Ints, cells: list[list[str]]
) -> Iterator[tuple[int, str]]:
    """The first row with each kind of fault. `numbers` is [row, neuron ... core], and NaN where it is not whole.

    `order` sorts the rows by layer, then neuron.
    """
    size, neuron = np.array([sizes.get(name, 0) for name in names])[layer], numbers[:, 0]
    for row in np.flatnonzero(size == 0)[:1].tolist():
        yield row, f"no layer of neurons is named '{names[layer[row]]}'. {suggest(names[layer[row]], sizes)}"
    for row in np.flatnonzero(np.isnan(numbers).any(axis=1))[:1].tolist():
        yield row, f"neuron, x, y and core must be whole numbers from 0, not {[own[row] for own in cells]}."
    for row in np.flatnonzero(neuron >= size)[:1].tolist():
        yield row, f"'{names[layer[row]]}' has no neuron {neuron[row]:.0f}. Number them 0 to {size[row] - 1}."
    for row in np.flatnonzero((numbers[:, 1:] >= MAX_CORES).any(axis=1))[:1].tolist():
        yield row, f"{numbers[row, 1:].max():,.0f} is outside any mesh. Count tiles and cores from 0."
    for row in np.sort(order[1:][(np.diff(layer[order]) == 0) & (np.diff(neuron[order]) == 0)])[:1].tolist():
        remedy = "Write numbers in digits only" if "." in cells[0][row] else "Keep one row"
        yield row, f"neuron {cells[0][row]} of '{names[layer[row]]}' is placed twice. {remedy}."


def _numbers(cells: list[str]) -> Doubles:
    known = {text: _whole(text) for text in set(cells)}
    return np.array([known[text] for text in cells], float)


def _whole(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        return math.nan
    return number if number.is_integer() and number >= 0 else math.nan


def _columns(
    path: PathLike, rows: Iterator[tuple[int, list[str]]], width: int, places: list[int]
) -> tuple[list[int], list[list[str]]]:
    """The number of each line below a header of that `width`, and the cells of the columns at the `places`."""
    lines = []
    # One flat list, as a list for each row would keep the garbage collector busy.
    cells: list[str] = []
    chosen = itemgetter(*places)
    for number, row in rows:
        # A remark does no harm, but a number is what 1,024 pushes out of the last column.
        if len(row) > width and row[width].isdecimal():
            raise InputError(f"{path}, line {number}: it has more cells than the header. Write numbers in digits only.")
        lines.append(number)
        cells += chosen(row)
    return lines, [cells[i :: len(places)] for i in range(len(places))]
