"""A data set, checked against the inputs that a network takes."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from neurosim.arrays import Ints, Shape
from neurosim.data import options
from neurosim.data.dense import Arrays, DenseFeed, side_by_side
from neurosim.data.encodings import ENCODINGS, REAL_VALUED, Batch, Frames, as_batch
from neurosim.data.events.binning import Account, EventFeed, Recordings, notes_on
from neurosim.data.objects import as_array, open_object
from neurosim.data.paths import open_path
from neurosim.errors import InputError, at, at_least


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
            sample_kind=options.word("--sample-kind", sample_kind, options.SAMPLE_KINDS) or self.sample_kind,
        )

    def for_inputs(self, shapes: Mapping[str, Shape]) -> "Inputs":
        """`shapes` has the network's inputs, in the order in which their values stand side by side."""
        source, steps = self.source, self.requested_steps
        own_lengths = self.lengths if steps is None else None
        if own_lengths is not None:
            steps = int(own_lengths.max())
        feed: DenseFeed | EventFeed
        with at(self.name):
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
        return self.feed.lengths[: self.samples]

    def batches(self, size: int) -> Iterator[Callable[[], Batch]]:
        for encode in self.compact_batches(size):
            yield partial(lambda encode: as_batch(encode()), encode)

    def compact_batches(self, size: int) -> Iterator[Callable[[], Batch | Frames]]:
        """Arrays are read serially, but each batch is encoded by whichever thread calls it."""
        with at(self.data.name):
            for encode in self.feed.batches(size, self.samples):
                yield partial(self._named, encode)

    def _named(self, encode: Callable[[], Batch | Frames]) -> Batch | Frames:
        with at(self.data.name):
            return encode()


def load_data(
    source: object,
    *,
    labels: ArrayLike | None = None,
    encoding: str | None = None,
    steps: int | None = None,
    samples: int | None = None,
    seed: int = 0,
    split: str | None = None,
    step_time: float | str | None = None,
    sample_kind: str | None = None,
    bin: float | str | None = None,
    start: float | str | None = None,
    time_unit: str | None = None,
    sensor: options.Numbers | None = None,
    crop: options.Numbers | None = None,
    downsample: int | None = None,
    polarity: str | None = None,
    flip: str | None = None,
) -> Dataset:
    """A file, a folder, an array, a dict of arrays by input node, or any iterable of samples.

    `step_time` is the real length of a step, by default `bin`. `sample_kind` says whether a sample's steps code one
    "picture" or are a "series". Neither changes a spike.

    The options from `bin` on are for events. A time is in seconds, or text such as "1ms".
    """
    for option, value, least in (("--steps", steps, 1), ("--samples", samples, 1), ("--seed", seed, 0)):
        at_least(option, value, least)
    encoding, split = options.word("--encoding", encoding, ENCODINGS), options.word("--split", split, options.SPLITS)
    for_events = options.EventOptions(
        bin=options.bin_ns(bin),
        start=options.start_us(start),
        time_unit=options.time_unit(time_unit),
        sensor=options.pixels("--sensor", sensor, "WIDTHxHEIGHT"),
        crop=options.pixels("--crop", crop, "X,Y,WIDTH,HEIGHT"),
        downsample=at_least("--downsample", downsample and min(downsample, options.MAX_SIDE), 1),
        polarity=options.word("--polarity", polarity, options.POLARITIES),
        flip=options.flips(flip),
    )
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    with at(name := str(path or "input")):
        found = open_path(path, split, samples, for_events.time_unit) if path else open_object(source, samples)
        if split not in (None, "all") and not found.is_split:
            raise InputError("it has no train and test splits. Leave out --split.")
        data = _with_options(found.source, for_events)
        chosen, notes = data.choose_encoding(encoding)
        n_samples = min(samples or len(data), len(data))
        lengths = None if found.lengths is None else found.lengths[:n_samples]
        if isinstance(data, Recordings) and steps is None:
            lengths = data.lengths(n_samples)
        given = found.labels if labels is None else labels
        classes = None if given is None else _classes(as_array(given), len(data), len(data) == samples)[:n_samples]
    dataset = Dataset(name, data, n_samples, steps, chosen, encoding is None, seed, classes, (*found.notes, *notes))
    bin_s = None if for_events.bin is None else for_events.bin / 1e9
    return replace(dataset, lengths=lengths, step_time_s=bin_s).described(step_time, sample_kind)


def _with_options(data: Arrays | Recordings, for_events: options.EventOptions) -> Arrays | Recordings:
    if isinstance(data, Recordings):
        return replace(data, options=for_events)
    if given := for_events.given():
        raise InputError(f"it holds frames, and {given[0]} is only for event recordings. Leave it out.")
    return data


def _classes(labels: NDArray[Any], n_samples: int, may_be_cut: bool) -> Ints:
    """A source that `may_be_cut` was read only as far as `--samples`, so its labels may go on."""
    if may_be_cut and labels.ndim:
        labels = labels[:n_samples]
    if labels.shape not in ((n_samples,), (n_samples, 1)):
        raise InputError(
            f"'labels' has shape {list(labels.shape)}, but there are {n_samples} samples. Give one class number "
            "for each (use argmax on one-hot labels), and put the input's samples before its steps."
        )
    if labels.dtype.kind not in "biuf" or not ((labels >= 0) & (labels < 2**31) & (labels == labels.round())).all():
        raise InputError("'labels' must hold class numbers, counting from 0. Convert them.")
    return labels.ravel().astype(np.int64)
