"""The wiring as a NIR graph."""

import itertools
import math
from typing import Any

import numpy as np

from neurosim.arrays import Shape
from neurosim.network.loading import load_network
from neurosim.network.model import Network
from neurosim.torch_import.terms import Term, per_channel
from neurosim.torch_import.wiring import INPUT, Wiring

# Up to here, a diagonal matrix is written out, so that other tools can read it.
_LARGEST_DIAGONAL = 2048


class Tree:
    """If it is `opened`, inputs stand in for every layer's spikes, and one more adds current to each layer.

    `nudge` moves all thresholds by that fraction.
    """

    def __init__(self, wiring: Wiring, opened: bool = False, nudge: float = 0.0) -> None:
        self.nodes: dict[str, dict[str, Any]] = {layer.name: {} for layer in wiring.layers}
        self.edges: list[tuple[str, str]] = []
        self._layers, self._added = wiring.layers, dict[tuple[Term, Shape], str]()
        self._shapes = {INPUT.name: wiring.input_shape} | {layer.name: layer.shape for layer in wiring.layers}
        for term in itertools.chain(*wiring.feeds.values(), *wiring.readouts.values()):
            self._reshape_sources(term, ())
        self.input = self._input("input", INPUT.name)
        spiking = [layer.name for layer in wiring.layers if layer.cell.spikes and opened]
        self.given = {name: self._input(f"{name}.given", name) for name in spiking}
        self.kicks = {name: self._input(f"{name}.kick", name) for name in spiking}
        self.edges += [(kick, name) for name, kick in self.kicks.items()]
        for layer in wiring.layers:
            node = layer.cell.node(layer.shape)
            if layer.cell.spikes:
                node["v_threshold"] += nudge * np.clip(np.abs(node["v_threshold"]), 0.01, 1e30)
            shape = self._shapes[layer.name]
            self.nodes[layer.name] = {key: x if key == "type" else x.reshape(shape) for key, x in node.items()}
            self._connect(wiring.feeds[layer.name], layer.name, layer.shape)
        self.outputs = [self._output(terms) for terms in wiring.readouts.values()]

    def to_dict(self) -> dict[str, Any]:
        return {"type": "NIRGraph", "nodes": self.nodes, "edges": self.edges}

    def load(self, readout: str | None = None) -> Network:
        rules = {f"{x.name}.{key}": rule for x in self._layers for key, rule in x.cell.conventions.items()}
        return load_network(self, "nir", conventions={"dt": 1.0, "readout": readout} | rules)

    def _reshape_sources(self, term: Term, wanted: Shape) -> None:
        """NIR cannot unflatten, so a source takes the shape in which a convolution or a pool sees it."""
        if term.kind == "Source" and len(wanted) > 1 and (term is INPUT or len(self._shapes[term.name]) == 1):
            self._shapes[term.name] = wanted
        for source in term.inputs:
            self._reshape_sources(source, term.takes or wanted)

    def _new(self, name: str, kind: str, **fields: Any) -> str:
        names = itertools.chain([name], (f"{name}_{i}" for i in itertools.count(2)))
        name = next(free for free in names if free not in self.nodes)
        self.nodes[name] = {"type": kind, **fields}
        return name

    def _input(self, name: str, like: str) -> str:
        return self._new(name, "Input", shape=np.array(self._shapes[like]))

    def _output(self, terms: tuple[Term, ...]) -> str:
        shape = self._shape_of(terms[0])
        name = self._new("output", "Output", shape=np.array(shape))
        self._connect(terms, name, shape)
        return name

    def _shape_of(self, term: Term) -> Shape:
        return self._shapes[term.name] if term.kind == "Source" else term.gives or self._shape_of(term.inputs[0])

    def _connect(self, terms: tuple[Term, ...], target: str, shape: Shape) -> None:
        for term in terms:
            source = self._add(term, shape)
            if (source, target) in self.edges:
                source = self._after(source, self._new(f"{source}.again", "Scale", scale=np.ones(shape)))
            self.edges.append((source, target))

    def _after(self, source: str, name: str) -> str:
        self.edges.append((source, name))
        return name

    def _add(self, term: Term, shape: Shape) -> str:
        """The node that gives the term in this shape, or else flat."""
        if (term, shape) not in self._added:
            self._added[term, shape] = self._build(term, shape)
        return self._added[term, shape]

    def _build(self, term: Term, shape: Shape) -> str:
        if term.kind in ("Scale", "Delay"):
            kind, fields = _elementwise(term, shape)
            name = self._new(term.name, kind, **fields)
            self._connect(term.inputs, name, shape)
            return name
        if (own := self._shape_of(term)) != shape:
            source = self._add(term, own)
            if len(own) == 1:
                return source
            # Counted from the end, the axes are the same to readers that add a batch axis and to those that do not.
            axes = {"start_dim": -len(own), "end_dim": -1}
            flatten = self._new(f"{source}.flatten", "Flatten", input_type=np.array(own), **axes)
            return self._after(source, flatten)
        if term.kind == "Source":
            return self.input if term is INPUT else self.given.get(term.name, term.name)
        name = self._new(term.name, term.kind, **{key: _stored(key, x) for key, x in term.fields.items()})
        self._connect(term.inputs, name, term.takes)
        return name


def _stored(key: str, value: Any) -> Any:
    return value.astype(np.float32) if key in ("weight", "bias") else value


def _elementwise(term: Term, shape: Shape) -> tuple[str, dict[str, Any]]:
    """An offset that no weights could absorb needs a layer of its own, since in NIR only those have a bias."""
    if term.kind == "Delay":
        return "Delay", {"delay": np.full(shape, float(term.fields["delay"]))}
    scale, offset = term.fields["scale"], term.fields["offset"]
    if not offset.any():
        return "Scale", {"scale": scale.reshape(shape)}
    if len(shape) == 1 and len(scale) <= _LARGEST_DIAGONAL:
        return "Affine", {"weight": np.diag(scale), "bias": offset}
    gains, shifts = per_channel(scale, shape[0]), per_channel(offset, shape[0])
    if len(shape) == 1 or gains is None or shifts is None or math.prod(shape) != len(scale):
        diagonal = {"weight": scale, "indices": np.arange(len(scale)), "indptr": np.arange(len(scale) + 1)}
        shapes = {"shape": np.array([len(scale)] * 2), "output_shape": np.array(shape)}
        return "SparseAffine", {**diagonal, **shapes, "bias": offset}
    window = {"stride": 1, "padding": 0, "dilation": 1, "groups": shape[0], "input_shape": np.squeeze(shape[1:])}
    return f"Conv{len(shape) - 1}d", {"weight": gains.reshape(-1, *[1] * len(shape)), "bias": shifts, **window}
