"""Data from Python: arrays, tensors, mappings of them, and any iterable of samples."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neurosim.arrays import Shape
from neurosim.data import pictures
from neurosim.data.array_files import Samples
from neurosim.data.dense import UNNAMED, Arrays
from neurosim.data.events.binning import Recording, Recordings
from neurosim.data.events.columns import read_table, roles
from neurosim.data.events.records import Events, Sensor
from neurosim.data.found import Found
from neurosim.data.paths import input_names
from neurosim.data.spool import Spool
from neurosim.errors import InputError, at


def open_object(source: Any, limit: int | None) -> Found:
    if isinstance(source, Mapping) and not roles(map(str, source)):
        nodes = {name: str(name) for name in source if name != "labels"}
        if any(name.startswith("input.") for name in nodes.values()) or list(nodes) == ["input"]:
            nodes = input_names(list(nodes.values()))
        parts = {node: Samples.in_memory(as_array(source[name])) for name, node in nodes.items()}
        return Found(Arrays(parts), source.get("labels"))
    if isinstance(source, Events | Mapping) or _is_picture(source):
        return _open_iterable([source], limit)
    if hasattr(source, "__array__") and not (isinstance(source, np.ndarray) and source.dtype.hasobject):
        array = as_array(source)
        if array.dtype.names:
            return Found(Recordings([Recording("", partial(read_table, array))]))
        return Found(Arrays({UNNAMED: Samples.in_memory(array)}))
    if isinstance(source, list | tuple) and not any(map(_is_picture, source[:1])):
        with suppress(InputError):
            return Found(Arrays({UNNAMED: Samples.in_memory(as_array(source))}))
    return _open_iterable(source, limit)


def as_array(value: Any) -> NDArray[Any]:
    try:
        return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    except (ValueError, TypeError, RuntimeError):
        raise InputError(
            "it is not an array of numbers, nor a pair of one and its label. For a DataLoader, pass its .dataset."
        ) from None


def _is_picture(value: Any) -> bool:
    return hasattr(value, "getbands")


def _items(source: Any) -> Iterator[Any]:
    if isinstance(source, Iterable):
        return iter(source)
    if hasattr(source, "__len__") and hasattr(source, "__getitem__"):
        return (source[i] for i in range(len(source)))
    raise InputError(f"a {type(source).__name__} is not data. Give a path, an array, or an iterable of samples.")


def _sample_and_label(item: Any) -> tuple[Any, Any]:
    if isinstance(item, tuple | list) and len(item) == 2 and (label := as_array(item[1])).size == 1:
        is_events = isinstance(item[0], Events | Mapping)
        if is_events or _is_picture(item[0]) or as_array(item[0]).shape != label.shape:
            return item[0], label.item()
    return item, None


def _stored(sample: Any) -> NDArray[Any]:
    if isinstance(sample, Events):
        sample = {"t_us": sample.t, "x": sample.x, "y": sample.y, "p": sample.p}
    if isinstance(sample, Mapping) and (columns := roles(map(str, sample))):
        arrays = {name: as_array(sample[name]) for name in columns.values()}
        if len({array.shape for array in arrays.values()}) > 1:
            raise InputError("its t, x, y and p must be columns of one length.")
        sample = np.rec.fromarrays(list(arrays.values()), [(name, array.dtype) for name, array in arrays.items()])
    array = pictures.pixels(sample, pictures.is_grey(sample)) if _is_picture(sample) else as_array(sample)
    if array.dtype.hasobject or (array.dtype.kind not in "biuf" and not array.dtype.names):
        raise InputError(f"it is a {type(sample).__name__}, not an array of numbers or of events. Convert it.")
    return array


def _open_iterable(source: Any, limit: int | None) -> Found:
    """Read once and set aside, so that every pass sees the same samples, even from a random transform."""
    spool, labels, shapes, dtypes, sensors, are_images = Spool(), [], [], set(), [], True
    stated = getattr(source, "sensor_size", None)
    for i, item in enumerate(islice(_items(source), limit)):
        with at(f"sample {i}"):
            sample, label = _sample_and_label(item)
            spool.append(array := _stored(sample))
        labels.append(label)
        shapes.append(array.shape)
        dtypes.add(array.dtype)
        sensors.append(sample.sensor if isinstance(sample, Events) else stated and (stated[0], stated[1]))
        are_images = are_images and _is_picture(sample)
    if not labels:
        raise InputError("it holds no samples. A generator can be read only once.")
    if 0 < labels.count(None) < len(labels):
        raise InputError(f"sample {labels.index(None)} has no label, but others have. Label all or none.")
    classes = None if labels[0] is None else labels
    if all(dtype.names for dtype in dtypes):
        readers = (partial(_spooled_events, spool, i, sensor) for i, sensor in enumerate(sensors))
        return Found(Recordings([Recording(f"sample {i}", read) for i, read in enumerate(readers)]), classes)
    if any(dtype.names for dtype in dtypes):
        raise InputError("it mixes arrays of events with dense arrays. Give one kind.")
    shape, dtype = _common_shape(shapes, are_images), np.result_type(*dtypes)
    samples = Samples.one_by_one((len(spool), *shape), dtype, partial(_padded, spool, shape, dtype), are_images)
    lengths = np.array([own[0] for own in shapes]) if len(set(shapes)) > 1 else None
    return Found(Arrays({UNNAMED: samples}), classes, lengths=lengths)


def _common_shape(shapes: list[Shape], are_images: bool) -> Shape:
    """Only the steps may differ."""
    first = shapes[0]
    for i, shape in enumerate(shapes):
        if shape != first and (are_images or len(shape) < 2 or shape[1:] != first[1:]):
            raise InputError(f"sample {i} has shape {list(shape)}, but sample 0 has {list(first)}. Make them alike.")
    return max(shapes)


def _padded(spool: Spool, shape: Shape, dtype: np.dtype[Any], index: int) -> NDArray[Any]:
    array = spool[index].astype(dtype, copy=False)
    if array.shape == shape:
        return array
    return np.concatenate([array, np.zeros((shape[0] - len(array), *shape[1:]), dtype)])


def _spooled_events(spool: Spool, index: int, sensor: Sensor | None, unit: str | None) -> Iterator[Events]:
    return read_table(spool[index], unit, sensor)
