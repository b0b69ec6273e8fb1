"""What a NIR file holds that neurosim does not read. None of it is passed over in silence."""

from collections import Counter
from collections.abc import Collection, Mapping

from neurosim.errors import InputError, suggest
from neurosim.network.conventions import Conventions
from neurosim.network.nir_file import Graph
from neurosim.network.nir_neurons import NEURON_TYPES

_EVERY_NODE = ("type", "metadata", "input_type", "output_type")
_FIRING = ("v_threshold", "v_reset")
_LEAKY = ("r", "tau", "v_leak")
_CURRENT_BASED = ("r", "tau_mem", "tau_syn", "w_in", "v_leak")
_CONVOLUTION = ("weight", "bias", "stride", "padding", "dilation", "groups", "input_shape")
_POOL = ("kernel_size", "stride", "padding", "dilation")
_FIELDS = {
    "I": ("r",),
    "IF": ("r", *_FIRING),
    "LI": _LEAKY,
    "LIF": (*_LEAKY, *_FIRING),
    "CubaLI": _CURRENT_BASED,
    "CubaLIF": (*_CURRENT_BASED, *_FIRING),
    "Threshold": ("threshold",),
    "Affine": ("weight", "bias"),
    "Linear": ("weight", "bias"),
    "SparseAffine": ("weight", "bias", "indices", "indptr", "shape", "output_shape"),
    "Conv1d": _CONVOLUTION,
    "Conv2d": _CONVOLUTION,
    "SumPool2d": _POOL,
    "AvgPool2d": _POOL,
    "MaxPool2d": _POOL,
    "Flatten": ("start_dim", "end_dim"),
    "Scale": ("scale",),
    "Delay": ("delay",),
    "Input": ("shape",),
    "Output": ("shape",),
    "Wire": ("shape",),
}
"""By the type of node. One of another type is refused when the graph is lowered."""
_MOST_NAMED = 8


def refuse_unread(graph: Graph, overrides: Collection[str]) -> None:
    """Refuse what would change the spikes if it means what it seems to. `overrides` are the user's conventions."""
    for name, field in _unread_fields(graph):
        node_type = graph.nodes[name].type
        # A node's type says which equation holds, so a parameter of another of NIR's neurons leaves no doubt.
        if node_type in NEURON_TYPES and any(field in _FIELDS[other] for other in NEURON_TYPES):
            continue
        raise InputError(
            f"node '{name}' ({node_type}) has a field '{field}', which NIR does not define, and without which it might "
            f"be another network. Remove or rename it. {suggest(field, _FIELDS[node_type])}"
        )
    for dotted, value in _unread_metadata(graph).items():
        key = dotted.rpartition(".")[2]
        if key in Conventions.model_fields and key not in overrides and dotted not in overrides:
            raise InputError(
                f"its metadata has {dotted} = {value}, whose meaning NIR does not define. Say what holds with "
                f"--convention {dotted}=VALUE."
            )


def notes_on_unread(graph: Graph) -> list[str]:
    notes = []
    unread = [*(f"{name}.{field}" for name, field in _unread_fields(graph)), *_unread_metadata(graph)]
    if unread:
        more = ", ..." if unread[_MOST_NAMED:] else ""
        notes.append(f"The file's own entries are not read: {', '.join(unread[:_MOST_NAMED])}{more}.")
    repeated = [f"{source} -> {target}" for (source, target), n in Counter(graph.edges).items() if n > 1]
    if repeated:
        notes.append(f"An edge that the file repeats counts once, as in other readers: {', '.join(repeated)}.")
    return notes


def _unread_fields(graph: Graph) -> list[tuple[str, str]]:
    return [
        (name, field)
        for name, node in graph.nodes.items()
        for field in node.fields
        if node.type in _FIELDS and field not in (*_EVERY_NODE, *_FIELDS[node.type])
    ]


def _unread_metadata(graph: Graph) -> dict[str, object]:
    """By key for the graph's, and by `node.key` for a node's."""
    found = dict(graph.other_entries)
    for name, node in graph.nodes.items():
        metadata = node.fields.get("metadata")
        for key, value in metadata.items() if isinstance(metadata, Mapping) else ():
            if (node.type, key) != ("MaxPool2d", "reduce"):
                found[f"{name}.{key}"] = value
    return found
