"""Which cores and layers the time goes to."""

from typing import Any

import numpy as np

from neurosim.arrays import Doubles, Ints
from neurosim.cost.counting import neuron_counts
from neurosim.cost.effects import Effects, sent_events
from neurosim.cost.watching import Watch
from neurosim.deploy.axons import Placement
from neurosim.details import Bound, CoreTime
from neurosim.engine.activity import Activity
from neurosim.engine.fabric import NEURON_UNIT, SYNAPSE_UNIT, Timing


def unit_times(watch: Watch, activity: Activity, timing: Timing) -> tuple[CoreTime, dict[str, Bound]]:
    """Layers on one core share the time for which a unit binds by their parts of its work."""
    total = sum(timing.sample_cycles.tolist()) or 1
    work = _work(watch, activity)
    busy, bound = work.sum(axis=1), timing.endpoints[:, [NEURON_UNIT, SYNAPSE_UNIT]].T / total
    by_layer = (work * (bound / np.maximum(busy, 1))[:, None]).sum(axis=2).T.tolist()
    # The work is that of all samples, and the time may be an estimate that falls short of it.
    share = np.minimum(busy * (timing.sample_frames.sum() / activity.frames) / total, 1)
    cores = CoreTime(
        neuron_busy=share[0].tolist(),
        synapse_busy=share[1].tolist(),
        neuron_bound=bound[0].tolist(),
        synapse_bound=bound[1].tolist(),
    )
    names = watch.placement.pipeline.network.index
    return cores, {name: Bound(neuron_units=by_layer[i][0], synapse_units=by_layer[i][1]) for name, i in names.items()}


def _work(watch: Watch, activity: Activity) -> Doubles:
    """[unit, population, endpoint], in cycles."""
    placement, sent = watch.placement, sent_events(watch.placement, activity)
    time = {event: float(cycles) for event, cycles in placement.hardware.work_cycles().items()}
    work = np.zeros((2, len(watch.effects), placement.n_endpoints))
    for own in watch.effects:
        counts = neuron_counts(own, activity) | {event: sent[own.span] * each for event, each in own.sending.items()}
        walk = np.sum([amounts * time.get(event, 0.0) for event, amounts in counts.items()], axis=0)
        work[0, own.population] = np.bincount(own.axons.endpoint, walk, placement.n_endpoints)
        by_row = own.by_row(sent)
        for event, population, amounts, _ in own.arrivals:
            shares = _by_layer(placement, own, by_row) if event == "packet_receive" else [(population, 1.0)]
            cycles = by_row @ amounts * time[event]
            for layer, share in shares:
                work[1, layer] += cycles * share
    return work


def _by_layer(placement: Placement, own: Effects, by_row: Ints) -> list[tuple[int, Any]]:
    """Taking a packet in counts for the layers that it reaches, by their shares of its synapses on each endpoint."""
    index = placement.pipeline.network.index
    reached: list[tuple[int, Any]] = [(index[fan.projection.target], by_row @ fan.synapses) for fan in own.axons.fans]
    total = np.maximum(sum(synapses for _, synapses in reached), 1)
    return [(layer, synapses / total) for layer, synapses in reached]
