"""DVS128 Gesture: long recordings, each with a table of the gestures in it and when they happen."""

import re
import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from neurosim.data.events.binning import Recording, Recordings
from neurosim.data.events.formats import BINARY_SUFFIXES, stream_events
from neurosim.data.events.records import Events
from neurosim.data.found import Found, choose_splits
from neurosim.data.members import Member, one_set
from neurosim.data.options import EventOptions
from neurosim.errors import InputError, at
from neurosim.tables import parse_table

ARCHIVE = "dvsgesture.tar.gz"
LABELS_ENDING = "_labels.csv"
_TRIAL_LISTS = {"trials_to_train.txt": "train", "trials_to_test.txt": "test"}
_COLUMNS = ("class", "starttimeusec", "endtimeusec")
_LARGEST_NUMBER = 2**50
_SENSOR = (128, 128)
_RECORDINGS_KEPT = 3
"""Threads take neighbouring samples, so they work on only a few recordings at a time."""
_MAX_TEXT_BYTES = 2**24
_TONIC_FOLDER = re.compile(r"ibmGesture(Train|Test)")
_TONIC_FILE = re.compile(r"\d+\.npy")


class _Gesture(NamedTuple):
    label: int
    start_us: int
    end_us: int
    line: int


class _Trial(NamedTuple):
    """A recording, and the gestures in it."""

    recording: Member
    gestures: tuple[_Gesture, ...]


def open_gestures(members: list[Member], split: str | None) -> Found | None:
    """None if the members are not this data set."""
    recordings = [member for member in members if member.suffix in BINARY_SUFFIXES]
    stems = {_stem(recording.name) for recording in recordings}
    lists = [member for member in members if member.name in _TRIAL_LISTS]
    tables = [member for member in members if member.name.endswith(LABELS_ENDING)]
    if not lists and not any(table.name.removesuffix(LABELS_ENDING) in stems for table in tables):
        return _open_tonics_copy(members, split)
    folder = one_set(lists or tables)[0].folders
    beside = {member.name: member for member in members if member.folders == folder}
    present = {_stem(recording.name): recording for recording in recordings if recording.folders == folder}
    chosen, notes = _chosen_trials(lists, list(present), split)
    trials = [_trial(stem, present, beside) for stem in chosen]

    cutter = _Cutter()
    samples, labels = [], []
    for trial in trials:
        for i, gesture in enumerate(trial.gestures):
            if gesture.end_us <= gesture.start_us:
                place = f"{_stem(trial.recording.file_name)}{LABELS_ENDING}, line {gesture.line}"
                notes.append(f"The gesture in {place} was left out, as it does not end after it starts.")
                continue
            read = partial(cutter.events, trial, i)
            samples.append(
                Recording(trial.recording.place, read, gesture.end_us - gesture.start_us, starts_at_zero=True)
            )
            labels.append(gesture.label)
    if not samples:
        raise InputError("its tables of labels list no gestures. Fetch them again.")
    notes.append(f"Each gesture in {len(trials):,} recording(s) is a sample, and its label is its class minus 1.")
    return Found(Recordings(samples), labels, tuple(notes), is_split=bool(lists))


def _stem(name: str) -> str:
    return name.removesuffix(".gz").rsplit(".", 1)[0]


def _text(member: Member) -> str:
    with at(member.place), member.open() as file:
        return file.read(_MAX_TEXT_BYTES).decode("utf-8-sig")


def _chosen_trials(lists: list[Member], present: list[str], split: str | None) -> tuple[list[str], list[str]]:
    """The names of the recordings to use, and notes on that choice."""
    if not lists:
        return sorted(present), []
    named = {}
    for member in lists:
        lines = (line.strip().lower() for line in _text(member).splitlines())
        named[_TRIAL_LISTS[member.name]] = [_stem(line) for line in lines if line]
    chosen, note = choose_splits(named, split)
    notes = [note]
    if unlisted := sorted(set(present).difference(*named.values())):
        notes.append(f"{len(unlisted):,} recording(s) are in no list of trials, such as {unlisted[0]}.")
    return [stem for own in chosen for stem in named[own]], notes


def _trial(stem: str, recordings: dict[str, Member], beside: dict[str, Member]) -> _Trial:
    if stem not in recordings:
        raise InputError(f"its list of trials names {stem}.aedat, which is missing. Fetch it, or take it off the list.")
    if (table := beside.get(stem + LABELS_ENDING)) is None:
        raise InputError(
            f"the labels of {recordings[stem].file_name} are missing. Put {stem}{LABELS_ENDING} beside it."
        )
    remedy = "It needs the columns class, startTime_usec and endTime_usec."
    header, rows = parse_table(table.place, _text(table), lambda cells: set(_COLUMNS) <= set(_names(cells)), remedy)
    places = [_names(header).index(column) for column in _COLUMNS]
    gestures = []
    for line, row in rows:
        with at(f"{table.place}, line {line}"):
            number, start, end = (_whole_number(row[place]) for place in places)
            if number < 1:
                raise InputError(f"its class is {number}, but this data set's count from 1.")
        gestures.append(_Gesture(number - 1, start, end, line))
    return _Trial(recordings[stem], tuple(gestures))


def _names(header: list[str]) -> list[str]:
    return [re.sub("[^a-z]", "", cell) for cell in header]


def _whole_number(cell: str) -> int:
    with suppress(ValueError):
        if float(cell).is_integer() and 0 <= float(cell) < _LARGEST_NUMBER:
            return int(float(cell))
    raise InputError(f"'{cell}' is not a whole number, as a class and its times in microseconds are.")


class _Cutter:
    """Cuts all the gestures out of a recording in one pass, and keeps those of the last few recordings."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: OrderedDict[str, list[list[Events]]] = OrderedDict()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Cutter, ()

    def events(self, trial: _Trial, index: int, given: EventOptions) -> Iterator[Events]:
        """Those of one gesture, timed from its start."""
        place = trial.recording.place
        with self._lock:
            if place not in self._kept:
                if len(self._kept) == _RECORDINGS_KEPT:
                    self._kept.popitem(last=False)
                self._kept[place] = _cut(trial, given)
            return iter(self._kept[place][index])


def _cut(trial: _Trial, given: EventOptions) -> list[list[Events]]:
    parts: list[list[Events]] = [[] for _ in trial.gestures]
    for events in stream_events(trial.recording, None, replace(given, sensor=_SENSOR)):
        if not len(events):
            continue
        first, last = events.t.min(), events.t.max()
        for gesture, own in zip(trial.gestures, parts, strict=True):
            if first < gesture.end_us and last >= gesture.start_us:
                own.append(_during(gesture, events))
    if not any(len(events) for own in parts for events in own):
        raise InputError("none of its events lies within a gesture of its labels. Check that the two belong together.")
    return parts


def _during(gesture: _Gesture, events: Events) -> Events:
    inside = (events.t >= gesture.start_us) & (events.t < gesture.end_us)
    t = events.t[inside] - gesture.start_us
    return replace(
        events, t=t, x=events.x[inside], y=events.y[inside], p=events.p[inside], sensor=events.sensor or _SENSOR
    )


def _open_tonics_copy(members: list[Member], split: str | None) -> Found | None:
    """Tonic has a folder for each recording, with a file for each gesture whose name is its label."""
    splits: dict[str, list[Member]] = {}
    for member in members:
        folder = _TONIC_FOLDER.fullmatch(member.folders[-2]) if len(member.folders) > 1 else None
        if folder and _TONIC_FILE.fullmatch(member.name):
            splits.setdefault(folder[1].lower(), []).append(member)
    if not splits:
        return None
    chosen, note = choose_splits(splits, split)
    files = [file for own in chosen for file in sorted(splits[own], key=lambda file: (file.folders, _label(file)))]
    samples = [Recording(file.place, partial(_tonics_events, file)) for file in files]
    return Found(Recordings(samples), [_label(file) for file in files], (note,), is_split=True)


def _label(file: Member) -> int:
    return int(_stem(file.name))


def _tonics_events(file: Member, given: EventOptions) -> Iterator[Events]:
    for events in stream_events(file, None, replace(given, columns=("x", "y", "p", "t_ms"))):
        yield replace(events, sensor=_SENSOR)
