"""Chips on which a layer takes exactly one core: mapping is a matching of layers to cores."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from neurosim.deploy.axons import Placement
from neurosim.deploy.limits import RESOURCES, mapping_needs, network_needs, refuse_unmet
from neurosim.deploy.mapping import Mapping
from neurosim.deploy.pipeline import Pipeline
from neurosim.deploy.usage import measure_usage
from neurosim.errors import InputError
from neurosim.hardware.schema import Hardware
from neurosim.mapper.floorplan import pinned_places, snake
from neurosim.mapper.goal import Goal
from neurosim.result import Need

_SHRINK = "No free core is larger: shrink the layer"
_REMEDIES = {"core.max_target_cores": "Let it feed fewer layers"}


def assign_layers(pipeline: Pipeline, hardware: Hardware, goal: Goal) -> Mapping:
    layers, available = pipeline.network.layers, goal.available(hardware)
    pinned = pinned_places(goal, pipeline.network, hardware)
    cores = Need.of("cores", "mesh", "it", len(layers), available, "Each layer takes a core: use fewer layers")
    refuse_unmet("network", [cores, *network_needs(pipeline, hardware)], hardware)
    places = snake(min(hardware.system.n_cores, max(hardware.mesh.n_cores, 4 * len(layers))), hardware)
    places = np.array(list(dict.fromkeys(map(tuple, np.vstack([places, *pinned.values()]).tolist()))))
    in_order = {layer.name: np.full(layer.size, i) for i, layer in enumerate(layers)}
    usage = measure_usage(Placement(pipeline, hardware, Mapping(places[: len(layers)], in_order)))
    load = np.max([need[:, None] / RESOURCES[name].limits(hardware, places) for name, need in usage.items()], 0)
    # Any excess outweighs the slight preference for cores in the order of the layers.
    distance = np.abs(np.arange(len(layers))[:, None] - np.arange(len(places))) / load.size
    barred = np.zeros(load.shape, bool)
    for row, layer in zip(barred, layers, strict=True):
        row[:] = layer.name in pinned and ~(places[:, None] == pinned[layer.name]).all(axis=2).any(axis=1)
    cost = np.where(load > 1, load, 0) + distance
    assigned = linear_sum_assignment(cost + barred * (cost.sum() + 1))
    if barred[assigned].any():
        raise InputError(f"--pin: on {hardware.name} each layer takes a core of its own. Pin them to different cores.")
    chosen = places[assigned[1]]
    mapping = Mapping.from_places({name: chosen[cores] for name, cores in in_order.items()})
    placement = Placement(pipeline, hardware, mapping)
    needs = mapping_needs(placement, measure_usage(placement))
    needs = [need.model_copy(update={"remedy": _REMEDIES.get(need.key, _SHRINK)}) for need in needs]
    refuse_unmet("network", needs, hardware)
    return mapping
