"""A data set, checked against the shape that a network takes."""

import math
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from neurosim.arrays import Ints, Shape
from neurosim.data.array_files import Samples, open_arrays
from neurosim.data.encodings import ENCODINGS, Batch, encode, infer_encoding
from neurosim.errors import InputError, at, suggest
from neurosim.files import PathLike, existing_file

MAX_STEPS = 10_000_000
_SCAN_VALUES = 2**22


@dataclass(frozen=True, eq=False)
class Dataset:
    """Samples and how to encode them."""

    name: str
    source: Samples
    samples: int
    requested_steps: int | None
    encoding: str
    seed: int
    labels: Ints | None
    notes: tuple[str, ...]

    @property
    def real_valued(self) -> bool:
        return self.encoding == "direct"

    def head(self, n: int) -> "Dataset":
        """The first `n` samples, with the same spikes."""
        return replace(self, samples=min(n, self.samples), labels=None if self.labels is None else self.labels[:n])

    def for_inputs(self, shapes: Mapping[str, Shape]) -> "Inputs":
        """`shapes` has the network's inputs, in the order in which their values stand side by side."""
        shape = next(iter(shapes.values())) if len(shapes) == 1 else (sum(map(math.prod, shapes.values())),)
        with at(self.name):
            return Inputs(self, _steps(self.source.shape, shape, self.requested_steps), math.prod(shape))


@dataclass(frozen=True, eq=False)
class Inputs:
    """A data set that is known to suit a network."""

    data: Dataset
    steps: int
    width: int

    @property
    def samples(self) -> int:
        return self.data.samples

    def batches(self, size: int) -> Iterator[Callable[[], Batch]]:
        """Reading is serial, but each batch is encoded by whichever thread calls it."""
        with at(self.data.name):
            for i, chunk in enumerate(self.data.source.chunks(size, self.samples)):
                yield partial(self._encode, chunk, i * size)

    def _encode(self, chunk: NDArray[Any], first: int) -> Batch:
        samples = chunk.reshape(len(chunk), -1, self.width)[:, : self.steps]
        with at(self.data.name):
            return encode(samples, first, self.steps, self.data.encoding, self.data.seed)


def load_data(
    source: PathLike | ArrayLike,
    *,
    labels: ArrayLike | None = None,
    encoding: str | None = None,
    steps: int | None = None,
    samples: int | None = None,
    seed: int = 0,
) -> Dataset:
    """An `.npz` or `.npy` file, or an array, of [samples, steps, ...]; with `steps`, also still frames."""
    for option, value, least in (("--steps", steps, 1), ("--samples", samples, 1), ("--seed", seed, 0)):
        if value is not None and value < least:
            raise InputError(f"{option} is {value}, but must be at least {least}.")
    if encoding is not None and (encoding := encoding.lower()) not in ENCODINGS:
        raise InputError(f"--encoding {encoding} is unknown. {suggest(encoding, ENCODINGS)}")
    path = existing_file(source) if isinstance(source, str | os.PathLike) else None
    name = str(path or "input")
    with at(name):
        arrays = open_arrays(path, "input", "labels") if path else {"input": Samples.in_memory(np.asarray(source))}
        data = arrays["input"]
        if data.dtype.kind not in "biuf" or not data.shape or 0 in data.shape:
            raise InputError(f"it holds no samples of numbers (shape {list(data.shape)}, type {data.dtype}).")
        if labels is None and "labels" in arrays:
            labels = arrays["labels"].whole()
        notes: tuple[str, ...] = ()
        if encoding is None:
            scan = max(1, _SCAN_VALUES // math.prod(data.shape[1:]))
            encoding = infer_encoding(data.dtype, data.chunks(scan, data.shape[0]))
            meaning = "spike counts" if encoding == "spikes" else "real values"
            notes = (f"The input was read as {meaning} (--encoding {encoding}).",)
        n_samples = min(samples or data.shape[0], data.shape[0])
        classes = None if labels is None else _classes(np.asarray(labels), data.shape[0])[:n_samples]
    return Dataset(name, data, n_samples, steps, encoding, seed, classes, notes)


def _same_layout(found: Shape, wanted: Shape) -> bool:
    """Equal but for axes of length 1, or one is the other flattened. Channels last is neither."""
    found, wanted = (tuple(n for n in shape if n != 1) for shape in (found, wanted))
    return found == wanted or (math.prod(found) == math.prod(wanted) and 1 in (len(found), len(wanted)))


def _steps(found: Shape, wanted: Shape, requested: int | None) -> int:
    is_series = len(found) > 1 and _same_layout(found[2:], wanted)
    is_frames = _same_layout(found[1:], wanted)
    expected = f"[samples, steps, {', '.join(map(str, wanted))}]"
    if not is_series and not is_frames:
        raise InputError(
            f"its shape is {list(found)}, but the network takes {expected}. Reshape it, with channels first."
        )
    if requested is None and (not is_series or (is_frames and len(found) <= len(wanted) + 1)):
        raise InputError(
            f"its shape is {list(found)}, but the network takes {expected}. If these are still frames, add "
            "--steps; if this is one sample, add a first axis of length 1."
        )
    steps = requested or found[1]
    if not is_frames and steps > found[1]:
        raise InputError(f"--steps is {steps}, but its samples have {found[1]} steps. Ask for at most that many.")
    if steps > MAX_STEPS:
        raise InputError(f"{steps:,} steps are past the limit of {MAX_STEPS:,}. Ask for fewer with --steps.")
    return steps


def _classes(labels: NDArray[Any], n_samples: int) -> Ints:
    if labels.shape not in ((n_samples,), (n_samples, 1)):
        raise InputError(
            f"'labels' has shape {list(labels.shape)}, but there are {n_samples} samples. Give one class number "
            "for each (use argmax on one-hot labels)."
        )
    if labels.dtype.kind not in "biuf" or not ((labels >= 0) & (labels < 2**31) & (labels == labels.round())).all():
        raise InputError("'labels' must hold class numbers, counting from 0. Convert them.")
    return labels.ravel().astype(np.int64)
