"""Which core holds each neuron, and the CSV file that says so."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from neurosim.arrays import Ints
from neurosim.errors import DoesNotFitError, InputError
from neurosim.files import PathLike, write_whole
from neurosim.hardware.sections import Mesh
from neurosim.network.model import Network
from neurosim.tables import cell, line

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

    def layer_names(self, network: Network) -> frozenset[str]:
        """Like `for_network`, this lets a mapping stand in for a `MappingFile`."""
        return frozenset(self.layers)

    def for_network(self, network: Network) -> "Mapping":
        return self

    def of_layers(self, network: Network) -> "Mapping":
        """Without the layers on the host, and the relays that the network does not have yet."""
        hosted = {layer.name for layer in network.host_layers}
        kept = [name for name in self.layers if name in network.index or not is_relay(name, network)]
        kept = [name for name in kept if name not in hosted] or kept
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


def is_relay(name: str, network: Network) -> bool:
    source, mark, level = name.rpartition(RELAY)
    return bool(mark) and source in network.index and (not level or level.isdigit())
