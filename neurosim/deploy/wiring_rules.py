"""The ways of joining layers that a chip with a fixed layout does not have."""

from collections.abc import Iterator

from neurosim.deploy.branches import in_loops
from neurosim.deploy.capabilities import Capability, Obstacle
from neurosim.deploy.convolution_cores import dense_kernel_shape, is_convolution, is_pool, trained_stages
from neurosim.deploy.pipeline import Pipeline
from neurosim.hardware.schema import Hardware
from neurosim.network.algebra import have_equal_weights
from neurosim.network.connectivity import Kernel
from neurosim.network.model import Network, Population, Projection

LOOPS = Capability("core.loops", "recurrent layers", "runs no loops", "Train without recurrent connections")
ONE_KERNEL = Capability(
    "layer.one_convolution",
    "layers that are not one convolution",
    "runs each layer as one convolution, then its neurons, then any pools",
    "Give each layer of neurons one layer of weights, and put sums and pools before those weights",
)
SQUARE_WINDOWS = Capability(
    "layer.square_windows",
    "windows that are not square",
    "has only square kernels, and square pools that neither overlap, skip nor pad",
    "Reshape the layer, or pad its input to a square",
)
READOUT_APART = Capability(
    "core.reservoir",
    "outputs that are not a plain readout",
    "has output neurons that take only the hidden neurons' spikes, and feed no others",
    "Add a last layer of neurons that reads only hidden layers",
)


def wiring_obstacles(pipeline: Pipeline, hardware: Hardware) -> Iterator[Obstacle]:
    network = pipeline.network
    loops = [] if hardware.core.loops else in_loops(network)
    for layer in network.layers:
        incoming = [p for p in network.into(layer.name) if not pipeline.is_current(p)]
        if any(projection in loops for projection in incoming):
            yield Obstacle(layer.name, LOOPS, "is part of a loop")
        # A max pool is another matter, which `neuron.max_pool` settles.
        elif hardware.layer.one_convolution and not layer.takes_max and (fault := _not_one_kernel(network, incoming)):
            yield Obstacle(layer.name, ONE_KERNEL, fault)
        if hardware.layer.square_windows:
            faults = (fault for p in incoming for fault in _uneven_windows(network, p, hardware))
            yield from (Obstacle(layer.name, SQUARE_WINDOWS, fault) for fault in dict.fromkeys(faults))
        if hardware.core.reservoir and layer in pipeline.leaving and (fault := _not_a_readout(pipeline, layer)):
            yield Obstacle(layer.name, READOUT_APART, fault)


def _not_one_kernel(network: Network, incoming: list[Projection]) -> str | None:
    weights: dict[str, None] = {}
    for projection in incoming:
        stages = trained_stages(network, projection)
        own = [stage for stage in stages if not is_pool(stage)]
        if not own:
            return f"takes '{projection.source}' without weights"
        if is_pool(stages[-1]):
            return f"has the pool '{stages[-1].name}' between its weights and its neurons"
        if is_convolution(own[-1]) and not isinstance(projection.connectivity, Kernel):
            return f"has other weights for each pixel of '{own[-1].name}'"
        weights |= dict.fromkeys(stage.name for stage in own)
    if len(weights) > 1:
        return f"has {len(weights)} layers of weights ({', '.join(weights)})"
    if not all(have_equal_weights(projection.connectivity, incoming[0].connectivity) for projection in incoming):
        return f"scales the addends before '{next(iter(weights))}' differently"
    return None


def _uneven_windows(network: Network, projection: Projection, hardware: Hardware) -> Iterator[str]:
    for stage in trained_stages(network, projection):
        if not stage.geometry.get("is_square", True):
            yield f"has a window in '{stage.name}' that is not square"
        elif not stage.geometry.get("is_tiling", True):
            yield f"has the pool '{stage.name}', whose windows do not tile the map"
    if hardware.layer.one_convolution and (shape := dense_kernel_shape(network, projection)):
        _, height, width = shape
        if height != width:
            yield f"has a dense layer on a map of {height} x {width}, which is a kernel of that size"


def _not_a_readout(pipeline: Pipeline, layer: Population) -> str | None:
    network = pipeline.network
    if any(p.source == layer.name and not network[p.target].on_host for p in network.projections):
        is_recurrent = any(p.target == layer.name for p in in_loops(network))
        return "is a recurrent output" if is_recurrent else "is an output that feeds other layers"
    for projection in network.into(layer.name):
        if network[projection.source].off_chip:
            return f"is an output that takes '{projection.source}' directly"
    return None
