"""Adding a step's events, through one projection, into its target's accumulators."""

import numpy as np

from neurosim.arrays import Floats, Indices
from neurosim.engine.jit import inlined, u64
from neurosim.engine.neurons import touched
from neurosim.engine.program import Program

# A product of -0.0 would leave an accumulator looking untouched; adding this makes it +0.0.
_TOUCH = np.float32(0)


@inlined
def deliver(program: Program, route: np.void, neurons: Indices, values: Floats, sums: Floats) -> None:
    if route["is_sparse"]:
        _through_sparse(program, route, neurons, values, sums)
    elif route["is_dense"]:
        _through_dense(program.weights[route["weights"] :], neurons, values, sums)
    else:
        _through_kernel(program, route, neurons, values, sums, False)


@inlined
def keep_largest(program: Program, route: np.void, neurons: Indices, values: Floats, largest: Floats) -> None:
    _through_kernel(program, route, neurons, values, largest, True)


@inlined
def _through_sparse(program: Program, route: np.void, neurons: Indices, values: Floats, sums: Floats) -> None:
    spans, targets, weights = program.spans[route["spans"] :], program.sparse_targets, program.weights
    offset = route["weights"]
    for event in range(len(neurons)):
        neuron, value = neurons[event], values[event]
        for synapse in range(spans[neuron], spans[neuron + 1]):
            sums[targets[u64(synapse)]] += weights[u64(offset + synapse)] * value + _TOUCH


@inlined
def _through_dense(weights: Floats, neurons: Indices, values: Floats, sums: Floats) -> None:
    """Four events share each pass over the sums, and are still added in their order."""
    size = u64(len(sums))
    in_fours = len(neurons) // 4 * 4
    for event in range(0, in_fours, 4):
        a, b, c, d = (
            neurons[event] * size,
            neurons[event + 1] * size,
            neurons[event + 2] * size,
            neurons[event + 3] * size,
        )
        w, x, y, z = values[event], values[event + 1], values[event + 2], values[event + 3]
        for n in range(size):
            total = sums[n] + weights[a + n] * w + weights[b + n] * x + weights[c + n] * y + weights[d + n] * z
            sums[n] = total + _TOUCH
    for event in range(in_fours, len(neurons)):
        _add_run(sums, u64(0), weights, neurons[event] * size, size, values[event])


@inlined
def _through_kernel(
    program: Program, route: np.void, neurons: Indices, values: Floats, sums: Floats, take_max: bool
) -> None:
    runs, weights = program.runs, program.weights
    height, width = u64(route["height"]), u64(route["width"])
    row_spans = program.spans[route["spans"] :]
    column_spans = row_spans[route["height"] + 1 :]
    for event in range(len(neurons)):
        channel, pixel = divmod(u64(neurons[event]), height * width)
        y, x = divmod(pixel, width)
        group = channel // u64(route["channels_per_group"]) * u64(route["targets_per_group"])
        kernel = u64(route["weights"]) + channel * u64(route["weights_per_channel"])
        for column in range(u64(column_spans[x]), u64(column_spans[x + u64(1)])):
            target, weight, length = group + runs[column, 0], kernel + runs[column, 1], runs[column, 2]
            for row in range(u64(row_spans[y]), u64(row_spans[y + u64(1)])):
                if take_max:
                    _raise_run(sums, target + runs[row, 0], length, values[event])
                else:
                    _add_run(sums, target + runs[row, 0], weights, weight + runs[row, 1], length, values[event])


@inlined
def _raise_run(largest: Floats, target: int, length: int, value: np.float32) -> None:
    for n in range(target, target + length):
        largest[n] = max(largest[n], value) if touched(largest[n]) else value + _TOUCH


@inlined
def _add_run(sums: Floats, target: int, weights: Floats, weight: int, length: int, value: np.float32) -> None:
    for n in range(length):
        sums[target + n] += weights[weight + n] * value + _TOUCH
