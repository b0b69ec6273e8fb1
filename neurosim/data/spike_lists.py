"""Data sets that list each sample's spikes by time and neuron: SHD and SSC, and NIRData."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neurosim.data.array_files import Samples
from neurosim.data.dense import UNNAMED, Arrays
from neurosim.data.events.binning import Recording, Recordings
from neurosim.data.events.columns import read_columns
from neurosim.data.events.records import Events
from neurosim.data.found import SPLIT_NAMES, Found, choose_splits, note_on_unused
from neurosim.data.hdf5_files import HDF5_SUFFIXES, Hdf5File, RaggedRows, explaining_hdf5_damage
from neurosim.data.members import Member, within
from neurosim.data.options import EventOptions
from neurosim.errors import InputError, listed, suggest

Rows = Callable[[int], NDArray[Any]]
"""Gives one sample's row of an array."""

_TIMES, _UNITS, _LABELS = "spikes/times", "spikes/units", "labels"
_HEIDELBERG_CHANNELS = 700
_SPLIT_FILE = re.compile(rf"(?P<set>.*?)[-_.]?(?P<split>{'|'.join(SPLIT_NAMES)})\.(h5|hdf5)")
_PADDING = -1
"""The neuron of a place in a NIRData list that holds no spike."""


def _spikes(times: Rows, neurons: Rows, n_neurons: int | None, index: int, given: EventOptions) -> Iterator[Events]:
    t, x = times(index), neurons(index)
    if t.shape != x.shape:
        raise InputError(f"it has {t.size:,} times, but {x.size:,} neurons. Save it again.")
    if x.dtype.kind != "u":
        is_spike = x != _PADDING
        t, x = t[is_spike], x[is_spike]
    # Seconds are the unit of both formats. Whole numbers are not in the format, so they are read as any others.
    unit = given.time_unit or ("s" if t.dtype.kind == "f" else None)
    return read_columns([{"t": t, "x": x}], unit, sensor=(n_neurons, 1) if n_neurons else None)


def is_heidelberg(file: Hdf5File) -> bool:
    with within(_place(file)):
        return _TIMES in file.items and _UNITS in file.items


def open_heidelberg(members: list[Member], split: str | None) -> Found | None:
    """SHD, SSC and others in their layout, with a file for each split. None if the members are something else."""
    candidates = [member for member in members if member.suffix in HDF5_SUFFIXES]
    # Where a file lies both packed and unpacked, the unpacked one comes last and is used.
    candidates.sort(key=lambda member: member.is_plain)
    named = [(found, member) for member in candidates if (found := _SPLIT_FILE.fullmatch(member.name))]
    by_split = {SPLIT_NAMES[found["split"]]: member for found, member in named}
    # Among many files, one whose name ends in 'test' is a recording and not a split.
    is_split = bool(named) and 2 * len(named) >= len(candidates)
    split_notes = []
    if is_split:
        splits, note = choose_splits(by_split, split)
        split_notes.append(note)
        files = [Hdf5File(by_split[name]) for name in splits]
    else:
        files = [Hdf5File(member) for member in candidates] if len(candidates) == 1 else []
    if not files or not all(map(is_heidelberg, files)):
        return None
    if len(sets := sorted({found["set"] for found, _ in named})) > 1:
        raise InputError(f"it holds several data sets: {listed(sets)}. Give the path of one.")
    recordings = [recording for file in files for recording in _heidelberg_samples(file)]
    labels = [file.read(_LABELS).ravel() for file in files if _LABELS in file.items]
    # The group 'extra' describes the speakers and the words.
    arrays = [name for name in files[0].arrays if not name.startswith("extra/")]
    notes = (*split_notes, *note_on_unused(arrays, [_TIMES, _UNITS]))
    return Found(Recordings(recordings), np.concatenate(labels) if labels else None, notes, is_split)


def _place(file: Hdf5File) -> str:
    """Empty if the file is the whole data set."""
    return file.member.place if file.member.folders else ""


def _heidelberg_samples(file: Hdf5File) -> list[Recording]:
    with within(_place(file)):
        n_samples = _n_rows(file.samples(_TIMES), file.samples(_UNITS))
    is_official = file.member.name.startswith(("shd", "ssc")) or "extra/keys" in file.items
    channels = _HEIDELBERG_CHANNELS if is_official else None
    read = partial(_spikes, RaggedRows(file, _TIMES), RaggedRows(file, _UNITS), channels)
    names = (f"{_place(file)}, sample {i}".removeprefix(", ") for i in range(n_samples))
    return [Recording(name, partial(read, i), starts_at_zero=True) for i, name in enumerate(names)]


def _n_rows(times: Any, neurons: Any) -> int:
    if times.shape != neurons.shape or not times.shape or not times.shape[0]:
        raise InputError(
            f"its times have shape {list(times.shape)} and its neurons {list(neurons.shape)}, but both need a row "
            "for each sample. Save it again."
        )
    return int(times.shape[0])


def is_nir_data(source: Any) -> bool:
    """One of the `nir` package's containers of data."""
    return type(source).__module__.startswith("nir.") and type(source).__name__.endswith("Data")


def open_nir_object(source: Any, key: str | None) -> Found:
    observables = dict(_observables_of(source, ""))
    name, note = _input_among(observables, key)
    data = observables[name]
    if hasattr(data, "dt"):
        return _gridded(Samples.in_memory(data.data), data.dt, note)
    _check_no_values(type(data).__name__)
    rows = (data.time.__getitem__, data.idx.__getitem__)
    return _listed(*rows, _n_rows(data.time, data.idx), data.n_neurons, data.t_max, note)


def _observables_of(data: Any, path: str) -> Iterator[tuple[str, Any]]:
    children = getattr(data, "nodes", getattr(data, "observables", None))
    if children is None:
        yield path, data
    for name, child in (children or {}).items():
        yield from _observables_of(child, f"{path}/{name}".lstrip("/"))


def is_nir_data_file(file: Hdf5File) -> bool:
    with explaining_hdf5_damage():
        return str(file.root.attrs.get("__type__")) == "NIRGraphData"


def open_nir_file(file: Hdf5File, key: str | None) -> Found:
    """As `nir.write_data` lays it out: nodes/NODE/observables/NAME."""
    paths = {"/".join(path.split("/")[1::2]): path for path in file.items if re.search("/observables/[^/]+$", path)}
    name, note = _input_among(paths, key)
    path = paths[name]
    with explaining_hdf5_damage():
        attributes = dict(file[path].attrs)
        if "dt" in attributes:
            return _gridded(file.samples(f"{path}/data"), attributes["dt"], note)
        _check_no_values(attributes["__type__"])
        times, neurons = f"{path}/time", f"{path}/idx"
        rows = (partial(file.read, times), partial(file.read, neurons))
        return _listed(*rows, _n_rows(file[times], file[neurons]), attributes["n_neurons"], attributes["t_max"], note)


def _input_among(observables: Mapping[str, Any], key: str | None) -> tuple[str, tuple[str, ...]]:
    """The one that `key` names as NODE or NODE/NAME, the only one, or that of the node 'input'; and a note."""
    names = list(observables)
    wanted = key or "input"
    matching = [name for name in names if name == wanted or name.startswith(f"{wanted}/")]
    if key and not matching:
        raise InputError(f"it has no '{key}'. {suggest(key, names)}")
    if len(matching or names) != 1:
        raise InputError(f"it holds {listed(matching or names) or 'no data'}. Name the network's input with --key.")
    (name,) = matching or names
    return name, (f"The input is '{name}'; --key chooses another.",) if len(names) > 1 else ()


def _check_no_values(kind: str) -> None:
    if kind == "ValuedEventData":
        raise InputError("its events carry values, which only arrays can. Save it as .to_time_gridded(dt) gives it.")


def _gridded(samples: Samples, dt: float, notes: tuple[str, ...]) -> Found:
    step_time_s = float(dt) if dt > 0 else None
    return Found(Arrays({UNNAMED: replace(samples, layout_is_known=True)}), notes=notes, step_time_s=step_time_s)


def _listed(times: Rows, neurons: Rows, n_samples: int, n_neurons: int, t_max: float, notes: tuple[str, ...]) -> Found:
    if not 0 < t_max < 1e9:
        raise InputError(f"its t_max is {t_max}, but must be the seconds that a sample lasts.")
    read = partial(_spikes, times, neurons, int(n_neurons))
    duration_us = max(1, round(t_max * 1e6))
    recordings = [
        Recording(f"sample {i}", partial(read, i), duration_us, starts_at_zero=True) for i in range(n_samples)
    ]
    return Found(Recordings(recordings), notes=notes)
