"""Which core holds each neuron, and the CSV file that says so."""

import csv
import io
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from neurosim.arrays import Ints
from neurosim.errors import DoesNotFitError, InputError, suggest
from neurosim.files import PathLike, write_whole
from neurosim.hardware.sections import Mesh
from neurosim.network.model import Network
from neurosim.tables import read_table

COLUMNS = ("layer", "neuron", "x", "y", "core")
RELAY = ".relay"
"""Between a layer's name and an optional number, in the name of its relays."""


@dataclass(frozen=True, eq=False)
class Mapping:
    places: Ints
    """[core in use, 3]: its tile's x and y, and its number within the tile."""
    layers: dict[str, Ints]
    """For each neuron of each layer, its row of `places`."""

    @classmethod
    def from_places(cls, places: dict[str, Ints]) -> "Mapping":
        """From an [x, y, core] row for each neuron."""
        rows = np.concatenate(list(places.values()))
        extent = tuple(rows.max(axis=0) + 1)
        used, core = np.unique(np.ravel_multi_index(tuple(rows.T), extent), return_inverse=True)
        parts = np.split(core, np.cumsum([len(layer) for layer in places.values()])[:-1])
        return cls(np.column_stack(np.unravel_index(used, extent)), dict(zip(places, parts, strict=True)))

    def of_layers(self, network: Network) -> "Mapping":
        """Without the relays that the network does not have yet."""
        kept = [name for name in self.layers if name in network.index or not _is_relay(name, network)]
        if len(kept) == len(self.layers):
            return self
        return Mapping.from_places({name: self.places[self.layers[name]] for name in kept})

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

    def check_covers(self, network: Network, mesh: Mesh) -> None:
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
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(COLUMNS)
        for name, cores in self.layers.items():
            writer.writerows((name, neuron, *place) for neuron, place in enumerate(self.places[cores].tolist()))
        return write_whole(Path(path), text.getvalue(), overwrite)


def _is_relay(name: str, network: Network) -> bool:
    source, mark, level = name.rpartition(RELAY)
    return bool(mark) and source in network.index and (not level or level.isdigit())


def read_mapping(path: PathLike, network: Network) -> Mapping:
    rows = list(_rows(path))
    sizes = {name: n for name, n in Counter(cells[0] for _, cells in rows).items() if _is_relay(name, network)}
    sizes |= {layer.name: layer.size for layer in network.layers}
    places = {name: np.full((size, 3), -1) for name, size in sizes.items()}
    for line, (name, *numbers) in rows:
        if name not in places:
            raise InputError(f"{path}, line {line}: no layer of neurons is named '{name}'. {suggest(name, places)}")
        try:
            neuron, *place = (_whole(number) for number in numbers)
        except ValueError:
            raise InputError(
                f"{path}, line {line}: neuron, x, y and core must be whole numbers from 0, not {numbers}."
            ) from None
        if neuron >= len(places[name]):
            raise InputError(
                f"{path}, line {line}: '{name}' has no neuron {neuron}. Number them 0 to {len(places[name]) - 1}."
            )
        if places[name][neuron, 0] >= 0:
            raise InputError(f"{path}, line {line}: neuron {neuron} of '{name}' is placed twice. Keep one row.")
        places[name][neuron] = place
    for name, layer in places.items():
        if (missing := np.flatnonzero(layer[:, 0] < 0)).size:
            raise InputError(
                f"{path}: {missing.size:,} neuron(s) of '{name}' have no row, the first being {missing[0]}. "
                "Add a row for every neuron."
            )
    return Mapping.from_places(places)


def _whole(text: str) -> int:
    number = float(text)
    if not number.is_integer() or not 0 <= number < 2**31:
        raise ValueError(text)
    return int(number)


def _rows(path: PathLike) -> Iterator[tuple[int, list[str]]]:
    """The cells of `COLUMNS` in each row below the header, with the row's line number."""
    header, rows = read_table(path, set(COLUMNS).issubset, f"Start the file with: {','.join(COLUMNS)}")
    columns = [header.index(column) for column in COLUMNS]
    return ((line, [row[column] for column in columns]) for line, row in rows)
