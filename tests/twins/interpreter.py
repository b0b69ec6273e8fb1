"""A NIR graph run node by node in dense float64, with dt = 1. It shares no code with the importer."""

import math
from collections import defaultdict

import numpy as np


def interpret(graph, sample):
    """Each node's outputs, and whether each neuron began a step with any state, as [step, neuron] lists."""
    outputs, had_state, state = defaultdict(list), defaultdict(list), defaultdict(float)

    def arriving(name, step):
        return sum(value(source, step).ravel() for source, target in graph.edges if target == name)

    def value(name, step):
        if len(outputs[name]) <= step:
            outputs[name].append(evaluate(name, step).ravel())
        return outputs[name][step]

    def evaluate(name, step):
        node = graph.nodes[name]
        if node["type"] == "Input":
            return sample[step].astype(float)
        if node["type"] == "Delay":
            delay = np.broadcast_to(node["delay"], graph.shapes[name]).ravel()
            past = (arriving(name, step - d) * (delay == d) for d in set(delay) if d <= step)
            return sum(past, np.zeros(delay.size))
        source = next(source for source, target in graph.edges if target == name)
        x = arriving(name, step)
        if "v_threshold" not in node:
            return _stateless(node, x.reshape(graph.shapes[source]), graph.shapes[name])
        had_state[name].append((state[name, "v"] != 0) | (state[name, "i"] != 0) | np.zeros(x.size, bool))
        rules = {key: graph.conventions[f"{name}.{key}"] for key in ("reset", "compare", "v_min", "multi_spike")}
        out, state[name, "v"], state[name, "i"] = _neuron(node, rules, x, state[name, "v"], state[name, "i"])
        return out

    for step in range(len(sample)):
        for name in graph.nodes:
            value(name, step)
    return outputs, had_state


def _stateless(node, x, shape):
    match node["type"]:
        case "Linear" | "Affine":
            return node["weight"] @ x + node.get("bias", 0)
        case "Scale":
            return x * node["scale"]
        case "Conv2d":
            return _convolve(x, shape, **{key: node[key] for key in node if key != "type"})
        case "SumPool2d" | "AvgPool2d":
            weight = np.ones((len(x), 1, 2, 2)) / (4 if node["type"] == "AvgPool2d" else 1)
            stride, padding = [node["stride"]] * 2, [node["padding"]] * 2
            return _convolve(x, shape, weight, np.zeros(len(x)), stride, padding, (1, 1), len(x))
    return x


def _convolve(x, shape, weight, bias, stride, padding, dilation, groups):
    padded = np.pad(x, [(0, 0), (padding[0],) * 2, (padding[1],) * 2])
    _, n_in, height, width = weight.shape
    out = np.zeros(shape)
    for channel, row, column in np.ndindex(shape):
        first = channel // (len(weight) // groups) * n_in
        window = padded[first : first + n_in, row * stride[0] :: dilation[0], column * stride[1] :: dilation[1]]
        out[channel, row, column] = (window[:, :height, :width] * weight[channel]).sum() + bias[channel]
    return out


def _neuron(node, rules, x, v, i):
    threshold, reset = node["v_threshold"].ravel(), rules["reset"]
    over = np.greater if rules["compare"] == ">" else np.greater_equal
    was_over = over(v, threshold)
    if node["type"] == "CubaLIF":
        x = i = i + (node["w_in"] * x - i) / node["tau_syn"]
    v = v + node["r"] * x if node["type"] == "IF" else v + (node["v_leak"] - v + node["r"] * x) / node["tau"]
    if node["type"] == "LI":
        return v, v, i
    if reset in ("subtract_late", "subtract_recheck"):
        v = v - was_over * threshold
    if reset == "zero_late":
        v = np.where(was_over, node["v_reset"], v)
    spikes = over(v, threshold) * (np.floor(v / threshold) if rules["multi_spike"] else 1.0)
    if reset == "zero":
        v = np.where(spikes > 0, node["v_reset"], v)
    if reset == "subtract":
        v = v - spikes * threshold
    if reset == "subtract_recheck":
        v = v - (spikes - was_over) * threshold
    return spikes, np.maximum(v, -math.inf if rules["v_min"] is None else rules["v_min"]), i
