"""Encodings: how the values of a sample become the events that enter a network.

A *frame* is one step of one sample. The frames of a batch are numbered in a row, sample after sample, and the
*position* of a value is frame × width + neuron, where the width is the number of input neurons.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from neurosim.common.arrays import Floats, Indices, Ints, ceil_div
from neurosim.common.messages import Message, with_options
from neurosim.errors import InputError

SAMPLED = ("bernoulli", "poisson")
"""The encodings that draw spikes at random."""
FOR_INTENSITIES = (*SAMPLED, "latency")
"""The encodings that make spikes of values from 0 to 1."""
IMAGES_OF_EVENTS = ("binary", "intensity")
"""The encodings that make an image of the events in a bin, or in a whole recording."""
FOR_ARRAYS = ("spikes", "direct", *FOR_INTENSITIES)
FOR_EVENTS = ("spikes", *IMAGES_OF_EVENTS)
ENCODINGS = (*FOR_ARRAYS, *IMAGES_OF_EVENTS)
REAL_VALUED = ("direct", "intensity")
"""The encodings whose events carry real values, so that the first layer must multiply."""

MAX_SPIKES_PER_STEP = 2**15 - 1
"""The most spikes of one neuron in one step."""


class EventBatch(NamedTuple):
    """The non-zero inputs of consecutive samples. Those of frame i are at `starts[i]:starts[i + 1]`."""

    starts: Ints
    neuron: Indices
    value: Floats

    @classmethod
    def at_positions(cls, position: Ints, value: NDArray[Any], frames: int, width: int) -> "EventBatch":
        """Return the batch that has these values at these ascending positions."""
        frame_positions = np.arange(frames + 1) * width
        starts = np.searchsorted(position, frame_positions)
        # Narrow numbers are quicker. Both sides may wrap round, but their difference is still right.
        neuron = position.astype(np.uint32)
        neuron -= frame_positions[:-1].astype(np.uint32).repeat(np.diff(starts))
        return cls(starts, neuron, value.astype(np.float32, copy=False))

    @classmethod
    def joined(cls, batches: Iterable["EventBatch"]) -> "EventBatch":
        """Return one batch with the frames of all, in their order."""
        starts, neurons, values = zip(*batches, strict=True)
        frame_sizes = np.concatenate([[0], *map(np.diff, starts)])
        return cls(np.cumsum(frame_sizes), np.concatenate(neurons), np.concatenate(values))

    def repeated(self, times: int) -> "EventBatch":
        """Return the batch in which each frame comes so many times in a row."""

        def of_each_frame(array: NDArray[Any]) -> NDArray[Any]:
            return np.concatenate([np.tile(frame, times) for frame in np.split(array, self.starts[1:-1])])

        starts = np.concatenate([[0], np.diff(self.starts).repeat(times).cumsum()])
        return EventBatch(starts, of_each_frame(self.neuron), of_each_frame(self.value))


class Frames(NamedTuple):
    """Spike counts in bytes, or finite real values. The engine lists their events faster than NumPy can."""

    values: NDArray[np.uint8] | Floats
    """[frame, neuron]"""


def as_batch(encoded: EventBatch | Frames) -> EventBatch:
    """Return either form of encoded input as a list of events."""
    if isinstance(encoded, EventBatch):
        return encoded
    position, value = _nonzero(encoded.values)
    return EventBatch.at_positions(position, value, *encoded.values.shape)


@np.errstate(invalid="ignore")
def infer_encoding(dtype: np.dtype[Any], chunks: Iterable[NDArray[Any]], are_counts: bool) -> str:
    """Return "spikes" or "direct" for an array, which `chunks` yields in parts.

    The whole array decides, so that no sample is counted by another rule than the rest.
    """
    if dtype.kind != "f":
        return "spikes"
    largest = 0.0
    for chunk in chunks:
        _, values = _nonzero(chunk)
        if not ((values > 0) & (values == np.rint(values))).all():
            return "direct"
        largest = max(largest, values.max(initial=0))
    if largest > 1 and not are_counts:
        raise InputError(
            f"it holds whole numbers up to {largest:g} as floats, which could be spike counts or real values. ",
            with_options("Add {encoding:spikes} or {encoding:direct}."),
        )
    return "spikes"


def scaled(samples: NDArray[Any], full_scale: float, encoding: str) -> NDArray[Any]:
    """Return the samples divided by `full_scale`. If the encoding takes intensities, others are refused."""
    needs_check = encoding in FOR_INTENSITIES and not (samples.dtype == np.uint8 and full_scale >= 255)
    if needs_check and not ((samples >= 0) & (samples <= full_scale)).all():
        raise InputError(
            f"{encoding} coding needs intensities from 0 to {full_scale:g}, but it holds {samples.min():g} to "
            f"{samples.max():g}. ",
            with_options("Scale the values, or give the one that stands for 1 with {full_scale}."),
        )
    if full_scale == 1:
        return samples
    return np.asarray(samples.astype(np.float32) / np.float32(full_scale))


def encode(samples: NDArray[Any], indices: Ints, steps: int, encoding: str, seed: int) -> EventBatch | Frames:
    """Return the events of scaled samples, whose places in the data set are `indices`.

    `samples` is [sample, step, neuron]. With only one step, each is a still picture that is shown for all `steps`.
    """
    n_samples, _, width = samples.shape
    if encoding == "latency":
        return _latency_spikes(samples, steps)
    if encoding in FOR_INTENSITIES:
        samples = _random_spikes(samples, indices, steps, encoding, seed)
    if samples.dtype in (np.uint8, np.bool_):
        samples = np.broadcast_to(samples, (n_samples, steps, width))
        return Frames(np.ascontiguousarray(samples).reshape(-1, width).view(np.uint8))
    own_steps = samples.shape[1]
    if samples.dtype == np.float32 and encoding == "direct" and own_steps == steps and np.isfinite(samples).all():
        return Frames(np.ascontiguousarray(samples).reshape(-1, width))
    position, value = _nonzero(samples)
    _check_values(position, value, indices, own_steps, width, encoding)
    events = EventBatch.at_positions(position, value, n_samples * own_steps, width)
    return events if own_steps == steps else events.repeated(steps)


def without_padding(encoded: EventBatch | Frames, lengths: Ints, steps: int) -> EventBatch | Frames:
    """Return samples that were padded with zeros to `steps`, cut back to their own `lengths`."""
    if (lengths == steps).all():
        return encoded
    is_kept = (np.arange(steps) < lengths[:, None]).ravel()
    if isinstance(encoded, Frames):
        return Frames(encoded.values[is_kept])
    # The padding has no events, so only its frames have to go.
    return encoded._replace(starts=encoded.starts[np.append(is_kept, True)])


def _nonzero(array: NDArray[Any]) -> tuple[Ints, NDArray[Any]]:
    """Return the positions of the values that are not zero, and those values."""
    flat = array.ravel()
    position = np.flatnonzero(flat != 0)
    return position, flat.take(position)


@np.errstate(invalid="ignore")
def _check_values(position: Ints, value: NDArray[Any], indices: Ints, steps: int, width: int, encoding: str) -> None:
    """Refuse the first value that the engine cannot take, and say where it is."""
    value = value.astype(np.promote_types(value.dtype, np.float32), copy=False)
    if encoding == "spikes":
        is_valid = (value > 0) & (value <= MAX_SPIKES_PER_STEP) & (value == np.rint(value))
        remedy = Message(
            f"A spike count is a whole number from 0 to {MAX_SPIKES_PER_STEP:,}",
            with_options("; for real values add {encoding:direct}."),
        )
    else:
        is_valid = (value >= np.finfo(np.float32).min) & (value <= np.finfo(np.float32).max)
        remedy = Message("Inputs must be finite.")
    if not is_valid.all():
        first = is_valid.argmin()
        sample, step = divmod(int(position[first]) // width, steps)
        raise InputError(f"sample {indices[sample]}, step {step} holds {value[first]:g}. ", remedy)


def _random_spikes(intensities: NDArray[Any], indices: Ints, steps: int, encoding: str, seed: int) -> NDArray[Any]:
    """Return Bernoulli or Poisson spikes, as [sample, step, neuron]."""
    n_samples, _, width = intensities.shape
    spikes: NDArray[Any] = np.empty((n_samples, steps, width), np.uint8 if encoding == "poisson" else np.bool_)
    for index, intensity, own in zip(indices.tolist(), intensities, spikes, strict=True):
        # A generator for each sample keeps its spikes the same, however the data set is cut into batches.
        rng = np.random.default_rng([seed, index])
        if encoding == "poisson":
            own[:] = rng.poisson(intensity.astype(np.float64), own.shape)
        else:
            _draw_bernoulli(rng, intensity, own)
    return spikes


def _draw_bernoulli(rng: np.random.Generator, chance: NDArray[Any], spikes: NDArray[Any]) -> None:
    """Fill `spikes` with `rng.random(shape, float32) < chance`. Comparing its 24 random bits themselves is faster."""
    bits = rng.bit_generator.random_raw(ceil_div(spikes.size, 2)).view(np.uint32)[: spikes.size]
    bits >>= 8
    np.less(bits.reshape(spikes.shape), np.ceil(chance * np.float32(2**24)).astype(np.uint32), out=spikes)


def _latency_spikes(intensities: NDArray[Any], steps: int) -> EventBatch:
    """Return one spike for each intensity above 0: in the first step for 1, and linearly later for lower ones."""
    n_samples, _, width = intensities.shape
    pixel, intensity = _nonzero(intensities)
    step = np.rint((1 - intensity.astype(np.float64)) * (steps - 1)).astype(np.int64)
    frame = pixel // width * steps + step
    position = np.sort(frame * width + pixel % width)
    return EventBatch.at_positions(position, np.ones(len(position)), n_samples * steps, width)
