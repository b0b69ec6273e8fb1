"""Recordings as input: their events counted by step and neuron, with an account of those left out."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from quantiphy import Quantity

from neurosim.common.arrays import Ints, Shape
from neurosim.common.messages import Message, Option, joined, with_options
from neurosim.data.archives import within
from neurosim.data.encodings import MAX_SPIKES_PER_STEP, OF_EVENTS, EventBatch
from neurosim.data.events import Events, SensorGrid
from neurosim.data.formats.array_files import groups_of
from neurosim.data.options import EventOptions, checked_steps
from neurosim.errors import InputError

_RESET_CLOCK_US = 1_000_000
"""A recording whose first event comes sooner is taken to have a clock that started with it."""
_MERGE_AFTER = 2**20


class Recording(NamedTuple):
    place: str
    """Within its data set; empty if it is the whole of it."""
    chunks: Callable[[EventOptions], Iterator[Events]]
    """Given the user's options, which settle what the file leaves open."""
    duration_us: int | None = None
    """From time 0, if the data set states it. Otherwise the recording ends with its last event."""
    starts_at_zero: bool = False
    """Its clock is known to start with the sample, however late its first event is."""


@dataclass
class Account:
    """What became of one recording's events."""

    events: int = 0
    left_out: Counter[str] = field(default_factory=Counter)
    origin: str = ""
    assumed: str = ""
    guessed_sensor: tuple[int, ...] | None = None


def notes_on(accounts: Sequence[Account], options: EventOptions) -> list[str]:
    notes = list(dict.fromkeys(account.assumed for account in accounts if account.assumed))
    for width, height in {account.guessed_sensor for account in accounts if account.guessed_sensor}:
        notes.append(
            Message(
                f"The sensor was taken to be {width}x{height}",
                with_options(", which is what the network sees ({sensor})."),
            )
        )
    origins = Counter(account.origin for account in accounts if account.origin)
    if options.bin and origins:
        starts = (Message(origin, f" in {n:,} recording(s)") for origin, n in sorted(origins.items()))
        notes.append(Message(f"Bins of {Quantity(options.bin / 1e9, 's')} start at ", joined(" and at ", starts), "."))
    left_out: Counter[str] = Counter()
    for account in accounts:
        left_out += account.left_out
    if left_out:
        reasons = ", ".join(f"{n:,} {reason}" for reason, n in sorted(left_out.items()))
        total = sum(account.events for account in accounts)
        notes.append(f"{left_out.total():,} of {total:,} events were left out: {reasons}.")
    return notes


@dataclass(frozen=True, eq=False)
class Recordings:
    items: Sequence[Recording]
    options: EventOptions = field(default_factory=EventOptions)
    dvs_cifar_format: str | None = None
    """The suffix of its files, if it is DVS-CIFAR10, which loaders turn in different ways."""

    def __len__(self) -> int:
        return len(self.items)

    def take(self, indices: Ints) -> "Recordings":
        return replace(self, items=[self.items[i] for i in indices.tolist()])

    def choose_encoding(self, given: str | None) -> tuple[str, list[str]]:
        encoding = given or "spikes"
        if encoding not in OF_EVENTS:
            raise InputError(
                "it holds events, so ", Option("encoding", given), f" is no use. Choose from: {', '.join(OF_EVENTS)}."
            )
        if encoding == "spikes" and not self.options.bin:
            raise InputError(
                with_options("it holds events. Add {bin}, the time that one step covers, such as {bin:1ms}.")
            )
        return encoding, []

    def lengths(self) -> Ints:
        """For each recording, the steps that hold all its events."""
        return np.array([self._length(recording) for recording in self.items])

    def _length(self, recording: Recording) -> int:
        if not self.options.bin:
            return 1
        if recording.duration_us and self.options.start is None:
            return -(-recording.duration_us * 1000 // self.options.bin)
        latest = 0
        with within(recording.place):
            for _, elapsed in self.timed(recording, Account()):
                latest = max(latest, int(elapsed.max()))
        return latest * 1000 // self.options.bin + 1

    def timed(self, recording: Recording, account: Account) -> Iterator[tuple[Events, Ints]]:
        """Chunks of events, with the microseconds from the start of the first bin to each."""
        origin = None
        on_value = self.options.on_value
        for chunk in recording.chunks(self.options):
            events = chunk if on_value is None or not chunk.has_polarity else replace(chunk, on_value=on_value)
            account.events += len(events) + events.undated
            account.left_out["before the first time stamp"] += events.undated
            account.assumed = events.assumed
            if len(events):
                if origin is None:
                    origin, account.origin = self._origin(recording, int(events.t.min()))
                yield events, events.t - origin

    def _origin(self, recording: Recording, first: int) -> tuple[int, str]:
        start = self.options.start
        if start is None and (recording.starts_at_zero or 0 <= first < _RESET_CLOCK_US):
            return 0, "time 0"
        return (start, with_options("{start}")) if isinstance(start, int) else (first, "the first event")

    def feed(self, shape: Shape, steps: int, encoding: str, accounts: dict[int, Account]) -> "EventFeed":
        first = self.items[0]
        with within(first.place):
            for events, _ in self.timed(first, Account()):
                SensorGrid.fitting(shape, events, self.options)
                break
        repeated = 0 if self.options.bin else math.prod(shape)
        steps = checked_steps(steps, repeated)
        return EventFeed(self, shape, steps, np.full(len(self), steps), encoding, accounts)


@dataclass(frozen=True, eq=False)
class EventFeed:
    recordings: Recordings
    shape: Shape
    steps: int
    lengths: Ints
    """The steps for which each sample runs, which are at most `steps`."""
    encoding: str
    accounts: dict[int, Account]
    """By sample, so that a second pass replaces the counts of the first."""

    def batches(self, size: int, indices: Ints) -> Iterator[Callable[[], EventBatch]]:
        return (partial(self._encode, group.tolist()) for group in groups_of(indices, size))

    def still_pictures(self) -> "EventFeed | None":
        """Return the recordings as one step each, or None if they are cut into bins."""
        if self.recordings.options.bin:
            return None
        return replace(self, steps=1, lengths=np.ones_like(self.lengths))

    def _encode(self, samples: list[int]) -> EventBatch:
        width, positions, values = math.prod(self.shape), [], []
        steps_so_far = 0
        for sample in samples:
            recording, account = self.recordings.items[sample], Account()
            with within(recording.place):
                position, count = _tally(self._positions(recording, int(self.lengths[sample]), account))
                value = self._values(position // width, count)
            if not self.recordings.options.bin:
                position = (np.arange(self.steps)[:, None] * width + position).ravel()
                value = np.tile(value, self.steps)
            positions.append(position + steps_so_far * width)
            values.append(value)
            steps_so_far += int(self.lengths[sample])
            self.accounts[sample] = account
        return EventBatch.at_positions(np.concatenate(positions), np.concatenate(values), steps_so_far, width)

    def _positions(self, recording: Recording, steps: int, account: Account) -> Iterator[Ints]:
        options = self.recordings.options
        end = -(-steps * options.bin // 1000) if options.bin else math.inf
        for events, elapsed in self.recordings.timed(recording, account):
            grid = SensorGrid.fitting(self.shape, events, options)
            account.guessed_sensor = grid.sensor if grid.is_guessed else None
            kept = grid.keep(events, account.left_out)
            if options.bin or isinstance(options.start, int):
                account.left_out["before the first step"] += int(np.count_nonzero(kept & (elapsed < 0)))
                account.left_out["after the last step"] += int(np.count_nonzero(kept & (elapsed >= end)))
                kept &= (elapsed >= 0) & (elapsed < end)
            neurons = grid.neurons(events.x[kept], events.y[kept], events.is_on[kept])
            yield neurons + elapsed[kept] * 1000 // options.bin * math.prod(self.shape) if options.bin else neurons

    def _values(self, step: Ints, count: Ints) -> NDArray[Any]:
        if self.encoding == "binary":
            return np.ones_like(count)
        if self.encoding == "intensity":
            busiest = np.zeros(step.max(initial=0) + 1, np.int64)
            np.maximum.at(busiest, step, count)
            return count / busiest[step]
        if count.max(initial=0) > MAX_SPIKES_PER_STEP:
            raise InputError(
                f"one neuron gets {count.max():,} events in a step, past the limit of {MAX_SPIKES_PER_STEP:,}. ",
                with_options("Choose a shorter {bin}."),
            )
        return count


def _tally(chunks: Iterator[Ints]) -> tuple[Ints, Ints]:
    """The distinct values and how often each comes, in memory that grows only with their number."""
    parts = [(np.zeros(0, np.int64), np.zeros(0, np.int64))]
    waiting = 0
    for chunk in chunks:
        parts.append(np.unique(chunk, return_counts=True))
        waiting += len(parts[-1][0])
        if waiting > max(_MERGE_AFTER, len(parts[0][0])):
            parts, waiting = [_merged(parts)], 0
    return parts[1] if len(parts) == 2 and not len(parts[0][0]) else _merged(parts)


def _merged(parts: list[tuple[Ints, Ints]]) -> tuple[Ints, Ints]:
    values, counts = map(np.concatenate, zip(*parts, strict=True))
    # The parts are sorted runs, which a stable sort merges in nearly linear time.
    order = np.argsort(values, kind="stable")
    values = values[order]
    firsts = np.flatnonzero(np.diff(values, prepend=-1))
    return values[firsts], np.add.reduceat(counts[order], firsts)
