"""A network's spikes, potentials and operations, with no mapping and no costs."""

from neurosim.arrays import Doubles, Floats
from neurosim.data.inputs import Inputs
from neurosim.deploy.forms import in_form
from neurosim.deploy.host import HostLayers, keep_on_host
from neurosim.deploy.pipeline import Pipeline
from neurosim.engine.activity import simulate
from neurosim.engine.dynamics import Dynamics
from neurosim.engine.observers import Recorder
from neurosim.engine.runner import stream, thread_count
from neurosim.hardware.loading import load_hardware
from neurosim.simulation.arguments import DataLike, HardwareLike, NetworkLike, as_goal, network_and_inputs
from neurosim.simulation.deployments import deployments
from neurosim.simulation.fitting import deployment_of_run


def trace(
    network: NetworkLike,
    data: DataLike,
    hardware: HardwareLike | None = None,
    *,
    potentials: bool = False,
    host: HostLayers = None,
    threads: int | None = None,
) -> dict[str, Floats]:
    """What each layer puts out, or its `potentials` after each step, as [samples, steps, ...].

    As trained, or in the arithmetic of the `hardware`. Either way, potentials are in the trained network's units.
    """
    pipeline, inputs = _prepare(network, data, hardware, host)
    layers = {layer.name: layer.shape for layer in pipeline.network.populations if not layer.is_input}
    dynamics = Dynamics(pipeline, inputs, keep_potentials=True)
    recorder = Recorder(dynamics, inputs.samples, list(layers), potentials)
    stream(dynamics, inputs, [[recorder]] * thread_count(threads))
    return {name: flat.reshape(*flat.shape[:2], *layers[name]) for name, flat in recorder.traces.items()}


def outputs(
    network: NetworkLike,
    data: DataLike,
    hardware: HardwareLike | None = None,
    *,
    host: HostLayers = None,
    threads: int | None = None,
) -> Doubles:
    """The outputs as they are read out, by default summed over the steps, as [samples, output neurons].

    As trained, or on the `hardware`.
    """
    pipeline, inputs = _prepare(network, data, hardware, host)
    return stream(Dynamics(pipeline, inputs), inputs, [[]] * thread_count(threads)).outputs


def count(network: NetworkLike, data: DataLike, *, threads: int | None = None) -> dict[str, int]:
    """The trained network's spikes and operations over all samples, under the names that a result's `counts` has."""
    written, inputs = network_and_inputs(network, data)
    trained = in_form(written, inputs.data.real_valued)
    pipeline = Pipeline.unskewed(trained, inputs.data.real_valued)
    activity, _ = simulate(pipeline, inputs, thread_count(threads))
    counts = {"spikes": activity.trained_spikes(), "synaptic_ops": 0, "macs": 0}
    counts["input_events"] = sum(int(activity.events[trained.span(p.name)].sum()) for p in trained.inputs)
    for projection in (p for p in pipeline.routed if not p.is_added):
        operations = activity.events[trained.span(projection.source)] @ projection.connectivity.fan_out()
        counts["macs" if pipeline.sends_values(projection.source) else "synaptic_ops"] += int(operations)
    return counts | {"effective_acs": int(activity.outcome.effective_acs.sum())}


def _prepare(
    network: NetworkLike, data: DataLike, hardware: HardwareLike | None, host: HostLayers = None
) -> tuple[Pipeline, Inputs]:
    trained, inputs = network_and_inputs(network, data)
    if hardware is None:
        return Pipeline.unskewed(trained, inputs.data.real_valued), inputs
    offered = deployments(keep_on_host(trained, host), load_hardware(hardware), inputs)
    return deployment_of_run(offered, as_goal({}, inputs), inputs).pipeline, inputs
