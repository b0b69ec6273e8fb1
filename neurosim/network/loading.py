"""Opening a network."""

import json
from collections.abc import Mapping
from typing import Any, Protocol

from neurosim.errors import InputError, at
from neurosim.files import PathLike, existing_file
from neurosim.network.conventions import FRAMEWORKS, Reading
from neurosim.network.lowering import lower
from neurosim.network.model import Network
from neurosim.network.nir_file import Graph, flatten, read_tree

FORMAT_VERSION = 1
METADATA_KEY = "neurosim"


class NirGraph(Protocol):
    """A `nir.NIRGraph`."""

    def to_dict(self) -> dict[str, Any]: ...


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
    named = {"dt": dt, "reset": reset, "v_min": v_min}
    overrides = {**(conventions or {}), **{key: value for key, value in named.items() if value is not None}}
    if hasattr(source, "to_dict"):
        return _from_tree(source.to_dict(), framework, overrides, "network")
    path = existing_file(source)
    with at(path):
        return _from_tree(read_tree(path), framework, overrides, path.name)


def _from_tree(tree: dict[str, Any], framework: str | None, overrides: dict[str, Any], name: str) -> Network:
    graph = flatten(tree)
    if framework is None:
        framework, stored = _stored_conventions(graph)
        overrides = stored | overrides
    return lower(graph, Reading(framework, overrides), name)


def _stored_conventions(graph: Graph) -> tuple[str, dict[str, Any]]:
    if METADATA_KEY not in graph.metadata:
        raise InputError(
            "a NIR file does not record its time step or reset rule, and a wrong one gives wrong spikes. "
            f"Name its exporter: --from {'|'.join(FRAMEWORKS)}."
        )
    try:
        stored = json.loads(graph.metadata[METADATA_KEY])
        if stored["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"its format version is {stored['format_version']}, but this neurosim reads up to "
                f"{FORMAT_VERSION}. Upgrade neurosim."
            )
        return str(stored["from"]), dict(stored["conventions"])
    except (ValueError, KeyError, TypeError):
        raise InputError("the conventions in its metadata are damaged. Name its exporter with --from.") from None
