"""Data from Python: arrays, tensors, mappings of them, and any iterable of samples."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neurosim.arrays import Ints
from neurosim.data import fair_draw, pictures
from neurosim.data.array_files import Samples
from neurosim.data.dense import UNNAMED, Arrays, stacked
from neurosim.data.events.binning import Recording, Recordings
from neurosim.data.events.columns import are_events, named_columns, read_table, roles
from neurosim.data.events.records import Events, Sensor
from neurosim.data.found import Found, note_on_unused
from neurosim.data.options import EventOptions, ReadOptions
from neurosim.data.paths import input_names
from neurosim.data.spike_lists import is_nir_data, open_nir_object
from neurosim.data.spool import Spool
from neurosim.errors import InputError, at, suggest


def open_object(source: Any, options: ReadOptions, labels: NDArray[Any] | None = None) -> Found:
    """`labels` are those that the user gave. They only help to choose the samples."""
    if is_nir_data(source):
        return open_nir_object(source, options.key)
    if isinstance(source, Mapping) and not roles(map(str, source)):
        return _open_mapping(source, options.key)
    if isinstance(source, Events | Mapping) or _is_picture(source):
        return _open_samples([source], options)
    if _is_array(source):
        array = as_array(source)
        if are_events(array, options):
            return Found(Recordings([Recording("", partial(read_table, array))]))
        return Found(Arrays({UNNAMED: Samples.in_memory(array)}))
    if isinstance(source, list | tuple) and not any(map(_is_picture, source[:1])) and not options.expects_events:
        with suppress(InputError):
            return Found(Arrays({UNNAMED: Samples.in_memory(as_array(source))}))
    return _open_iterable(source, options, labels)


def _open_mapping(source: Mapping[Any, Any], key: str | None) -> Found:
    """Its keys are the names of the network's inputs, or those of the arrays in an `.npz` file."""
    nodes = {name: str(name) for name in source if name != "labels"}
    if key and key not in nodes:
        raise InputError(f"it has no array '{key}'. {suggest(key, nodes.values())}")
    if key:
        nodes = {key: UNNAMED}
    elif any(name.startswith("input.") for name in nodes.values()) or set(nodes) - {"output"} == {"input"}:
        nodes = input_names(list(nodes.values()))
    parts = {node: Samples.in_memory(as_array(source[name])) for name, node in nodes.items()}
    return Found(Arrays(parts), source.get("labels"), note_on_unused(list(map(str, source)), list(map(str, nodes))))


def _is_array(value: Any) -> bool:
    is_list_of_objects = isinstance(value, np.ndarray) and value.dtype.hasobject
    return (hasattr(value, "__array__") or hasattr(value, "toarray")) and not is_list_of_objects


def as_array(value: Any) -> NDArray[Any]:
    """From a NumPy array, a SciPy sparse matrix, a PyTorch tensor of any layout, or nested lists."""
    try:
        if hasattr(value, "toarray"):
            value = value.toarray()
        elif hasattr(value, "detach"):
            value = _plain_tensor(value)
        elif np.ma.is_masked(value):
            raise InputError("it is a masked array. Say what its masked values are with .filled(0).")
        return np.asarray(value)
    except (ValueError, TypeError, RuntimeError):
        raise InputError(
            "it is not an array of numbers, nor a pair of one and its label. For a DataLoader, pass its .dataset."
        ) from None


def _plain_tensor(tensor: Any) -> Any:
    tensor = tensor.detach().cpu()
    if getattr(tensor, "is_quantized", False):
        return tensor.dequantize()
    if hasattr(tensor, "to_dense"):
        tensor = tensor.to_dense()
    # NumPy has none of these types, and float32 holds each of their values.
    is_narrow_float = str(tensor.dtype).startswith(("torch.bfloat16", "torch.float8"))
    return tensor.float() if is_narrow_float else tensor


def _is_picture(value: Any) -> bool:
    return hasattr(value, "getbands")


def _open_iterable(source: Any, options: ReadOptions, labels: NDArray[Any] | None) -> Found:
    """Only as many samples as `--samples` asks for are read, so a fair draw is made before reading."""
    has_index = isinstance(source, Sequence | np.ndarray) or (
        isinstance(source, Sized) and hasattr(source, "__getitem__") and not isinstance(source, Iterable)
    )
    if not has_index and not isinstance(source, Iterable):
        raise InputError(f"a {type(source).__name__} is not data. Give a path, an array, or an iterable of samples.")
    sensor_size = getattr(source, "sensor_size", None)
    if not has_index:
        found = _open_samples(islice(source, options.limit), options, sensor_size)
        return found._replace(kept=np.arange(options.limit) if len(found.source) == options.limit else None)

    def read(kept: Ints) -> Found:
        found = _open_samples((source[i] for i in kept.tolist()), options, sensor_size)
        return found._replace(kept=kept if len(kept) < total else None)

    total = len(source)
    if options.limit is None or options.limit >= total:
        return read(np.arange(total))
    if (known := _labels_known_beforehand(source, labels)) is not None:
        return read(fair_draw.kept_samples(options.limit, total, known))
    head = read(np.arange(options.limit))
    if labels is None and _seem_grouped(head.labels):
        return read(fair_draw.spread(total, options.limit))
    return head


def _labels_known_beforehand(source: Any, given: NDArray[Any] | None) -> NDArray[Any] | None:
    """The data sets of torchvision, Tonic and SpikingJelly have theirs in `targets`."""
    labels = getattr(source, "targets", None) if given is None else given
    if labels is None and isinstance(source, list | tuple):
        labels = [_sample_and_label(item)[1] for item in source]
    with suppress(InputError):
        array = as_array(labels)
        if array.shape == (len(source),) and not array.dtype.hasobject:
            return array
    return None


def _seem_grouped(first_labels: Any) -> bool:
    if first_labels is None or len(first_labels) < 2:
        return False
    return len(set(first_labels)) == 1 or fair_draw.is_grouped(first_labels)


def _sample_and_label(item: Any) -> tuple[Any, Any]:
    if isinstance(item, tuple | list) and len(item) == 2 and (label := as_array(item[1])).size == 1:
        is_events = isinstance(item[0], Events | Mapping)
        if is_events or _is_picture(item[0]) or as_array(item[0]).shape != label.shape:
            return item[0], label.item()
    return item, None


def _stored(sample: Any, options: ReadOptions) -> NDArray[Any]:
    """As an array that can be set aside."""
    if isinstance(sample, Events):
        sample = _columns_of(sample)
    if isinstance(sample, Mapping) and roles(map(str, sample)):
        arrays = {name: as_array(column) for name, column in named_columns(sample)[1].items()}
        sample = np.rec.fromarrays(list(arrays.values()), [(name, array.dtype) for name, array in arrays.items()])
    if _is_picture(sample):
        return pictures.pixels(sample, pictures.is_grey(sample, options.alpha), options.alpha)
    array = as_array(sample)
    if array.dtype.hasobject or (array.dtype.kind not in "biuf" and not array.dtype.names):
        raise InputError(f"it is a {type(sample).__name__}, not an array of numbers or of events. Convert it.")
    return array


def _columns_of(events: Events) -> dict[str, NDArray[Any]]:
    columns: dict[str, NDArray[Any]] = {"t_us": events.t, "x": events.x}
    if events.has_y:
        columns["y"] = events.y
    if events.has_polarity:
        columns["p"] = events.p
    return columns


def _open_samples(items: Iterable[Any], options: ReadOptions, sensor_size: Sequence[int] | None = None) -> Found:
    """Read once and set aside, so that every pass sees the same samples, even from a random transform.

    `sensor_size` is Tonic's: the width, the height and the number of polarities.
    """
    spool = Spool()
    labels = []
    shapes = {}
    dtypes = set()
    readers = []
    are_images = True
    stated_sensor = (sensor_size[0], sensor_size[1]) if sensor_size else None
    has_one_polarity = sensor_size is not None and tuple(sensor_size[2:]) == (1,)
    for i, item in enumerate(items):
        with at(f"sample {i}"):
            sample, label = _sample_and_label(item)
            array = _stored(sample, options)
        spool.append(array)
        labels.append(label)
        shapes[f"sample {i}"] = array.shape
        dtypes.add(array.dtype)
        are_images = are_images and _is_picture(sample)
        if are_events(array, options):
            sensor, on_value = (sample.sensor, sample.on_value) if isinstance(sample, Events) else (stated_sensor, 1)
            read = partial(_spooled_events, spool, i, sensor, on_value, has_one_polarity)
            readers.append(Recording(f"sample {i}", read))
    if not labels:
        raise InputError("it holds no samples. A generator can be read only once.")
    if 0 < labels.count(None) < len(labels):
        raise InputError(f"sample {labels.index(None)} has no label, but others have. Label all or none.")
    classes = None if labels[0] is None else labels
    if len(readers) == len(labels):
        return Found(Recordings(readers), classes)
    if readers:
        raise InputError("it mixes arrays of events with dense arrays. Give one kind.")
    samples, lengths = stacked(shapes, dtypes, spool.__getitem__, are_images)
    return Found(Arrays({UNNAMED: samples}), classes, lengths=lengths)


def _spooled_events(
    spool: Spool, index: int, sensor: Sensor | None, on_value: int, has_one_polarity: bool, given: EventOptions
) -> Iterator[Events]:
    for events in read_table(spool[index], given, sensor):
        yield replace(events, on_value=on_value, has_polarity=events.has_polarity and not has_one_polarity)
