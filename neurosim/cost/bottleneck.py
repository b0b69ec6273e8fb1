"""Which cores and layers the time goes to."""

from typing import Any

import numpy as np

from neurosim.arrays import Doubles
from neurosim.cost.counting import sent_events
from neurosim.cost.watching import packets_per_event
from neurosim.deploy.axons import Placement
from neurosim.details import Bound, CoreTime
from neurosim.engine.activity import Activity
from neurosim.engine.fabric import NEURON_UNIT, SYNAPSE_UNIT, Timing


def unit_times(placement: Placement, activity: Activity, timing: Timing) -> tuple[CoreTime, dict[str, Bound]]:
    """Layers on one core share the time for which a unit binds by their parts of its work."""
    total = sum(timing.sample_cycles.tolist()) or 1
    work = _work(placement, activity)
    busy, bound = work.sum(axis=1), timing.endpoints[:, [NEURON_UNIT, SYNAPSE_UNIT]].T / total
    by_layer = (work * (bound / np.maximum(busy, 1))[:, None]).sum(axis=2).T.tolist()
    # The work is that of all samples, and the time may be an estimate that falls short of it.
    share = np.minimum(busy * (len(timing.sample_cycles) / activity.samples) / total, 1)
    cores = CoreTime(
        neuron_busy=share[0].tolist(),
        synapse_busy=share[1].tolist(),
        neuron_bound=bound[0].tolist(),
        synapse_bound=bound[1].tolist(),
    )
    names = placement.pipeline.network.index
    return cores, {name: Bound(neuron_units=by_layer[i][0], synapse_units=by_layer[i][1]) for name, i in names.items()}


def _work(placement: Placement, activity: Activity) -> Doubles:
    """[unit, population, endpoint], in cycles. Taking a packet in counts for the layers that it reaches."""
    pipeline, network, time = placement.pipeline, placement.pipeline.network, placement.hardware.event_cycles()
    work = np.zeros((2, len(network.populations), placement.n_endpoints))
    for index, source in enumerate(network.populations):
        axons, span = placement.axons[source.name], network.span(source.name)
        sent = sent_events(placement, activity)[span].astype(float)
        per_event = packets_per_event(placement, source) * time["input_packet" if source.is_input else "packet_send"]
        walk = sent * per_event[axons.row]
        if not source.is_input:
            walk += sent * time["spike"] * (not pipeline.sends_values(source.name))
            walk += activity.frames * float(time["neuron_update"]) + activity.active[span] * float(
                time["active_update"]
            )
        work[0, index] = np.bincount(axons.endpoint, walk, placement.n_endpoints)

        by_row = np.bincount(axons.row, sent, axons.targets.shape[0])
        work[1, index] += by_row @ axons.to_output * time["output_packet"]
        reached: list[Any] = [by_row @ fan.synapses for fan in axons.fans]
        per_synapse = by_row @ axons.targets * time["packet_receive"] / np.maximum(sum(reached), 1)
        for fan, own in zip(axons.fans, reached, strict=True):
            cycles = by_row @ fan.operations * time[fan.operation] + own * per_synapse
            work[1, network.index[fan.projection.target]] += cycles
    return work
