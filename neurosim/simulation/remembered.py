"""What a network knows about its data: the options of its training, and the habits of its model and framework."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from neurosim.arrays import Shape
from neurosim.data.dense import Arrays, same_layout
from neurosim.data.events.binning import Recordings
from neurosim.data.found import Found
from neurosim.data.inputs import Dataset, load_data, name_of, open_source
from neurosim.data.objects import as_array
from neurosim.data.options import LAYOUTS, ReadOptions
from neurosim.errors import InputError, at
from neurosim.network.model import Network
from neurosim.network.nir_file import stored_data_options, stored_example

_SPIKINGJELLYS_FLIPS = ("x", "y", "transpose")
"""It loads DVS-CIFAR10 as (127 - y, 127 - x, 1 - p). The last only makes ON 1, as it is here."""


def glance(source: Any, options: Mapping[str, Any]) -> Found:
    """Enough of a source to tell its kind and the shape of a sample. `options` are those of `load_data`."""
    reading = ReadOptions.of({**options, "samples": 1})
    with at(name_of(source)):
        return open_source(source, reading)


def data_for(network: Network, source: Any, **given: Any) -> Dataset:
    """As `load_data`. Options that are not given come from the network, if it was trained on this kind of data.

    Data of another kind, such as frames that were already turned into spikes, must not be encoded again.
    """
    stored = stored_data_options(network.tree)
    # A glance would use up the first sample of a generator.
    can_glance = isinstance(source, str | os.PathLike) or hasattr(source, "__len__")
    if not can_glance or not (stored or stored_example(network.tree)):
        return load_data(source, **given)
    trained_kind = stored.pop("kind", None)
    taken = {key: value for key, value in stored.items() if given.get(key) is None}
    found = glance(source, given | taken)
    if _kind(found, network.input_shape) != trained_kind:
        taken = {}
    if str(given.get("encoding")).lower() == "spikes":
        taken.pop("full_scale", None)
    if given.get("layout") is None and isinstance(found.source, Arrays):
        labels = found.labels if given.get("labels") is None else given["labels"]
        with at(name_of(source)):
            taken |= _layout_option(network, found.source, None if labels is None else as_array(labels).size)
    data = load_data(source, **given | taken)
    # The data's own note tells of a scale that made a difference.
    flags = " ".join(f"--{key.replace('_', '-')} {value}" for key, value in taken.items() if key != "full_scale")
    return _noting(data, f"The network's file gave {flags}.") if flags else data


def _kind(found: Found, input_shape: Shape) -> str:
    if not isinstance(found.source, Arrays):
        return "events"
    first = found.source.first
    return "frames" if first.are_images or same_layout(first.shape[1:], input_shape) else "series"


def _noting(data: Dataset, note: str) -> Dataset:
    return replace(data, loading_notes=(*data.loading_notes, note))


def _layout_option(network: Network, arrays: Arrays, n_labels: int | None) -> dict[str, str]:
    """The layout of an imported model's example, if the array has it too. Empty if it has its samples first.

    The array's shape and its labels rule readings out. If both are left, the example's number of steps decides.
    """
    example, shape = stored_example(network.tree), arrays.first.shape
    if not example or len(shape) < 3 or arrays.first.are_images:
        return {}
    theirs = example["layout"] or "steps-first"
    if theirs == "steps-first" and arrays.first.layout_is_known:
        return {}
    possible = [layout for layout in ("samples-first", theirs) if _suits(layout, shape, network, n_labels)]
    if len(possible) == 2:
        possible = _like_the_example(example, shape)
    if len(possible) != 1 and _suits("samples-first", shape, network, n_labels):
        raise InputError(
            f"its shape is {list(shape)}, and the model's example had shape {example['shape']}, so it is not clear "
            f"which axis counts the steps. Add --layout {theirs} or --layout samples-first."
        )
    return {"layout": theirs} if possible == [theirs] else {}


def _suits(layout: str, shape: Shape, network: Network, n_labels: int | None) -> bool:
    n_samples, *frame = np.delete(shape, LAYOUTS[layout]).tolist()
    return same_layout(tuple(frame), network.input_shape) and n_labels in (None, n_samples)


def _like_the_example(example: Mapping[str, Any], shape: Shape) -> list[str]:
    """The layouts in which the array has as many steps as the example had."""
    theirs, example_shape = example["layout"], example["shape"]
    if not example["has_steps"]:
        # The example was one step of a batch. A series with that batch on its second axis may have its steps first.
        return [] if shape[1] == example_shape[0] > 1 else ["samples-first"]
    if theirs is None:
        # The model took one step in a call, so either of the example's first two axes may have been its steps.
        # Only an array that starts as the example did gives cause for doubt.
        return [] if shape[0] == example_shape[0] else ["samples-first"]
    steps = example_shape[LAYOUTS[theirs]]
    return [layout for layout in ("samples-first", theirs) if shape[LAYOUTS[layout]] == steps]


def as_trained_on(network: Network, data: Dataset) -> Dataset:
    """Data that was loaded without a network, turned as the network expects it; or a question."""
    with at(data.name):
        if isinstance(data.source, Recordings):
            recordings = _with_trained_polarity(network, data.source)
            return _oriented(network, replace(data, source=recordings), recordings)
        is_open = not data.layout_is_given and data.labels is None
        if is_open and (option := _layout_option(network, data.source, None)):
            raise InputError(
                f"it was loaded with its samples first, but it has the layout of the model's example. Load it with "
                f"--layout {option['layout']}, or with --layout samples-first if that is right."
            )
    return data


def _with_trained_polarity(network: Network, recordings: Recordings) -> Recordings:
    on_value = stored_data_options(network.tree).get("on_value")
    if on_value is None or recordings.options.on_value is not None:
        return recordings
    return replace(recordings, options=replace(recordings.options, on_value=on_value))


def _oriented(network: Network, data: Dataset, recordings: Recordings) -> Dataset:
    """SpikingJelly reads DVS-CIFAR10's original files and turns them. Tonic takes its AEDAT 4 copy as it is."""
    is_trained_as_stored = stored_data_options(network.tree).get("flip") == "none"
    if recordings.dvs_cifar_format is None or recordings.options.flip is not None or is_trained_as_stored:
        return data
    is_original = recordings.dvs_cifar_format == ".aedat"
    is_spikingjellys = network.conventions.get("from") == "spikingjelly"
    flips = ",".join(_SPIKINGJELLYS_FLIPS)
    if is_original != is_spikingjellys:
        raise InputError(
            f"loaders turn DVS-CIFAR10 in different ways. Add --flip {flips} if the network was trained with "
            "SpikingJelly's loader and these are the original files, or --flip none for x and y as they are stored."
        )
    if not is_original:
        return data
    turned = replace(recordings, options=replace(recordings.options, flip=_SPIKINGJELLYS_FLIPS))
    return _noting(replace(data, source=turned), f"The events were turned as SpikingJelly loads them (--flip {flips}).")
