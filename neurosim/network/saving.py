"""A network as a NIR file that other tools read as the same network, wherever NIR can express it."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from neurosim.arrays import Doubles, Shape
from neurosim.digests import digest
from neurosim.errors import InputError
from neurosim.network.conventions import Conventions, Gain, Reading, as_overrides
from neurosim.network.lowering import lower
from neurosim.network.model import Network
from neurosim.network.nir_file import Node, flatten, nir_bytes, with_conventions
from neurosim.network.nir_neurons import NEURON_TYPES, integrator_gain, leaky_step

USUAL_DT = 1e-4
"""The step at which snnTorch reads every file, and SpikingJelly by default."""
_WEIGHTS = ("Affine", "Linear", "Conv1d", "Conv2d")
_NO_LEAK_STEPS = 2.0**40
"""Stands for an infinite time constant, which other readers turn into NaN. Its decay rounds to exactly 1."""


def file_content(network: Network) -> bytes:
    """A graph from a framework's exporter stays as it is, for that framework to read again."""
    _refuse_if_edited(network)
    tree = network.tree
    conventions = network.conventions
    if conventions["from"] == "nir":
        # A dt of 1 only says that time is counted in steps.
        literal = _LiteralGraph(conventions, USUAL_DT if conventions["dt"] == 1 else conventions["dt"])
        tree = literal.graph(tree, prefix="")
        conventions = literal.conventions()
    return nir_bytes(with_conventions(tree, as_overrides(conventions)))


def _refuse_if_edited(network: Network) -> None:
    """The file holds the graph that the network was read from, so that graph must still give this network."""

    def contents(own: Network) -> str:
        return digest(own.populations, own.projections, own.outputs)

    if network.tree and network.conventions:
        graph = flatten(network.tree)
        reading = Reading(network.conventions["from"], as_overrides(network.conventions), graph)
        if contents(lower(graph, reading, network.name)) == contents(network):
            return
    raise InputError(
        f"{network.name} was changed after it was loaded or built, and its file would not have the change. Make the "
        "change in the model, the NIR graph or the builder, or through the conventions of load_network."
    )


class _LiteralGraph:
    """Rewrites a graph so that NIR's own equations, in Euler steps of `dt`, give what its conventions gave."""

    def __init__(self, described: Mapping[str, Any], dt: float) -> None:
        self._dt = dt
        default = {key: described[key] for key in Conventions.model_fields}
        self._default = Conventions(**default)
        self._own = {name: Conventions(**default | own) for name, own in described["nodes"].items()}

    def conventions(self) -> dict[str, Any]:
        default = self._literal(self._default)
        nodes = {
            name: {key: value for key, value in self._literal(rules).items() if value != default[key]}
            for name, rules in self._own.items()
        }
        return default | {"nodes": nodes}

    def _literal(self, rules: Conventions) -> dict[str, Any]:
        literal = {"dt": self._dt, "decay": "euler", "gain": "nir", "syn_gain": "nir"}
        if rules.adaptation_tau:
            literal["adaptation_tau"] = rules.adaptation_tau * (self._dt / rules.dt)
        return rules.model_dump() | literal

    def graph(self, tree: Mapping[str, Any], prefix: str) -> dict[str, Any]:
        nodes = {name: self._node(prefix + name, fields) for name, fields in tree["nodes"].items()}
        edges = [(str(source), str(target)) for source, target in tree["edges"]]
        # Every reader gives a loop one step of delay, so a node for that step would make it two.
        for name in [name for name in nodes if _is_loop_delay(name, nodes, edges, self._dt)]:
            nodes[name] = _wire(np.shape(nodes[name]["delay"]) or (1,))
        return {**tree, "nodes": nodes}

    def _node(self, name: str, fields: Mapping[str, Any]) -> dict[str, Any]:
        node = Node(fields["type"], fields)
        rules = self._own.get(name, self._default)
        if node.type == "NIRGraph":
            return self.graph(fields, f"{name}.")
        if node.type == "Delay":
            return {**fields, "delay": np.round(node.numbers("delay") / self._default.dt) * self._dt}
        if node.type in ("I", "IF"):
            return {**fields, "r": integrator_gain(node.numbers("r", allow_infinite=True), rules) / self._dt}
        if node.type in ("LI", "LIF"):
            return {**fields, **self._leak(node, "tau", "r", rules, rules.gain)}
        if node.type in ("CubaLI", "CubaLIF"):
            membrane = self._leak(node, "tau_mem", "r", rules, rules.gain)
            return {**fields, **membrane, **self._leak(node, "tau_syn", "w_in", rules, rules.syn_gain)}
        return dict(fields)

    def _leak(self, node: Node, tau_key: str, gain_key: str, rules: Conventions, kind: Gain) -> dict[str, Doubles]:
        tau, r = np.broadcast_arrays(
            node.numbers(tau_key, allow_infinite=True), node.numbers(gain_key, default=1.0, allow_infinite=True)
        )
        decay, gain = leaky_step(tau, r, rules, kind, tau_key)
        steps = 1 / np.maximum(1 - decay, 1 / _NO_LEAK_STEPS)
        return {tau_key: steps * self._dt, gain_key: gain * steps}


def _is_loop_delay(name: str, nodes: Mapping[str, Any], edges: list[tuple[str, str]], dt: float) -> bool:
    """Whether the node delays by one step, and only on a layer's way back to itself through weights."""

    def targets(node: str) -> set[str]:
        return {target for source, target in edges if source == node}

    def has_type(node: str, types: Collection[str]) -> bool:
        return node in nodes and nodes[node]["type"] in types

    if not has_type(name, ["Delay"]) or np.any(nodes[name]["delay"] != dt):
        return False
    layer, *others = (source for source, target in edges if target == name)
    if others or not has_type(layer, NEURON_TYPES):
        return False
    return all(has_type(reader, _WEIGHTS) and targets(reader) == {layer} for reader in targets(name))


def _wire(shape: Shape) -> dict[str, Any]:
    """A node that changes nothing. snnTorch 1.0 miswires a loop of only two nodes, so the third stays as this."""
    return {"type": "Flatten", "input_type": np.array(shape), "start_dim": -1, "end_dim": -1}
