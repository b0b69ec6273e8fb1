"""From the values in a sample to input events."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from neurosim.common.arrays import Floats, Indices, Ints
from neurosim.common.messages import Message, with_options
from neurosim.errors import InputError

OF_INTENSITIES = ("bernoulli", "poisson", "latency")
OF_ARRAYS = ("spikes", "direct", *OF_INTENSITIES)
OF_EVENTS = ("spikes", "binary", "intensity")
ENCODINGS = (*OF_ARRAYS, *OF_EVENTS[1:])
REAL_VALUED = ("direct", "intensity")
MAX_SPIKES_PER_STEP = 2**15 - 1


class EventBatch(NamedTuple):
    """The non-zero inputs of consecutive samples. With their steps numbered in a row, step i begins at `starts[i]`."""

    starts: Ints
    neuron: Indices
    value: Floats

    @classmethod
    def at_positions(cls, position: Ints, value: NDArray[Any], frames: int, width: int) -> "EventBatch":
        """`position` is frame * width + neuron, ascending."""
        starts = np.searchsorted(position, np.arange(frames + 1) * width)
        return cls(starts, (position - position // width * width).astype(np.uint32), value.astype(np.float32))

    @classmethod
    def joined(cls, batches: Iterable["EventBatch"]) -> "EventBatch":
        starts, neurons, values = zip(*batches, strict=True)
        ends = np.cumsum(np.concatenate([[0], *map(np.diff, starts)]))
        return cls(ends, np.concatenate(neurons), np.concatenate(values))


class Frames(NamedTuple):
    """Spike counts in bytes, which need no checking and which the engine lists faster than NumPy can."""

    counts: NDArray[np.uint8]
    """[step, neuron], with the steps of consecutive samples in a row."""


def without_padding(encoded: EventBatch | Frames, lengths: Ints, steps: int) -> EventBatch | Frames:
    """Cut samples that were padded with zeros to `steps` back to their own `lengths`."""
    if (lengths == steps).all():
        return encoded
    is_kept = (np.arange(steps) < lengths[:, None]).ravel()
    if isinstance(encoded, Frames):
        return Frames(encoded.counts[is_kept])
    return encoded._replace(starts=encoded.starts[np.append(is_kept, True)])


def as_batch(encoded: EventBatch | Frames) -> EventBatch:
    if isinstance(encoded, EventBatch):
        return encoded
    return EventBatch.at_positions(*_nonzero(encoded.counts), *encoded.counts.shape)


@np.errstate(invalid="ignore")
def infer_encoding(dtype: np.dtype[Any], chunks: Iterable[NDArray[Any]], are_counts: bool) -> str:
    """Decide once for the whole input, so that no sample is counted by another rule than the rest."""
    if dtype.kind != "f":
        return "spikes"
    largest = 0.0
    for chunk in chunks:
        values = _nonzero(chunk)[1]
        if not ((values > 0) & (values == np.rint(values))).all():
            return "direct"
        largest = max(largest, values.max(initial=0))
    if largest > 1 and not are_counts:
        raise InputError(
            f"it holds whole numbers up to {largest:g} as floats, which could be spike counts or real values. ",
            with_options("Add {encoding:spikes} or {encoding:direct}."),
        )
    return "spikes"


def encode(samples: NDArray[Any], indices: Ints, steps: int, encoding: str, seed: int) -> EventBatch | Frames:
    """`samples` is [sample, step or 1, neuron], and `indices` are their places in the data set.

    The encodings of intensities take values from 0 to 1.
    """
    n_samples, _, width = samples.shape
    if encoding == "latency":
        return _latency(samples, steps)
    if encoding in OF_INTENSITIES:
        samples = _sampled(samples, indices, steps, encoding, seed)
    samples = np.broadcast_to(samples, (n_samples, steps, width))
    if samples.dtype in (np.uint8, np.bool_):
        return Frames(np.ascontiguousarray(samples).reshape(-1, width).view(np.uint8))
    position, value = _nonzero(samples)
    _check(position, value, indices, steps, width, encoding)
    return EventBatch.at_positions(position, value, n_samples * steps, width)


@np.errstate(invalid="ignore")
def _check(position: Ints, value: NDArray[Any], indices: Ints, steps: int, width: int, encoding: str) -> None:
    value = value.astype(np.promote_types(value.dtype, np.float32), copy=False)
    if encoding == "spikes":
        valid = (value > 0) & (value <= MAX_SPIKES_PER_STEP) & (value == np.rint(value))
        counts = f"A spike count is a whole number from 0 to {MAX_SPIKES_PER_STEP:,}"
        remedy: str = Message(counts, with_options("; for real values add {encoding:direct}."))
    else:
        valid, remedy = np.abs(value) <= np.finfo(np.float32).max, "Inputs must be finite."
    if not valid.all():
        sample, step = divmod(int(position[~valid][0]) // width, steps)
        raise InputError(f"sample {indices[sample]}, step {step} holds {value[~valid][0]:g}. ", remedy)


def _nonzero(array: NDArray[Any]) -> tuple[Ints, NDArray[Any]]:
    flat = array.ravel()
    position = np.flatnonzero(flat != 0)
    return position, flat.take(position)


def scaled(samples: NDArray[Any], full_scale: float, encoding: str) -> NDArray[Any]:
    """Divided by `full_scale`, and checked if the encoding takes intensities."""
    is_in_range = samples.dtype == np.uint8 and full_scale >= 255
    if encoding in OF_INTENSITIES and not is_in_range and not ((samples >= 0) & (samples <= full_scale)).all():
        raise InputError(
            f"{encoding} coding needs intensities from 0 to {full_scale:g}, but it holds {samples.min():g} to "
            f"{samples.max():g}. ",
            with_options("Scale the values, or give the one that stands for 1 with {full_scale}."),
        )
    return samples if full_scale == 1 else np.asarray(samples.astype(np.float32) / np.float32(full_scale))


def _sampled(intensity: NDArray[Any], indices: Ints, steps: int, encoding: str, seed: int) -> NDArray[Any]:
    shape = (steps, intensity.shape[2])
    # A generator for each sample keeps its spikes the same however the data set is cut into batches.
    samples = (
        (np.random.default_rng([seed, i]), sample) for i, sample in zip(indices.tolist(), intensity, strict=True)
    )
    if encoding == "poisson":
        return np.stack([rng.poisson(mean.astype(np.float64), shape).astype(np.uint8) for rng, mean in samples])
    return np.stack([rng.random(shape, np.float32) < chance for rng, chance in samples])


def _latency(intensity: NDArray[Any], steps: int) -> EventBatch:
    """One spike for each value above 0: in the first step for 1, and linearly later towards the last step."""
    n_samples, _, width = intensity.shape
    pixel, value = _nonzero(intensity)
    step = np.rint((1 - value.astype(np.float64)) * (steps - 1)).astype(np.int64)
    position = np.sort((pixel // width * steps + step) * width + pixel % width)
    return EventBatch.at_positions(position, np.ones(len(position)), n_samples * steps, width)
