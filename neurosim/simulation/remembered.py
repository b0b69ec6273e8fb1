"""The encoding, steps and binning that a network's file remembers from its training."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from neurosim.arrays import Shape
from neurosim.data import options
from neurosim.data.dense import Arrays, same_layout
from neurosim.data.found import Found
from neurosim.data.inputs import Dataset, load_data
from neurosim.data.objects import open_object
from neurosim.data.paths import open_path
from neurosim.errors import at
from neurosim.network.model import Network
from neurosim.network.nir_file import stored_data_options


def glance(source: Any, time_unit: str | None = None) -> Found:
    """Enough of a source to tell its kind and the shape of a sample."""
    if not isinstance(source, str | os.PathLike):
        return open_object(source, 1)
    with at(source):
        return open_path(Path(source), None, 1, options.time_unit(time_unit))


def _kind(found: Found, input_shape: Shape) -> str:
    if not isinstance(found.source, Arrays):
        return "events"
    first = next(iter(found.source.parts.values()))
    return "frames" if first.are_images or same_layout(first.shape[1:], input_shape) else "series"


def data_for(network: Network, source: Any, **given: Any) -> Dataset:
    """As `load_data`. Options that are not given come from the network, if it was trained on this kind of data.

    Data of another kind, such as frames that were already turned into spikes, must not be encoded again.
    """
    stored = stored_data_options(network.tree)
    # A glance would use up the first sample of a generator.
    can_glance = isinstance(source, str | os.PathLike | np.ndarray) or hasattr(source, "__len__")
    if not stored or not can_glance:
        return load_data(source, **given)
    kind = _kind(glance(source, given.get("time_unit") or stored.get("time_unit")), network.input_shape)
    usable = stored if stored.pop("kind", None) == kind else {}
    taken = {key: value for key, value in usable.items() if given.get(key) is None}
    data = load_data(source, **given | taken)
    flags = " ".join(f"--{key.replace('_', '-')} {value}" for key, value in taken.items())
    return replace(data, loading_notes=(*data.loading_notes, f"The network's file gave {flags}.")) if taken else data
