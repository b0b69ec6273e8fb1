"""Dense arrays, matched to a network's inputs and encoded a batch at a time."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neurosim.arrays import Ints, Shape
from neurosim.data.array_files import Samples
from neurosim.data.encodings import (
    OF_ARRAYS,
    OF_INTENSITIES,
    Batch,
    Frames,
    encode,
    infer_encoding,
    intensities,
    without_padding,
)
from neurosim.data.members import within
from neurosim.data.options import checked_steps
from neurosim.errors import InputError

UNNAMED = ""
_ENCODE_IMAGES = "Add --encoding bernoulli, poisson, latency or direct, whichever the network was trained with"
_BRIGHT_PIXEL = 128


def same_layout(found: Shape, wanted: Shape) -> bool:
    """Equal but for axes of length 1, or one is the other flattened. Channels last is neither."""
    found, wanted = (tuple(n for n in shape if n != 1) for shape in (found, wanted))
    return found == wanted or (math.prod(found) == math.prod(wanted) and 1 in (len(found), len(wanted)))


def side_by_side(shapes: Mapping[str, Shape]) -> Shape:
    return next(iter(shapes.values())) if len(shapes) == 1 else (sum(map(math.prod, shapes.values())),)


@dataclass(frozen=True, eq=False)
class Arrays:
    """An array for each input node, or one that is `UNNAMED` for them all."""

    parts: Mapping[str, Samples]

    def __post_init__(self) -> None:
        for part in self.parts.values():
            if part.dtype.kind not in "biuf" or not part.shape or 0 in part.shape:
                raise InputError(f"it holds no samples of numbers (shape {list(part.shape)}, type {part.dtype}).")
        if len({part.shape[0] for part in self.parts.values()}) != 1:
            counts = ", ".join(f"'{name}' has {part.shape[0]}" for name, part in self.parts.items())
            raise InputError(f"its inputs need the same number of samples, but {counts or 'there are none'}.")

    def __len__(self) -> int:
        return next(iter(self.parts.values())).shape[0]

    def choose_encoding(self, given: str | None) -> tuple[str, list[str]]:
        """The encoding, and the notes that it calls for."""
        are_images = any(part.are_images for part in self.parts.values())
        if given is None and are_images:
            raise InputError(f"it holds still images, which need an encoding. {_ENCODE_IMAGES}, and --steps.")
        if given is None:
            found = {infer_encoding(part.dtype, part.scan()) for part in self.parts.values()}
            encoding, meaning = ("direct", "real values") if "direct" in found else ("spikes", "spike counts")
            return encoding, [f"The input was read as {meaning} (--encoding {encoding})."]
        if given not in OF_ARRAYS:
            raise InputError(f"--encoding {given} is for event recordings. Choose from: {', '.join(OF_ARRAYS)}.")
        return given, ["Pixels were divided by 255."] if are_images and given == "direct" else []

    def feed(
        self, shapes: Mapping[str, Shape], requested: int | None, encoding: str, is_inferred: bool, seed: int
    ) -> "DenseFeed":
        wanted = self._wanted(shapes)
        steps = {}
        for name, shape in wanted.items():
            with within(name and f"input.{name}"):
                steps[name] = _steps(self.parts[name], shape, requested)
                _check_encoding(self.parts[name], shape, steps[name], encoding, is_inferred)
        if len(set(steps.values())) > 1:
            found = ", ".join(f"'{name}' has {n}" for name, n in steps.items())
            raise InputError(f"its inputs differ in their steps: {found}. Pad them, or cut them with --steps.")
        widths = [math.prod(shape) for shape in wanted.values()]
        lengths = np.full(len(self), max(steps.values()))
        return DenseFeed([self.parts[name] for name in wanted], widths, max(steps.values()), lengths, encoding, seed)

    def _wanted(self, shapes: Mapping[str, Shape]) -> Mapping[str, Shape]:
        if UNNAMED in self.parts:
            return {UNNAMED: side_by_side(shapes)}
        if set(self.parts) != set(shapes):
            raise InputError(
                f"it has arrays for {', '.join(map(repr, self.parts))}, but the network's inputs are "
                f"{', '.join(map(repr, shapes))}. Give one array for each, named input.<node>."
            )
        return shapes


@dataclass(frozen=True, eq=False)
class DenseFeed:
    parts: list[Samples]
    widths: list[int]
    steps: int
    lengths: Ints
    """The steps for which each sample runs. Beyond them it is padding."""
    encoding: str
    seed: int

    def batches(self, size: int, stop: int) -> Iterator[Callable[[], Batch | Frames]]:
        for i, chunks in enumerate(zip(*(part.chunks(size, stop) for part in self.parts), strict=True)):
            yield partial(self._encode, chunks, i * size)

    def still_pictures(self) -> "DenseFeed | None":
        """Return the samples as their own values in one step each, or None if they have steps."""
        if any(math.prod(part.shape[1:]) != width for part, width in zip(self.parts, self.widths, strict=True)):
            return None
        return replace(self, steps=1, lengths=np.ones_like(self.lengths), encoding="direct")

    def _encode(self, chunks: tuple[NDArray[Any], ...], first: int) -> Batch | Frames:
        parts = list(map(self._values, self.parts, self.widths, chunks))
        if len(parts) > 1:
            length = max(part.shape[1] for part in parts)
            parts = [np.dstack([np.broadcast_to(part, (len(part), length, part.shape[2])) for part in parts])]
        encoded = encode(parts[0], first, self.steps, self.encoding, self.seed)
        return without_padding(encoded, self.lengths[first : first + len(parts[0])], self.steps)

    def _values(self, part: Samples, width: int, chunk: NDArray[Any]) -> NDArray[Any]:
        values = chunk.reshape(len(chunk), -1, width)[:, : self.steps]
        if self.encoding in OF_INTENSITIES or (part.are_images and self.encoding == "direct"):
            return intensities(values, self.encoding)
        return values


def _steps(part: Samples, wanted: Shape, requested: int | None) -> int:
    found = part.shape
    is_series = len(found) > 1 and same_layout(found[2:], wanted) and not part.are_images
    is_frames = same_layout(found[1:], wanted)
    expected = f"[samples, steps, {', '.join(map(str, wanted))}]"
    if part.are_images and not is_frames:
        raise InputError(
            f"its images are {list(found[1:])} (channels, height, width), but the network takes {list(wanted)}. "
            "Check that the two belong together, or convert the images."
        )
    if part.are_images and requested is None:
        raise InputError("it holds still images. Add --steps, to say for how long each is shown.")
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
    return checked_steps(steps, math.prod(wanted))


def _check_encoding(part: Samples, wanted: Shape, steps: int, encoding: str, is_inferred: bool) -> None:
    is_still = same_layout(part.shape[1:], wanted)
    if encoding == "latency" and not is_still:
        raise InputError("latency coding needs still frames, but its samples have steps. Choose another encoding.")
    if is_still and is_inferred and part.dtype.kind in "iu":
        largest = max(int(chunk.max()) for chunk in part.scan())
        could_be_a_series = steps == 1 and part.shape[1:2] == (1,)
        if largest >= (_BRIGHT_PIXEL if could_be_a_series else 2):
            raise InputError(
                f"its still frames hold whole numbers up to {largest}, which look like pixels. {_ENCODE_IMAGES}; "
                "if they are spike counts, add --encoding spikes."
            )
