"""From the values in a sample to input events."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from neurosim.arrays import Floats, Indices, Ints
from neurosim.errors import InputError

ENCODINGS = ("spikes", "direct", "bernoulli")
MAX_SPIKES_PER_STEP = 2**15 - 1


class Batch(NamedTuple):
    """The non-zero inputs of consecutive samples. Step t of sample s holds `starts[s * steps + t]` onwards."""

    starts: Ints
    neuron: Indices
    value: Floats


def infer_encoding(dtype: np.dtype[Any], chunks: Iterable[NDArray[Any]]) -> str:
    """Decide once for the whole input, so that no sample is counted by another rule than the rest."""
    if dtype.kind != "f":
        return "spikes"
    largest = 0.0
    for chunk in chunks:
        values = _nonzero(chunk)[1]
        if not ((values > 0) & (values == np.rint(values))).all():
            return "direct"
        largest = max(largest, values.max(initial=0))
    if largest > 1:
        raise InputError(
            f"it holds whole numbers up to {largest:g} as floats, which could be spike counts or real values. "
            "Add --encoding spikes or --encoding direct."
        )
    return "spikes"


def encode(samples: NDArray[Any], first: int, steps: int, encoding: str, seed: int) -> Batch:
    """`samples` is [sample, step or 1, neuron], and `first` is the index of its first in the data set."""
    n_samples, _, width = samples.shape
    if encoding == "bernoulli":
        samples = _bernoulli(samples, first, steps, seed)
    position, value = _nonzero(np.broadcast_to(samples, (n_samples, steps, width)))
    if encoding == "spikes":
        valid = (value > 0) & (value <= MAX_SPIKES_PER_STEP) & (value == np.rint(value))
        remedy = f"A spike count is a whole number from 0 to {MAX_SPIKES_PER_STEP:,}; for real values add "
        remedy += "--encoding direct."
    else:
        valid, remedy = np.abs(value) <= np.finfo(np.float32).max, "Inputs must be finite."
    if not valid.all():
        sample, step = divmod(int(position[~valid][0]) // width, steps)
        raise InputError(f"sample {first + sample}, step {step} holds {value[~valid][0]:g}. {remedy}")
    starts = np.searchsorted(position, np.arange(n_samples * steps + 1) * width)
    return Batch(starts, (position - position // width * width).astype(np.uint32), value.astype(np.float32))


def _nonzero(array: NDArray[Any]) -> tuple[Ints, NDArray[np.floating[Any]]]:
    flat = array.ravel()
    position = np.flatnonzero(flat != 0)
    return position, flat[position].astype(np.promote_types(flat.dtype, np.float32))


def _bernoulli(samples: NDArray[Any], first: int, steps: int, seed: int) -> NDArray[np.bool_]:
    chance = samples / np.float32(255) if samples.dtype == np.uint8 else samples
    if not ((chance >= 0) & (chance <= 1)).all():
        raise InputError(
            f"bernoulli coding needs intensities from 0 to 1, or 8-bit pixels, but it holds {chance.min():g} to "
            f"{chance.max():g}. Scale the values."
        )
    shape = (steps, samples.shape[2])
    # A generator for each sample keeps its spikes the same however the data set is cut into batches.
    generators = (np.random.default_rng([seed, first + i]) for i in range(len(samples)))
    return np.stack([rng.random(shape, np.float32) < p for rng, p in zip(generators, chance, strict=True)])
