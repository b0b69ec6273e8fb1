"""A data set, checked against the inputs that a network takes."""

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from neurosim.common.arrays import Ints, Shape
from neurosim.common.messages import Option, public, with_options
from neurosim.data import options, selection
from neurosim.data.binning import Account, EventFeed, Recordings, notes_on
from neurosim.data.dense_arrays import Arrays, DenseFeed, side_by_side
from neurosim.data.encodings import ENCODINGS, REAL_VALUED, EventBatch, Frames, as_batch
from neurosim.data.selection import FoundSamples
from neurosim.data.sources import as_array, open_object, open_path
from neurosim.errors import InputError, at_least, errors_at


@dataclass(frozen=True, eq=False)
class Dataset:
    """Samples and how to encode them. It can be read any number of times, and pickled."""

    name: str
    source: Arrays | Recordings
    samples: int
    requested_steps: int | None
    encoding: str
    encoding_is_inferred: bool
    seed: int
    labels: Ints | None
    loading_notes: tuple[str, ...]
    accounts: dict[int, Account] = field(default_factory=dict)
    lengths: Ints | None = None
    """Each sample's own steps, for which it runs unless steps were requested. None if an array's shape tells."""
    step_time_s: float | None = None
    """The real length of a step, if it is known. It changes no spike."""
    layout_is_given: bool = False
    """Whether it has been said which axis of an array counts the steps."""
    sample_kind: str | None = None
    """Whether a sample's steps code one picture or are a series, if the user has said."""

    @property
    def real_valued(self) -> bool:
        return self.encoding in REAL_VALUED

    @property
    def notes(self) -> tuple[str, ...]:
        """Events are counted as they are read, so ask after a pass over the data."""
        if isinstance(self.source, Arrays):
            return self.loading_notes
        accounts = [account for _, account in sorted(self.accounts.copy().items())]
        return (*self.loading_notes, *notes_on(accounts, self.source.options))

    def head(self, n: int) -> "Dataset":
        """The first `n` samples, with the same spikes."""
        labels = None if self.labels is None else self.labels[:n]
        lengths = None if self.lengths is None else self.lengths[:n]
        return replace(self, samples=min(n, self.samples), labels=labels, lengths=lengths, accounts={})

    def described(self, step_time: float | str | None, sample_kind: str | None) -> "Dataset":
        """Return the same samples, with what the user says of their steps."""
        return replace(
            self,
            step_time_s=options.step_time_s(step_time) or self.step_time_s,
            sample_kind=options.word(Option("sample_kind"), sample_kind, options.SAMPLE_KINDS) or self.sample_kind,
        )

    def for_inputs(self, shapes: Mapping[str, Shape]) -> "Inputs":
        """`shapes` has the network's inputs, in the order in which their values stand side by side."""
        source, steps = self.source, self.requested_steps
        own_lengths = self.lengths if steps is None else None
        if own_lengths is not None:
            steps = int(own_lengths.max())
        feed: DenseFeed | EventFeed
        with errors_at(self.name):
            if isinstance(source, Arrays):
                feed = source.feed(shapes, steps, self.encoding, self.encoding_is_inferred, self.seed)
            else:
                feed = source.feed(side_by_side(shapes), steps or 1, self.encoding, self.accounts)
        return Inputs(self, feed if own_lengths is None else replace(feed, lengths=own_lengths))


@dataclass(frozen=True, eq=False)
class Inputs:
    """A data set that is known to suit a network."""

    data: Dataset
    feed: DenseFeed | EventFeed
    drawn: Ints | None = None
    """Which of the feed's samples these are, if not the first."""

    @property
    def _indices(self) -> Ints:
        return np.arange(self.samples) if self.drawn is None else self.drawn

    def fair_draw(self, n: int) -> "Inputs":
        """`n` samples from all over the data and from every class, with the spikes that they have in a whole run."""
        chosen = selection.draw_fairly(n, self.samples, self.data.labels)
        labels = None if self.data.labels is None else self.data.labels[chosen]
        data = replace(self.data, samples=len(chosen), labels=labels, lengths=self.lengths[chosen])
        return Inputs(data, self.feed, self._indices[chosen])

    @property
    def samples(self) -> int:
        return self.data.samples

    @property
    def steps(self) -> int:
        """Of the longest sample."""
        return self.feed.steps

    @property
    def lengths(self) -> Ints:
        """The steps of each sample."""
        return self.feed.lengths[: self.samples] if self.drawn is None else self.feed.lengths[self.drawn]

    def batches(self, size: int) -> Iterator[Callable[[], EventBatch]]:
        for encode in self.compact_batches(size):
            yield partial(lambda encode: as_batch(encode()), encode)

    def compact_batches(self, size: int) -> Iterator[Callable[[], EventBatch | Frames]]:
        """Arrays are read serially, but each batch is encoded by whichever thread calls it."""
        with errors_at(self.data.name):
            for encode in self.feed.batches(size, self._indices):
                yield partial(self._named, encode)

    def _named(self, encode: Callable[[], EventBatch | Frames]) -> EventBatch | Frames:
        with errors_at(self.data.name):
            return encode()


@public()
def load_data(
    source: object,
    *,
    labels: ArrayLike | None = None,
    encoding: str | None = None,
    steps: int | None = None,
    samples: int | None = None,
    seed: int = 0,
    split: str | None = None,
    layout: str | None = None,
    full_scale: float | None = None,
    key: str | None = None,
    alpha: str | None = None,
    classes: str | Sequence[str] | None = None,
    step_time: float | str | None = None,
    sample_kind: str | None = None,
    bin: float | str | None = None,
    start: float | str | None = None,
    time_unit: str | None = None,
    sensor: options.PixelNumbers | None = None,
    crop: options.PixelNumbers | None = None,
    downsample: int | None = None,
    polarity: str | None = None,
    on_value: int | None = None,
    flip: str | None = None,
    columns: str | Sequence[str] | None = None,
) -> Dataset:
    """A file, a folder, an array, a dict of arrays by input node, or any iterable of samples.

    `step_time` is the real length of a step, by default `bin`. `sample_kind` says whether a sample's steps code one
    "picture" or are a "series". Neither changes a spike.

    The options from `bin` on are for events. A time is in seconds, or text such as "1ms".
    """
    reading = options.ReadOptions.of(locals())
    at_least(Option("steps"), steps, 1)
    at_least(Option("seed"), seed, 0)
    encoding = options.word(Option("encoding"), encoding, ENCODINGS)
    layout = options.word(Option("layout"), layout, list(options.LAYOUTS))
    if full_scale is not None and not 1 <= full_scale < math.inf:
        raise InputError(Option("full_scale"), f" is {full_scale}, but must be a number from 1.")
    name = name_of(source)
    with errors_at(name):
        given_labels = None if labels is None else as_array(labels)
        found = open_source(source, reading, given_labels)
        data = _with_options(found, reading, layout, full_scale)
        chosen, notes = data.choose_encoding(encoding)
        if isinstance(data, Arrays):
            data, scale_notes = data.with_full_scale(chosen, full_scale)
            notes += scale_notes
        numbers = _class_numbers(found, given_labels, data)
        kept = selection.kept_samples(samples, len(data), numbers)
        notes += _notes_on_draw(kept if found.kept is None else found.kept)
        if len(kept) < len(data):
            data = data.take(kept)
        lengths = None if found.lengths is None else found.lengths[kept]
        if isinstance(data, Recordings) and steps is None:
            lengths = data.lengths()
    dataset = Dataset(
        name=name,
        source=data,
        samples=len(kept),
        requested_steps=steps,
        encoding=chosen,
        encoding_is_inferred=encoding is None,
        seed=seed,
        labels=None if numbers is None else numbers[kept],
        loading_notes=(*found.notes, *notes),
        lengths=lengths,
        layout_is_given=layout is not None,
        step_time_s=reading.events.bin / 1e9 if reading.events.bin else found.step_time_s,
    )
    return dataset.described(step_time, sample_kind)


def name_of(source: object) -> str:
    return str(Path(source)) if isinstance(source, str | os.PathLike) else "input"


def open_source(source: object, reading: options.ReadOptions, labels: NDArray[Any] | None = None) -> FoundSamples:
    if isinstance(source, str | os.PathLike):
        return open_path(Path(source), reading)
    return open_object(source, reading, labels)


def _with_options(
    found: FoundSamples, reading: options.ReadOptions, layout: str | None, full_scale: float | None
) -> Arrays | Recordings:
    """An option that this kind of data has no use for is refused."""
    if reading.split not in (None, "all") and not found.is_split:
        raise InputError(with_options("it has no train and test splits. Leave out {split}."))
    if reading.classes and not found.has_class_folders:
        raise InputError(with_options("it has no folder for each class. Leave out {classes}."))
    data = found.source
    if isinstance(data, Recordings):
        if layout or full_scale:
            raise InputError(
                "it holds events, and ", Option("layout" if layout else "full_scale"), " is only for arrays."
            )
        return replace(data, options=reading.events)
    if given := reading.events.given():
        raise InputError("it holds frames, and ", given[0], " is only for event recordings. Leave it out.")
    return data if layout is None else data.steps_moved_from(options.LAYOUTS[layout])


def _class_numbers(found: FoundSamples, given: NDArray[Any] | None, data: Arrays | Recordings) -> Ints | None:
    """The labels that the user gave, or else those that were found."""
    if given is None and found.labels is None:
        return None
    labels = as_array(found.labels) if given is None else given
    if given is not None and found.kept is not None and labels.ndim and len(labels) > found.kept[-1]:
        labels = labels[found.kept]
    if labels.shape not in ((len(data),), (len(data), 1)):
        remedy = "Give one class number for each (use argmax on one-hot labels)."
        if isinstance(data, Arrays) and labels.shape == data.first.shape[1:2] and not data.first.layout_is_known:
            remedy = with_options("If the input has its steps before its samples, add {layout:steps-first}.")
        raise InputError(f"'labels' has shape {list(labels.shape)}, but there are {len(data)} samples. ", remedy)
    is_numeric = labels.dtype.kind in "biuf"
    if not is_numeric or not ((labels >= 0) & (labels < np.float64(2**31)) & (labels == labels.round())).all():
        raise InputError("'labels' must hold class numbers, counting from 0. Convert them.")
    return labels.ravel().astype(np.int64)


def _notes_on_draw(places: Ints) -> list[str]:
    """`places` are those of the kept samples in the whole source."""
    if places[-1] >= len(places):
        return [f"The data is sorted by class, so the {len(places):,} samples were drawn from all of it."]
    return []
