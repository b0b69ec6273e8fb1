"""Which core holds each neuron, and the CSV file that says so."""

import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from neurosim.arrays import Ints
from neurosim.errors import DoesNotFitError, InputError, suggest
from neurosim.files import PathLike, write_whole
from neurosim.hardware.schema import MAX_CORES
from neurosim.hardware.sections import Mesh
from neurosim.network.model import Network
from neurosim.tables import cell, line, read_table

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
        return write_whole(Path(path), self._lines(), overwrite)

    def _lines(self) -> Iterator[str]:
        yield line(COLUMNS)
        places = [line(place) for place in self.places.tolist()]
        for name, cores in self.layers.items():
            layer = cell(name)
            yield "".join(f"{layer},{neuron},{places[core]}" for neuron, core in enumerate(cores.tolist()))


def _is_relay(name: str, network: Network) -> bool:
    source, mark, level = name.rpartition(RELAY)
    return bool(mark) and source in network.index and (not level or level.isdigit())


def read_mapping(path: PathLike, network: Network) -> Mapping:
    rows = list(_rows(path))
    counts = Counter(cells[0] for _, cells in rows)
    names = {written: _layer_named(written, network) for written in counts}
    sizes = {names[written]: n for written, n in counts.items() if _is_relay(names[written], network)}
    sizes |= {layer.name: layer.size for layer in network.layers}
    places = {name: np.full((size, 3), -1) for name, size in sizes.items()}
    for number, (written, *numbers) in rows:
        try:
            _place(places, names[written], numbers)
        except InputError as error:
            raise InputError(f"{path}, line {number}: {error}") from None
    for name, layer in places.items():
        if (missing := np.flatnonzero(layer[:, 0] < 0)).size:
            raise InputError(
                f"{path}: {missing.size:,} neuron(s) of '{name}' have no row, the first being {missing[0]}. "
                "Add a row for every neuron."
            )
    return Mapping.from_places(places)


def _layer_named(written: str, network: Network) -> str:
    """A name may be in another case or Unicode form, or carry the apostrophe that keeps it from being a formula."""

    def folded(name: str) -> str:
        return unicodedata.normalize("NFKC", name).casefold().strip().removeprefix("'")

    if written in network.index or _is_relay(written, network):
        return written
    if _is_relay(bare := written.removeprefix("'"), network):
        return bare
    alike = [layer.name for layer in network.layers if folded(layer.name) == folded(written)]
    return alike[0] if len(alike) == 1 else written


def _place(places: dict[str, Ints], name: str, numbers: list[str]) -> None:
    if name not in places:
        raise InputError(f"no layer of neurons is named '{name}'. {suggest(name, places)}")
    try:
        neuron, *place = map(_whole, numbers)
    except ValueError:
        raise InputError(f"neuron, x, y and core must be whole numbers from 0, not {numbers}.") from None
    if neuron >= len(places[name]):
        raise InputError(f"'{name}' has no neuron {neuron}. Number them 0 to {len(places[name]) - 1}.")
    if max(place) >= MAX_CORES:
        raise InputError(f"{max(place):,} is outside any mesh. Count tiles and cores from 0.")
    if places[name][neuron, 0] >= 0:
        remedy = "Write numbers in digits only" if "." in numbers[0] else "Keep one row"
        raise InputError(f"neuron {numbers[0]} of '{name}' is placed twice. {remedy}.")
    places[name][neuron] = place


def _whole(text: str) -> int:
    number = float(text)
    if not number.is_integer() or number < 0:
        raise ValueError(text)
    return int(number)


def _rows(path: PathLike) -> Iterator[tuple[int, list[str]]]:
    """The cells of `COLUMNS` in each row below the header, with the row's line number."""
    header, rows = read_table(path, set(COLUMNS).issubset, f"Start the file with: {','.join(COLUMNS)}")
    columns = [header.index(column) for column in COLUMNS]
    return ((number, [row[column] for column in columns]) for number, row in rows)
