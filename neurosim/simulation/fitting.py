"""Putting a network on a chip, and the verdict on it."""

from dataclasses import dataclass

from neurosim.deploy.axons import Placement
from neurosim.deploy.deployment import deploy
from neurosim.deploy.limits import mapping_needs, network_needs, refuse_unmet
from neurosim.deploy.mapping import Mapping
from neurosim.deploy.pipeline import Pipeline
from neurosim.deploy.usage import Usage, measure_usage
from neurosim.errors import InputError
from neurosim.hardware.loading import DEFAULT_PRESET, load_hardware
from neurosim.hardware.schema import Hardware
from neurosim.mapper.partition import find_mapping
from neurosim.result import Fit
from neurosim.simulation.arguments import DataLike, HardwareLike, NetworkLike, as_network, network_and_inputs


@dataclass(frozen=True)
class Fitted:
    placement: Placement
    usage: Usage
    fit: Fit

    @property
    def mapping(self) -> Mapping:
        return self.placement.mapping


def place(pipeline: Pipeline, hardware: Hardware, mapping: Mapping | None, max_cores: int | None) -> Fitted:
    """The same checker judges a given mapping and the mapper's."""
    if mapping is not None and max_cores is not None:
        raise InputError("--max-cores guides the automatic mapper. Leave out either it or --mapping.")
    subject = "network" if mapping is None else "mapping"
    mapping = mapping or find_mapping(pipeline, hardware, max_cores)
    mapping.check_covers(pipeline.network, hardware.system)
    placement = Placement(pipeline, hardware, mapping)
    usage = measure_usage(placement)
    needs = [*mapping_needs(placement, usage), *network_needs(pipeline, hardware)]
    refuse_unmet(subject, needs, hardware)
    return Fitted(placement, usage, Fit.of(needs))


def fit_network(
    network: NetworkLike,
    hardware: HardwareLike = DEFAULT_PRESET,
    *,
    data: DataLike | None = None,
    max_cores: int | None = None,
) -> Fitted:
    """The `mapping` that `run` would find, and its `fit`. Without `data`, the input is taken to be spikes."""
    real_input = data is not None and network_and_inputs(network, data)[1].data.real_valued
    chip = load_hardware(hardware)
    return place(deploy(as_network(network), chip, real_input).pipeline, chip, None, max_cores)


def map_network(
    network: NetworkLike,
    hardware: HardwareLike = DEFAULT_PRESET,
    *,
    data: DataLike | None = None,
    max_cores: int | None = None,
) -> Mapping:
    return fit_network(network, hardware, data=data, max_cores=max_cores).mapping
