"""Finding the few items of a long array that hold anything."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from neurosim.arrays import Floats, Indices, Ints
from neurosim.data.encodings import Batch, Frames
from neurosim.engine.jit import inlined, kernel, trailing_zeros, u64
from neurosim.engine.lanes import above


@inlined
def list_above(items: NDArray[Any], limit: Any, found: Indices) -> int:
    """Put the indices of the items above the limit in `found`, and count them."""
    count, whole = 0, len(items) // 64 * 64
    for block in range(0, whole, 64):
        bits = above(items, block, limit)
        while bits:
            found[u64(count)] = block + trailing_zeros(bits)
            count, bits = count + 1, bits & (bits - 1)
    for index in range(whole, len(items)):
        if items[u64(index)] > limit:
            found[u64(count)] = index
            count += 1
    return count


def as_events(batch: Batch | Frames) -> Batch:
    if isinstance(batch, Batch):
        return batch
    frames = batch.counts.view()
    # Numba would compile again for a writable array.
    frames.flags.writeable = False
    size = np.count_nonzero(frames)
    events = Batch(np.zeros(len(frames) + 1, np.int64), np.empty(size, np.uint32), np.empty(size, np.float32))
    _list_frames(frames, *events)
    return events


@kernel
def _list_frames(frames: NDArray[np.uint8], starts: Ints, neuron: Indices, value: Floats) -> None:
    for frame in range(len(frames)):
        first, counts = starts[frame], frames[frame]
        starts[frame + 1] = first + list_above(counts, np.uint8(0), neuron[first:])
        for event in range(u64(first), u64(starts[frame + 1])):
            value[event] = counts[neuron[event]]
