"""Intel's PilotNet LIF, from its HDF5 file, in Loihi's own units."""

import math

import h5py
import nir
import numpy as np

import neurosim
from neurosim.mapping.core_mapping import CoreMapping

CORES = {"input": 13, "conv-0": 25, "conv-1": 13, "conv-2": 3, "conv-3": 3, "conv-4": 2}
CORES |= {"fc-0": 12, "fc-1": 1, "fc-2": 1, "fc-3": 1}
"""Each layer under Intel's name, with the cores that it took in the benchmark."""
FRAME_STEPS = 16
STATE_UNITS = 64


def load(cases, *, delayed=False, cleared=False):
    """With `delayed`, a layer sees the one before a step late. With `cleared`, each also has an input current."""
    with h5py.File(cases / "silicon/loihi2_pilotnet/network.net") as file:
        groups = [file["layer"][key] for key in sorted(file["layer"], key=int)]
        layers = dict(zip(CORES, (group for group in groups if "neuron" in group), strict=True))
        source, shape = "frame", tuple(layers["input"]["shape"])
        nodes, edges = {source: nir.Input(np.array(shape))}, []
        for name, layer in layers.items():
            path = {f"{name}.delay": nir.Delay(np.ones(shape))} if delayed and name != "input" else {}
            path |= _synapses(name, layer, shape)
            shape = (int(layer["outFeatures"][()]),) if "outFeatures" in layer else tuple(layer["shape"])
            path[name] = _neurons(layer["neuron"], shape)
            edges += zip([source, *path], path, strict=False)
            nodes, source = nodes | path, name
            if cleared:
                nodes[f"clear.{name}"] = nir.Input(np.array(shape))
                edges.append((f"clear.{name}", name))
    graph = nir.NIRGraph(nodes | {"out": nir.Output(np.array(shape))}, [*edges, (source, "out")], type_check=False)
    return neurosim.load_network(graph, "nir", dt=1, conventions={"gain": "one"})


def _synapses(name, layer, shape):
    if name == "input":
        return {"input.weights": nir.Conv2d(shape[1:], np.eye(3)[:, :, None, None], 1, 0, 1, 1, np.zeros(3))}
    weight, bias = layer["weight"][()], layer["bias"][()]
    if weight.ndim == 4:
        window = (tuple(layer[key][()].tolist()) for key in ("stride", "padding"))
        return {f"{name}.weights": nir.Conv2d(shape[1:], weight, *window, 1, 1, bias)}
    flat = {f"{name}.flat": nir.Flatten({"input": np.array(shape)}, start_dim=0)} if len(shape) > 1 else {}
    return flat | {f"{name}.weights": nir.Affine(np.atleast_2d(weight), bias)}


def _neurons(neuron, shape):
    ones, loss = np.ones(shape), neuron["vDecay"][()] / 4096
    threshold = ones * neuron["vThMant"][()]
    return nir.LIF(ones / loss, ones, 0 * ones, threshold) if loss else nir.IF(ones, threshold)


def frames(values):
    return neurosim.load_data(np.asarray(values, np.float32)[None], encoding="direct")


def blank_frames(cases, count):
    """The input of the `cleared` network: no image, and currents that empty every neuron between frames.

    All blank frames are alike, so one frame run alone shows what each neuron carries into the next.
    """
    network = load(cases)
    last = neurosim.trace(network, frames(np.zeros((FRAME_STEPS, *network.input_shape))), "loihi2", potentials=True)
    carried = [np.trunc(last[name][0, -1].ravel() * STATE_UNITS * network[name].neuron.decay) for name in sorted(CORES)]
    currents = np.zeros((count * FRAME_STEPS, sum(map(len, carried)) + math.prod(network.input_shape)), np.float32)
    currents[FRAME_STEPS::FRAME_STEPS, : sum(map(len, carried))] = -np.concatenate(carried) / STATE_UNITS
    return frames(currents)


def mapping(network, by_strip=True):
    """Intel's number of cores for each layer, each with an equal strip of columns.

    They snake through the tiles `by_strip`, so that a core is near those that feed it, or else layer by layer.
    """
    centres = np.concatenate([(np.arange(count) + 0.5) / count for count in CORES.values()])
    turn = np.argsort(np.argsort(centres, kind="stable")) if by_strip else np.arange(len(centres))
    y, x = divmod(turn // 4, 8)
    cores, places, first = np.column_stack([np.where(y % 2, 7 - x, x), y, turn % 4]), {}, 0
    for name, count in CORES.items():
        layer = network[name]
        by_column = np.arange(layer.size).reshape(layer.shape[::-1]).T.ravel()
        places[name], first = cores[first + by_column * count // layer.size], first + count
    return CoreMapping.from_places(places)
