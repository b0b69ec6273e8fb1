"""What the public functions take, loaded and checked against one another."""

from collections.abc import Iterable
from typing import Any, TypedDict

from numpy.typing import ArrayLike

from neurosim.data.inputs import Dataset, Inputs
from neurosim.deploy.mapping import Mapping
from neurosim.deploy.mapping_file import MappingFile
from neurosim.errors import InputError
from neurosim.example import example_data, example_network
from neurosim.files import PathLike
from neurosim.hardware.schema import Hardware
from neurosim.mapper.goal import Effort, Goal, Objective, Pins
from neurosim.network.loading import load_network
from neurosim.network.model import Network
from neurosim.simulation.remembered import as_trained_on, data_for

NetworkLike = Network | PathLike
DataLike = Dataset | PathLike | ArrayLike | Iterable[Any]
HardwareLike = Hardware | PathLike


class MapperOptions(TypedDict, total=False):
    """The keywords of every function that maps a network."""

    objective: Objective
    effort: Effort
    max_cores: int | None
    pins: Pins | None
    seed: int | None
    """By default the data's."""


def as_goal(options: MapperOptions, inputs: Inputs | None) -> Goal:
    for name in options.keys() - MapperOptions.__optional_keys__:
        raise TypeError(f"got an unexpected keyword argument '{name}'")
    given: dict[str, Any] = {"seed": inputs.data.seed if inputs else 0}
    given.update((name, value) for name, value in options.items() if value is not None)
    return Goal.of(**given)


def as_network(network: NetworkLike | None) -> Network:
    if network is None:
        return example_network()
    return network if isinstance(network, Network) else load_network(network)


def as_mapping(mapping: Mapping | PathLike | None, hardware: Hardware) -> Mapping | MappingFile | None:
    if mapping is None or isinstance(mapping, Mapping):
        return mapping
    file = MappingFile.read(mapping)
    file.check_chips(hardware.mesh)
    return file


def network_and_inputs(network: NetworkLike | None, data: DataLike | None) -> tuple[Network, Inputs]:
    loaded = as_network(network)
    if data is None and network is not None:
        raise InputError("a network needs data to run on. Add --input.")
    dataset = example_data() if data is None else data if isinstance(data, Dataset) else data_for(loaded, data)
    dataset = as_trained_on(loaded, dataset)
    inputs = dataset.for_inputs({population.name: population.shape for population in loaded.inputs})
    output = loaded[loaded.outputs[0]]
    if dataset.labels is not None and dataset.labels.max() >= output.size:
        raise InputError(
            f"{dataset.name}: a label is {dataset.labels.max()}, but the output '{output.name}' has {output.size} "
            "neuron(s). Labels count from 0: for class folders numbered from 1, add --classes numeric. Leave labels "
            "out if the network does not classify."
        )
    return loaded, inputs
