"""Opening a network."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol

from neurosim.errors import InputError, at
from neurosim.files import PathLike, existing_file
from neurosim.network.conventions import Reading
from neurosim.network.exporters import exporter_name, likely_exporters
from neurosim.network.lowering import lower
from neurosim.network.model import Network
from neurosim.network.nir_fields import notes_on_unread, refuse_unread
from neurosim.network.nir_file import Graph, flatten, read_tree, stored_conventions


class NirGraph(Protocol):
    """A `nir.NIRGraph`."""

    def to_dict(self) -> dict[str, Any]: ...


@dataclass(frozen=True)
class Source:
    """A NIR graph that has yet to be given conventions."""

    place: str
    name: str
    tree: Mapping[str, Any]
    graph: Graph

    @classmethod
    def open(cls, source: PathLike | NirGraph) -> "Source":
        if hasattr(source, "to_dict"):
            tree = source.to_dict()
            return cls("network", "network", tree, flatten(tree))
        path = existing_file(source)
        with at(path):
            tree = read_tree(path)
            return cls(str(path), path.name, tree, flatten(tree))

    def read(self, framework: str | None, overrides: Mapping[str, Any]) -> Network:
        with at(self.place):
            notes = notes_on_unread(self.graph)
            if stored := stored_conventions(self.graph):
                if framework is not None and exporter_name(framework) != stored[0]:
                    notes.append(f"The file carries its own conventions, so --from {framework} is not used.")
                # An override for the whole network beats what the file says of single nodes.
                kept = {key: value for key, value in stored[1].items() if key.rpartition(".")[2] not in overrides}
                framework, overrides = stored[0], {**kept, **overrides}
            if framework is None:
                raise InputError(_advice(self.graph))
            reading = Reading(framework, overrides, self.graph)
            if not stored:
                refuse_unread(self.graph, overrides)
            network = lower(self.graph, reading, self.name)
            reading.refuse_if_doubtful()
        return replace(network, notes=(*notes, *reading.notes), tree=self.tree)


def _advice(graph: Graph) -> str:
    likely = likely_exporters(graph)
    cause = "a NIR file does not record its time step or reset rule, and a wrong one gives wrong spikes."
    if likely == ["nir"]:
        return (
            f"{cause} This one looks like no known exporter's, and its time constants seem to be in steps. If so, add "
            "--from nir --dt 1; or let --verify find out."
        )
    return (
        f"{cause} This one looks like an export from {' or '.join(likely)}. If so, add "
        f"{' or '.join(f'--from {name}' for name in likely)}; or let --verify find out."
    )


def gather_overrides(conventions: Mapping[str, Any] | None, **named: Any) -> dict[str, Any]:
    return {**(conventions or {}), **{key: value for key, value in named.items() if value is not None}}


def load_network(
    source: PathLike | NirGraph,
    framework: str | None = None,
    *,
    dt: float | None = None,
    reset: str | None = None,
    v_min: float | None = None,
    conventions: Mapping[str, Any] | None = None,
) -> Network:
    """Read a NIR file or graph by the conventions of the `framework` that exported it.

    `conventions` overrides any rule, for the whole network (`"compare"`) or one node (`"lif2.reset"`).
    """
    return Source.open(source).read(framework, gather_overrides(conventions, dt=dt, reset=reset, v_min=v_min))
