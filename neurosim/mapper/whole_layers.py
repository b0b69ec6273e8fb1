"""Chips on which a layer takes exactly one core: mapping is a matching of layers to cores."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from neurosim.deploy.axons import Placement
from neurosim.deploy.limits import RESOURCES, mapping_needs, refuse_unmet
from neurosim.deploy.mapping import Mapping
from neurosim.deploy.pipeline import Pipeline
from neurosim.deploy.usage import measure_usage
from neurosim.hardware.schema import Hardware
from neurosim.mapper.floorplan import snake
from neurosim.result import Need


def assign_layers(pipeline: Pipeline, hardware: Hardware, available: int) -> Mapping:
    layers = pipeline.network.layers
    cores = Need.of("cores", "mesh", "it", len(layers), available, "Each layer takes a core: use fewer layers")
    refuse_unmet("network", [cores], hardware)
    places = snake(min(hardware.system.n_cores, max(hardware.mesh.n_cores, 4 * len(layers))), hardware)
    in_order = {layer.name: np.full(layer.size, i) for i, layer in enumerate(layers)}
    usage = measure_usage(Placement(pipeline, hardware, Mapping(places[: len(layers)], in_order)))
    load = np.max([usage[name][:, None] / resource.limits(hardware, places) for name, resource in RESOURCES.items()], 0)
    # Any excess outweighs the slight preference for cores in the order of the layers.
    distance = np.abs(np.arange(len(layers))[:, None] - np.arange(len(places))) / load.size
    chosen = places[linear_sum_assignment(np.where(load > 1, load, 0) + distance)[1]]
    mapping = Mapping.from_places({name: chosen[cores] for name, cores in in_order.items()})
    placement = Placement(pipeline, hardware, mapping)
    remedy = {"remedy": "No free core is larger: shrink the layer"}
    needs = [need.model_copy(update=remedy) for need in mapping_needs(placement, measure_usage(placement))]
    refuse_unmet("network", needs, hardware)
    return mapping
