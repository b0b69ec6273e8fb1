"""The work of the layers on the host. It is counted, but no price is known for it."""

from neurosim.engine.activity import Activity
from neurosim.network.model import Population
from neurosim.result import Host, HostWork, Memory

LAYER_COUNTS = ("spikes", "synaptic_ops", "macs", "neuron_updates")
PORT_COUNTS = ("events_to_chip", "events_from_chip")


def host_work(activity: Activity, memory: Memory) -> Host | None:
    """None if the chip runs every layer."""
    layers = {layer.name: _work_of(layer, activity) for layer in activity.pipeline.network.host_layers}
    if not layers:
        return None
    counts = {name: sum(work.counts[name] for work in layers.values()) for name in LAYER_COUNTS}
    counts |= _port_events(activity)
    return Host(
        neurons=sum(work.neurons for work in layers.values()),
        weights=sum(work.weights for work in layers.values()),
        counts=counts,
        per_sample=_means(counts, activity),
        memory_bits=memory,
        layers=layers,
    )


def _work_of(layer: Population, activity: Activity) -> HostWork:
    pipeline = activity.pipeline
    network = pipeline.network
    counts = {
        "spikes": 0 if pipeline.sends_values(layer.name) or layer.is_added else _events(layer, activity),
        "synaptic_ops": 0,
        "macs": 0,
        "neuron_updates": layer.size * (activity.frames - activity.samples * pipeline.depth),
    }
    for projection in network.into(layer.name):
        if not pipeline.is_current(projection) and not projection.is_added:
            operations = activity.events[network.span(projection.source)] @ projection.connectivity.fan_out()
            counts["macs" if pipeline.sends_values(projection.source) else "synaptic_ops"] += int(operations)
    weights = sum(trained.weights for trained in network.trained_into([layer]))
    return HostWork(neurons=layer.size, weights=weights, counts=counts, per_sample=_means(counts, activity))


def _port_events(activity: Activity) -> dict[str, int]:
    """The spikes, or real values that are not zero, which pass between the host's layers and the chip's."""
    pipeline = activity.pipeline
    network = pipeline.network
    senders = [source for source in pipeline.entering if source.on_host]
    read = {p.source for layer in network.host_layers for p in network.into(layer.name)}
    return {
        "events_to_chip": sum(_events(layer, activity) for layer in senders),
        "events_from_chip": sum(_events(layer, activity) for layer in network.layers if layer.name in read),
    }


def _events(population: Population, activity: Activity) -> int:
    return int(activity.events[activity.pipeline.network.span(population.name)].sum())


def _means(counts: dict[str, int], activity: Activity) -> dict[str, float]:
    return {name: total / activity.samples for name, total in counts.items()}
