"""What a run is given, loaded and checked: a network, its data, the mapper's options and the samples to time."""

import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from neurosim.common.arrays import Ints, Shape
from neurosim.common.files import PathLike
from neurosim.common.messages import Message, Option, joined, with_options
from neurosim.cost.counts import count_events, reported_counts
from neurosim.data.binning import Recordings
from neurosim.data.dataset import Dataset, Inputs, load_data, name_of, open_source
from neurosim.data.dense_arrays import Arrays, same_layout
from neurosim.data.options import LAYOUTS, ReadOptions
from neurosim.data.selection import FoundSamples
from neurosim.data.sources import as_array
from neurosim.engine.activity import simulate
from neurosim.engine.noc.simulator import AnyNocModel, NocModel, SampledNocModel
from neurosim.errors import InputError, errors_at
from neurosim.example import example_data, example_network
from neurosim.hardware.chip import Chip
from neurosim.mapping.axon_table import MappedNetwork
from neurosim.mapping.core_mapping import CoreMapping, MappingFile
from neurosim.mapping.search.goal import Effort, MapperGoal, Objective, Pins
from neurosim.network.importers.nir_exchange import load_network
from neurosim.network.importers.nir_file import stored_data_options, stored_example
from neurosim.network.model import Network

_SPIKINGJELLYS_FLIPS = ("x", "y", "transpose")
"""It loads DVS-CIFAR10 as (127 - y, 127 - x, 1 - p). The last only makes ON 1, as it is here."""


def peek_at_source(source: Any, options: Mapping[str, Any]) -> FoundSamples:
    """Enough of a source to tell its kind and the shape of a sample. `options` are those of `load_data`."""
    reading = ReadOptions.of({**options, "samples": 1})
    with errors_at(name_of(source)):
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
    found = peek_at_source(source, given | taken)
    if _kind(found, network.input_shape) != trained_kind:
        taken = {}
    if str(given.get("encoding")).lower() == "spikes":
        taken.pop("full_scale", None)
    if given.get("layout") is None and isinstance(found.source, Arrays):
        labels = found.labels if given.get("labels") is None else given["labels"]
        with errors_at(name_of(source)):
            taken |= _layout_option(network, found.source, None if labels is None else as_array(labels).size)
    data = load_data(source, **given | taken)
    # The data's own note tells of a scale that made a difference.
    options = [Option(key, value) for key, value in taken.items() if key != "full_scale"]
    return _noting(data, Message("The network's file gave ", joined(" ", options), ".")) if options else data


def _kind(found: FoundSamples, input_shape: Shape) -> str:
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
            "which axis counts the steps. Add ",
            Option("layout", theirs),
            with_options(" or {layout:samples-first}."),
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
    with errors_at(data.name):
        if isinstance(data.source, Recordings):
            recordings = _with_trained_polarity(network, data.source)
            return _oriented(network, replace(data, source=recordings), recordings)
        is_open = not data.layout_is_given and data.labels is None
        if is_open and (option := _layout_option(network, data.source, None)):
            raise InputError(
                "it was loaded with its samples first, but it has the layout of the model's example. Load it with ",
                Option("layout", option["layout"]),
                with_options(", or with {layout:samples-first} if that is right."),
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
            "loaders turn DVS-CIFAR10 in different ways. Add ",
            Option("flip", flips),
            with_options(
                " if the network was trained with SpikingJelly's loader and these are the original files, or "
                "{flip:none} for x and y as they are stored."
            ),
        )
    if not is_original:
        return data
    turned = replace(recordings, options=replace(recordings.options, flip=_SPIKINGJELLYS_FLIPS))
    return _noting(
        replace(data, source=turned),
        Message("The events were turned as SpikingJelly loads them (", Option("flip", flips), ")."),
    )


NetworkLike = Network | PathLike
DataLike = Dataset | PathLike | ArrayLike | Iterable[Any]
ChipLike = Chip | PathLike


class MapperOptions(TypedDict, total=False):
    """The keywords of every function that maps a network."""

    objective: Objective
    effort: Effort
    max_cores: int | None
    pins: Pins | None
    seed: int | None
    """By default the data's."""


def as_goal(options: MapperOptions, inputs: Inputs | None) -> MapperGoal:
    for name in options.keys() - MapperOptions.__optional_keys__:
        raise TypeError(f"got an unexpected keyword argument '{name}'")
    given: dict[str, Any] = {"seed": inputs.data.seed if inputs else 0}
    given.update((name, value) for name, value in options.items() if value is not None)
    return MapperGoal.of(**given)


def as_network(network: NetworkLike | None) -> Network:
    if network is None:
        return example_network()
    return network if isinstance(network, Network) else load_network(network)


def as_mapping(mapping: CoreMapping | PathLike | None, chip: Chip) -> CoreMapping | MappingFile | None:
    if mapping is None or isinstance(mapping, CoreMapping):
        return mapping
    file = MappingFile.read(mapping)
    file.check_chips(chip.mesh)
    return file


def network_and_inputs(network: NetworkLike | None, data: DataLike | None) -> tuple[Network, Inputs]:
    loaded = as_network(network)
    if data is None and network is not None:
        raise InputError(with_options("a network needs data to run on. Add {data}."))
    dataset = example_data() if data is None else data if isinstance(data, Dataset) else data_for(loaded, data)
    dataset = as_trained_on(loaded, dataset)
    inputs = dataset.for_inputs({population.name: population.shape for population in loaded.inputs})
    output = loaded[loaded.outputs[0]]
    if dataset.labels is not None and dataset.labels.max() >= output.size:
        raise InputError(
            f"{dataset.name}: a label is {dataset.labels.max()}, but the output '{output.name}' has {output.size} "
            "neuron(s). ",
            with_options(
                "Labels count from 0: for class folders numbered from 1, add {classes:numeric}. Leave labels out if "
                "the network does not classify."
            ),
        )
    return loaded, inputs


PACKET_BUDGET = 600_000_000
"""About a minute of cycle timing. A count, unlike a time, gives the same result on every machine."""
FEWEST_TIMED = 50
"""With fewer, the interval misses too often where a few samples take much longer than the rest."""
FORECAST_SAMPLES = 16


@dataclass(frozen=True)
class TimingBudget:
    timed_samples: int | None = None
    """None leaves their number to `PACKET_BUDGET`."""
    seed: int = 0

    @classmethod
    def of(cls, timed_samples: int | str | None, seed: int) -> "TimingBudget":
        """From a user's option, checked."""
        text = str(timed_samples).strip().lower()
        if timed_samples is None or text == "all":
            return cls(None if timed_samples is None else sys.maxsize, seed)
        if not re.fullmatch("[0-9]{1,18}", text) or int(text) < 2:
            raise InputError(
                Option("timed_samples"), f" is {timed_samples}, but must be 'all' or a whole number from 2."
            )
        return cls(int(text), seed)

    def sizes(self, mapped_networks: Sequence[MappedNetwork], inputs: Inputs, threads: int) -> list[int]:
        """How many samples to time on each of the placements, which have the same spikes."""
        if self.timed_samples or inputs.samples <= FEWEST_TIMED:
            return [min(self.timed_samples or FEWEST_TIMED, inputs.samples)] * len(mapped_networks)
        drawn = inputs.fair_draw(FORECAST_SAMPLES)
        activity, _ = simulate(mapped_networks[0].deployed, drawn, threads)
        packets = (reported_counts(count_events(own, activity).total())["packets_received"] for own in mapped_networks)
        samples_of_mean_length = drawn.lengths.sum() / inputs.lengths.mean()
        affordable = (int(PACKET_BUDGET * samples_of_mean_length // (n or 1)) for n in packets)
        return [min(max(size, FEWEST_TIMED), inputs.samples) for size in affordable]

    def sampled(self, noc: NocModel, size: int, samples: int) -> AnyNocModel:
        return noc if size == samples else SampledNocModel(noc, self.chosen(size, samples))

    def chosen(self, size: int, samples: int) -> Ints:
        """A smaller draw is part of a larger one, so that designs are compared on much the same samples."""
        # A child stream shares nothing with those that encode the samples.
        (rng,) = np.random.default_rng(self.seed).spawn(1)
        return np.sort(rng.permutation(samples)[:size])
