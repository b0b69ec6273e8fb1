"""A NIR file as a flat graph of named nodes.

The file is read with h5py rather than `nir.read`, whose type checks refuse valid files (grouped
convolutions, scalar parameters) and whose errors name no node.
"""

import io
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from neurosim.common.arrays import Doubles, without_repeats
from neurosim.common.files import check_format_version, check_stored
from neurosim.common.messages import with_options
from neurosim.errors import InputError, suggest
from neurosim.network.importers.hdf5_heaps import HeapChecker
from neurosim.network.model import DataDefaults, ExampleInput

MAX_FILE_VALUES = 2**31
MAX_NESTING = 64
FORMAT_VERSION = 2
"""Version 1 reads alike. Its readers know none of the nodes, metadata and conventions that came with version 2."""
DATA_OPTIONS_VERSION = 2
"""Of the options that a trained model remembers. Those that name none have version 1."""
_CONVENTIONS_KEY = "neurosim"
_DATA_KEY = "neurosim_data"
_EXAMPLE_KEY = "neurosim_example"
_NEURON_PARAMETERS = {"r", "tau", "tau_mem", "tau_syn", "v_leak", "v_reset", "v_threshold", "w_in"}
_GRAPH_FIELDS = ("type", "nodes", "edges", "metadata", "input_type", "output_type", "type_check")
_OWN_METADATA = (_CONVENTIONS_KEY, _DATA_KEY, _EXAMPLE_KEY)
ORDER, EXTRA_STEPS, HEAD = NODE_METADATA = ("neurosim_order", "neurosim_extra_steps", "neurosim_head")
"""In the metadata of a neuron node or an Output: the fields of that name in a `Population` or a `Network`."""
_NIR_VERSION = "1.0.8"


@dataclass(frozen=True)
class Node:
    """A node's type and fields, as the file has them. Its methods check a field before they return it."""

    type: str
    fields: Mapping[str, Any]

    @property
    def metadata(self) -> Mapping[str, Any]:
        metadata = self.fields.get("metadata")
        return metadata if isinstance(metadata, Mapping) else {}

    def numbers(self, key: str, default: float | None = None, allow_infinite: bool = False) -> Doubles:
        value = self.fields.get(key, default)
        if value is None:
            raise InputError(f"it has no '{key}'. Export the network again.")
        array = np.asarray(value)
        if array.dtype.kind not in "biuf" or array.size == 0:
            raise InputError(f"'{key}' does not hold numbers. Export the network again.")
        distinct = without_repeats(array)
        limit = np.inf if allow_infinite else float(np.finfo(np.float32).max)
        if not -limit <= float(distinct.min()) <= float(distinct.max()) <= limit:
            bad = np.flatnonzero(~(np.abs(array.astype(float)) <= limit))
            where = [int(i) for i in np.unravel_index(bad[0], array.shape)]
            raise InputError(
                f"'{key}' holds {bad.size} NaN or infinite value(s), the first at {where}. "
                "Check that training did not diverge, and export the network again."
            )
        # Weights can be large, and are used in single precision anyway.
        if key == "weight":
            return array
        return np.broadcast_to(distinct.astype(np.float64), array.shape)

    def integers(self, key: str, length: int | None, least: int, default: int | None = None) -> list[int]:
        """Return whole numbers of at least `least`; a single one stands for all `length`."""
        values = self.numbers(key, default).ravel()
        if length is not None and values.size == 1:
            values = np.repeat(values, length)
        if length not in (None, values.size) or ((values < least) | (values >= 2**31)).any() or (values % 1).any():
            raise InputError(f"'{key}' cannot be {values.tolist()}. Export the network again.")
        return [int(value) for value in values]


@dataclass
class FlatGraph:
    """A graph without nesting. An inner graph's nodes are named `outer.inner`, and its ports become `Wire`s."""

    nodes: dict[str, Node] = field(default_factory=dict)
    edges: list[tuple[str, str]] = field(default_factory=list)
    metadata: Mapping[str, Any] = field(default_factory=dict)
    other_entries: dict[str, Any] = field(default_factory=dict)
    """What it and its nested graphs hold beside nodes and edges, their metadata included, by dotted key."""


def _kept_once(values: Any) -> Any:
    """NIR repeats a layer's parameter for each neuron, which in a convolutional network outweighs the weights."""
    is_array = isinstance(values, np.ndarray) and values.size > 1 and values.dtype.kind == "f"
    return np.broadcast_to(values.flat[0], values.shape) if is_array and values.min() == values.max() else values


def read_hdf5(path: Path) -> dict[str, Any]:
    """Return the file's groups as dicts, and its arrays."""
    budget = MAX_FILE_VALUES
    heaps = HeapChecker(path)

    def read(item: Any, depth: int) -> Any:
        nonlocal budget
        is_group = isinstance(item, h5py.Group)
        # The charge per item bounds a file whose groups are linked into one another many times.
        budget -= 4096 + (0 if is_group else math.prod(item.shape or ()))
        if budget < 0 or depth > MAX_NESTING:
            raise InputError(
                f"it declares over {MAX_FILE_VALUES:,} values or {MAX_NESTING} levels, which is past the limit."
            )
        check_stored(item)
        if is_group:
            return {key: read(child, depth + 1) for key, child in item.items()}
        heaps.check(item)
        if h5py.check_string_dtype(item.dtype):
            return item.asstr()[()]
        return _kept_once(item[()]) if item.name.rpartition("/")[2] in _NEURON_PARAMETERS else item[()]

    try:
        with h5py.File(path, "r") as file:
            return dict(read(file, 0))
    except (OSError, KeyError, RuntimeError, ValueError, TypeError, AttributeError) as error:
        if path.suffix.lower() in (".yaml", ".yml") and not h5py.is_hdf5(path):
            hint = with_options("A chip's YAML goes after {hardware}, and a sweep's after 'neurosim sweep'.")
            raise InputError("it is YAML, not a NIR file. ", hint, " SANA-FE's networks are not read.") from None
        if path.suffix.lower() == ".net":
            fault = f"it is damaged, cut short, or no HDF5 file ({error})."
            raise InputError(f"{fault} Export the network again with lava-dl's export_hdf5().") from None
        cause = "it is damaged or cut short" if h5py.is_hdf5(path) else "it is not a NIR file"
        remedy = "Save the network with nir.write(); or for a PyTorch model, with neurosim.from_torch(...).save()."
        raise InputError(f"{cause} ({error}). {remedy}") from None


def graph_in(content: Mapping[str, Any]) -> dict[str, Any]:
    """Return the graph among a file's contents, in the form of `nir.NIRGraph.to_dict()`."""
    tree = content.get("node")
    if not isinstance(tree, dict):
        raise InputError("it is HDF5 but holds no NIR graph, nor lava-dl's layers. Save the network with nir.write().")
    return tree


def nir_bytes(tree: Mapping[str, Any]) -> bytes:
    def write(group: Any, fields: Mapping[str, Any]) -> None:
        for key, value in fields.items():
            if isinstance(value, Mapping):
                write(group.create_group(key), value)
            elif key == "edges":
                group[key] = np.array([[str(end) for end in edge] for edge in value], h5py.string_dtype())
            elif value is not None:
                group.create_dataset(key, data=value, compression="gzip" if np.size(value) > 256 else None)

    content = io.BytesIO()
    with h5py.File(content, "w") as file:
        write(file, {"version": _NIR_VERSION, "node": tree})
    return content.getvalue()


def with_own_metadata(tree: Mapping[str, Any], overrides: Mapping[str, Any], defaults: DataDefaults) -> dict[str, Any]:
    """Return the tree with metadata that holds every convention that it is read by, and what it knows of its data."""
    entries = {_CONVENTIONS_KEY: {"format_version": FORMAT_VERSION, "from": "nir", "conventions": overrides}}
    if defaults.kind or defaults.options:
        entries[_DATA_KEY] = {"version": DATA_OPTIONS_VERSION, "kind": defaults.kind, **defaults.options}
    if defaults.whole_input:
        entries.setdefault(_DATA_KEY, {"version": DATA_OPTIONS_VERSION})["whole_input"] = defaults.whole_input
    if defaults.example:
        entries[_EXAMPLE_KEY] = defaults.example._asdict()
    others = {key: value for key, value in tree.get("metadata", {}).items() if key not in _OWN_METADATA}
    return {**tree, "metadata": others | {key: json.dumps(entry) for key, entry in entries.items()}}


def stored_conventions(graph: FlatGraph) -> tuple[str, dict[str, Any]] | None:
    """Return the framework and its overrides, if neurosim wrote the file."""
    if _CONVENTIONS_KEY not in graph.metadata:
        return None
    try:
        stored = json.loads(graph.metadata[_CONVENTIONS_KEY])
        check_format_version("", stored["format_version"], FORMAT_VERSION)
        return str(stored["from"]), dict(stored["conventions"])
    except (ValueError, KeyError, TypeError):
        raise InputError("the conventions in its metadata are damaged. Save the network again.") from None


def stored_data_defaults(graph: FlatGraph) -> DataDefaults:
    """Return what the file remembers of the data that the network was trained on, or imported with."""
    try:
        options = dict(json.loads(graph.metadata.get(_DATA_KEY, "{}")))
        kind = options.pop("kind", None)
        version = options.pop("version", 1)
        whole_input = str(options.pop("whole_input", ""))
        entry = json.loads(graph.metadata.get(_EXAMPLE_KEY, "{}"))
        example = ExampleInput(tuple(entry["shape"]), entry["layout"], entry["has_steps"]) if entry else None
        return DataDefaults(kind, current_data_options(options, kind, version), example, whole_input)
    except (ValueError, KeyError, TypeError):
        raise InputError("the data options in the network's metadata are damaged. Save it again.") from None


def current_data_options(stored: Mapping[str, Any], kind: str | None, version: int) -> dict[str, Any]:
    """Spell out the defaults that a model was trained under, where they have changed since."""
    if version >= DATA_OPTIONS_VERSION:
        return dict(stored)
    if kind == "events":
        return {"polarity": "split", "on_value": 1, "flip": "none", **stored}
    if kind == "series" and stored.get("encoding") == "direct":
        return {"full_scale": 1, **stored}
    return dict(stored)


def flatten(tree: Mapping[str, Any]) -> FlatGraph:
    graph = FlatGraph(metadata=tree["metadata"] if isinstance(tree.get("metadata"), Mapping) else {})
    _add_graph(graph, tree, prefix="")
    return graph


def _add_graph(graph: FlatGraph, tree: Mapping[str, Any], prefix: str) -> None:
    children = tree.get("nodes")
    edges = np.asarray(tree.get("edges", ()), dtype=object)
    if not isinstance(children, Mapping) or edges.ndim != 2 or edges.shape[1] != 2:
        what = f"node '{prefix[:-1]}'" if prefix else "it"
        raise InputError(f"{what} is not a graph with nodes and edges. Save a whole nir.NIRGraph.")
    others = {key: value for key, value in tree.items() if key not in _GRAPH_FIELDS}
    if isinstance(tree.get("metadata"), Mapping):
        others |= tree["metadata"]
    graph.other_entries |= {prefix + key: value for key, value in others.items() if key not in _OWN_METADATA}
    for name, child in children.items():
        if not isinstance(child, Mapping) or not isinstance(child.get("type"), str):
            raise InputError(f"node '{prefix}{name}' has no type. Export the network again.")
        if child["type"] == "NIRGraph":
            _add_graph(graph, child, f"{prefix}{name}.")
        elif prefix + name in graph.nodes:
            raise InputError(f"two nodes are named '{prefix}{name}'. Rename one.")
        else:
            graph.nodes[prefix + name] = Node(_node_type(child, is_nested=bool(prefix)), child)
    for source, target in edges:
        start = _edge_end(graph, children, prefix, str(source), "Output")
        graph.edges.append((start, _edge_end(graph, children, prefix, str(target), "Input")))


def _node_type(fields: Mapping[str, Any], is_nested: bool) -> str:
    if is_nested and fields["type"] in ("Input", "Output"):
        return "Wire"
    # NIR has no max pooling, so it is written as the nearest node, with a mark.
    metadata = fields.get("metadata")
    is_marked = isinstance(metadata, Mapping) and str(metadata.get("reduce")) == "max"
    return "MaxPool2d" if is_marked and fields["type"] == "SumPool2d" else str(fields["type"])


def _edge_end(graph: FlatGraph, children: Mapping[str, Any], prefix: str, name: str, port_type: str) -> str:
    """Return the node that an edge names. For a nested graph, that is its one port of the type."""
    if prefix + name in graph.nodes:
        return prefix + name
    if name not in children:
        raise InputError(f"an edge names '{prefix}{name}', which is not a node. {suggest(name, children)}")
    ports = [port for port, node in children[name]["nodes"].items() if node["type"] == port_type]
    if len(ports) != 1:
        raise InputError(
            f"an edge names the graph '{prefix}{name}', which has {len(ports)} {port_type} nodes. "
            f"Name one of them, as in '{name}.{port_type.lower()}'."
        )
    return f"{prefix}{name}.{ports[0]}"
