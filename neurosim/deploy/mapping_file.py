"""Reading a mapping's CSV file, as people save it."""

import math
import re
import unicodedata
from collections.abc import Iterator
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from neurosim.arrays import Doubles, Ints
from neurosim.deploy.mapping import COLUMNS, Mapping, is_relay
from neurosim.errors import InputError, suggest
from neurosim.files import PathLike
from neurosim.hardware.schema import MAX_CORES
from neurosim.network.model import Network
from neurosim.tables import read_table

_ON_PLACES = re.compile(r"(?<![a-z])(chip|board|die|tile|core|node|x|y|z)(?![a-z])")
"""In the name of a column that may say where a neuron is."""


class MappingFile(NamedTuple):
    """Its rows, before they are matched with a network."""

    path: PathLike
    lines: list[int]
    columns: list[list[str]]
    notes: tuple[str, ...]

    @classmethod
    def read(cls, path: PathLike) -> "MappingFile":
        return cls(path, *_columns(path))

    def layer_names(self, network: Network) -> frozenset[str]:
        """Spelt as in the network, where it has them."""
        return frozenset(_layer_named(written, network) for written in set(self.columns[0]))

    def for_network(self, network: Network) -> Mapping:
        return _as_mapping(self, network)


def read_mapping(path: PathLike, network: Network) -> Mapping:
    return MappingFile.read(path).for_network(network)


def _as_mapping(file: MappingFile, network: Network) -> Mapping:
    path, lines, (written, *columns), _ = file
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
            or_host = "" if n_rows[index[name]] else f", or add --host {name} if the mapping was made with it"
            raise InputError(
                f"{path}: {missing.size:,} neuron(s) of '{name}' have no row, the first being {missing[0]}. "
                f"Add a row for every neuron{or_host}."
            )
    return Mapping.from_places({name: rows[index[name]][:, 1:] for name in sizes})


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


def _columns(path: PathLike) -> tuple[list[int], list[list[str]], tuple[str, ...]]:
    """The number of each line below the header, the cells of each of the `COLUMNS`, and a note on any others."""
    header, rows = read_table(path, set(COLUMNS).issubset, f"Start the file with: {','.join(COLUMNS)}")
    own = [header.index(name) for name in COLUMNS]
    others = [name for i, name in enumerate(header) if name and i not in own]
    for name in (name for name in others if name in COLUMNS or _ON_PLACES.search(name)):
        raise InputError(
            f"{path}: its further column '{name}' may say where a neuron is, but only {', '.join(COLUMNS)} are read, "
            "with x and y counted over all chips. Remove or rename it."
        )
    lines = []
    # One flat list, as a list for each row would keep the garbage collector busy.
    cells: list[str] = []
    chosen = itemgetter(*own)
    for number, row in rows:
        if len(row) > len(header) and any(row[len(header) :]):
            raise InputError(f"{path}, line {number}: it has more cells than the header. Write numbers in digits only.")
        lines.append(number)
        cells += chosen(row)
    notes = (f"These columns of {path} are not read: {', '.join(others)}.",) if others else ()
    return lines, [cells[i :: len(COLUMNS)] for i in range(len(COLUMNS))], notes
